"""Operations on the server's own settings and keys. A credential can be set, and never read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.description import SectionDescription, Words, describe
from dsh_a2a.filters.urls import masked_deeply
from dsh_a2a.i18n import Phrase, joined

from .fields import Edited, Expected

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.config.settings import Settings

_SECTIONS = ("agents", "peers", "remotes")


class Defaults(Reply):
    settings: dict[str, Any]
    agent: dict[str, Any]
    remote: dict[str, Any]


class ServerSettings(Reply):
    settings: dict[str, Any]
    in_force: dict[str, Any]  # the running server's values, where they are not the saved ones
    overridden: list[str]  # the keys that its command line decides
    defaults: Defaults
    credentials: dict[str, bool]  # whether each is set


class SettingDescriptions(Reply):
    sections: dict[str, SectionDescription]
    groups: dict[str, Words]


class SigningKeys(Reply):
    key_id: str
    keys: list[dict[str, Any]]  # public JWKs, newest first


@operation("GET", "/api/settings", needs_server=False)
async def get(admin: AdminContext) -> ServerSettings:
    from dsh_a2a.config.credentials import MODEL_KEY
    from dsh_a2a.config.settings import AgentSettings, RemoteSettings, Settings

    snapshot = admin.config.current()
    is_set = {name: bool(snapshot.credential(name)) for name in snapshot.settings.credential_names()}
    saved = _top_level(admin.config.saved)
    in_force = _top_level(snapshot.settings)
    return ServerSettings(
        settings=saved,
        in_force={
            key: value for key, value in in_force.items() if value != saved[key] or key in admin.config.needs_restart
        },
        overridden=admin.config.overridden,
        defaults=Defaults(
            settings=_top_level(Settings()),
            agent=msgspec.to_builtins(AgentSettings()),
            remote=msgspec.to_builtins(RemoteSettings("")),
        ),
        credentials=is_set | {MODEL_KEY: bool(snapshot.model_key)},
    )


@operation("GET", "/api/settings/description", needs_server=False)
async def descriptions(admin: AdminContext) -> SettingDescriptions:
    """What each setting is, for the panel to build its forms from."""
    from dsh_a2a.config.settings import Settings

    description = describe(Settings)
    return SettingDescriptions(description.sections, description.groups)


@operation("PATCH", "/api/settings", needs_server=False)
async def edit(
    admin: AdminContext,
    settings: dict[str, Any],
    provider_keys: dict[str, str] | None = None,
    expected: Expected = None,
) -> Edited:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    if section := next((section for section in _SECTIONS if section in settings), None):
        raise AdminError(
            "invalid", Phrase("settings.section", "Change {section} through /api/{section}.", section=section)
        )
    admin.expect(expected)
    notices = await _try_for_next_start(admin, settings)
    notices += await admin.edit(entries.edit_settings, settings, provider_keys=provider_keys)
    new_keys = {"newKeys": list(provider_keys)} if provider_keys else {}
    await admin.record("settings.edit", settings=summary(settings), **new_keys)
    return Edited(notices)


@operation("POST", "/api/settings/revert")
async def revert(admin: AdminContext, key: str) -> Reply:
    """Saves the value in force again. A client could not send it, since it sees a URL's password masked."""
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries
    from dsh_a2a.config.settings import Settings

    if key not in admin.config.needs_restart:
        raise AdminError("conflict", Phrase("settings.inForce", "No value of {key} waits for a restart.", key=key))
    value, default = (msgspec.to_builtins(each, enc_hook=str)[key] for each in (admin.settings, Settings()))
    changes = {key: None if value == default else value}
    await admin.edit(entries.edit_settings, changes)
    await admin.record("settings.edit", settings=summary(changes))
    return Reply()


@operation("PUT", "/api/credentials/{name}", needs_server=False)
async def set_credential(admin: AdminContext, name: str, value: str) -> Reply:
    from dsh_a2a.config.credentials import ADMIN_TOKEN
    from dsh_a2a.config.edit import entries

    if name == ADMIN_TOKEN:
        # Otherwise a panel session, which expires, could give itself a token that does not.
        advice = Phrase("settings.adminToken", "Change the admin token in {file}.", file=admin.home.credentials_file)
        raise AdminError("invalid", advice)
    await admin.edit(entries.set_credential, name, value)
    await admin.record("credential.set", name=name)
    return Reply()


@operation("POST", "/api/keys/rotate")
async def rotate_key(admin: AdminContext, revoke: bool = False) -> SigningKeys:
    keys = admin.engine.cards.keys
    key_id = await keys.rotate(revoke=revoke)
    await admin.record("key.rotate", keyId=key_id, revoke=revoke)
    return SigningKeys(key_id, await keys.public())


async def _try_for_next_start(admin: AdminContext, changes: dict[str, Any]) -> list[str]:
    """Refuses a value with which the server would not start. Returns notices for the operator."""
    import asyncio

    from dsh_a2a.admin import start_checks
    from dsh_a2a.config.declaration import keys_of
    from dsh_a2a.config.edit import entries
    from dsh_a2a.config.settings import Settings

    if not any(key.name in changes for key in keys_of(Settings) if key.declaration.get("needs_restart")):
        return []
    after, before = await admin.read(entries.dry_run_settings, changes), admin.settings
    bound = admin.server.addresses.values() if admin.server else ()
    taken = await asyncio.to_thread(start_checks.changed_listeners, admin.config, after, bound)  # it may look up a name
    problems = [problem for key, problem in taken.items() if key in changes]
    if "tls" in changes:
        problems.append(start_checks.certificate(admin.home, after))
    if any(problems):
        raise AdminError("invalid", joined(problems, "\n"))
    is_moved = "store" in changes and after.store not in ("", before.store)
    if is_moved and not await start_checks.open_store(admin.config, after.store):
        return [
            Phrase(
                "start.emptyStore",
                "That database is empty, so the present tasks will be out of sight after a restart. To keep them, stop "
                "the server and run `dsh-a2a store copy` first.",
            )
        ]
    return []


def _top_level(settings: Settings) -> dict[str, Any]:
    values = msgspec.to_builtins(settings, enc_hook=str)
    return {key: masked_deeply(value) for key, value in values.items() if key not in _SECTIONS}
