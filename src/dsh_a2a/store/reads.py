"""Reading one task. A snapshot is the task's row, its folded history and artifacts, and the chunks since."""

from collections.abc import Sequence

from msgspec import Struct

from dsh_a2a import fairness
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.frames import read_frames
from dsh_a2a.protocol.lifecycle import RUNNING, Artifacts
from dsh_a2a.protocol.types import Task, TaskState, TaskStatus

from .accounts import RUNNING_NUMBERS, STATES, AccountId
from .database import Reader, Row, all_among
from .records import Record, RunParameters

READ_BYTES = 256 << 10  # how much of the event log a subscriber holds at once

_TASK = """
    SELECT t.n, t.id, t.account, t.context, t.state, t.created, t.seq, t.origin, t.head, {bodies}, a.seq
    FROM tasks t JOIN histories h ON h.task = t.n LEFT JOIN artifacts a ON a.task = t.n
    WHERE t.{key} = ? AND t.account = ?
"""
_TASK_TABLES = {"tasks", "histories", "artifacts"}
_FOLDED_SIZE = "length(h.messages) + coalesce(length(a.body), 0)"
_IF_SMALL = f"CASE WHEN {_FOLDED_SIZE} <= {fairness.LARGE_BYTES} THEN {{}} END"
_WHOLE, _SMALL = (
    {str: _TASK.format(bodies=bodies, key="id"), int: _TASK.format(bodies=bodies, key="n")}
    for bodies in ("h.messages, a.body", f"{_IF_SMALL.format('h.messages')}, {_IF_SMALL.format('a.body')}")
)
_SIZE = f"""
    SELECT {_FOLDED_SIZE} + (
        SELECT coalesce(sum(length(frames)), 0) FROM events
        WHERE task = t.n AND seq > coalesce(a.seq, 0) AND t.state IN ({RUNNING_NUMBERS})
    ) FROM tasks t JOIN histories h ON h.task = t.n LEFT JOIN artifacts a ON a.task = t.n WHERE t.n = ?
"""


async def traceparent(db: Reader, task_number: int) -> str:
    """The caller's, if it sent one."""
    row = await db.one("SELECT origin FROM tasks WHERE n = ?", task_number, tables={"tasks"})
    return codec.load(row[0], RunParameters).traceparent if row else ""


async def task(db: Reader, account: int, key: str | int) -> Record | None:
    """By id or by number. Another account's task is not found. A peer's job waits for room to hold a large one."""
    statements = _SMALL if fairness.current_share() else _WHOLE
    row = await db.one(statements[type(key)], key, account, tables=_TASK_TABLES)
    if row and row[9] is None:
        [size] = await db.one(_SIZE, row[0]) or [0]
        await fairness.reserve(size)
        row = await db.one(_WHOLE[type(key)], key, account)
        if share := fairness.current_share():
            share.charge(size * fairness.STORE_SECONDS_PER_BYTE)
    if not row:
        return None
    n, task_id, account, context_id, state, created, seq, parameters, head, messages, artifacts, folded = row
    record = Record(n, task_id, account, context_id, STATES[state], created, seq, parameters, head, messages, artifacts)
    if record.state in RUNNING:
        await _add_chunks(db, record, folded or 0)
    return record


async def without_content(db: Reader, task_number: int) -> Record | None:
    sql = "SELECT id, account, context, state, created, seq, origin, head FROM tasks WHERE n = ?"
    if not (row := await db.one(sql, task_number, tables={"tasks"})):
        return None
    task_id, account, context_id, state, created, seq, parameters, head = row
    return Record(task_number, task_id, account, context_id, STATES[state], created, seq, parameters, head, b"", None)


async def _add_chunks(db: Reader, record: Record, folded: int) -> None:
    record.seq = max(record.seq, folded)  # folding chunks does not touch the row
    sql = "SELECT seq, state, frames FROM events WHERE task = ? AND seq > ? ORDER BY seq"
    rows = await db.all(sql, record.n, folded, tables={"events"})
    if rows:
        size = len(record.artifacts or b"") + sum(len(row[2]) for row in rows)
        await fairness.compute(size, _fold, record, rows)


def _fold(record: Record, rows: Sequence[Row]) -> None:
    artifacts, messages = Artifacts(record.load_artifacts()), [record.messages]
    for seq, state, frames in rows:
        if seq > record.seq and (state is not None or seq != record.seq + 1):
            break  # committed after the row was read, and it changes the row
        record.seq = max(record.seq, seq)
        for frame in read_frames(frames):
            if update := frame.artifact_update:
                if step := artifacts.moved_by(update.artifact, record.id, record.context_id):
                    messages.append(codec.encode(step))
                artifacts.apply(update.artifact, append=update.append)
    record.messages = b"\n".join(messages)
    if folded_artifacts := artifacts.folded():
        record.artifacts = codec.encode(folded_artifacts)


async def account_of(db: Reader, task_id: str) -> AccountId | None:
    row = await db.one("SELECT a.agent, a.peer FROM tasks t JOIN accounts a ON a.n = t.account WHERE t.id = ?", task_id)
    return AccountId(*row) if row else None


async def state(db: Reader, task_id: str) -> TaskState | None:
    row = await db.one("SELECT state FROM tasks WHERE id = ?", task_id)
    return STATES[row[0]] if row else None


async def status(db: Reader, account: int, context_id: str, task_id: str) -> TaskStatus | None:
    row = await db.one("SELECT account, context, head FROM tasks WHERE id = ?", task_id)
    return codec.load(row[2], Task).status if row and (row[0], row[1]) == (account, context_id) else None


class Event(Struct):
    seq: int
    state: TaskState | None
    frames: bytes


async def events(db: Reader, task_number: int, after: int, upto: int = 2**62) -> list[Event]:
    """The next few events. Empty if there are none, or if the next one was deleted."""
    where = "FROM events WHERE task = ? AND seq > ? AND seq <= ? ORDER BY seq"
    last, size = after, 0
    for seq, length in await db.all(f"SELECT seq, length(frames) {where} LIMIT 512", task_number, after, upto):
        if seq != last + 1 or size >= READ_BYTES:
            break
        last, size = seq, size + length
    if last == after:
        return []
    rows = await db.all(f"SELECT seq, state, frames {where}", task_number, after, last)
    return [Event(seq, state and STATES[state], frames) for seq, state, frames in rows]


async def heads(db: Reader, task_ids: Sequence[str]) -> dict[str, int]:
    """The newest event of each task."""
    newest = "coalesce((SELECT max(seq) FROM events WHERE task = t.n), 0)"
    rows = await all_among(db, f"SELECT id, seq, {newest} FROM tasks t WHERE id IN", task_ids)
    return {task_id: max(seq, event) for task_id, seq, event in rows}
