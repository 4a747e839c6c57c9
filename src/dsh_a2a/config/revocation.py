"""What an edit with a mistake still does: it takes access away, and never grants any.

An agent or remote that is merely absent stays, because the file may be half written. A peer that is absent goes.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from dsh_a2a.i18n import Phrase, at

from .broken_agents import agent_entries, broken, error_of
from .conversion import Problems, boolean, convert
from .declaration import keys_of
from .names import shown, suggestion
from .settings import (
    AgentSettings,
    BudgetSettings,
    CardSettings,
    IsolationSettings,
    McpServerSettings,
    PeerSettings,
    RemoteSettings,
    RepositorySettings,
    ServiceSettings,
    Settings,
)
from .yaml_reader import as_list, as_mapping

_SERVER_KEYS = Settings.__struct_encode_fields__
_AGENT_KEYS = [
    key for each in (AgentSettings, IsolationSettings, BudgetSettings) for key in each.__struct_encode_fields__
]


def narrow(settings: Settings, data: dict[str, Any], unread: Collection[str] = ()) -> Settings:
    """`settings` less whatever `data` withdraws. A peer in `unread` may be in a part of the file that `data` lacks."""
    peers, remotes = as_mapping(data.get("peers")), as_mapping(data.get("remotes"))
    agents, _ = agent_entries(data)
    if agents and (outdented := _outdented_to_top(data)):
        above = next(reversed(agents))
        agents[above] = as_mapping(agents[above]) | outdented
        if above in settings.agents:
            advice = Phrase("agent.topLevel", "It is at the top level of the file. Indent it under its agent.")
            problems = [at(f"agents.{shown(above)}.{shown(key)}", advice) for key in outdented]
            settings = replace(settings, agents=settings.agents | {above: broken(settings.agents[above], problems)})
    entries = _with_outdented_keys(peers, settings.peers)
    return replace(
        settings,
        peers={
            name: peer if name in unread and name not in peers else _peer(peer, entries.get(name))
            for name, peer in settings.peers.items()
        },
        agents={
            name: _stopped(name, _agent(agent, agents.get(name)), agents.get(name))
            for name, agent in settings.agents.items()
        },
        remotes={name: _remote(remote, as_mapping(remotes.get(name))) for name, remote in settings.remotes.items()},
        mcp_servers={
            name: _mcp_server(server, as_mapping(as_mapping(data.get("mcpServers")).get(name)))
            for name, server in settings.mcp_servers.items()
        },
        repositories={
            name: _repository(repository, as_mapping(data.get("repositories")).get(name))
            for name, repository in settings.repositories.items()
        },
        services={
            name: _service(service, as_mapping(data.get("services")).get(name))
            for name, service in settings.services.items()
        },
    )


def _outdented_to_top(data: dict[str, Any]) -> dict[str, Any]:
    """The top-level keys that come straight after the agents, and look like keys of the last one."""
    found, names = {}, list(data)
    for name in names[names.index("agents") + 1 :]:
        # `remotes` is a list in an agent, and a mapping at the top level.
        if name in _SERVER_KEYS and not isinstance(data[name], list):
            break
        if name in _AGENT_KEYS or (suggestion(name, _AGENT_KEYS) and not suggestion(name, _SERVER_KEYS)):
            found[name] = data[name]
    return found


def _with_outdented_keys(peers: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """A peer's key that stands in line with the peers' names, such as a new budget, is meant for the peer above it."""
    return peers | {
        above: as_mapping(peers[above]) | {name: peers[name]}
        for above, name in pairwise(peers)
        if name in PeerSettings.__struct_encode_fields__ and name not in known
    }


def without_peers(data: Any, peers: Collection[str]) -> tuple[Any, list[tuple[str, str]]]:
    """`data` in which no agent names these peers, and each (key, peer) that did."""
    agents, found = dict(as_mapping(as_mapping(data).get("agents"))), []
    for name, entry in agents.items():
        key, entry = f"agents.{shown(name)}", as_mapping(entry)
        trusted, isolation = entry.get("trustedPeers"), as_mapping(entry.get("isolation"))
        workspaces = as_mapping(isolation.get("peerWorkspaces"))
        if isinstance(trusted, list) and (gone := [peer for peer in peers if peer in trusted]):
            found += [(f"{key}.trustedPeers", peer) for peer in gone]
            agents[name] = entry = entry | {"trustedPeers": [peer for peer in trusted if peer not in gone]}
        if gone := [peer for peer in peers if peer in workspaces]:
            found += [(f"{key}.isolation.peerWorkspaces", peer) for peer in gone]
            kept = {peer: folder for peer, folder in workspaces.items() if peer not in gone}
            agents[name] = entry | {"isolation": isolation | {"peerWorkspaces": kept}}
    return (data | {"agents": agents} if found else data), found


def without_entry(settings: Settings, section: str, name: str) -> Settings:
    """`settings` less one named entry, and less each agent's grant of it."""
    attribute = next(key.attribute for key in keys_of(Settings) if key.name == section)
    if grant := next((key.attribute for key in keys_of(AgentSettings) if key.name == section), None):
        agents = {
            each: replace(agent, **{grant: [other for other in getattr(agent, grant) if other != name]})
            for each, agent in settings.agents.items()
        }
        settings = replace(settings, agents=agents)
    others = {each: entry for each, entry in getattr(settings, attribute).items() if each != name}
    return replace(settings, **{attribute: others})


