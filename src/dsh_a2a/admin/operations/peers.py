"""Operations on peers. A token is in the reply that made it, and nowhere else."""

from typing import Any

import msgspec

from dsh_a2a.admin import name_reuse
from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import Desk, tally
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.edit import entries
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.filters.urls import masked_deeply

from .fields import when


async def every(desk: Desk) -> dict[str, Any]:
    accounts = await desk.accounts()
    snapshot = desk.config.current()
    seen = {each.party.peer: each.figures.seen for each in sorted(accounts or (), key=lambda each: each.figures.seen)}
    return {
        "peers": [
            {
                "name": name,
                "enabled": peer.enabled,
                "auth": "jwt" if peer.jwt else "token",
                "hasToken": snapshot.has_token(name),
                "agents": _reached(desk, name),
                "lastSeen": when(seen.get(name, 0)),
                "tasks": tally(accounts, peer=name),
                "settings": masked_deeply(msgspec.to_builtins(peer)),
            }
            for name, peer in snapshot.settings.peers.items()
        ]
    }


async def add(desk: Desk, name: str, agents: tuple[str, ...] = (), stored: name_reuse.Stored = None) -> dict[str, Any]:
    for agent in agents:
        desk.agent(agent)
    # The credential's real name is chosen as the entry is written.
    async with name_reuse.claim(desk, "peer", name, {"tokenEnv": "A2A_UNNAMED"}, stored):
        token = await desk.edit(entries.add_peer, name, agents=agents)
    await desk.record("peer.add", name=name, agents=agents, stored=stored)
    return _issued(desk, name, token)


async def edit(desk: Desk, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    await desk.edit(entries.edit_peer, name, settings)
    await desk.record("peer.edit", name=name, settings=summary(settings))
    if settings.get("enabled") is False:
        _check_shut_out(desk, name)
    return {}


async def rotate(desk: Desk, name: str) -> dict[str, Any]:
    token = await desk.edit(entries.rotate_peer, name)
    await desk.record("peer.rotate", name=name)
    return _issued(desk, name, token)


async def remove(desk: Desk, name: str) -> dict[str, Any]:
    await desk.edit(entries.remove_peer, name)
    await desk.record("peer.remove", name=name)
    _check_shut_out(desk, name)
    return {}


def _check_shut_out(desk: Desk, name: str) -> None:
    """A file can be so broken that the server cannot tell which peers it still has."""
    peer = desk.settings.peers.get(name) if desk.server else None
    if peer and peer.enabled and (peer.jwt or desk.config.current().credential(peer.token_env)):
        advice = f"{name} can still call, until the config is mended: {desk.config.error}"
        raise Refusal("conflict", f"The change is saved, but the server cannot apply it. {advice}")


def _issued(desk: Desk, name: str, token: str) -> dict[str, Any]:
    try:
        agents = _reached(desk, name)
    except ConfigError:
        agents = None  # a token can be rotated while the rest of the file is broken
    return {"name": name, "token": token, "agents": agents}


def _reached(desk: Desk, peer: str) -> list[str]:
    return [name for name, agent in desk.settings.agents.items() if agent.trusts(peer)]
