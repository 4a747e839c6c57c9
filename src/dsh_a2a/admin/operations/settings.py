"""Operations on the server's own settings and keys. A credential can be set, and never read."""

from typing import Any

import msgspec

from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.credentials import ADMIN_TOKEN, MODEL_KEY
from dsh_a2a.config.edit import entries
from dsh_a2a.config.settings import AgentSettings, RemoteSettings, Settings
from dsh_a2a.filters.urls import masked

_SECTIONS = ("agents", "peers", "remotes")


async def get(admin: AdminContext) -> dict[str, Any]:
    snapshot = admin.config.current()
    is_set = {name: bool(snapshot.credential(name)) for name in snapshot.settings.credential_names()}
    return {
        "settings": _top_level(snapshot.settings),
        "defaults": {
            "settings": _top_level(Settings()),
            "agent": msgspec.to_builtins(AgentSettings()),
            "remote": msgspec.to_builtins(RemoteSettings("")),
        },
        "credentials": is_set | {MODEL_KEY: bool(snapshot.model_key)},
    }


async def edit(
    admin: AdminContext, settings: dict[str, Any], provider_keys: dict[str, str] | None = None
) -> dict[str, Any]:
    if section := next((section for section in _SECTIONS if section in settings), None):
        raise Refusal("invalid", f"Change {section} through /api/{section}.")
    notices = await admin.edit(entries.edit_settings, settings, provider_keys=provider_keys)
    new_keys = {"newKeys": list(provider_keys)} if provider_keys else {}
    await admin.record("settings.edit", settings=summary(settings), **new_keys)
    return {"notices": notices} if notices else {}


async def set_credential(admin: AdminContext, name: str, value: str) -> dict[str, Any]:
    if name == ADMIN_TOKEN:
        # Otherwise a panel session, which expires, could give itself a token that does not.
        raise Refusal("invalid", f"Change the admin token in {admin.home.credentials_file}.")
    await admin.edit(entries.set_credential, name, value)
    await admin.record("credential.set", name=name)
    return {}


async def rotate_key(admin: AdminContext, revoke: bool = False) -> dict[str, Any]:
    keys = admin.engine.cards.keys
    key_id = await keys.rotate(revoke=revoke)
    await admin.record("key.rotate", keyId=key_id, revoke=revoke)
    return {"keyId": key_id, "keys": await keys.public()}


def _top_level(settings: Settings) -> dict[str, Any]:
    values = {key: value for key, value in msgspec.to_builtins(settings).items() if key not in _SECTIONS}
    return values | {"store": masked(settings.store)}