def stop_garbled(settings: Settings, names: Collection[str]) -> Settings:
    """Stops these agents, because a line of their entries that does not parse may be a guard."""
    problem = Phrase("agent.garbled", "Its entry is not valid YAML. The config's error names the line.")
    stopped = {
        name: broken(agent, [at(f"agents.{shown(name)}", problem)])
        for name, agent in settings.agents.items()
        if name in names and not error_of(agent)
    }
    return replace(settings, agents=settings.agents | stopped)


def with_least_access(
    agent: AgentSettings, entry: Any, last: AgentSettings | None, peers: Collection[str]
) -> AgentSettings:
    """`agent`, open only to those whom both its faulty `entry` and its `last` settings let in."""
    access = _agent(last or _presumed(entry), entry)
    return replace(
        agent,
        enabled=access.enabled,
        anonymous=access.anonymous,
        trusted_peers=access.trusted_peers and [peer for peer in access.trusted_peers if peer in peers],
        remotes=access.remotes,
        mcp_servers=access.mcp_servers,
        repositories=access.repositories,
        services=access.services,
        card=replace(agent.card, public=access.card.public),
    )


def _presumed(entry: Any) -> AgentSettings:
    """The most that an agent with no earlier settings may allow. A key that is nearly a guard may be meant as one."""

    def misspelt(key: str, keys: Any) -> bool:
        return not isinstance(keys, dict) or any(name != key and suggestion(name, [key]) for name in keys)

    private = misspelt("card", entry) or misspelt("public", entry.get("card") or {})
    trusted: list[str] | None = [] if misspelt("trustedPeers", entry) else None
    return AgentSettings(
        trusted_peers=trusted, anonymous=isinstance(entry, dict), card=CardSettings(public=not private)
    )


def _stopped(name: str, agent: AgentSettings, entry: Any) -> AgentSettings:
    """An agent must not run on with its old guards when its entry may ask for new ones."""
    key, problems = f"agents.{shown(name)}", Problems()
    wanted = convert(entry, AgentSettings, problems, key)
    if wanted and entry is not None:
        for guard, is_new in (
            ("approvals", not set(wanted.approvals) <= set(agent.approvals)),
            ("isolation", wanted.isolation != agent.isolation),
            ("webSearch", agent.web_search and not wanted.web_search),
            ("budget", wanted.budget != agent.budget),
            ("redactKeyShapes", wanted.redact_key_shapes and not agent.redact_key_shapes),
        ):
            if is_new:
                problems.add(
                    f"{key}.{guard}",
                    Phrase("agent.guardWaits", "The change cannot apply until the config's other mistake is mended."),
                )
    return broken(agent, problems) if problems else agent


def _peer(peer: PeerSettings, entry: Any) -> PeerSettings:
    """Any change to a peer's own entry shuts it out, since even a misspelt key may be meant to."""
    return peer if convert(entry, PeerSettings, Problems()) == peer else replace(peer, enabled=False)


def _remote(remote: RemoteSettings, entry: dict[str, Any]) -> RemoteSettings:
    return replace(remote, enabled=remote.enabled and _enabled(entry))


def _repository(repository: RepositorySettings, entry: Any) -> RepositorySettings:
    is_withdrawn = isinstance(entry, dict) and not boolean(entry.get("publish"))
    return replace(repository, publish=False) if is_withdrawn else repository


def _mcp_server(server: McpServerSettings, entry: dict[str, Any]) -> McpServerSettings:
    if "tools" in entry:
        kept = [tool for tool in _names(entry["tools"]) if server.tools is None or tool in server.tools]
        server = replace(server, tools=kept)
    return replace(server, enabled=server.enabled and _enabled(entry))


def _service(service: ServiceSettings, entry: Any) -> ServiceSettings:
    is_withdrawn = isinstance(entry, dict) and not boolean(entry.get("write"))
    return replace(service, write=False) if is_withdrawn else service


def _agent(agent: AgentSettings, entry: Any) -> AgentSettings:
    if not isinstance(entry, dict):
        return agent
    if "trustedPeers" in entry:
        agent = replace(agent, trusted_peers=[peer for peer in _names(entry["trustedPeers"]) if agent.trusts(peer)])
    is_public = agent.card.public and bool(boolean(as_mapping(entry.get("card")).get("public", "true")))
    return replace(
        agent,
        card=replace(agent.card, public=is_public),
        enabled=agent.enabled and _enabled(entry),
        anonymous=agent.anonymous and bool(boolean(entry.get("anonymous"))),
        remotes=[remote for remote in agent.remotes if remote in _names(entry.get("remotes"))],
        mcp_servers=[name for name in agent.mcp_servers if name in _names(entry.get("mcpServers"))],
        repositories=[name for name in agent.repositories if name in _names(entry.get("repositories"))],
        services=[name for name in agent.services if name in _names(entry.get("services"))],
    )


def _enabled(entry: dict[str, Any]) -> bool:
    return bool(boolean(entry.get("enabled", "true")))


def _names(value: Any) -> list[str]:
    return [str(name) for name in as_list(value) if isinstance(name, str)]
