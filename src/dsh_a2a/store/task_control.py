"""What anyone but a task's run may do to it. A running task is only asked: its run writes the outcome."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct

from dsh_a2a.i18n import Phrase, packed
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault, task_not_found
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, INPUT_REQUIRED, RUNNING, SUBMITTED, TERMINAL
from dsh_a2a.protocol.types import TaskState

from . import events, reads
from .accounts import NUMBERS, OPEN_NUMBERS, Account, AccountId, numbers
from .database import Reader, Row, all_among
from .records import Approval, ApprovalDecision, Record
from .runs import load_memory
from .writer import CONTEXT_CLOSED, CONTROL_CHANGED, Batch


class Cause(IntEnum):
    """Why a task is cancelled, as a running one's `canceling` holds it."""

    ASKED = 1
    ACCESS_WITHDRAWN = 2
    AGENT_REMOVED = 3


_REASONS = {
    Cause.ACCESS_WITHDRAWN: Phrase(
        "cause.accessWithdrawn",
        "The task was cancelled because the operator withdrew its caller's access to this agent.",
    ),
    Cause.AGENT_REMOVED: Phrase(
        "cause.agentRemoved", "The task was cancelled because the operator removed this agent."
    ),
}


class ControlResult(Struct):
    record: Record
    memory: dict[str, Any] | None = None  # set if the task ended between runs, and may have left remote work behind


async def memory_of(db: Reader, account: int, context_id: str) -> dict[str, Any] | None:
    """None if there is no such context."""
    row = await db.one(
        "SELECT memory FROM contexts WHERE account = ? AND id = ?", account, context_id, tables={"contexts"}
    )
    return load_memory(row[0]) if row else None


async def cancel(batch: Batch, account: Account, task_id: str) -> ControlResult:
    record = await reads.task(batch.db, account.n, task_id)
    if not record:
        raise task_not_found()
    if record.state in TERMINAL:
        return ControlResult(record)
    batch.signals.add(CONTROL_CHANGED + task_id)
    if record.state in RUNNING:
        await batch.db.run("UPDATE tasks SET canceling = ? WHERE n = ?", Cause.ASKED.value, record.n, tables={"tasks"})
        return ControlResult(record)
    await events.move(batch, account, record, CANCELED)
    return ControlResult(record, await memory_of(batch.db, account.n, record.context_id))


async def cancel_waiting(batch: Batch, account: Account, cause: Cause, created_by: int) -> list[ControlResult]:
    """Cancels some of the tasks that are queued or wait for an answer."""
    rows = await batch.db.all(
        f"SELECT n FROM tasks WHERE account = ? AND state IN ({numbers(SUBMITTED, INPUT_REQUIRED)})"
        " AND created <= ? ORDER BY state LIMIT 100",
        *(account.n, created_by),
    )
    canceled = await _end(batch, account, rows, CANCELED, _REASONS[cause])
    batch.signals.update(CONTROL_CHANGED + controlled.record.id for controlled in canceled)
    return canceled


async def cancel_running(batch: Batch, account: Account, cause: Cause, created_by: int) -> int:
    """Asks the running tasks to stop, and returns how many tasks are unfinished."""
    rows = await batch.db.all(
        f"SELECT n, id, canceling FROM tasks WHERE account = ? AND state IN ({OPEN_NUMBERS}) AND created <= ?",
        *(account.n, created_by),
    )
    for n, task_id, canceling in rows:
        if not canceling:
            batch.db.update("tasks", "SET canceling = ? WHERE n = ?", cause.value, n)
            batch.signals.add(CONTROL_CHANGED + task_id)
    return len(rows)


async def end_withdrawal(batch: Batch, account: Account, created_by: int) -> None:
    """Gives up what the webhooks of the account's tasks are owed, and notes that none of its work is left."""
    await batch.db.run(
        "UPDATE webhooks SET abandoned = 1, error = ? WHERE account = ? AND head > delivered AND abandoned = 0"
        " AND (SELECT created FROM tasks WHERE n = task) <= ?",
        *(packed(Phrase("push.untrusted", "The peer is no longer trusted.")), account.n, created_by),
    )
    if account.counters.seen <= created_by:
        account.counters.withdrawn = account.counters.seen


