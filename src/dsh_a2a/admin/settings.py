"""Operations on the server's own settings and keys. A credential can be set, and never read."""

import re
from typing import Any

import msgspec

from ..config import edits
from ..config.credentials import ADMIN_TOKEN, MODEL_KEY
from ..config.settings import AgentSettings, RemoteSettings, Settings
from .actions import summary
from .desk import Desk
from .errors import Refusal

_SECTIONS = ("agents", "peers", "remotes")
_PASSWORD = re.compile(r"(?<=://)([^:/@]*:).*(?=@)|([?&]password=)[^&]*")


async def get(desk: Desk) -> dict[str, Any]:
    snapshot = desk.config.current()
    names = [MODEL_KEY, *snapshot.settings.credential_names()]
    return {
        "settings": _top_level(snapshot.settings),
        "defaults": {
            "settings": _top_level(Settings()),
            "agent": msgspec.to_builtins(AgentSettings()),
            "remote": msgspec.to_builtins(RemoteSettings("")),
        },
        "credentials": {name: bool(snapshot.credential(name)) for name in names},
    }


async def edit(desk: Desk, settings: dict[str, Any]) -> dict[str, Any]:
    if section := next((section for section in _SECTIONS if section in settings), None):
        raise Refusal("invalid", f"Change {section} through /api/{section}.")
    await desk.edit(edits.edit_settings, settings)
    await desk.record("settings.edit", settings=summary(settings))
    return {}


async def set_credential(desk: Desk, name: str, value: str) -> dict[str, Any]:
    if name == ADMIN_TOKEN:
        # Otherwise a panel session, which expires, could give itself a token that does not.
        raise Refusal("invalid", f"Change the admin token in {desk.home.credentials_file}.")
    await desk.edit(edits.set_credential, name, value)
    await desk.record("credential.set", name=name)
    return {}


async def rotate_key(desk: Desk, revoke: bool = False) -> dict[str, Any]:
    keys = desk.engine.cards.keys
    key_id = await keys.rotate(revoke=revoke)
    await desk.record("key.rotate", keyId=key_id, revoke=revoke)
    return {"keyId": key_id, "keys": await keys.public()}


def _top_level(settings: Settings) -> dict[str, Any]:
    values = {key: value for key, value in msgspec.to_builtins(settings).items() if key not in _SECTIONS}
    return values | {"store": _PASSWORD.sub(r"\1\2***", settings.store)}
