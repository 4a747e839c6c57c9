"""How many tasks ended, how, and how quickly. They are counted ahead, so that the overview need not read them all.

A task that has ended never changes, so a background job counts it a little later and its own commit pays nothing. A
report adds the few tasks that have not been counted yet, which makes its counts exact. A task that is deleted
leaves a row in `deleted_tasks`, so it is counted in the same way whenever it went.

*Counts* are one large number with 64 bits for each counter: the tasks by state, the tasks by band of duration, and each
band's milliseconds. Adding two such numbers adds every counter, in the same time however many tasks they hold.
"""

import asyncio
import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

from dsh_a2a.protocol.lifecycle import CANCELED, COMPLETED, FAILED, REJECTED
from dsh_a2a.protocol.time_and_ids import DAY_MS
from dsh_a2a.protocol.types import TaskState

from . import progress
from .accounts import ENDED_NUMBERS, STATES, Account, numbers
from .admin_queries import LATEST, Scope, of_accounts
from .database import Reader, Row, marks
from .packed import pack, unpack
from .progress import Progress
from .writer import Batch, Store

MINUTE_MS = 60_000

_KEEP_MS = 92 * DAY_MS  # a little longer than the longest period of the overview
# By a slot's width, how long it is kept. Each width divides the next.
_SLOTS = {MINUTE_MS: 1500 * MINUTE_MS, 15 * MINUTE_MS: _KEEP_MS, 180 * MINUTE_MS: _KEEP_MS, DAY_MS: _KEEP_MS}
_SLOTS_AT_ONCE = 24
_FORGOTTEN_AT_ONCE = 100
_DELETED_AT_ONCE = 2000
_TABLES = ("tasks", "deleted_tasks")
_Key = tuple[str, str, int, int]  # of a row of `outcomes`

# The store holds the places of these, so they cannot change. Each bound is a fifth above the last, up to a week.
_ENDINGS = (COMPLETED, FAILED, CANCELED, REJECTED)
_BOUNDS_MS = sorted({round(1.2**power) for power in range(112)})
_TASKS_AT = len(_ENDINGS)
_MS_AT = _TASKS_AT + len(_BOUNDS_MS) + 1
_COUNTERS = struct.Struct(f"<{_MS_AT + len(_BOUNDS_MS) + 1}Q")

_ENDED = f"state IN ({ENDED_NUMBERS})"
_EVERY_ACCOUNT = "account IN (SELECT n FROM accounts)"
_REPLACE = "(agent, peer, width, at) DO UPDATE SET counts = excluded.counts"


def _band(low: int, high: int) -> str:
    """SQL for a binary search of a task's duration among the bounds."""
    if low == high:
        return str(low)
    middle = (low + high) // 2
    below, above = _band(low, middle), _band(middle + 1, high)
    return f"CASE WHEN updated - created < {_BOUNDS_MS[middle]} THEN {below} ELSE {above} END"


_GROUP = f"state, {_band(0, len(_BOUNDS_MS))}, count(*), CAST(sum(updated - created) AS bigint)"  # for `_counts`


def _ended(condition: str) -> str:
    """SQL for a table of the ended tasks, deleted or not. It takes the condition's values twice."""
    arms = (f"SELECT account, state, created, updated FROM {each} WHERE {_ENDED} AND {condition}" for each in _TABLES)
    return f"({' UNION ALL '.join(arms)}) AS t"


def _counts(state: int, band: int, tasks: int, ms: int) -> int:
    ending = _ENDINGS.index(STATES[state])
    # A task may have ended on a replica whose clock is behind.
    return tasks << 64 * ending | tasks << 64 * (_TASKS_AT + band) | max(ms, 0) << 64 * (_MS_AT + band)


class Summary:
    def __init__(self, counts: int) -> None:
        self._counters: Sequence[int] = _COUNTERS.unpack(counts.to_bytes(_COUNTERS.size, "little"))
        self._ranks = list(accumulate(self._counters[_TASKS_AT:_MS_AT]))
        self.tasks = self._ranks[-1]

    def ended_as(self, state: TaskState) -> int:
        return self._counters[_ENDINGS.index(state)]

    def percentile(self, share: float) -> int | None:
        """The mean duration of the band that it falls in."""
        band = bisect_left(self._ranks, share * self.tasks)
        return round(self._counters[_MS_AT + band] / self._counters[_TASKS_AT + band]) if self.tasks else None


