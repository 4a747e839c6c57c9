"""The two steps that every change of a task takes: its event, and its row."""

from collections.abc import Sequence

from dsh_a2a.i18n import Phrase, to_data
from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.frames import status_frame
from dsh_a2a.protocol.types import Part, TaskState

from . import late_ends
from .accounts import NUMBERS, Account
from .records import Change, Record
from .writer import PUSH_OWED, Batch

NoteRow = tuple[int, str, bytes]  # at, kind, detail
STEP_NOTE = "step-ended"  # the kind of note that marks the place of the history's next message among the others
PROGRESS_NOTE = "progress-phrase"  # a `state` note of a task that was working already, which is no event of its own


async def append(batch: Batch, account: Account, task_number: int, change: Change) -> None:
    if change.frames is not None:
        state = change.state and NUMBERS[change.state]
        batch.db.insert("events", "task, seq, state, frames", task_number, change.seq, state, change.frames)
    if account.counters.webhooks:
        # Chunks wait for `due`, so that they can be merged; a status does not.
        hurry = ", due = CASE WHEN attempts = 0 THEN 0 ELSE due END" if change.state else ""
        sql = f"UPDATE webhooks SET head = ?{hurry} WHERE task = ?"
        if await batch.db.run(sql, change.seq, task_number, tables={"webhooks"}):
            batch.signals.add(PUSH_OWED)
    batch.changes.append(change)


def save_artifacts(batch: Batch, task_number: int, seq: int, body: bytes) -> None:
    replace = "(task) DO UPDATE SET seq = excluded.seq, body = excluded.body"
    batch.db.insert("artifacts", "task, seq, body", task_number, seq, body, on_conflict=replace)


def save_history(batch: Batch, task_number: int, messages: bytes) -> None:
    batch.db.update("histories", "SET messages = ? WHERE task = ?", messages, task_number)


def state_note(at: int, state: TaskState, reason: str, kind: str = "state") -> NoteRow:
    """A status holds only the English of its reason, so a phrase's code and values are kept here for the panel."""
    phrase = {"reason": to_data(reason)} if isinstance(reason, Phrase) else {}
    return at, kind, codec.encode({"state": state} | phrase)


def save_notes(batch: Batch, task_number: int, notes: Sequence[NoteRow]) -> None:
    for note in notes:
        batch.db.insert("notes", "task, at, kind, detail", task_number, *note)


def fold(batch: Batch, record: Record) -> None:
    """Stores the chunks and steps that a running task has only in its events, for a run that is gone."""
    if record.artifacts:
        save_artifacts(batch, record.n, record.seq, record.artifacts)
        save_history(batch, record.n, record.messages)


async def move(batch: Batch, account: Account, record: Record, state: TaskState, reason: str = "") -> None:
    """Changes the state of a task that no run is writing to. `record` must have been read in this batch."""
    lifecycle.check(record.state, state)
    task = record.load_head()
    task.status = lifecycle.status(state, batch.now, record.id, record.context_id, [Part(reason)] if reason else None)
    if record.state in lifecycle.RUNNING:
        fold(batch, record)
    if state is not record.state or isinstance(reason, Phrase):
        save_notes(batch, record.n, [state_note(batch.now, state, reason)])
    account.count(record.state, state)
    record.state, record.seq, record.head = state, record.seq + 1, codec.encode(task)
    batch.db.update(
        "tasks",
        "SET state = ?, updated = ?, seq = ?, head = ?, canceling = 0, approval = NULL WHERE n = ?",
        *(NUMBERS[state], batch.now, record.seq, record.head, record.n),
    )
    if late_ends.is_late(batch, state, batch.now):
        await late_ends.rewind_jobs(batch, batch.now)
    frames = status_frame(task)
    change = Change(account.account_id, record.id, record.context_id, record.created, record.seq, state, frames, record)
    await append(batch, account, record.n, change)
