"""How many tasks ended, how, and how quickly. They are counted ahead, so that the overview need not read them all.

A task that has ended never changes, so a background job counts it a little later and its own commit pays nothing. A
report adds the few tasks that have not been counted yet, which makes its counts exact.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import DAY_MS

from .accounts import ENDED_NUMBERS, Account, numbers
from .admin_queries import LATEST, Scope, of_accounts
from .database import Reader, Row
from .writer import Batch

MINUTE_MS = 60_000
ENDINGS = tuple(TERMINAL)

_KEEP_MS = 92 * DAY_MS  # a little longer than the longest period of the overview
# By a slot's width, how long it is kept. Each width divides the next.
_SLOTS = {MINUTE_MS: 360 * MINUTE_MS, 15 * MINUTE_MS: _KEEP_MS, 180 * MINUTE_MS: _KEEP_MS, DAY_MS: _KEEP_MS}
_SLOTS_AT_ONCE = 24
_EVERYONE = 0
_Key = tuple[int, int, int, int, int]  # of a row of `outcomes`

# Each bound is a fifth above the last, up to a week. The store holds their numbers, so they cannot change.
_BOUNDS_MS = sorted({round(1.2**power) for power in range(112)})
_ENDED = f"state IN ({ENDED_NUMBERS})"
_PROGRESS = "SELECT coalesce(max(ended_before), 0) FROM outcomes_progress"
_ADD = """(account, width, at, state, band)
    DO UPDATE SET tasks = outcomes.tasks + excluded.tasks, ms = outcomes.ms + excluded.ms"""


def _band(low: int, high: int) -> str:
    """SQL for a binary search of a task's duration among the bounds."""
    if low == high:
        return str(low)
    middle = (low + high) // 2
    below, above = _band(low, middle), _band(middle + 1, high)
    return f"CASE WHEN updated - created < {_BOUNDS_MS[middle]} THEN {below} ELSE {above} END"


_BAND = _band(0, len(_BOUNDS_MS))


def _widths(at: int, now: int) -> list[int]:
    """The widths of the slots that are still kept for that time, narrowest first."""
    return [width for width, keep in _SLOTS.items() if at >= now - keep]


class Tally(NamedTuple):
    """The tasks that ended in the next stretch of time that has any."""

    after: int  # the progress that it follows on
    ended_before: int
    widths: list[int]
    rows: Sequence[Row]  # account, the narrowest slot's start, state, band, tasks and ms


async def next_tally(db: Reader, ended_before: int, now: int) -> Tally | None:
    [(progress,)] = await db.all(_PROGRESS)
    first = f"SELECT min(updated) FROM tasks WHERE account = a.n AND updated >= {max(progress, now - _KEEP_MS)}"
    firsts = ", ".join(f"min(({first} AND state = {numbers(state)}))" for state in TERMINAL)
    [row] = await db.all(f"SELECT {firsts} FROM accounts a")
    if (start := min((at for at in row if at is not None), default=LATEST)) >= ended_before:
        return None
    # The wide slots of old tasks are counted many at once, up to the time from which minutes are kept.
    widths = _widths(start, now)
    end = min(ended_before, start + widths[0] * _SLOTS_AT_ONCE)
    if MINUTE_MS not in widths:
        end = min(end, now - _SLOTS[MINUTE_MS])
    rows = await db.all(
        f"""
        SELECT account, updated - updated % {widths[0]}, state, {_BAND},
            count(*), CAST(sum(updated - created) AS bigint)
        FROM tasks WHERE account IN (SELECT n FROM accounts) AND {_ENDED} AND updated >= {start} AND updated < {end}
        GROUP BY 1, 2, 3, 4
        """
    )
    return Tally(progress, end, widths, rows)


async def add(batch: Batch, tally: Tally) -> None:
    """Does nothing if another replica has counted meanwhile."""
    db = batch.db
    await db.exclude()
    [(progress,)] = await db.all(_PROGRESS)
    if progress != tally.after:
        return
    await db.run("DELETE FROM outcomes_progress")
    db.insert("outcomes_progress", "ended_before", tally.ended_before)
    counts: Counter[_Key] = Counter()
    durations: Counter[_Key] = Counter()
    for account, at, state, band, tasks, ms in tally.rows:
        for owner, width in product((account, _EVERYONE), tally.widths):
            key = owner, width, at - at % width, state, band
            counts[key] += tasks
            durations[key] += ms
    if owners := ", ".join({str(owner) for owner, *_ in counts}):
        for width, keep in _SLOTS.items():
            sql = f"DELETE FROM outcomes WHERE account IN ({owners}) AND width = ? AND at < ?"
            await db.run(sql, width, batch.now - keep - width)
    for key, tasks in counts.items():
        db.insert(
            "outcomes", "account, width, at, state, band, tasks, ms", *key, tasks, durations[key], on_conflict=_ADD
        )


async def forget(batch: Batch, account: Account) -> None:
    """Takes an account's tasks out of the counts."""
    await batch.db.exclude()
    await batch.db.run(
        f"""
        UPDATE outcomes SET tasks = outcomes.tasks - own.tasks, ms = outcomes.ms - own.ms FROM outcomes own
        WHERE own.account = ? AND outcomes.account = {_EVERYONE} AND outcomes.width = own.width
            AND outcomes.at = own.at AND outcomes.state = own.state AND outcomes.band = own.band
        """,
        account.n,
    )
    await batch.db.run(f"DELETE FROM outcomes WHERE account = ? OR (account = {_EVERYONE} AND tasks = 0)", account.n)


class Group(NamedTuple):
    """The tasks that ended in one bucket, and whose durations lie in one band."""

    at: int  # when the bucket starts
    band: int
    ms: int
    tasks: Sequence[int]  # by state, in the order of `ENDINGS`


async def report(db: Reader, scope: Scope, width: int, now: int) -> list[Group]:
    """The tasks that ended at or after `scope.since`, in buckets that start at multiples of `width`."""
    widths = [each for each in _widths(scope.since, now) if width % each == 0]
    # Ever wider slots lead from the period's start, which is any moment, to the start of a slot of the widest kind.
    starts = [*(-(-scope.since // each) * each for each in widths), LATEST]
    accounts = of_accounts(scope)
    owners = accounts if accounts.values else f"account = {_EVERYONE}"
    [(progress,)] = await db.all(_PROGRESS)
    live = f"""SELECT updated AS at, state, {_BAND} AS band, 1 AS tasks, updated - created AS ms
        FROM tasks WHERE {accounts} AND {_ENDED}"""
    counted = f"SELECT at, state, band, tasks, ms FROM outcomes WHERE {owners}"
    parts = [
        f"{live} AND updated >= {scope.since} AND updated < {starts[0]}",
        # The number lets the database plan. The subquery holds if the counting has moved on since.
        f"{live} AND updated >= {max(starts[0], progress)} AND updated + 0 >= ({_PROGRESS})",
        *(
            f"{counted} AND width = {each} AND at >= {start} AND at < {end}"
            for each, (start, end) in zip(widths, pairwise(starts), strict=True)
        ),
    ]
    sums = ["ms", *(f"CASE state WHEN {numbers(state)} THEN tasks ELSE 0 END" for state in ENDINGS)]
    rows = await db.all(
        f"""
        SELECT at - at % {width}, band, {", ".join(f"CAST(sum({each}) AS bigint)" for each in sums)}
        FROM ({" UNION ALL ".join(parts)}) AS ended GROUP BY 1, 2
        """,
        *accounts.values * len(parts),
    )
    return [Group(at, band, ms, tasks) for at, band, ms, *tasks in rows]
