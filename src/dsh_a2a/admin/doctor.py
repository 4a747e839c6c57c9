"""The checks of `doctor`. Each says what it found and how to fix it, and one that cannot be made is skipped."""

import asyncio
import importlib.util
import os
import shutil
import socket
import stat
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings, Settings
from dsh_a2a.dsh import listing
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.dsh.profile.presets import SHIPPED
from dsh_a2a.dsh.spec import build_tool_listing_spec
from dsh_a2a.dsh.validation import lack_of_tools
from dsh_a2a.net.addresses import is_loopback, split_address
from dsh_a2a.sandbox import bubblewrap
from dsh_a2a.sandbox.interface import Probe

from . import agent_checks, agent_warnings
from .client import AdminClient
from .errors import AdminError
from .operations import entries
from .operations.status import McpServerState, Status, mcp_states, try_mcp_servers
from .operations.status import get as get_status

_LOW_DISK_BYTES = 1 << 30


def diagnose(home: Home) -> list[Finding]:
    status, server = _server(home)
    if status:
        home = Home(home.root, Path(status.config_file))
    try:
        config = Config(home)
    except ConfigError as error:
        return [Finding("config", "fail", str(error)), server, Finding("others", "skip", "They need a valid config.")]
    agents = {name: agent for name, agent in config.current().settings.agents.items() if agent.enabled}
    if not home.config_file.exists():
        agents = {"default": AgentSettings()}  # what the first start will write
    on_dsh = {name: agent for name, agent in agents.items() if agent.uses_dsh and not error_of(agent)}
    problems = asyncio.run(_problems(config, agents, status))
    failed = {problem.check for problem in problems}
    dsh = asyncio.run(_dsh(config, on_dsh, boots="dsh" not in failed))
    others = [*_config(config, status), dsh, *_jail(on_dsh, status), _model_key(on_dsh, status)]
    return [
        *(finding for finding in others if finding.result != "ok" or finding.check not in failed),
        *[Finding("config", "warn", "No agent is enabled. Add one with `dsh-a2a agent add NAME`.")] * (not agents),
        *problems,
        *_warnings(home, on_dsh),
        *_entries(home),
        *_store(home, config.current().settings, status),
        *_ports(config.current().settings, status),
        server,
    ]


def _server(home: Home) -> tuple[Status | None, Finding]:
    try:
        status = AdminClient(home).call(get_status)
    except AdminError as error:
        return None, Finding("server", "skip", str(error))
    if not status.ready:
        return status, Finding("server", "fail", "It runs, and is not ready: it is stopping, or its store is down.")
    if stuck := status.push.failing + status.push.abandoned:
        return status, Finding("server", "warn", f"Webhooks failing: {stuck}. See `dsh-a2a task list --push-failing`.")
    return status, Finding("server", "ok", f"Ready at {status.url}.")


def _config(config: Config, status: Status | None) -> Iterator[Finding]:
    home = config.home
    if home.config_file.exists():
        yield Finding("config", "ok", f"{home.config_file} is valid.")
    else:
        yield Finding("config", "warn", f"{home.config_file} does not exist. `dsh-a2a serve` creates it.")
    # A running server may have credentials in its environment that this command lacks.
    for warning in status.config.warnings if status else config.warnings:
        yield Finding("config", "warn", warning)
    if status and status.config.error:
        yield Finding("config", "fail", f"The running server refused it: {status.config.error}")
    if status and (keys := status.config.needs_restart):
        yield Finding("config", "warn", f"Restart the server to apply {', '.join(keys)}.")
    if home.credentials_file.exists() and home.credentials_file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield Finding("config", "fail", f"Others have access to your tokens. Run: chmod 600 {home.credentials_file}")


async def _problems(config: Config, agents: dict[str, AgentSettings], status: Status | None) -> list[Finding]:
    """A running server is asked, since it may have credentials and modules that this command lacks."""
    if status:
        return [*(Finding(each.check, "fail", each.detail) for each in status.problems), *_served_mcp(config, status)]
    async with agent_checks.without_server(config) as checks:
        servers = mcp_states(await checks.mcp_catalog.tried_now())  # first, since `approvals` may name their tools
        found = [problem for name, agent in agents.items() for problem in await checks.problems(name, agent)]
    return [*(Finding(check, "fail", detail) for check, detail in found), *_mcp(servers)]


def _served_mcp(config: Config, status: Status) -> Iterable[Finding]:
    try:
        return _mcp(AdminClient(config.home).call(try_mcp_servers).mcp_servers if status.mcp_servers else [])
    except AdminError as error:
        return [Finding("mcp", "fail", str(error))]


def _mcp(servers: list[McpServerState]) -> Iterator[Finding]:
    for server in servers:
        if server.error:
            yield Finding("mcp", "fail", f"The MCP server {server.name} cannot be reached. {server.error}")
            continue
        yield Finding("mcp", "ok", f"The MCP server {server.name} offers {', '.join(server.tools) or 'no tool'}.")
        yield from (Finding("mcp", "warn", f"{server.name}: {warning}") for warning in server.warnings)


