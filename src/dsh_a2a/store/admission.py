"""The transaction that takes a message in.

A retry is recognised first. Then the engine's policy is shown what the account holds, and only if it agrees is
anything changed.
"""

from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.lifecycle import INPUT_REQUIRED, REJECTED, SUBMITTED, WORKING
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Task, TaskPushNotificationConfig

from . import events, late_ends, reads, runs, stored_bytes, usage, webhooks
from .accounts import NUMBERS, Account, Counters
from .database import Row
from .records import NO_MESSAGES, Change, ClaimedTask, Record, RunParameters
from .writer import QUEUE_CHANGED, Batch


class IncomingMessage(Struct):
    message: Message
    fingerprint: bytes  # empty: do not deduplicate
    parameters: RunParameters
    webhook: TaskPushNotificationConfig | None
    can_start: bool  # its executor never waits for capacity
    refusal: A2AError | None  # what to answer unless this is a retry
    answers_by_context: bool = False  # it names no task, even to answer a question
    is_encoded: bool = False  # its parts and metadata are, so that it is quick to store and of no other use


class AdmissionFacts(Struct):
    """What the account holds as a message arrives."""

    now: int
    counters: Counters
    stored_bytes: int
    task: Record | None  # the one that the message names, if it exists
    is_new_context: bool
    turn: int  # the message's place in its context, from 1


class AdmissionRules(Protocol):
    """Each method that refuses the message raises `A2AError`."""

    def decide(self, incoming: IncomingMessage, facts: AdmissionFacts) -> str:
        """Returns why the task is stored as REJECTED, or nothing. Only a task that waits for input may go on."""

    def has_budget(self) -> bool:
        """Without one, the peer's usage is not read."""

    def check_budget(self, spent: usage.Spending) -> None: ...

    def check_webhook_room(self, others: int) -> None: ...


class Admitted(Struct):
    record: Record
    is_retry: bool = False  # the record then lacks its messages and artifacts, which may be large
    claimed_task: ClaimedTask | None = None  # nothing is ahead of it; if it was stored as running, it must be run now


async def admit(batch: Batch, account: Account, incoming: IncomingMessage, policy: AdmissionRules) -> Admitted:
    db, message = batch.db, incoming.message
    account.counters.seen = batch.now
    if incoming.fingerprint:
        sql = "SELECT task FROM receipts WHERE account = ? AND fingerprint = ?"
        row = await db.one(sql, account.n, incoming.fingerprint, tables={"receipts"})
        if row and (record := await reads.without_content(db, row[0])):
            return Admitted(record, is_retry=True)
    if incoming.refusal:
        raise incoming.refusal

    if incoming.answers_by_context and message.context_id and not message.task_id:
        message = replace(message, task_id=await _asking_task(batch, account, message.context_id))
        incoming = replace(incoming, message=message)
    waiting = await reads.task(db, account.n, message.task_id) if message.task_id else None
    context_id = waiting.context_id if waiting else message.context_id
    context = None
    if context_id:
        sql = "SELECT turns, owner FROM contexts WHERE account = ? AND id = ?"
        context = await db.one(sql, account.n, context_id, tables={"contexts"})
    turn = (context[0] if context else 0) + 1
    facts = AdmissionFacts(batch.now, account.counters, account.stored_bytes, waiting, not context, turn)
    rejection = policy.decide(incoming, facts)
    if policy.has_budget():
        policy.check_budget(await usage.spending(db, account.account_id, batch.now))
    webhook = incoming.webhook and await webhooks.with_id(db, waiting.n if waiting else 0, incoming.webhook)
    if waiting and webhook:
        policy.check_webhook_room(await webhooks.count_others(db, waiting.n, webhook.id))

    account.counters.messages.add(batch.now)
    context_id = context_id or new_id()
    _count_turn(batch, account, context_id, context, turns=int(not rejection), tasks=int(not waiting))
    if waiting:
        admitted = await _resume(batch, account, incoming, waiting, turn, rejection)
    else:
        admitted = await _create(batch, account, incoming, context_id, turn, rejection, is_first=not context)
    if incoming.fingerprint:
        db.insert("receipts", "account, fingerprint, task", account.n, incoming.fingerprint, admitted.record.n)
    if webhook:
        await webhooks.attach(batch, account, admitted.record, webhook)
    # Claiming it here saves the scheduler a transaction.
    if context and admitted.record.state is SUBMITTED:
        admitted.claimed_task = await runs.claim_admitted(batch, account, admitted.record)
    return admitted


