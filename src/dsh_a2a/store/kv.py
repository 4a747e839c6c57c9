"""Named values that every replica must see alike."""

import secrets
from collections.abc import Callable

from .database import Reader
from .writer import Batch, Store


async def get(db: Reader, name: str) -> bytes | None:
    row = await db.one("SELECT value FROM shared WHERE name = ?", name)
    return bytes(row[0]) if row else None


async def update(batch: Batch, name: str, change: Callable[[bytes | None], bytes]) -> bytes:
    """Replaces a value with `change(value)`, atomically across replicas."""
    await batch.db.exclude()
    before = await get(batch.db, name)
    after = change(before)
    if after != before:
        await batch.db.run(
            "INSERT INTO shared VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, after
        )
    return after


async def secret(store: Store, name: str) -> bytes:
    """Random bytes, which are made when they are first asked for."""
    stored = await get(store.reader, name)
    return stored or await store.write_global(update, name, lambda had: had or secrets.token_bytes(32))
