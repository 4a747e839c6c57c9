"""What a refused edit still does: it takes access away, and never grants any."""

from typing import Any

from msgspec.structs import replace

from .schema import Problems, boolean, convert
from .settings import AgentSettings, PeerSettings, RemoteSettings, Settings


def narrow(settings: Settings, data: dict[str, Any]) -> Settings:
    """`settings` less whatever the parsed file `data` withdraws. A section that `data` lacks is left alone."""
    peers, agents, remotes = settings.peers, settings.agents, settings.remotes
    if "peers" in data:
        peers = {name: _peer(peer, _entry(data["peers"], name)) for name, peer in peers.items()}
    if isinstance(data.get("agents"), dict):
        agents = {name: _agent(agent, _entry(data["agents"], name)) for name, agent in agents.items()}
    if "remotes" in data:
        remotes = {name: _remote(remote, _entry(data["remotes"], name)) for name, remote in remotes.items()}
    return replace(settings, peers=peers, agents=agents, remotes=remotes)


def _entry(section: Any, name: str) -> dict[str, Any] | None:
    """None if it is gone or switched off."""
    if not isinstance(section, dict) or name not in section:
        return None
    entry = section[name] if isinstance(section[name], dict) else {}
    return entry if boolean(entry.get("enabled", "true")) else None


def _peer(peer: PeerSettings, entry: dict[str, Any] | None) -> PeerSettings:
    # A peer whose own entry has a mistake is off too: a misspelt `enabled: false` must not leave it in.
    written = None if entry is None else convert(entry, PeerSettings, Problems())
    return peer if written == peer else replace(peer, enabled=False)


def _remote(remote: RemoteSettings, entry: dict[str, Any] | None) -> RemoteSettings:
    return replace(remote, enabled=False) if entry is None else remote


def _agent(agent: AgentSettings, entry: dict[str, Any] | None) -> AgentSettings:
    if entry is None:
        return replace(agent, enabled=False)
    if "trustedPeers" in entry:
        agent = replace(agent, trusted_peers=[peer for peer in _names(entry["trustedPeers"]) if agent.trusts(peer)])
    return replace(
        agent,
        anonymous=agent.anonymous and bool(boolean(entry.get("anonymous"))),
        remotes=[remote for remote in agent.remotes if remote in _names(entry.get("remotes"))],
    )


def _names(value: Any) -> list[str]:
    return [str(name) for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)]
