"""A peer's tasks, a page at a time, at a cost that does not depend on how many there are."""

from functools import cache

from msgspec import Struct

from dsh_a2a import fairness
from dsh_a2a.protocol.lifecycle import TRANSITIONS
from dsh_a2a.protocol.types import TaskState

from . import reads
from .accounts import NUMBERS, RUNNING_NUMBERS, Account
from .database import Reader
from .records import splice

PAGE_BYTES = 16 << 20  # a page ends early once it is this large
_SMALL = 32 << 10  # larger bodies are read one task at a time, so that the limit above can be kept
_ORDER = "ORDER BY updated DESC, n DESC LIMIT ?"


class Cursor(Struct, array_like=True):
    updated: int
    task_id: str


class Query(Struct):
    context_id: str
    state: TaskState | None
    since: int
    after: Cursor | None
    size: int
    history_length: int | None
    with_artifacts: bool


class Page(Struct):
    tasks: list[bytes]
    next: Cursor | None
    total: int


def _small(column: str) -> str:
    return f"CASE WHEN length({column}) <= {_SMALL} THEN {column} END"


@cache
def _statement(conditions: tuple[str, ...], with_history: bool, with_artifacts: bool) -> str:
    # The index is by state, so each state gives its newest and those are merged.
    arms = [f"SELECT n, updated FROM tasks WHERE {condition} {_ORDER}" for condition in conditions]
    merged = " UNION ALL ".join(f"SELECT * FROM ({arm}) AS arm" for arm in arms)
    # NULL stands for what must be read apart, and an empty value for no artifacts.
    is_running = f"t.state IN ({RUNNING_NUMBERS})"
    artifacts = f"CASE WHEN {is_running} THEN NULL WHEN a.task IS NULL THEN ? ELSE {_small('a.body')} END"
    history = f"CASE WHEN {is_running} THEN NULL ELSE {_small('h.messages')} END"
    return f"""
        SELECT p.updated, p.n, t.head, {history if with_history else "NULL"},
               {artifacts if with_artifacts else "NULL"}
        FROM ({f"{merged} {_ORDER}" if len(arms) > 1 else arms[0]}) AS p JOIN tasks t ON t.n = p.n
        {"JOIN histories h ON h.task = p.n" if with_history else ""}
        {"LEFT JOIN artifacts a ON a.task = p.n" if with_artifacts else ""}
    """


def _filters(account: Account, query: Query) -> tuple[list[str], list[object]]:
    """Conditions whose union is the filter, and the values that each takes."""
    base = "account = ? AND updated >= ?"
    if query.context_id:
        # The plus keeps the database from choosing the index by state.
        state = f" AND +state = {NUMBERS[query.state]}" if query.state else ""
        return [f"{base} AND context = ?{state}"], [account.n, query.since, query.context_id]
    states = [query.state] if query.state else TRANSITIONS
    # Every state is asked for: the account's counts were read earlier, and a task may have moved since.
    return [f"{base} AND state = {NUMBERS[state]}" for state in states], [account.n, query.since]


async def page(db: Reader, scans: Reader, account: Account, query: Query) -> Page:
    conditions, values = _filters(account, query)
    total = await _total(db, scans, account, query)
    if query.after:
        row = await db.one("SELECT n FROM tasks WHERE id = ? AND account = ?", query.after.task_id, account.n)
        conditions = [f"{condition} AND (updated, n) < (?, ?)" for condition in conditions]
        values += (query.after.updated, row[0] if row else 0)
    with_history = query.history_length != 0
    await fairness.reserve(query.size * _SMALL * (with_history + query.with_artifacts))
    sql = _statement(tuple(conditions), with_history, query.with_artifacts)
    values = [*values, query.size + 1] * len(conditions) + [query.size + 1] * (len(conditions) > 1)
    # Sorting here spares the database from copying every body into a sorter.
    rows = sorted(map(tuple, await db.all(sql, *[b""] * query.with_artifacts, *values)), reverse=True)

    tasks: list[bytes] = []
    size = 0
    for _, n, head, messages, artifacts in rows[: query.size]:
        if (with_history and messages is None) or (artifacts is None and query.with_artifacts):
            if size > fairness.LARGE_BYTES:
                await fairness.reserve(PAGE_BYTES)
            await fairness.checkpoint()
            record = await reads.task(db, account.n, n)
            if record:
                head, messages, artifacts = record.head, record.messages, query.with_artifacts and record.artifacts
        tasks.append(splice(head, messages or b"", artifacts, query.history_length))
        if (size := size + len(tasks[-1])) > PAGE_BYTES:
            break
    if len(tasks) == len(rows):
        return Page(tasks, None, total)
    updated, n, *_ = rows[len(tasks) - 1]
    last = await db.one("SELECT id FROM tasks WHERE n = ?", n)
    return Page(tasks, Cursor(updated, last[0] if last else ""), total)


async def _total(db: Reader, scans: Reader, account: Account, query: Query) -> int:
    if not (query.since or query.context_id):
        return account.counters.tasks[NUMBERS[query.state]] if query.state else sum(account.counters.tasks)
    if not (query.since or query.state):
        row = await db.one("SELECT tasks FROM contexts WHERE account = ? AND id = ?", account.n, query.context_id)
        return int(row[0]) if row else 0
    conditions, values = _filters(account, query)
    counts = " + ".join(f"(SELECT count(*) FROM tasks WHERE {condition})" for condition in conditions)
    [(total,)] = await scans.all(f"SELECT {counts}", *values * len(conditions))
    return int(total)
