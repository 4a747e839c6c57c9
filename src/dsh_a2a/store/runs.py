"""The transactions of a context's owner: claim its next task, start it, and write what the run yields."""

from typing import Any

from msgspec import Struct

from dsh_a2a import fairness
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.lifecycle import FAILED, RUNNING, SUBMITTED, WORKING
from dsh_a2a.protocol.types import Message, Role, TaskState, text_of

from . import events, late_ends, reads, stored_bytes
from .accounts import NUMBERS, RUNNING_NUMBERS, Account, AccountId, numbers
from .database import Reader, all_among
from .records import Approval, ApprovalDecision, Change, ClaimedTask, Record, StoredMessages, role_of
from .writer import QUEUE_CHANGED, Batch

LOST = Phrase(
    "cause.lost",
    "The server stopped while this task was running (a crash or a restart). "
    "It was not run again: send a new message to carry on.",
)
BEHIND = Phrase("waiting.behind", "Waiting for an earlier task of this context to end.")

_RUNNING_IN_CONTEXT = f"SELECT n FROM tasks WHERE account = ? AND context = ? AND state IN ({RUNNING_NUMBERS})"
_NEXT_IN_CONTEXT = f"""
    SELECT n FROM (
        SELECT n, context, turn FROM tasks WHERE account = ? AND state = {NUMBERS[SUBMITTED]} LIMIT 2147483647
    ) AS queued
    WHERE context = ? ORDER BY turn LIMIT 2
"""


class ClaimResult(Struct):
    claimed_task: ClaimedTask | None
    more: bool  # other tasks wait behind it
    lost: str  # the id of a task that was found running with nobody to run it
    memory: dict[str, Any]


def load_memory(stored: bytes | None) -> dict[str, Any]:
    return codec.load(stored, dict[str, Any]) if stored else {}


async def claim(batch: Batch, account: Account, context_id: str, is_held: bool = False) -> ClaimResult | None:
    """None if a live replica owns the context, or this one has no lease.

    Called only between runs, so a task found running has lost its run: it is handed out if it has a checkpoint, and
    failed if not. An account that `is_held` may start nothing here, so with no such task to settle its context is left
    to a replica that may run it.
    """
    db, where = batch.db, (account.n, context_id)
    if is_held and not any(account.counters.tasks[NUMBERS[state]] for state in RUNNING):
        return None
    if (memory := await _own_context(batch, account, context_id)) is None:
        return None
    result = ClaimResult(None, False, "", memory)
    row = await db.one(_RUNNING_IN_CONTEXT, *where, tables={"tasks"})
    if row and (lost := await reads.task(db, account.n, row[0])):
        if lost.id in batch.unrun:
            batch.started.append(lost.id)
            return ClaimResult(_claimed_task(batch, lost, result.memory), True, "", result.memory)
        if lost.load_parameters().checkpoint:
            return ClaimResult(await _claim_interrupted(batch, lost, result.memory), True, "", result.memory)
        await events.move(batch, account, lost, FAILED, LOST)
        result.lost = lost.id
    queued = await db.all(_NEXT_IN_CONTEXT, *where, tables={"tasks"})
    if queued and (record := await reads.task(db, account.n, queued[0][0])):
        result.claimed_task, result.more = _claimed_task(batch, record, result.memory), len(queued) > 1
    return result


async def claim_admitted(batch: Batch, account: Account, record: Record) -> ClaimedTask | None:
    """Claims a task that this transaction has queued, unless another is ahead of it, which its status then says."""
    db, where = batch.db, (account.n, record.context_id)
    running = await db.one(_RUNNING_IN_CONTEXT, *where, tables={"tasks"})
    if running or len(await db.all(_NEXT_IN_CONTEXT, *where, tables={"tasks"})) > 1:
        await events.move(batch, account, record, SUBMITTED, BEHIND)
        return None
    memory = await _own_context(batch, account, record.context_id)
    return None if memory is None else _claimed_task(batch, record, memory)


