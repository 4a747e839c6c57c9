"""The operator's queries, which look across accounts. They change nothing, and may scan: use the background reader.

Lists are narrowed on `tasks_by_state` alone, and only the rows of one page are then read.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dsh_a2a.cost import Tokens
from dsh_a2a.i18n import phrase_in, unpacked
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Task, TaskState

from . import asked
from .accounts import NUMBERS, OPEN_NUMBERS, STATES, AccountId, Counters, numbers
from .database import Reader, Row
from .events import PROGRESS_NOTE, STEP_NOTE
from .records import Approval, ApprovalDecision
from .runs import load_memory
from .usage import SUMS, read_sums
from .webhooks import Webhook

LATEST = 2**62

_MAX_HEAD_BYTES = 64 << 10
_FAILING = "(attempts > 0 OR abandoned = 1)"  # as in the index `webhooks_failing`


class Scope(Struct):
    """Whose rows, and last changed when. An empty name means any."""

    agent: str = ""
    peer: str = ""
    since: int = 0
    until: int = LATEST


class _Where:
    def __init__(self) -> None:
        self._conditions = ["1 = 1"]
        self.values: list[Any] = []

    def __str__(self) -> str:
        return " AND ".join(self._conditions)

    def add(self, condition: str, *values: Any) -> None:
        self._conditions.append(condition)
        self.values += values

    def match(self, **columns: str) -> None:
        for column, value in columns.items():
            if value:
                self.add(f"{column} = ?", value)


def _accounts(scope: Scope) -> _Where:
    where = _Where()
    where.match(agent=scope.agent, peer=scope.peer)
    return where


def of_accounts(scope: Scope, column: str = "account") -> _Where:
    """Accounts are always listed, since every index starts with one."""
    accounts, where = _accounts(scope), _Where()
    where.add(f"{column} IN (SELECT n FROM accounts WHERE {accounts})", *accounts.values)
    return where


def _within(scope: Scope, column: str = "account") -> _Where:
    where = of_accounts(scope, column)
    where.add("updated >= ? AND updated <= ?", scope.since, scope.until)
    return where


class TaskRow(Struct):
    n: int
    id: str
    account_id: AccountId
    context_id: str
    state: TaskState
    created: int
    updated: int
    head: Task | None  # None if it is too large for a list
    approval: Approval | None  # only while it is undecided
    asked: str
    reason: str  # the newest phrase of a status, if it is among the last of any number of notes

    @property
    def key(self) -> tuple[int, int]:
        """Its place in a list."""
        return self.updated, self.n


async def tasks_among(db: Reader, task_numbers: str, *values: Any) -> list[TaskRow]:
    """Last changed first. `task_numbers` is a query."""
    rows = await db.all(
        f"""
        SELECT t.n, t.id, a.agent, a.peer, t.context, t.state, t.created, t.updated,
            CASE WHEN length(t.head) <= {_MAX_HEAD_BYTES} THEN t.head END, t.approval, t.verdict,
            (SELECT detail FROM notes WHERE n IN (SELECT n FROM notes WHERE task = t.n ORDER BY n DESC LIMIT 100)
                AND kind IN ('state', '{PROGRESS_NOTE}') ORDER BY n DESC LIMIT 1),
            {asked.COLUMNS}
        FROM tasks t JOIN accounts a ON a.n = t.account WHERE t.n IN ({task_numbers}) ORDER BY t.updated DESC, t.n DESC
        """,
        *values,
    )
    return [await _task_row(db, row) for row in rows]


async def _task_row(db: Reader, row: Row) -> TaskRow:
    n, task_id, agent, peer, context_id, state, created, updated, head, waiting, decision, note, *source = row
    approval = codec.load(waiting, Approval) if waiting else None
    if approval and decision and codec.load(decision, ApprovalDecision).approval_id == approval.id:
        approval = None
    task, text = codec.load(head, Task) if head else None, await asked.text(db, *source)
    account_id = AccountId(agent, peer)
    reason = phrase_in(codec.load(note, dict[str, Any]).get("reason")) if note else ""
    return TaskRow(n, task_id, account_id, context_id, STATES[state], created, updated, task, approval, text, reason)


async def task(db: Reader, task_id: str) -> TaskRow | None:
    return next(iter(await tasks_among(db, "SELECT n FROM tasks WHERE id = ?", task_id)), None)


class TaskFilter(Struct):
    scope: Scope
    states: Sequence[TaskState] = ()
    context_id: str = ""
    push_failing: bool = False

    @property
    def is_by_state_alone(self) -> bool:
        return not (self.context_id or self.push_failing)

    def where(self) -> _Where:
        # A `+ 0` keeps the index by state from being chosen over a narrower one.
        where = _within(self.scope, "account + 0" if self.push_failing else "account")
        where.match(context=self.context_id)
        if self.states or self.is_by_state_alone:
            column = "state" if self.is_by_state_alone else "state + 0"
            where.add(f"{column} IN ({numbers(*self.states or STATES)})")
        if self.push_failing:
            where.add(f"n IN (SELECT task FROM webhooks WHERE {_FAILING})")
        return where


async def tasks(db: Reader, wanted: TaskFilter, before: tuple[int, int] | None, limit: int) -> list[TaskRow]:
    """Last changed first. `before` is the (updated, n) of the previous page's last row."""
    if wanted.is_by_state_alone:
        lists = [f"tasks WHERE state = {numbers(state)} AND" for state in wanted.states or STATES]
        wanted = replace(wanted, scope=await _span_of_page(db, wanted.scope, lists, before, limit))
    where = wanted.where()
    if before:
        where.add("(updated, n) < (?, ?)", *before)
    page = f"SELECT n FROM tasks WHERE {where} ORDER BY updated DESC, n DESC LIMIT {limit}"
    return await tasks_among(db, page, *where.values)