def _widths(at: int, now: int) -> list[int]:
    """The widths of the slots that are still kept for that time, narrowest first."""
    return [width for width, keep in _SLOTS.items() if at >= now - keep]


def _owners(agent: str, peer: str) -> list[tuple[str, str]]:
    """Whose rows an account's tasks are counted in."""
    return [(agent, peer), (agent, ""), ("", "")]


class Tally(NamedTuple):
    """The rows that change with the tasks of the next stretch of time that has any."""

    after: Progress
    ended_before: int
    rows: dict[_Key, bytes]


async def next_tally(db: Reader, ended_before: int, now: int) -> Tally | None:
    done = await progress.of(db, "outcomes")
    firsts = [
        f"min((SELECT min(updated) FROM {table} WHERE account = a.n AND updated >= ? AND state = {numbers(state)}))"
        for table, state in product(_TABLES, _ENDINGS)
    ]
    since = max(done.updated, now - _KEEP_MS)
    [row] = await db.all(f"SELECT {', '.join(firsts)} FROM accounts a", *[since] * len(firsts))
    if (start := min((at for at in row if at is not None), default=LATEST)) >= ended_before:
        return None
    # The wide slots of old tasks are counted many at once, up to the time from which minutes are kept.
    widths = _widths(start, now)
    end = min(ended_before, start + widths[0] * _SLOTS_AT_ONCE)
    if MINUTE_MS not in widths:
        end = min(end, now - _SLOTS[MINUTE_MS])
    groups = await db.all(
        f"""
        SELECT a.agent, a.peer, ended.* FROM (
            SELECT account, updated - updated % {widths[0]}, {_GROUP}
            FROM {_ended(f"{_EVERY_ACCOUNT} AND updated >= ? AND updated < ?")} GROUP BY 1, 2, 3, 4
        ) AS ended JOIN accounts a ON a.n = account
        """,
        *(start, end) * 2,
    )
    # Only the slots that the stretch starts in can hold tasks already.
    sql = "SELECT agent, peer, width, at, counts FROM outcomes WHERE width = ? AND at = ?"
    stored = {tuple(row[:4]): row[4] for width in widths for row in await db.all(sql, width, start - start % width)}
    return Tally(done, end, await asyncio.to_thread(_summed, groups, widths, stored))


def _summed(groups: Sequence[Row], widths: list[int], stored: dict[tuple[object, ...], bytes]) -> dict[_Key, bytes]:
    narrowest: Counter[tuple[str, str, int]] = Counter()
    for agent, peer, _, at, *group in groups:
        narrowest[agent, peer, at] += _counts(*group)
    slots: Counter[_Key] = Counter()
    for (agent, peer, at), counts in narrowest.items():
        for owner, width in product(_owners(agent, peer), widths):
            slots[*owner, width, at - at % width] += counts
    return {key: pack(counts + unpack(stored[key]) if key in stored else counts) for key, counts in slots.items()}


async def add(batch: Batch, tally: Tally) -> None:
    """Does nothing if another replica has counted meanwhile."""
    if not await progress.advance(batch, "outcomes", tally.after, tally.after._replace(updated=tally.ended_before)):
        return
    for width, keep in _SLOTS.items():  # and for a day longer, in case the clock is set back
        await batch.db.run("DELETE FROM outcomes WHERE width = ? AND at < ?", width, batch.now - keep - DAY_MS)
    for key, counts in tally.rows.items():
        batch.db.insert("outcomes", "agent, peer, width, at, counts", *key, counts, on_conflict=_REPLACE)


