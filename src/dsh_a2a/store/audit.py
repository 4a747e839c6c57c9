"""The audit log. An entry never changes. It goes when it is old, or when it is one of too many refusals."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct

from dsh_a2a.protocol import codec

from .database import Reader
from .writer import Batch

MAX_REFUSALS = 20_000  # for each actor, so that one's flood cannot push out what is known of another
_AT_ONCE = 500


class Entry(Struct):
    at: int
    actor: str
    action: str
    detail: dict[str, Any]


def _insert(batch: Batch, entry: Entry, refusal: int | None) -> None:
    values = (entry.at, entry.actor, entry.action, codec.encode(entry.detail), refusal)
    batch.db.insert("audit", "at, actor, action, detail, refusal", *values)


async def add(batch: Batch, entries: Sequence[Entry]) -> None:
    for entry in entries:
        _insert(batch, entry, None)


async def add_refusals(batch: Batch, entries: Sequence[Entry]) -> None:
    """Anyone can cause these, so each takes the place of its actor's oldest once there are `MAX_REFUSALS`."""
    db, own = batch.db, "FROM audit WHERE actor = ? AND refusal IS NOT NULL"
    await db.exclude()  # no account guards these rows
    for actor, group in groupby(sorted(entries, key=attrgetter("actor")), attrgetter("actor")):
        [(number,)] = await db.all(f"SELECT coalesce(max(refusal), 0) {own}", actor)
        for entry in group:
            _insert(batch, entry, number := number + 1)
        if number > MAX_REFUSALS:
            await db.run(f"DELETE {own} AND refusal <= ?", actor, number - MAX_REFUSALS)


async def has_old(db: Reader, before: int) -> bool:
    [(oldest,)] = await db.all("SELECT min(at) FROM audit")
    return oldest is not None and oldest < before


async def delete_old(batch: Batch, before: int) -> None:
    """Deletes some of the oldest entries."""
    await batch.db.exclude()
    old = f"SELECT n FROM audit WHERE at < ? ORDER BY at LIMIT {_AT_ONCE}"
    await batch.db.run(f"DELETE FROM audit WHERE n IN ({old})", before)