async def _own_context(batch: Batch, account: Account, context_id: str) -> dict[str, Any] | None:
    """Makes this replica the context's owner and returns the context's memory, or None if it cannot."""
    db, where = batch.db, (account.n, context_id)
    context = await db.one(
        "SELECT owner, memory FROM contexts WHERE account = ? AND id = ?", *where, tables={"contexts"}
    )
    if not (context and batch.epoch):
        return None
    if context[0] != batch.epoch:
        if await db.one("SELECT 1 FROM replicas WHERE epoch = ?", context[0], tables={"replicas"}):
            return None
        sql = "UPDATE contexts SET owner = ? WHERE account = ? AND id = ?"
        await db.run(sql, batch.epoch, *where, tables={"contexts"})
    return load_memory(context[1])


def _claimed_task(batch: Batch, record: Record, memory: dict[str, Any]) -> ClaimedTask:
    *history, line = record.messages.split(b"\n")
    return ClaimedTask(record, record.load_parameters(), _message(line), StoredMessages(history), memory, batch.epoch)


def _message(line: bytes) -> Message | bytes:
    return line if len(line) > fairness.LARGE_BYTES else codec.load(line, Message)


async def _claim_interrupted(batch: Batch, record: Record, memory: dict[str, Any]) -> ClaimedTask:
    [(stored,)] = await batch.db.all("SELECT approval FROM tasks WHERE n = ?", record.n, tables={"tasks"})
    approval = codec.load(stored, Approval) if stored else None
    events.fold(batch, record)
    lines = record.messages.split(b"\n")
    at = next(at for at in reversed(range(len(lines))) if role_of(lines[at]) is Role.USER)
    history, message, steps = StoredMessages(lines[:at]), _message(lines[at]), StoredMessages(lines[at + 1 :])
    return ClaimedTask(record, record.load_parameters(), message, history, memory, batch.epoch, steps, approval)


async def hand_over(batch: Batch, account: Account, context_id: str) -> None:
    """Lets any other replica claim a context that this one owns."""
    sql = "UPDATE contexts SET owner = 0 WHERE account = ? AND id = ? AND owner = ?"
    if await batch.db.run(sql, account.n, context_id, batch.epoch, tables={"contexts"}) and batch.epoch:
        batch.signals.add(QUEUE_CHANGED)


async def move_queued(
    batch: Batch,
    account: Account,
    claimed_task: ClaimedTask,
    state: TaskState,
    reason: str,
    memory: bytes | None,
    parameters: bytes | None,
) -> Record | None:
    """Starts or ends a claimed task, or says why it still waits. None if it was cancelled meanwhile."""
    if claimed_task.epoch != batch.epoch:
        return None
    record = await _read_again(batch, account, claimed_task.record)
    if not record or record.id != claimed_task.record.id:
        return None
    if record.state is SUBMITTED and not (state is SUBMITTED and _reason(record) == reason):
        await events.move(batch, account, record, state, reason)
        if memory:
            await _save_memory(batch, account, record.context_id, memory)
        if parameters:
            stored_bytes.add(batch, account, record.n, len(parameters) - len(record.parameters))
            _save_parameters(batch, record.n, parameters)
            record.parameters = parameters
    # Found WORKING, it was started by an earlier try whose commit was not acknowledged.
    return record if record.state in (state, WORKING) else None


async def _read_again(batch: Batch, account: Account, known: Record) -> Record | None:
    """Every peer's commit would wait while a large message is read, so one that has not changed is reused."""
    if known.size() > fairness.LARGE_BYTES:
        record = await reads.without_content(batch.db, known.n)
        if record and (record.id, record.seq, record.state) == (known.id, known.seq, SUBMITTED):
            record.messages, record.artifacts = known.messages, known.artifacts
            return record
    return await reads.task(batch.db, account.n, known.n)


