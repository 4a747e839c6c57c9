"""A page of the tasks that a search finds, in the order of the task list.

The index names the candidates among the tasks that it holds, and the others are read one by one: those that are open,
or have only just ended. The text of each decides.
"""

import time
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.store import admin_queries, progress
from dsh_a2a.store.accounts import NUMBERS, STATES
from dsh_a2a.store.admin_queries import TaskFilter, TaskRow
from dsh_a2a.store.database import Reader, marks
from dsh_a2a.store.packed import unpack

from .index import BLOCK
from .words import Search, Term, label

SECONDS = 1.0  # each of the three walks gives up after this long, and the next page carries on

_READ_AT_ONCE = 200
_FIRST_BLOCKS, _BLOCKS_AT_ONCE = 2, 128  # the newest blocks fill most pages
_MAX_TERMS = 8

Key = tuple[int, int]  # a task's (updated, n)


class Found(NamedTuple):
    rows: list[TaskRow]
    next: Key | None  # where to carry on. The page may be short, or even empty, and still have this.


async def page(db: Reader, search: Search, wanted: TaskFilter, before: Key | None, limit: int) -> Found:
    if not search.terms:
        return Found([], None)
    walks = [_listed(db, wanted, before)]
    if wanted.is_by_state_alone:
        done = await progress.of(db, "search")
        states = wanted.states or STATES[1:]
        unended = replace(wanted, states=[state for state in states if state not in TERMINAL])
        ended = replace(wanted, states=[state for state in states if state in TERMINAL])
        recent = replace(ended, scope=replace(wanted.scope, since=max(wanted.scope.since, done.updated)))
        # In this order, a task that moves on meanwhile is met twice and never missed.
        walks = [_listed(db, each, before) for each in (unended, recent) if each.states]
        if ended.states:
            walks.append(_indexed(db, search, ended, before, limit + 1))
    found: dict[int, TaskRow] = {}
    stops = [stop for walk in walks if (stop := await _collect(walk, search, found, limit))]
    stop = max(stops, default=None)
    rows = sorted((row for row in found.values() if not stop or row.key >= stop), key=lambda row: row.key, reverse=True)
    return Found(rows[:limit], rows[limit - 1].key if len(rows) > limit else stop)


async def _collect(
    walk: AsyncIterator[list[TaskRow]], search: Search, found: dict[int, TaskRow], limit: int
) -> Key | None:
    """Adds the matches to `found` until they overfill a page. Returns where it stopped, unless the walk ended."""
    count, deadline = 0, time.monotonic() + SECONDS
    async for rows in walk:
        matches = {row.n: row for row in rows if search.matches(row.id, row.asked)}
        found |= matches
        if (count := count + len(matches)) > limit or time.monotonic() > deadline:
            return rows[-1].key
    return None


async def _listed(db: Reader, wanted: TaskFilter, before: Key | None) -> AsyncIterator[list[TaskRow]]:
    while rows := await admin_queries.tasks(db, wanted, before, _READ_AT_ONCE):
        yield rows
        if len(rows) < _READ_AT_ONCE:
            return
        before = rows[-1].key


async def _indexed(
    db: Reader, search: Search, wanted: TaskFilter, before: Key | None, size: int
) -> AsyncIterator[list[TaskRow]]:
    scope, position = wanted.scope, "SELECT position FROM search_tasks WHERE"
    [(first, last)] = await db.all(
        f"""SELECT ({position} updated >= ? ORDER BY updated, task LIMIT 1),
            ({position} (updated, task) < (?, ?) ORDER BY updated DESC, task DESC LIMIT 1)""",
        scope.since,
        *min(filter(None, [before, (scope.until + 1, 0)])),
    )
    if first is None or last is None:
        return
    terms = [*search.terms[:_MAX_TERMS], *_filters(wanted)]
    blocks, count = range(last // BLOCK, first // BLOCK - 1, -1), _FIRST_BLOCKS
    while blocks:
        positions = _positions(await _bitmaps(db, terms, list(blocks[:count])), first, last)
        blocks, count = blocks[count:], _BLOCKS_AT_ONCE
        while some := list(islice(positions, size)):
            indexed = f"SELECT task FROM search_tasks WHERE deleted = 0 AND position IN ({marks(some)})"
            if rows := await admin_queries.tasks_among(db, indexed, *some):
                yield rows


def _filters(wanted: TaskFilter) -> list[Term]:
    labels = {"agent": [wanted.scope.agent], "peer": [wanted.scope.peer]}
    if set(wanted.states) != TERMINAL:
        labels["state"] = [str(NUMBERS[state]) for state in wanted.states]
    return [[(label(kind, each),) * 2 for each in values] for kind, values in labels.items() if all(values)]


async def _bitmaps(db: Reader, terms: list[Term], blocks: list[int]) -> dict[int, int]:
    """By block, the positions that have every term."""
    bitmaps = dict.fromkeys(blocks, -1)
    for term in terms:
        sql = f"SELECT block, tasks FROM search_words WHERE block IN ({', '.join(map(str, bitmaps))})"
        having = dict.fromkeys(bitmaps, 0)
        for span in term:
            for block, tasks in await db.all(f"{sql} AND word >= ? AND word <= ?", *span):
                having[block] |= unpack(tasks)
        if not (bitmaps := {block: bits for block in bitmaps if (bits := bitmaps[block] & having[block])}):
            break
    return bitmaps


def _positions(bitmaps: dict[int, int], first: int, last: int) -> Iterator[int]:
    """From the last down to the first."""
    for block, bits in bitmaps.items():
        bits &= (1 << min(last + 1 - block * BLOCK, BLOCK)) - 1
        while bits and (position := block * BLOCK + bits.bit_length() - 1) >= first:
            yield position
            bits ^= 1 << position % BLOCK