async def _asking_task(batch: Batch, account: Account, context_id: str) -> str:
    """The id of the context's newest task, if it waits for input."""
    sql = "SELECT id, state FROM tasks WHERE account = ? AND context = ? ORDER BY updated DESC, n DESC LIMIT 1"
    row = await batch.db.one(sql, account.n, context_id, tables={"tasks"})
    return str(row[0]) if row and row[1] == NUMBERS[INPUT_REQUIRED] else ""


def _count_turn(batch: Batch, account: Account, context_id: str, context: Row | None, turns: int, tasks: int) -> None:
    if not context:
        values = (account.n, context_id, batch.epoch, turns, tasks, batch.now)
        batch.db.insert("contexts", "account, id, owner, turns, tasks, updated", *values)
        return
    batch.db.update(
        "contexts",
        "SET turns = turns + ?, tasks = tasks + ?, updated = ? WHERE account = ? AND id = ?",
        *(turns, tasks, batch.now, account.n, context_id),
    )
    if batch.shared and context[1] != batch.epoch:
        batch.signals.add(QUEUE_CHANGED)


async def _create(
    batch: Batch,
    account: Account,
    incoming: IncomingMessage,
    context_id: str,
    turn: int,
    rejection: str,
    is_first: bool,
) -> Admitted:
    # Nothing can be ahead of a context's first task, so one commit both accepts and starts it.
    state = REJECTED if rejection else WORKING if is_first and incoming.can_start and batch.epoch else SUBMITTED
    task_id, now = new_id(), batch.now
    message = replace(incoming.message, task_id=task_id, context_id=context_id)
    status = lifecycle.status(state, now, task_id, context_id, [Part(rejection)] if rejection else None)
    head, parameters, line = (
        codec.encode(Task(task_id, status, context_id)),
        codec.encode(incoming.parameters),
        codec.encode(message),
    )
    size = stored_bytes.TASK_BYTES + len(parameters) + len(head) + len(line)
    account.stored_bytes += size
    n = await batch.db.insert_numbered(
        "tasks",
        "id, account, context, state, created, updated, seq, turn, origin, head, stored_bytes",
        *(task_id, account.n, context_id, NUMBERS[state], now, now, 0, turn, parameters, head, size),
    )
    batch.db.insert("histories", "task, receipts, messages", n, incoming.fingerprint, line)
    account.count(None, state)
    if late_ends.is_late(batch, state, now):
        await late_ends.rewind_jobs(batch, now)
    record = Record(n, task_id, account.n, context_id, state, now, 0, parameters, head, line, None)
    if rejection:
        events.save_notes(batch, n, [events.state_note(now, state, rejection)])
        batch.changes.append(Change(account.account_id, task_id, context_id, now, 0, state, None, record))
    if rejection or not (is_first and batch.epoch):
        return Admitted(record)
    if state is WORKING and batch.shared:
        batch.started.append(task_id)
    for_run = line if incoming.is_encoded else message
    return Admitted(record, False, ClaimedTask(record, incoming.parameters, for_run, NO_MESSAGES, {}, batch.epoch))


async def _resume(
    batch: Batch, account: Account, incoming: IncomingMessage, record: Record, turn: int, rejection: str
) -> Admitted:
    earlier, size = record.load_parameters(), record.size()
    record.parameters = codec.encode(replace(incoming.parameters, skill=earlier.skill, ran_ms=earlier.ran_ms))
    record.messages += b"\n" + codec.encode(replace(incoming.message, context_id=record.context_id))
    [(receipts,)] = await batch.db.all("SELECT receipts FROM histories WHERE task = ?", record.n, tables={"histories"})
    values = (receipts + incoming.fingerprint, record.messages, record.n)
    batch.db.update("histories", "SET receipts = ?, messages = ? WHERE task = ?", *values)
    batch.db.update("tasks", "SET turn = ?, origin = ? WHERE n = ?", turn, record.parameters, record.n)
    await events.move(batch, account, record, REJECTED if rejection else SUBMITTED, rejection)
    stored_bytes.add(batch, account, record.n, record.size() - size)
    return Admitted(record)
