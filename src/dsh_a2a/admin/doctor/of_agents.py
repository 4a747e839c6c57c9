"""What `doctor` finds about the enabled agents: their problems, DSH, the jail and the model's key."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh import listing
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.dsh.profile.presets import SHIPPED
from dsh_a2a.dsh.spec import build_tool_listing_spec
from dsh_a2a.dsh.validation import lack_of_tools
from dsh_a2a.i18n import Phrase, at, phrase_of
from dsh_a2a.interfaces import Checks
from dsh_a2a.protocol import codec
from dsh_a2a.sandbox import bubblewrap

from . import agent_warnings
from .running import Running
from .slow_checks import SlowCheck

Agents = dict[str, AgentSettings]


async def problems(checks: Checks, agents: Agents) -> list[Finding]:
    return [
        Finding(check, "fail", detail, f"agents.{name}")
        for name, agent in agents.items()
        for check, detail in await checks.problems(name, agent)
    ]


def dsh(config: Config, agents: Agents) -> Iterator[SlowCheck]:
    """One check for all agents that load the same plugins in the same jail."""
    alike: dict[bytes, Agents] = {}
    for name, agent in agents.items():
        alike.setdefault(codec.fingerprint([agent.preset, agent.patches, agent.isolation]), {})[name] = agent
    for setup, group in (alike or {b"": {}}).items():
        yield SlowCheck(f"dsh.{setup.hex()}", [*group], partial(_boot, config, group), boots=True)


async def _boot(config: Config, agents: Agents) -> list[Finding]:
    """Only a boot shows whether the plugins of a patch or of the operator's own preset can be loaded."""
    if not agents:
        return [Finding("dsh", "skip", Phrase("doctor.noDsh", "No enabled agent runs DSH."))]
    try:
        shipped = {preset.id for preset in await listing.list_presets(config) if preset.source == SHIPPED}
    except ConfigError as error:
        return [Finding("dsh", "fail", phrase_of(error))]
    agent = next(iter(agents.values()))
    if agent.patches or agent.preset not in shipped:
        try:
            await listing.list_tools(config, build_tool_listing_spec(config.home, config.current().settings, agent))
        except ConfigError as error:
            cause = phrase_of(error)
            return [Finding("dsh", "fail", at(f"agents.{name}.preset", cause), f"agents.{name}") for name in agents]
    works = Phrase(
        "doctor.dsh",
        "DSH {version} is set up, with each agent's preset.",
        version=version("deepseek-harness-runtime-bin"),
    )
    return [Finding("dsh", "ok", works)]


def jail(agents: Agents, server: Running | None) -> Iterator[Finding]:
    probe = server.sandbox if server else bubblewrap.probe()
    if probe.works:
        yield Finding("jail", "ok", Phrase("doctor.jail", "bubblewrap starts a jail."))
    elif not agents:
        unneeded = Phrase("doctor.jailUnneeded", "No enabled agent needs one. {cause}", cause=probe.reason)
        yield Finding("jail", "skip", unneeded)
    for name, agent in agents.items():
        warning = lack_of_tools(name, agent, probe)
        if agent.isolation.sandbox == "none":
            warning = Phrase(
                "doctor.noJail",
                "Agent {name} has no jail: its peers can do all that this account can. Remove isolation.sandbox unless "
                "you trust them so.",
                name=name,
            )
        if warning:
            yield Finding("jail", "warn", warning, f"agents.{name}")


def warnings(home: Home, agents: Agents) -> Iterator[Finding]:
    for name, agent in agents.items():
        for key, warning in agent_warnings.warnings(home, agent):
            yield Finding("config", "warn", at(f"agents.{name}.{key}", warning), f"agents.{name}")


def model_key(agents: Agents, server: Running | None) -> Finding:
    if not agents or (server and server.demo):
        return Finding("model key", "skip", Phrase("doctor.noModel", "No agent calls a real model."))
    tests = list(dict.fromkeys(f"`dsh-a2a provider test {agent.provider}`" for agent in agents.values()))
    advice = Phrase("doctor.keys", "Each agent's key is set. To try it with one small call, run {tests}.", tests=tests)
    return Finding("model key", "ok", advice)