async def longest_unchanged(db: Reader, wanted: TaskFilter, limit: int) -> list[TaskRow]:
    """For unfinished tasks, which are few enough to sort."""
    where = wanted.where()
    page = f"SELECT n FROM tasks WHERE {where} ORDER BY updated, n LIMIT {limit}"
    return (await tasks_among(db, page, *where.values))[::-1]


async def count_tasks(db: Reader, wanted: TaskFilter, most: int = LATEST) -> int:
    """Where it has to go through the tasks, it stops at `most`."""
    if wanted.is_by_state_alone and (wanted.scope.since, wanted.scope.until) == (0, LATEST):
        accounts = _accounts(wanted.scope)
        rows = await db.all(f"SELECT figures FROM accounts WHERE {accounts}", *accounts.values)
        counts = [codec.load(figures, Counters).tasks for (figures,) in rows]
        return sum(each[NUMBERS[state]] for state in set(wanted.states or STATES) for each in counts)
    where = wanted.where()
    [(count,)] = await db.all(
        f"SELECT count(*) FROM (SELECT 1 FROM tasks WHERE {where} LIMIT {most}) AS t", *where.values
    )
    return int(count)


async def timeline(db: Reader, task_number: int, limit: int) -> tuple[int, list[tuple[int, str, Any]]]:
    """How many notes come before the newest `limit`, and those, oldest first: at, kind and detail."""
    notes = f"FROM notes WHERE task = ? AND kind NOT IN ('{STEP_NOTE}', '{PROGRESS_NOTE}')"
    rows = await db.all(f"SELECT n, at, kind, detail {notes} ORDER BY n DESC LIMIT {limit}", task_number)
    [(earlier,)] = await db.all(f"SELECT count(*) {notes} AND n < ?", task_number, rows[-1][0] if rows else 0)
    return earlier, [(at, kind, codec.load(detail, dict[str, Any])) for _, at, kind, detail in reversed(rows)]


class WebhookRow(Struct):
    id: str
    url: str
    owed: bool
    attempts: int
    due: int
    abandoned: bool
    error: str


async def webhooks(db: Reader, task_number: int) -> list[WebhookRow]:
    rows = await db.all(
        "SELECT id, config, head - delivered, attempts, due, abandoned, error FROM webhooks WHERE task = ? ORDER BY n",
        task_number,
    )
    return [
        WebhookRow(name, codec.load(config, Webhook).url, owed > 0, attempts, due, bool(left), unpacked(error))
        for name, config, owed, attempts, due, left, error in rows
    ]


async def push_backlog(db: Reader) -> dict[str, int]:
    owed = "SELECT count(*) FROM webhooks WHERE head > delivered"
    [(pending, failing, abandoned)] = await db.all(
        f"""SELECT ({owed} AND abandoned = 0 AND attempts = 0), ({owed} AND abandoned = 0 AND attempts > 0),
            ({owed} AND {_FAILING} AND abandoned = 1)"""
    )
    return {"pending": pending, "failing": failing, "abandoned": abandoned}


class ContextRow(Struct):
    account: int
    id: str
    account_id: AccountId
    turns: int
    tasks: int
    updated: int
    memory: dict[str, Any]
    open_tasks: int
    last_task: str | None


