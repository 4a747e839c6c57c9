"""Every check, in the order of the report. One that cannot be made is skipped.

A running server makes the checks itself, since it may have credentials, modules and limits that a command lacks.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from dsh_a2a.admin import agent_checks
from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.interfaces import Checks
from dsh_a2a.tools.mcp_servers.catalog import KnownServer

from . import of_agents, of_server, of_tools
from .running import Running
from .slow_checks import SlowChecks


async def with_server(config: Config, server: Running, *, anew: bool) -> list[Finding]:
    """Unless `anew`, it waits for no slow check, and reports what each last found."""
    found = await _findings(config, server.checks, server.slow_checks, server.mcp_servers, server, anew=anew)
    return [*found, *of_tools.remotes(server.remotes), *of_server.readiness(server)]


async def without_server(home: Home) -> list[Finding]:
    try:
        config = Config(home)
    except ConfigError as error:
        return [Finding("config", "fail", str(error)), Finding("others", "skip", "They need a valid config.")]
    async with agent_checks.without_server(config) as checks, aclosing(SlowChecks()) as slow:
        mcp = await checks.mcp_catalog.tried_now()  # first, since `approvals` may name their tools
        return await _findings(config, checks, slow, mcp, None, anew=True)


async def _findings(
    config: Config, checks: Checks, slow: SlowChecks, mcp: Sequence[KnownServer], server: Running | None, *, anew: bool
) -> list[Finding]:
    agents = {name: agent for name, agent in config.current().settings.agents.items() if agent.enabled}
    if not (server or config.home.config_file.exists()):
        agents = {"default": AgentSettings()}  # what the first start will write
    on_dsh = {name: agent for name, agent in agents.items() if agent.uses_dsh and not error_of(agent)}
    problems = await of_agents.problems(checks, agents)
    unloadable = {each.about for each in problems if each.check == "dsh"}
    wanted = [
        *of_agents.dsh(config, {name: agent for name, agent in on_dsh.items() if f"agents.{name}" not in unloadable}),
        *of_tools.entries(config),
        *of_server.next_store(config, server),
    ]

    def on_disk() -> list[Finding]:
        return [
            *of_agents.jail(on_dsh, server),
            of_agents.model_key(on_dsh, server),
            *of_agents.warnings(config.home, on_dsh),
            *of_server.store(config, server),
            *of_server.ports(config, server),
        ]

    return _without_contradictions(
        [
            *of_server.config_file(config, has_agents=bool(agents)),
            *problems,
            *(await slow.anew(wanted) if anew else slow.known(wanted)),
            *of_tools.mcp_servers(mcp),
            *await asyncio.to_thread(on_disk),
        ]
    )


def _without_contradictions(findings: list[Finding]) -> list[Finding]:
    """A check does not pass as a whole if it fails for one agent, and what it finds for several is said once."""
    findings = [*dict.fromkeys(findings)]
    failed = {each.check for each in findings if each.result == "fail"}
    return [each for each in findings if each.about or each.result in ("warn", "fail") or each.check not in failed]
