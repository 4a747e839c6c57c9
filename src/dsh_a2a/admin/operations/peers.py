"""Operations on peers. A token is in the reply that made it, and nowhere else."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.filters.urls import masked_deeply
from dsh_a2a.i18n import Phrase

from .fields import Edited, Expected, Stored, task_counts_by, when

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class Peer(Reply):
    name: str
    enabled: bool
    auth: Literal["jwt", "token"]
    has_token: bool
    agents: list[str]  # those that it can call now
    last_seen: str | None
    tasks: dict[str, int] | None  # None while the store cannot be asked
    settings: dict[str, Any]


class Peers(Reply):
    peers: list[Peer]


class IssuedToken(Reply):
    name: str
    token: str
    agents: list[str] | None  # None while the config has an error


@operation("GET", "/api/peers", needs_server=False)
async def every(admin: AdminContext) -> Peers:
    accounts = await admin.accounts()
    snapshot = admin.config.current()
    seen = {
        each.account_id.peer: each.counters.seen for each in sorted(accounts or (), key=lambda each: each.counters.seen)
    }
    tasks = task_counts_by("peer", accounts)
    reached: dict[str, list[str]] = {name: [] for name in snapshot.settings.peers}
    for name, agent in (each for each in snapshot.settings.agents.items() if each[1].enabled):
        for trusted in reached.keys() if agent.trusted_peers is None else reached.keys() & agent.trusted_peers:
            reached[trusted].append(name)
    return Peers(
        [
            Peer(
                name=name,
                enabled=peer.enabled,
                auth="jwt" if peer.jwt else "token",
                has_token=snapshot.has_token(name),
                agents=reached[name] if peer.enabled else [],
                last_seen=when(seen.get(name, 0)),
                tasks=tasks(name),
                settings=masked_deeply(msgspec.to_builtins(peer)),
            )
            for name, peer in snapshot.settings.peers.items()
        ]
    )


@operation("POST", "/api/peers", needs_server=False)
async def add(admin: AdminContext, name: str, agents: tuple[str, ...] = (), stored: Stored = None) -> IssuedToken:
    from dsh_a2a.admin.operations import name_reuse
    from dsh_a2a.config.edit import entries

    for agent in agents:
        admin.agent(agent)
    # The credential's real name is chosen as the entry is written.
    async with name_reuse.claim(admin, "peer", name, {"tokenEnv": "A2A_UNNAMED"}, stored):
        token = await admin.edit(entries.add_peer, name, agents=agents)
    await admin.record("peer.add", name=name, agents=agents, stored=stored)
    return _issued(admin, name, token)


@operation("PATCH", "/api/peers/{name}", needs_server=False)
async def edit(admin: AdminContext, name: str, settings: dict[str, Any], expected: Expected = None) -> Edited:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries
    from dsh_a2a.config.validation import missing_prices

    admin.expect(expected, "peers", name)
    await admin.edit(entries.edit_peer, name, settings)
    await admin.record("peer.edit", name=name, settings=summary(settings))
    if settings.get("enabled") is False:
        _check_shut_out(admin, name)
    return Edited([*missing_prices(admin.settings, [name])] if "budget" in settings else [])


@operation("POST", "/api/peers/{name}/rotate", needs_server=False)
async def rotate(admin: AdminContext, name: str) -> IssuedToken:
    from dsh_a2a.config.edit import entries

    token = await admin.edit(entries.rotate_peer, name)
    await admin.record("peer.rotate", name=name)
    return _issued(admin, name, token)


@operation("DELETE", "/api/peers/{name}", needs_server=False)
async def remove(admin: AdminContext, name: str) -> Reply:
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.remove_peer, name)
    await admin.record("peer.remove", name=name)
    _check_shut_out(admin, name)
    await admin.forget("peers", name)
    return Reply()


def _check_shut_out(admin: AdminContext, name: str) -> None:
    """A file can be so broken that the server cannot tell which peers it still has."""
    peer = admin.settings.peers.get(name) if admin.server else None
    if peer and peer.enabled and (peer.jwt or admin.config.current().credential(peer.token_env)):
        raise AdminError(
            "conflict",
            Phrase(
                "peer.notApplied",
                "The change is saved, but the server cannot apply it. {name} can still call, until the config is "
                "mended: {cause}",
                name=name,
                cause=admin.config.error,
            ),
        )


def _issued(admin: AdminContext, name: str, token: str) -> IssuedToken:
    from dsh_a2a.config.trust import is_trusted

    try:
        snapshot = admin.config.current()
        agents = [
            each
            for each, agent in snapshot.settings.agents.items()
            if agent.enabled and is_trusted(snapshot, (each, name))
        ]
    except ConfigError:
        agents = None  # a token can be rotated while the rest of the file is broken
    return IssuedToken(name, token, agents)
