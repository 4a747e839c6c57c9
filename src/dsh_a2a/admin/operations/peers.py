"""Operations on peers. A token is in the reply that made it, and nowhere else."""

from typing import Any

import msgspec

from dsh_a2a.admin import name_reuse
from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import AdminContext, tally
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.edit import entries
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.filters.urls import masked_deeply

from .fields import when


async def every(admin: AdminContext) -> dict[str, Any]:
    accounts = await admin.accounts()
    snapshot = admin.config.current()
    seen = {
        each.account_id.peer: each.counters.seen for each in sorted(accounts or (), key=lambda each: each.counters.seen)
    }
    return {
        "peers": [
            {
                "name": name,
                "enabled": peer.enabled,
                "auth": "jwt" if peer.jwt else "token",
                "hasToken": snapshot.has_token(name),
                "agents": _reached(admin, name),
                "lastSeen": when(seen.get(name, 0)),
                "tasks": tally(accounts, peer=name),
                "settings": masked_deeply(msgspec.to_builtins(peer)),
            }
            for name, peer in snapshot.settings.peers.items()
        ]
    }


async def add(
    admin: AdminContext, name: str, agents: tuple[str, ...] = (), stored: name_reuse.Stored = None
) -> dict[str, Any]:
    for agent in agents:
        admin.agent(agent)
    # The credential's real name is chosen as the entry is written.
    async with name_reuse.claim(admin, "peer", name, {"tokenEnv": "A2A_UNNAMED"}, stored):
        token = await admin.edit(entries.add_peer, name, agents=agents)
    await admin.record("peer.add", name=name, agents=agents, stored=stored)
    return _issued(admin, name, token)


async def edit(admin: AdminContext, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    await admin.edit(entries.edit_peer, name, settings)
    await admin.record("peer.edit", name=name, settings=summary(settings))
    if settings.get("enabled") is False:
        _check_shut_out(admin, name)
    return {}


async def rotate(admin: AdminContext, name: str) -> dict[str, Any]:
    token = await admin.edit(entries.rotate_peer, name)
    await admin.record("peer.rotate", name=name)
    return _issued(admin, name, token)


async def remove(admin: AdminContext, name: str) -> dict[str, Any]:
    await admin.edit(entries.remove_peer, name)
    await admin.record("peer.remove", name=name)
    _check_shut_out(admin, name)
    return {}


def _check_shut_out(admin: AdminContext, name: str) -> None:
    """A file can be so broken that the server cannot tell which peers it still has."""
    peer = admin.settings.peers.get(name) if admin.server else None
    if peer and peer.enabled and (peer.jwt or admin.config.current().credential(peer.token_env)):
        advice = f"{name} can still call, until the config is mended: {admin.config.error}"
        raise Refusal("conflict", f"The change is saved, but the server cannot apply it. {advice}")


def _issued(admin: AdminContext, name: str, token: str) -> dict[str, Any]:
    try:
        agents = _reached(admin, name)
    except ConfigError:
        agents = None  # a token can be rotated while the rest of the file is broken
    return {"name": name, "token": token, "agents": agents}


def _reached(admin: AdminContext, peer: str) -> list[str]:
    return [name for name, agent in admin.settings.agents.items() if agent.trusts(peer)]