async def cancel_reasons(db: Reader, task_ids: list[str]) -> dict[str, str]:
    """What the status of each running task that is being cancelled is to say, if anything."""
    rows = await all_among(db, "SELECT id, canceling FROM tasks WHERE id IN", task_ids)
    return {task_id: _REASONS.get(cause, "") for task_id, cause in rows}


async def decide(batch: Batch, account: Account, task_id: str, allow: bool, approval_id: str) -> Approval:
    """With an `approval_id`, the decision applies only to the call that the operator saw."""
    row = await batch.db.one("SELECT n, approval, verdict FROM tasks WHERE id = ? AND account = ?", task_id, account.n)
    if not row:
        raise task_not_found()
    approval = codec.load(row[1], Approval) if row[1] else None
    if not approval or (row[2] and codec.load(row[2], ApprovalDecision).approval_id == approval.id):
        raise A2AError(Fault.UNSUPPORTED_OPERATION, Phrase("approval.none", "The task is not waiting for an approval."))
    if approval_id not in ("", approval.id):
        raise A2AError(
            Fault.UNSUPPORTED_OPERATION,
            Phrase("approval.another", "The task now waits for another approval. Look at it again."),
        )
    await batch.db.run(
        "UPDATE tasks SET verdict = ? WHERE n = ?", codec.encode(ApprovalDecision(approval.id, allow)), row[0]
    )
    batch.signals.add(CONTROL_CHANGED + task_id)
    return approval


async def close_context(batch: Batch, account: Account, context_id: str) -> None:
    """Asks whichever replica holds the context's session to release it."""
    batch.signals.add(CONTEXT_CLOSED + quote("/".join((*account.account_id, context_id))))


def closed_context(subject: str) -> tuple[AccountId, str]:
    """Reads what follows the letter of a `CONTEXT_CLOSED` signal."""
    agent, peer, context_id = unquote(subject).split("/", 2)
    return AccountId(agent, peer), context_id


async def open_tasks(db: Reader, account: int, context_id: str = "") -> list[str]:
    """The ids of unfinished tasks, queued ones first, so that cancelling in this order starts none of them."""
    rows = await db.all(
        f"SELECT id, context FROM tasks WHERE account = ? AND state IN ({OPEN_NUMBERS}) ORDER BY state", account
    )
    return [task_id for task_id, context in rows if context_id in ("", context)]


async def longest_waits(db: Reader) -> list[tuple[AccountId, int]]:
    """For each account with an unanswered question, when the oldest was asked."""
    oldest = f"SELECT min(updated) FROM tasks WHERE account = a.n AND state = {NUMBERS[INPUT_REQUIRED]}"
    rows = await db.all(f"SELECT agent, peer, ({oldest}) FROM accounts a")
    return [(AccountId(agent, peer), asked) for agent, peer, asked in rows if asked is not None]


async def expire(batch: Batch, account: Account, asked_before: int, reason: str) -> list[ControlResult]:
    """Fails some of the tasks whose question has waited too long."""
    rows = await batch.db.all(
        f"SELECT n FROM tasks WHERE account = ? AND state = {NUMBERS[INPUT_REQUIRED]} AND updated <= ? LIMIT 100",
        *(account.n, asked_before),
    )
    return await _end(batch, account, rows, FAILED, reason)


async def fail_queued(batch: Batch, account: Account, least_age_ms: int, reason: str) -> list[ControlResult]:
    """Fails some of the tasks that have been queued for so long."""
    rows = await batch.db.all(
        f"SELECT n FROM tasks WHERE account = ? AND state = {NUMBERS[SUBMITTED]} AND updated <= ? LIMIT 100",
        *(account.n, batch.now - least_age_ms),
    )
    return await _end(batch, account, rows, FAILED, reason)


async def _end(
    batch: Batch, account: Account, rows: Sequence[Row], state: TaskState, reason: str
) -> list[ControlResult]:
    """`rows` hold the numbers of tasks that have no run."""
    ended = []
    for (n,) in rows:
        if record := await reads.task(batch.db, account.n, n):
            await events.move(batch, account, record, state, reason)
            ended.append(ControlResult(record, await memory_of(batch.db, account.n, record.context_id)))
    return ended
