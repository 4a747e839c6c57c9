"""What the operator's pages of conversations read, beside `admin_queries`. Use the background reader."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dsh_a2a.protocol import codec

from .admin_queries import TaskRow, tasks_among
from .database import Reader, all_among, marks


class StoredNote(NamedTuple):
    n: int
    at: int
    kind: str
    detail: dict[str, Any]


async def version(db: Reader, account: int, context_id: str) -> tuple[Any, ...] | None:
    """It changes when the context gains or loses a task, or its memory changes. None if there is no such context."""
    row = await db.one("SELECT turns, tasks, memory FROM contexts WHERE account = ? AND id = ?", account, context_id)
    return tuple(row) if row else None


async def task_numbers(db: Reader, account: int, context_id: str) -> list[int]:
    """Oldest first. The index holds them, so no task's row is read."""
    return sorted(
        n for (n,) in await db.all("SELECT n FROM tasks WHERE account = ? AND context = ?", account, context_id)
    )


async def tasks_by_id(db: Reader, task_ids: Sequence[str]) -> list[TaskRow]:
    return await tasks_among(db, f"SELECT n FROM tasks WHERE id IN ({marks(task_ids)})", *task_ids) if task_ids else []


async def ids_and_sizes(db: Reader, numbers: Sequence[int]) -> dict[int, tuple[str, int]]:
    rows = await all_among(db, "SELECT n, id, stored_bytes FROM tasks WHERE n IN", numbers)
    return {n: (task_id, size) for n, task_id, size in rows}


async def task_versions(db: Reader, task_ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """Each changes with its task's status, text, notes and approval."""
    newest = "(SELECT max(seq) FROM events WHERE task = t.n), (SELECT max(n) FROM notes WHERE task = t.n)"
    rows = await all_among(db, f"SELECT id, seq, verdict, {newest} FROM tasks t WHERE id IN", task_ids)
    return {task_id: tuple(rest) for task_id, *rest in rows}


async def notes_after(db: Reader, task_number: int, after: int) -> list[StoredNote]:
    rows = await db.all("SELECT n, at, kind, detail FROM notes WHERE task = ? AND n > ? ORDER BY n", task_number, after)
    return [StoredNote(n, at, kind, codec.load(detail, dict[str, Any])) for n, at, kind, detail in rows]