def _entries(home: Home) -> list[Finding]:
    """A running server makes the tests, since it may have credentials that this command lacks."""
    try:
        tested = AdminClient(home, is_chosen=True).call(entries.test_all).entries
    except AdminError as error:
        return [Finding("entries", "skip", str(error))]
    return [Finding(each.kind, "ok" if each.ok else "fail", f"{each.name}: {each.detail}") for each in tested]


async def _dsh(config: Config, agents: dict[str, AgentSettings], *, boots: bool) -> Finding:
    """Only a boot shows whether the plugins of a patch or of the operator's own preset can be loaded."""
    if not agents:
        return Finding("dsh", "skip", "No enabled agent runs DSH.")
    try:
        shipped = {preset.id for preset in await listing.list_presets(config) if preset.source == SHIPPED}
    except ConfigError as error:
        return Finding("dsh", "fail", str(error))
    for name, agent in agents.items():
        if boots and (agent.patches or agent.preset not in shipped):
            try:
                await listing.list_tools(config, build_tool_listing_spec(config.home, config.current().settings, agent))
            except ConfigError as error:
                return Finding("dsh", "fail", f"agents.{name}.preset: {error}")
    return Finding("dsh", "ok", f"DSH {version('deepseek-harness-runtime-bin')} is set up, with each agent's preset.")


def _jail(agents: dict[str, AgentSettings], status: Status | None) -> Iterator[Finding]:
    """A running server is asked, since its unit or its user may be restricted where this command is not."""
    probe = Probe(status.sandbox.works, status.sandbox.reason) if status else bubblewrap.probe()
    if probe.works:
        yield Finding("jail", "ok", "bubblewrap starts a jail.")
    elif not agents:
        yield Finding("jail", "skip", f"No enabled agent needs one. {probe.reason}")
    for name, agent in agents.items():
        if agent.isolation.sandbox == "none":
            advice = "its peers can do all that this account can. Remove isolation.sandbox unless you trust them so."
            yield Finding("jail", "warn", f"Agent {name} has no jail: {advice}")
        elif warning := lack_of_tools(name, agent, probe):
            yield Finding("jail", "warn", warning)


def _warnings(home: Home, agents: dict[str, AgentSettings]) -> Iterator[Finding]:
    for name, agent in agents.items():
        for warning in agent_warnings.warnings(home, agent):
            yield Finding("config", "warn", f"agents.{name}.{warning}")


def _model_key(agents: dict[str, AgentSettings], status: Status | None) -> Finding:
    if not agents or (status and status.demo):
        return Finding("model key", "skip", "No agent calls a real model.")
    tests = ", ".join(dict.fromkeys(f"`dsh-a2a provider test {agent.provider}`" for agent in agents.values()))
    return Finding("model key", "ok", f"Each agent's key is set. To try it with one small call, run {tests}.")


def _store(home: Home, settings: Settings, status: Status | None) -> Iterator[Finding]:
    folder = next(path for path in (home.root, *home.root.parents) if path.exists())
    files = [folder] if settings.store else [folder, *filter(os.path.exists, [home.store_file])]
    if status and status.store.failure:
        yield Finding("store", "fail", f"{status.store.failure}. Check the database and its disk.")
    elif status:
        yield Finding("store", "ok", f"The server can read its {status.store.kind} store.")
    elif locked := [path for path in files if not os.access(path, os.W_OK)]:
        yield Finding("store", "fail", f"{locked[0]} is not writable. Change its owner, or choose another --home.")
    elif settings.store and not importlib.util.find_spec("asyncpg"):
        yield Finding("store", "fail", "A PostgreSQL store needs asyncpg. Install dsh-a2a with its extra `postgres`.")
    elif settings.store:
        yield Finding("store", "skip", "Only a server connects to PostgreSQL. Start one, and run this again.")
    else:
        yield Finding("store", "ok", f"{home.store_file} can be written.")
    if (free := shutil.disk_usage(folder).free) < _LOW_DISK_BYTES:
        yield Finding("store", "warn", f"{folder} has {free >> 20} MiB free. Make room, or set retentionDays.")


def _ports(settings: Settings, status: Status | None) -> Iterator[Finding]:
    addresses = settings.listeners()
    taken = {key: why for key, address in addresses.items() if not status and (why := _obstacle(address))}
    for key, why in taken.items():
        moves = key == "adminListen" and settings.admin_listen == Settings().admin_listen
        advice = "A free port will be used." if moves else "Stop what holds it, or choose another address."
        yield Finding(
            "ports", "warn" if moves else "fail", f"{key}: Cannot listen on {addresses[key]} ({why}). {advice}"
        )
    if not taken:
        yield Finding("ports", "ok", "The server holds them." if status else "Each is free.")
    if not is_loopback(split_address(settings.listen)[0]):
        if not settings.public_url:
            yield Finding("ports", "warn", "Cards take their URL from the request, and may go unsigned. Set publicUrl.")
        if not (settings.tls or settings.public_url.startswith("https:")):
            yield Finding("ports", "warn", "Tokens cross the network in the clear. Set tls, or put a proxy in front.")


def _obstacle(address: str) -> str:
    host, port = split_address(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return ""
