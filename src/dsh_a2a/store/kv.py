"""Named values that every replica must see alike."""

from collections.abc import Callable

from .database import Reader
from .writer import Batch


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
