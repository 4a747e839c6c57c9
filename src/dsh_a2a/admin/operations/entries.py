"""Operations on each kind of entry in `config.entry_kinds`. A token goes into the credentials file, and no reply."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.entry_kinds import BY_COMMAND, EntryKind
from dsh_a2a.config.names import no_such
from dsh_a2a.filters.urls import masked_deeply
from dsh_a2a.i18n import Phrase, joined

from .fields import Edited, Expected

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class Entry(Reply):
    name: str
    agents: list[str]
    credentials: dict[str, bool]  # whether each is set
    settings: dict[str, Any]


class Entries(Reply):
    entries: list[Entry]


class Tested(Reply):
    kind: str
    name: str
    ok: bool
    detail: str


@operation("GET", "/api/entries/{kind}", needs_server=False)
async def every(admin: AdminContext, kind: str) -> Entries:
    from dsh_a2a.config.declaration import texts_of, value_of

    section, snapshot = _kind(kind).section, admin.config.current()
    grants = {name: value_of(agent, section) for name, agent in snapshot.settings.agents.items()}
    return Entries(
        [
            Entry(
                name,
                agents=[agent for agent, granted in grants.items() if name in granted],
                credentials={each: bool(snapshot.credential(each)) for each in texts_of(entry, "credential")},
                settings=masked_deeply(msgspec.to_builtins(entry)),
            )
            for name, entry in value_of(snapshot.settings, section).items()
        ]
    )


@operation("POST", "/api/entries/{kind}", needs_server=False)
async def add(
    admin: AdminContext,
    kind: str,
    name: str,
    settings: dict[str, Any],
    token: str | None = None,
    agents: tuple[str, ...] = (),
) -> Reply:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.add_entry, _kind(kind).section, name, settings, token=token, agents=agents)
    await admin.record(f"{kind}.add", name=name, settings=summary(settings), agents=agents)
    return Reply()


@operation("PATCH", "/api/entries/{kind}/{name}", needs_server=False)
async def edit(
    admin: AdminContext,
    kind: str,
    name: str,
    settings: dict[str, Any] | None = None,
    token: str | None = None,
    grant: tuple[str, ...] = (),
    revoke: tuple[str, ...] = (),
    expected: Expected = None,
) -> Edited:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    section, changes = _kind(kind).section, settings or {}
    admin.expect(expected, section, name)
    notices = await admin.edit(entries.edit_entry, section, name, changes, token=token, grant=grant, revoke=revoke)
    detail = {"settings": summary(changes), "newToken": token is not None, "grant": grant, "revoke": revoke}
    await admin.record(f"{kind}.edit", name=name, **detail)
    return Edited(notices)


@operation("DELETE", "/api/entries/{kind}/{name}", needs_server=False)
async def remove(admin: AdminContext, kind: str, name: str) -> Edited:
    from dsh_a2a.config.edit import entries

    agents = await admin.edit(entries.remove_entry, _kind(kind).section, name)
    await admin.forget(_kind(kind).section, name)
    await admin.record(f"{kind}.remove", name=name, agents=agents)
    advice = Phrase("entry.mentions", "If its approvals, instructions or isolation.env mention it, change them too.")
    return Edited(
        [
            joined([Phrase("entry.taken", "It was taken from the agent {agent}.", agent=agent), advice])
            for agent in agents
        ]
    )


@operation("POST", "/api/entries/{kind}/{name}/test", needs_server=False)
async def test(admin: AdminContext, kind: str, name: str) -> Tested:
    from dsh_a2a.admin.entry_checks import check
    from dsh_a2a.config.declaration import value_of

    found = _kind(kind)
    if name not in (known := value_of(admin.settings, found.section)):
        raise no_such(found.noun, name, known, found.command)
    if admin.server:
        admin.server.slow_checks.expire(f"{found.section}.{name}")  # or doctor would go on with an older outcome
    return Tested(found.command, name, *await check(admin.config, found, name))


def _kind(command: str) -> EntryKind:
    if command not in BY_COMMAND:
        raise AdminError("not-found", Phrase("entry.kind", "The kind of entry is one of: {kinds}.", kinds=BY_COMMAND))
    return BY_COMMAND[command]
