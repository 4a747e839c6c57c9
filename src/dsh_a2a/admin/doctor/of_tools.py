"""What `doctor` finds about the things that the host lends agents: repositories, services, MCP servers and remotes."""

from collections.abc import Iterator, Sequence
from functools import partial

from dsh_a2a.admin import entry_checks
from dsh_a2a.config.declaration import texts_of, value_of
from dsh_a2a.config.entry_kinds import KINDS, MCP_SERVER, EntryKind
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.filters.urls import masked
from dsh_a2a.i18n import Phrase, at, cleaned
from dsh_a2a.tools.mcp_servers.catalog import KnownServer
from dsh_a2a.tools.remotes.remote import RemoteStatus

from .slow_checks import SlowCheck


def entries(config: Config) -> Iterator[SlowCheck]:
    snapshot = config.current()
    for kind in (kind for kind in KINDS if kind is not MCP_SERVER):
        for name, entry in value_of(snapshot.settings, kind.section).items():
            inputs = entry, [snapshot.credential(each) for each in texts_of(entry, "credential")]
            yield SlowCheck(f"{kind.section}.{name}", inputs, partial(_test, config, kind, name))


async def _test(config: Config, kind: EntryKind, name: str) -> list[Finding]:
    ok, detail = await entry_checks.check(config, kind, name)
    return [Finding(kind.command, "ok" if ok else "fail", at(name, detail), f"{kind.section}.{name}")]


def mcp_servers(servers: Sequence[KnownServer]) -> Iterator[Finding]:
    for server in servers:
        name, about = server.endpoint.name, f"mcpServers.{server.endpoint.name}"
        if server.error:
            down = Phrase(
                "doctor.mcpDown", "The MCP server {name} cannot be reached. {cause}", name=name, cause=server.error
            )
            yield Finding("mcp", "fail", down, about)
            continue
        if not server.offer:
            continue  # it has yet to answer
        tools = [*server.offer.own_names] or Phrase("doctor.noTool", "no tool")
        offer = Phrase("doctor.mcp", "The MCP server {name} offers {tools}.", name=name, tools=tools)
        yield Finding("mcp", "ok", offer, about)
        yield from (Finding("mcp", "warn", at(name, warning), about) for warning in server.offer.warnings)


def remotes(statuses: Sequence[RemoteStatus]) -> Iterator[Finding]:
    """What the server last learnt of each. None is called."""
    for remote in (each for each in statuses if each.enabled):
        name, about = remote.name, f"remotes.{remote.name}"
        if remote.last_error:
            cause = cleaned(remote.last_error, masked)
            failing = Phrase("doctor.remote", "The remote {name} is failing. {cause}", name=name, cause=cause)
            yield Finding("remote", "fail", failing, about)
        yield from (Finding("remote", "warn", at(name, cleaned(each, masked)), about) for each in remote.warnings)
