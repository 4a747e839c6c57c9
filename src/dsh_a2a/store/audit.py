"""The audit log. Entries are only ever added."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dsh_a2a.protocol import codec

from .writer import Batch


class Entry(Struct):
    at: int
    actor: str
    action: str
    detail: dict[str, Any]


async def add(batch: Batch, entries: Sequence[Entry]) -> None:
    for entry in entries:
        values = (entry.at, entry.actor, entry.action, codec.encode(entry.detail))
        batch.db.insert("audit", "at, actor, action, detail", *values)
