"""Removing rows, a few at a time. Only `delete_events` runs unasked, and the task holds all that they said."""

from typing import Any

from msgspec import Struct

from dsh_a2a.protocol.codec import FINGERPRINT_BYTES

from . import outcomes
from .accounts import ENDED_NUMBERS, STATES, Account, AccountId
from .database import Reader, marks
from .runs import load_memory
from .search import index
from .task_control import close_context
from .writer import Batch

AT_ONCE = 200

_ENDED = f"state IN ({ENDED_NUMBERS})"
_ADD_DELETION = "INSERT INTO deletions (account, owner, id, memory)"


class Deletion(Struct):
    n: int
    account_id: AccountId
    id: str
    memory: dict[str, Any] | None  # a context's; None for a task


async def with_spent_events(db: Reader, ended_before: int) -> list[int]:
    """Finished tasks that still have events, none of which a webhook is owed."""
    # Tasks are numbered as they are created, so the walk ends at the first that is too young.
    rows = await db.all(
        f"""
        WITH RECURSIVE logged (task) AS (
            SELECT min(task) FROM events
            UNION ALL
            SELECT (SELECT min(task) FROM events WHERE task > logged.task) FROM logged
            WHERE (SELECT created FROM tasks WHERE n = logged.task) < ?
        )
        SELECT t.n FROM logged CROSS JOIN tasks t WHERE t.n = logged.task AND {_ENDED} AND updated < ?
        AND NOT EXISTS (SELECT 1 FROM webhooks w WHERE w.task = t.n AND head > delivered AND abandoned = 0)
        LIMIT {AT_ONCE}
        """,
        ended_before,
        ended_before,
    )
    return [n for (n,) in rows]


async def delete_events(batch: Batch, task_numbers: list[int]) -> None:
    await batch.db.exclude()  # no account guards these rows, so two deleters could deadlock
    await batch.db.run(f"DELETE FROM events WHERE task IN ({marks(task_numbers)})", *task_numbers)


async def with_old_tasks(db: Reader, ended_before: int) -> list[AccountId]:
    old = f"SELECT 1 FROM tasks WHERE account = a.n AND {_ENDED} AND updated <= ?"
    return [
        AccountId(*row)
        for row in await db.all(f"SELECT agent, peer FROM accounts a WHERE EXISTS ({old})", ended_before)
    ]


async def delete_tasks(batch: Batch, account: Account, ended_before: int, only: str = "") -> int:
    """Deletes some finished tasks with all that hangs on them, and returns how many. `only` may name a context."""
    db = batch.db
    # Each is the order of an index.
    which, values = ("AND context = ? ORDER BY updated", [only]) if only else ("ORDER BY state, updated", [])
    rows = await db.all(
        "SELECT n, id, context, state, (SELECT receipts FROM histories WHERE task = n), stored_bytes + file_bytes "
        f"FROM tasks WHERE account = ? AND {_ENDED} AND updated <= ? {which} LIMIT {AT_ONCE}",
        *(account.n, ended_before, *values),
    )
    if not rows:
        return 0
    await db.exclude()  # as in `delete_events`
    for _, _, context_id, state, receipts, size in rows:
        account.stored_bytes -= size
        account.count(STATES[state], None)
        await db.run("UPDATE contexts SET tasks = tasks - 1 WHERE account = ? AND id = ?", account.n, context_id)
        for at in range(0, len(receipts), FINGERPRINT_BYTES):
            fingerprint = receipts[at : at + FINGERPRINT_BYTES]
            await db.run("DELETE FROM receipts WHERE account = ? AND fingerprint = ?", account.n, fingerprint)
    numbers = [row[0] for row in rows]
    among = f"IN ({marks(numbers)})"
    account.counters.webhooks -= await db.run(f"DELETE FROM webhooks WHERE task {among}", *numbers)
    for table in ("histories", "artifacts", "events", "notes"):
        await db.run(f"DELETE FROM {table} WHERE task {among}", *numbers)
    await index.mark_deleted(batch, numbers)
    await outcomes.keep_deleted(batch, numbers)
    await db.run(f"{_ADD_DELETION} SELECT account, {batch.epoch}, id, NULL FROM tasks WHERE n {among}", *numbers)
    return await db.run(f"DELETE FROM tasks WHERE n {among}", *numbers)


async def with_empty_contexts(db: Reader) -> list[AccountId]:
    empty = "SELECT account FROM contexts WHERE tasks = 0"
    return [AccountId(*row) for row in await db.all(f"SELECT agent, peer FROM accounts WHERE n IN ({empty})")]


async def delete_contexts(batch: Batch, account: Account, anyones: bool, only: str = "") -> int:
    """Deletes some contexts that have no task left, and returns how many. `only` may name one.

    Another replica's are left to it unless `anyones` is set, since it may hold their sessions.
    """
    free = "" if anyones else f"AND {_ours(batch.epoch)}"
    which, values = ("AND id = ?", [only]) if only else ("", [])
    rows = await batch.db.all(
        f"SELECT id, memory FROM contexts WHERE account = ? AND tasks = 0 {which} {free} LIMIT {AT_ONCE}",
        *(account.n, *values),
    )
    for context_id, memory in rows:
        await batch.db.run("DELETE FROM contexts WHERE account = ? AND id = ?", account.n, context_id)
        if memory:
            await batch.db.run(f"{_ADD_DELETION} VALUES (?, ?, ?, ?)", account.n, batch.epoch, context_id, memory)
        if memory and anyones and batch.shared:
            await close_context(batch, account, context_id)
    return len(rows)


async def pending_deletions(db: Reader, epoch: int, after: int) -> list[Deletion]:
    """The next few deletions that this replica is to do: its own, and those of replicas that are gone."""
    rows = await db.all(
        "SELECT d.n, agent, peer, id, memory FROM deletions d JOIN accounts a ON a.n = account "
        f"WHERE d.n > ? AND {_ours(epoch)} ORDER BY d.n LIMIT {AT_ONCE}",
        after,
    )
    return [
        Deletion(n, AccountId(agent, peer), name, memory and load_memory(memory))
        for n, agent, peer, name, memory in rows
    ]


async def finish_deletions(batch: Batch, numbers: list[int]) -> None:
    await batch.db.exclude()  # as in `delete_events`
    await batch.db.run(f"DELETE FROM deletions WHERE n IN ({marks(numbers)})", *numbers)


def _ours(epoch: int) -> str:
    return f"(owner = {epoch} OR owner NOT IN (SELECT epoch FROM replicas))"


async def forget_account(batch: Batch, account: Account) -> None:
    """What is left of an account once its tasks and contexts are gone."""
    await batch.db.run("DELETE FROM usage WHERE agent = ? AND peer = ?", *account.account_id)
    account.counters.seen = 0