def _reason(record: Record) -> str:
    message = record.load_head().status.message
    return text_of(message.parts) if message else ""


def _save_parameters(batch: Batch, task_number: int, parameters: bytes) -> None:
    batch.db.update("tasks", "SET origin = ? WHERE n = ?", parameters, task_number)


async def _save_memory(batch: Batch, account: Account, context_id: str, memory: bytes) -> None:
    sql = "UPDATE contexts SET memory = ? WHERE account = ? AND id = ?"
    await batch.db.run(sql, memory, account.n, context_id, tables={"contexts"})


class Write(Struct):
    """All that a run has yielded since its last commit."""

    task_number: int
    change: Change | None
    left: TaskState  # the state in the store
    updated: int = 0
    head: bytes | None = None
    parameters: bytes | None = None
    approval: bytes | None = None
    artifacts: bytes | None = None
    messages: bytes | None = None
    memory: tuple[str, bytes] | None = None  # the context's id, and its memory
    notes: list[events.NoteRow] = []
    added_bytes: int = 0  # by how much all of that makes the task larger


async def write(batch: Batch, account: Account, write: Write, is_retry: bool) -> None:
    db, n, change = batch.db, write.task_number, write.change
    if change and is_retry and (await reads.heads(db, [change.task_id])).get(change.task_id, change.seq) >= change.seq:
        batch.changes.append(change)  # the earlier try was committed, but not acknowledged
        return
    if change and change.state:
        db.update(
            "tasks",
            "SET state = ?, updated = ?, seq = ?, head = ?, origin = ?, approval = ?, "
            "stored_bytes = stored_bytes + ? WHERE n = ? AND state = ?",
            *(NUMBERS[change.state], write.updated, change.seq, write.head, write.parameters, write.approval),
            *(write.added_bytes, n, NUMBERS[write.left]),
        )
        account.count(write.left, change.state)
        account.stored_bytes += write.added_bytes
        if late_ends.is_late(batch, change.state, write.updated):
            await late_ends.rewind_jobs(batch, write.updated)
    else:
        if write.added_bytes:
            stored_bytes.add(batch, account, n, write.added_bytes)
        if write.parameters:
            _save_parameters(batch, n, write.parameters)
    if change:
        await events.append(batch, account, n, change)
        if write.artifacts:
            events.save_artifacts(batch, n, change.seq, write.artifacts)
    if write.messages:
        events.save_history(batch, n, write.messages)
    if write.memory:
        await _save_memory(batch, account, *write.memory)
    if write.notes:
        events.save_notes(batch, n, write.notes)


async def unattended(db: Reader, epoch: int) -> list[tuple[AccountId, str]]:
    """Contexts with work to do, whose owner is this replica or is gone."""
    # Outer joins make both databases start from the accounts, which the index by state needs.
    rows = await db.all(
        f"""
        SELECT a.agent, a.peer, t.context FROM accounts a
        LEFT JOIN tasks t ON t.account = a.n AND t.state IN ({numbers(SUBMITTED, *RUNNING)})
        LEFT JOIN contexts c ON c.account = t.account AND c.id = t.context
        WHERE c.owner = ? OR c.owner NOT IN (SELECT epoch FROM replicas)
        ORDER BY t.updated
        """,
        epoch,
    )
    return [(AccountId(agent, peer), context_id) for agent, peer, context_id in rows if context_id]


class ControlFlags(Struct):
    task_id: str
    cancel: bool
    decision: ApprovalDecision | None


async def control_flags(db: Reader, task_ids: list[str]) -> list[ControlFlags]:
    """What others have asked of these claimed tasks."""
    rows = await all_among(db, "SELECT id, state, canceling, verdict FROM tasks WHERE id IN", task_ids)
    canceled = NUMBERS[lifecycle.CANCELED]
    return [
        ControlFlags(task_id, bool(canceling) or state == canceled, decision and codec.load(decision, ApprovalDecision))
        for task_id, state, canceling, decision in rows
    ]
