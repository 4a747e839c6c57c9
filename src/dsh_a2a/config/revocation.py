"""What a refused edit still does: it takes access away, and never grants any.

An agent or remote that is merely absent stays, because the file may be half written. A peer that is absent goes.
"""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from .document import as_list, as_mapping
from .schema import Problems, boolean, convert
from .settings import AgentSettings, PeerSettings, RemoteSettings, Settings


def narrow(settings: Settings, data: dict[str, Any], unread: Collection[str] = ()) -> Settings:
    """`settings` less whatever `data` withdraws. A peer in `unread` may be in a part of the file that `data` lacks."""
    peers, agents, remotes = (as_mapping(data.get(section)) for section in ("peers", "agents", "remotes"))
    return replace(
        settings,
        peers={
            name: peer if name in unread and name not in peers else _peer(peer, peers.get(name))
            for name, peer in settings.peers.items()
        },
        agents={name: _agent(agent, agents.get(name)) for name, agent in settings.agents.items()},
        remotes={name: _remote(remote, as_mapping(remotes.get(name))) for name, remote in settings.remotes.items()},
    )


def _peer(peer: PeerSettings, entry: Any) -> PeerSettings:
    """Any change to a peer's own entry shuts it out, since even a misspelt key may be meant to."""
    return peer if convert(entry, PeerSettings, Problems()) == peer else replace(peer, enabled=False)


def _remote(remote: RemoteSettings, entry: dict[str, Any]) -> RemoteSettings:
    return replace(remote, enabled=remote.enabled and _enabled(entry))


def _agent(agent: AgentSettings, entry: Any) -> AgentSettings:
    if not isinstance(entry, dict):
        return agent
    if "trustedPeers" in entry:
        agent = replace(agent, trusted_peers=[peer for peer in _names(entry["trustedPeers"]) if agent.trusts(peer)])
    return replace(
        agent,
        enabled=agent.enabled and _enabled(entry),
        anonymous=agent.anonymous and bool(boolean(entry.get("anonymous"))),
        remotes=[remote for remote in agent.remotes if remote in _names(entry.get("remotes"))],
    )


def _enabled(entry: dict[str, Any]) -> bool:
    return bool(boolean(entry.get("enabled", "true")))


def _names(value: Any) -> list[str]:
    return [str(name) for name in as_list(value) if isinstance(name, str)]
