"""Taking a message in. A retry is recognised first, then states and limits are checked, and only then is it stored."""

from msgspec import Struct
from msgspec.structs import replace

from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.errors import A2AError, Fault, invalid, task_not_found
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, INPUT_REQUIRED, REJECTED, SUBMITTED, TERMINAL, WORKING
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Task, TaskPushNotificationConfig

from . import events, reads, usage, webhooks
from .accounts import NUMBERS, Account
from .database import Row
from .records import Change, ClaimedTask, Record, RunParameters
from .writer import QUEUE_CHANGED, Batch

MAX_HISTORY_BYTES = 32 << 20  # each follow-up rewrites the whole history

_SUBMITTED, _WORKING, _AUTH_REQUIRED = NUMBERS[SUBMITTED], NUMBERS[WORKING], NUMBERS[AUTH_REQUIRED]


class IncomingMessage(Struct):
    message: Message
    fingerprint: bytes  # empty: do not deduplicate
    parameters: RunParameters
    settings: AgentSettings
    webhook: TaskPushNotificationConfig | None
    can_start: bool  # its executor never waits for capacity
    refusal: A2AError | None  # what to answer unless this is a retry


class Admitted(Struct):
    record: Record
    is_retry: bool = False
    claimed_task: ClaimedTask | None = None  # it was stored as running, and must be run now


async def admit(batch: Batch, account: Account, incoming: IncomingMessage) -> Admitted:
    db, message = batch.db, incoming.message
    account.counters.seen = batch.now
    if incoming.fingerprint:
        row = await db.one(
            "SELECT task FROM receipts WHERE account = ? AND fingerprint = ?", account.n, incoming.fingerprint
        )
        if row and (record := await reads.task(db, account.n, row[0])):
            return Admitted(record, is_retry=True)
    if incoming.refusal:
        raise incoming.refusal

    waiting = await _waiting_task(batch, account, message) if message.task_id else None
    context_id = waiting.context_id if waiting else message.context_id
    context = None
    if context_id:
        context = await db.one("SELECT turns, owner FROM contexts WHERE account = ? AND id = ?", account.n, context_id)
        if not context and account.account_id.peer == ANONYMOUS:
            raise invalid("message.contextId", "must be one that this server issued; leave it out to start a context")
    await _check_limits(batch, account, incoming.settings)
    webhook = incoming.webhook and await webhooks.with_id(db, waiting.n if waiting else 0, incoming.webhook)
    if waiting and webhook:
        await webhooks.check_room(batch, waiting.n, webhook.id)

    account.counters.messages.add(batch.now)
    context_id = context_id or new_id()
    turn = (context[0] if context else 0) + 1
    rejection = _rejection(incoming, turn)
    _count_turn(batch, account, context_id, context, turns=int(not rejection), tasks=int(not waiting))
    if waiting:
        admitted = await _resume(batch, account, incoming, waiting, turn, rejection)
    else:
        admitted = await _create(batch, account, incoming, context_id, turn, rejection, is_first=not context)
    if incoming.fingerprint:
        db.change("INSERT INTO receipts VALUES (?, ?, ?)", account.n, incoming.fingerprint, admitted.record.n)
    if webhook:
        await webhooks.attach(batch, account, admitted.record, webhook)
    return admitted


async def _waiting_task(batch: Batch, account: Account, message: Message) -> Record:
    record = await reads.task(batch.db, account.n, message.task_id)
    if not record:
        raise task_not_found()
    if message.context_id not in ("", record.context_id):
        raise invalid("message.contextId", "is not the context of that task")
    if record.state is INPUT_REQUIRED:
        if len(record.messages) + len(codec.encode(message)) > MAX_HISTORY_BYTES:
            problem = f"With this message the task's history would pass {MAX_HISTORY_BYTES >> 20} MiB"
            raise A2AError(Fault.REQUEST_TOO_LARGE, f"{problem}. Send less, or cancel the task and start another.")
        return record
    if record.state in TERMINAL:
        problem = f"The task has ended ({record.state.name})"
    elif record.state is AUTH_REQUIRED:
        problem = "The task waits for the operator, and no message can settle that"
    else:
        problem = "The task is not waiting for input"
    raise A2AError(Fault.UNSUPPORTED_OPERATION, f"{problem}. Send the contextId without the taskId to carry on.")