async def keep_deleted(batch: Batch, task_numbers: list[int]) -> None:
    """For the transaction that deletes these tasks, before it does."""
    columns = "account, state, updated, n, created"
    await batch.db.run(
        f"""INSERT INTO deleted_tasks ({columns}) SELECT {columns} FROM tasks
        WHERE n IN ({marks(task_numbers)}) AND updated >= ? ON CONFLICT DO NOTHING""",
        *(*task_numbers, batch.now - _KEEP_MS),
    )


async def expire_deleted(store: Store, now: int) -> None:
    old = f"{_EVERY_ACCOUNT} AND {_ENDED} AND updated < ?"
    while await store.database.background.one(f"SELECT 1 FROM deleted_tasks WHERE {old} LIMIT 1", now - _KEEP_MS):
        await store.write_global(_drop_deleted, old, now - _KEEP_MS)


async def _drop_deleted(batch: Batch, which: str, value: int) -> int:
    await batch.db.exclude()
    key = "account, state, updated, n"
    some = f"SELECT {key} FROM deleted_tasks WHERE {which} LIMIT {_DELETED_AT_ONCE}"
    return await batch.db.run(f"DELETE FROM deleted_tasks WHERE ({key}) IN ({some})", value)


async def forget(batch: Batch, account: Account) -> bool:
    """Takes some of an account's deleted tasks or slots out of the counts. False if it had none left."""
    db, slot = batch.db, "WHERE agent = ? AND peer = ? AND width = ? AND at = ?"
    await progress.invalidate(batch, "outcomes")
    if await _drop_deleted(batch, "account = ?", account.n):
        return True
    sql = f"SELECT width, at, counts FROM outcomes WHERE agent = ? AND peer = ? LIMIT {_FORGOTTEN_AT_ONCE}"
    rows = await db.all(sql, *account.account_id)
    for (width, at, own), owner in product(rows, _owners(*account.account_id)):
        [(counts,)] = await db.all(f"SELECT counts FROM outcomes {slot}", *owner, width, at)
        if left := unpack(counts) - unpack(own):
            db.update("outcomes", f"SET counts = ? {slot}", pack(left), *owner, width, at)
        else:
            await db.run(f"DELETE FROM outcomes {slot}", *owner, width, at)
    return bool(rows)


async def report(db: Reader, scope: Scope, width: int, now: int) -> Counter[int]:
    """The counts of the tasks that ended at or after `scope.since`, by bucket. Each starts at a multiple of `width`."""
    widths = [each for each in _widths(scope.since, now) if width % each == 0]
    # Ever wider slots lead from the period's start, which is any moment, to the start of a slot of the widest kind.
    starts = [*(-(-scope.since // each) * each for each in widths), LATEST]
    accounts = of_accounts(scope)
    agents = "IN (SELECT agent FROM accounts WHERE peer = ?)" if scope.peer and not scope.agent else "= ?"
    counted = f"""SELECT at, counts, 0, 0, 0, 0 FROM outcomes
        WHERE agent {agents} AND peer = ? AND width = ? AND at >= ? AND at < ?"""

    def live(condition: str, *values: int) -> tuple[Any, ...]:
        sql = f"SELECT updated - updated % {width}, NULL, {_GROUP} FROM {_ended(f'{accounts} AND {condition}')}"
        return f"{sql} GROUP BY 1, 3, 4", *(*accounts.values, *values) * 2

    # One statement reads all of it, so no task is missed or counted twice if the counting moves on meanwhile.
    uncounted = "coalesce((SELECT updated FROM progress WHERE job = 'outcomes' AND updated > ?), ?)"
    parts: list[tuple[Any, ...]] = [
        *(
            (counted, scope.agent or scope.peer, scope.peer, each, start, end)
            for each, (start, end) in zip(widths, pairwise(starts), strict=True)
        ),
        live("updated >= ? AND updated < ?", scope.since, starts[0]),
        live(f"updated >= {uncounted}", starts[0], starts[0]),
    ]
    sql, values = " UNION ALL ".join(part[0] for part in parts), [value for part in parts for value in part[1:]]
    buckets: Counter[int] = Counter()
    for at, counts, *group in await db.all(sql, *values):
        buckets[at - at % width] += unpack(counts) if counts else _counts(*group)
    return buckets
