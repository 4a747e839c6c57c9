"""Operations on the server's own settings and keys. A credential can be set, and never read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.description import SectionDescription, Words, describe
from dsh_a2a.filters.urls import masked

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
    return ServerSettings(
        settings=_top_level(snapshot.settings),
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
        raise AdminError("invalid", f"Change {section} through /api/{section}.")
    admin.expect(expected)
    notices = await admin.edit(entries.edit_settings, settings, provider_keys=provider_keys)
    new_keys = {"newKeys": list(provider_keys)} if provider_keys else {}
    await admin.record("settings.edit", settings=summary(settings), **new_keys)
    return Edited(notices)


@operation("PUT", "/api/credentials/{name}", needs_server=False)
async def set_credential(admin: AdminContext, name: str, value: str) -> Reply:
    from dsh_a2a.config.credentials import ADMIN_TOKEN
    from dsh_a2a.config.edit import entries

    if name == ADMIN_TOKEN:
        # Otherwise a panel session, which expires, could give itself a token that does not.
        raise AdminError("invalid", f"Change the admin token in {admin.home.credentials_file}.")
    await admin.edit(entries.set_credential, name, value)
    await admin.record("credential.set", name=name)
    return Reply()


@operation("POST", "/api/keys/rotate")
async def rotate_key(admin: AdminContext, revoke: bool = False) -> SigningKeys:
    keys = admin.engine.cards.keys
    key_id = await keys.rotate(revoke=revoke)
    await admin.record("key.rotate", keyId=key_id, revoke=revoke)
    return SigningKeys(key_id, await keys.public())


def _top_level(settings: Settings) -> dict[str, Any]:
    values = {key: value for key, value in msgspec.to_builtins(settings, enc_hook=str).items() if key not in _SECTIONS}
    return values | {"store": masked(settings.store)}