async def contexts(
    db: Reader, scope: Scope, limit: int, before: tuple[int, int, str] | None = None, context_id: str = ""
) -> list[ContextRow]:
    """Last changed first. `before` is the (updated, account, id) of the previous page's last row."""
    if not context_id:
        scope = await _span_of_page(db, scope, ["contexts WHERE"], before, limit)
    where = _within(scope)
    where.match(id=context_id)
    if before:
        where.add("(updated, account, id) < (?, ?, ?)", *before)
    # The `|| ''` has it look among the account's open tasks, which are few, and not among all those of the context.
    is_open = f"state IN ({OPEN_NUMBERS}) AND context || '' = c.id"
    rows = await db.all(
        f"""
        SELECT c.account, c.id, a.agent, a.peer, c.turns, c.tasks, c.updated, c.memory,
            (SELECT count(*) FROM tasks WHERE account = c.account AND {is_open}),
            (SELECT id FROM tasks WHERE account = c.account AND context = c.id ORDER BY updated DESC, n DESC LIMIT 1)
        FROM (SELECT * FROM contexts WHERE {where} ORDER BY updated DESC, account DESC, id DESC LIMIT {limit}) AS c
        JOIN accounts a ON a.n = c.account ORDER BY c.updated DESC, c.account DESC, c.id DESC
        """,
        *where.values,
    )
    return [
        ContextRow(account, name, AccountId(agent, peer), turns, count, updated, load_memory(memory), unfinished, last)
        for account, name, agent, peer, turns, count, updated, memory, unfinished, last in rows
    ]


async def _span_of_page(db: Reader, scope: Scope, lists: list[str], before: Sequence[Any] | None, limit: int) -> Scope:
    """A page reaches back no further than it would in any one of the lists that it merges, of any one account.

    Each of `lists` is a table and the start of a condition. `before` begins with the time of the previous page's end.
    """
    accounts, until = _accounts(scope), min(scope.until, before[0]) if before else scope.until
    # Those that changed at `until` itself may have been on the page before.
    last = f"account = a.n AND updated >= ? AND updated < ? ORDER BY updated DESC LIMIT 1 OFFSET {limit - 1}"
    oldest = ", ".join(f"max((SELECT updated FROM {each} {last}))" for each in lists)
    [row] = await db.all(
        f"SELECT {oldest} FROM accounts a WHERE {accounts}", *[scope.since, until] * len(lists), *accounts.values
    )
    return replace(scope, since=max(scope.since, *(at or 0 for at in row)), until=until)


class UsageRow(Struct):
    day: int
    account_id: AccountId
    model: str
    tokens: Tokens
    cost: int | None  # calls that had no price have a row of their own


async def usage(db: Reader, agent: str, peer: str, days: range) -> list[UsageRow]:
    """Newest first."""
    where = _Where()
    where.match(agent=agent, peer=peer)
    where.add("day >= ? AND day < ?", days.start, days.stop)
    key = "agent, peer, model, priced"
    sql = f"SELECT day, {key}, {SUMS} FROM usage WHERE {where} GROUP BY day, {key} ORDER BY day DESC, {key}"
    return [_usage_row(*row) for row in await db.all(sql, *where.values)]


async def usage_totals(db: Reader) -> list[UsageRow]:
    """Of all days together."""
    key = "agent, peer, model, priced"
    return [_usage_row(0, *row) for row in await db.all(f"SELECT {key}, {SUMS} FROM usage GROUP BY {key}")]


def _usage_row(day: int, agent: str, peer: str, model: str, priced: int, *sums: int) -> UsageRow:
    tokens, cost = read_sums(sums)
    return UsageRow(day, AccountId(agent, peer), model, tokens, cost if priced else None)


async def replicas(db: Reader) -> Sequence[Row]:
    """Epoch, name and when it started."""
    return await db.all("SELECT epoch, name, started FROM replicas ORDER BY epoch")


async def accounts_with_data(db: Reader) -> set[AccountId]:
    """A task keeps its context, so contexts and usage are all that need looking for."""
    rows = await db.all(
        "SELECT agent, peer FROM accounts a WHERE EXISTS (SELECT 1 FROM contexts WHERE account = a.n) "
        "UNION SELECT agent, peer FROM usage"
    )
    return {AccountId(*row) for row in rows}


async def pulse(db: Reader, day: int) -> list[int | None]:
    """Cheap numbers that move with the timelines, the audit log, usage, the replicas and the push outbox."""
    [row] = await db.all(
        """
        SELECT (SELECT max(n) FROM notes), (SELECT max(n) FROM audit),
            (SELECT CAST(sum(repeats) AS bigint) FROM audit WHERE at > (SELECT max(at) FROM audit) - 120000),
            (SELECT CAST(sum(input_tokens + output_tokens) AS bigint) FROM usage WHERE day = ?),
            (SELECT CAST(sum(epoch) AS bigint) FROM replicas),
            (SELECT CAST(sum(attempts + 1) AS bigint) FROM webhooks WHERE head > delivered AND abandoned = 0)
        """,
        day,
    )
    return list(row)