async def _check_limits(batch: Batch, account: Account, settings: AgentSettings) -> None:
    counters = account.counters
    limit = settings.rate_limit_per_minute
    if limit and (wait := counters.messages.seconds_until_below(limit, batch.now)):
        message = f"Rate limit reached: {limit} messages a minute (rateLimitPerMinute). Retry in {wait} s."
        raise A2AError(Fault.RATE_LIMITED, message, retry_after=wait)
    limit = settings.max_concurrent_tasks
    if limit and counters.tasks[_SUBMITTED] + counters.tasks[_WORKING] + counters.tasks[_AUTH_REQUIRED] >= limit:
        message = f"You have {limit} tasks running or queued (maxConcurrentTasks). Wait for one to end, or cancel one."
        raise A2AError(Fault.TOO_MANY_TASKS, message, retry_after=1)
    if limit := settings.budget.tokens_per_peer_per_day:
        await usage.check_budget(batch.db, account.account_id, limit, batch.now)


def _rejection(incoming: IncomingMessage, turn: int) -> str:
    settings = incoming.settings
    if 0 < settings.max_hops < incoming.parameters.hops:
        return (
            f"This work has passed through {incoming.parameters.hops} agents, more than the {settings.max_hops} "
            "allowed (maxHops). The agents may be calling each other in a ring."
        )
    if 0 < settings.max_context_turns < turn:
        return f"This context has had its {settings.max_context_turns} messages (maxContextTurns). Start a new one."
    return ""


def _count_turn(batch: Batch, account: Account, context_id: str, context: Row | None, turns: int, tasks: int) -> None:
    if not context:
        values = (account.n, context_id, batch.epoch, turns, tasks, batch.now)
        batch.db.change("INSERT INTO contexts VALUES (?, ?, ?, ?, ?, ?, NULL)", *values)
        return
    batch.db.change(
        "UPDATE contexts SET turns = turns + ?, tasks = tasks + ?, updated = ? WHERE account = ? AND id = ?",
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
    n = await batch.db.insert(
        "INSERT INTO tasks (id, account, context, state, created, updated, seq, turn, origin, head)"
        " VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, ?)",
        *(task_id, account.n, context_id, NUMBERS[state], now, now, turn, parameters, head),
    )
    batch.db.change("INSERT INTO histories VALUES (?, ?, ?)", n, incoming.fingerprint, line)
    account.count(None, state)
    record = Record(n, task_id, account.n, context_id, state, now, 0, parameters, head, line, None)
    if rejection:
        batch.changes.append(Change(account.account_id, task_id, context_id, now, 0, state, None, record))
    if state is not WORKING:
        return Admitted(record)
    if batch.shared:
        batch.started.append(task_id)
    return Admitted(record, claimed_task=ClaimedTask(record, incoming.parameters, message, [], {}, batch.epoch))


async def _resume(
    batch: Batch, account: Account, incoming: IncomingMessage, record: Record, turn: int, rejection: str
) -> Admitted:
    earlier = record.load_parameters()
    record.parameters = codec.encode(replace(incoming.parameters, skill=earlier.skill, ran_ms=earlier.ran_ms))
    record.messages += b"\n" + codec.encode(replace(incoming.message, context_id=record.context_id))
    [(receipts,)] = await batch.db.all("SELECT receipts FROM histories WHERE task = ?", record.n)
    values = (receipts + incoming.fingerprint, record.messages, record.n)
    batch.db.change("UPDATE histories SET receipts = ?, messages = ? WHERE task = ?", *values)
    batch.db.change("UPDATE tasks SET turn = ?, origin = ? WHERE n = ?", turn, record.parameters, record.n)
    await events.move(batch, account, record, REJECTED if rejection else SUBMITTED, rejection)
    return Admitted(record)
