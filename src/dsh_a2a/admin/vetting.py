"""The checks of an agent that the config cannot make alone, because they load code or depend on DSH."""

import asyncio

from ..config.errors import ConfigError
from ..config.home import Home
from ..config.names import shown, suggestion
from ..config.settings import DSH_EXECUTORS, AgentSettings
from ..engine import executors

KEYS = frozenset({"executor", "skillExecutors", "preset", "patches", "approvals"})  # what the checks depend on

_OFTEN_GATED = ("bash", "pwsh", "write", "edit", "web_fetch", "web_search")


async def check(home: Home, name: str, agent: AgentSettings) -> None:
    check_executors(home, name, agent)
    check_approvals(name, agent)
    # The default preset needs no check, which on a new home would take seconds.
    if agent.uses_dsh and (agent.preset != AgentSettings().preset or agent.patches):
        await check_preset(home, name, agent)


def check_executors(home: Home, name: str, agent: AgentSettings) -> None:
    for executor in {agent.executor, *agent.skill_executors.values()} - DSH_EXECUTORS:
        try:
            executors.load(executor, home)
        except ConfigError as error:
            raise ConfigError(f"agents.{name}.executor: {error}") from None


def check_approvals(name: str, agent: AgentSettings) -> None:
    """A misspelt name would gate nothing. Plugins add tools of any name, so only a near miss can be told."""
    for tool in agent.approvals if agent.uses_dsh and not agent.patches else ():
        if tool not in _OFTEN_GATED and "*" not in tool and (near := suggestion(tool, _OFTEN_GATED)):
            raise ConfigError(f"agents.{name}.approvals: DSH has no tool {shown(tool)}, so nothing would wait.{near}")


async def check_preset(home: Home, name: str, agent: AgentSettings) -> None:
    from ..dsh import kit, presets

    try:
        catalog = await asyncio.to_thread(presets.catalog, await kit.load(home), list(map(home.path, agent.patches)))
        catalog.preset(agent.preset)
    except kit.KitError as error:
        raise ConfigError(str(error)) from None
    except ConfigError as error:
        raise ConfigError(f"agents.{name}.preset: {error}") from None
