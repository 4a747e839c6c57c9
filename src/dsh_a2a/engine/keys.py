"""The keys that sign cards. They live in the store, so every replica signs with the same ones."""

from typing import Any

from msgspec import Struct

from .. import signing
from ..protocol import codec
from ..protocol.stamps import DAY_MS, now_ms
from ..store import shared
from ..store.database import Unavailable
from ..store.writer import Store

OVERLAP_MS = 7 * DAY_MS  # a replaced key still signs for this long, so that those who pinned it can move on
MAX_KEYS = 4

_NAME = "card-keys"


class Key(Struct):
    private: dict[str, Any]
    expires: int = 0  # 0 for the newest

    @property
    def id(self) -> str:
        return str(self.private["kid"])


class Keys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: bytes | None = None

    async def in_use(self) -> list[Key]:
        """Newest first. The first call on a new store generates a key."""
        try:
            self._stored = await shared.get(self._store.reader, _NAME)
            if not self._stored:
                self._stored = await self._store.write_global(shared.update, _NAME, lambda had: had or _rotated(None))
        except Unavailable:
            if not self._stored:
                raise
        return _unexpired(self._stored)

    async def public(self) -> list[dict[str, Any]]:
        """As JWKs, newest first."""
        return [signing.public_key(key.private) for key in await self.in_use()]

    async def rotate(self, *, revoke: bool = False) -> str:
        """Returns the new key's id. With `revoke` the older keys are dropped at once."""
        stored = await self._store.write_global(shared.update, _NAME, lambda had: _rotated(None if revoke else had))
        self._stored = stored
        return _unexpired(stored)[0].id


def _unexpired(stored: bytes | None) -> list[Key]:
    return [key for key in codec.load(stored or b"[]", list[Key]) if not 0 < key.expires <= now_ms()]


def _rotated(stored: bytes | None) -> bytes:
    older = [Key(key.private, key.expires or now_ms() + OVERLAP_MS) for key in _unexpired(stored)]
    return codec.encode([Key(signing.generate_key()), *older][:MAX_KEYS])
