"""The search index: for each word, which ended tasks have it.

A task that has ended never changes, so a background job adds it a little later and its own commits pay nothing. Tasks
get consecutive *positions* in the order of the lists, and a word has a bitmap for each block of positions. The rows of
a block lie together, so an update touches few pages however large the index is.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.store import asked, progress
from dsh_a2a.store.accounts import ENDED_NUMBERS, Account, AccountId, numbers
from dsh_a2a.store.database import Reader, all_among, marks
from dsh_a2a.store.packed import pack, unpack
from dsh_a2a.store.progress import Progress
from dsh_a2a.store.writer import Batch, Store

from . import words

BLOCK = 8192  # the store's rows depend on it, so it cannot change
TASKS_AT_ONCE = 1000

_WORDS_AT_ONCE = 2000
_LOOK_AHEAD = 200  # tasks of one account and state
_WORD_BYTES = 100  # about what a row of `search_words` takes on PostgreSQL, where it is larger
_FREE_WORDS = 16  # a task that adds no more rows than this is not charged for them
_REPLACE = "(block, word) DO UPDATE SET tasks = excluded.tasks"


class Entry(NamedTuple):
    position: int
    updated: int
    task: int
    labels: bytes
    asked: bytes


class Update(NamedTuple):
    """Tasks of one block, which all enter the index or all leave it."""

    before: Progress
    after: Progress
    entries: list[Entry]
    is_removal: bool
    bitmaps: dict[str, bytes | None]  # by word; None if no task of the block has it any more
    new_words: Counter[int]  # by position, the rows that its task is the first of the block to need


async def next_update(db: Reader, ended_before: int, limit: int = TASKS_AT_ONCE) -> Update | None:
    """If the job has been sent back, the tasks ahead of it first leave the index, which keeps positions in order."""
    done = await progress.of(db, "search")
    if removal := await _next_removal(db, done, "(updated, task) > (?, ?) ORDER BY updated, task", *done[:2]):
        return removal
    # No one list has many tasks before this time, so few are sorted.
    ahead = f"account = a.n AND updated > ? ORDER BY updated LIMIT 1 OFFSET {_LOOK_AHEAD}"
    times = ", ".join(f"min((SELECT updated FROM tasks WHERE state = {numbers(s)} AND {ahead}))" for s in TERMINAL)
    [row] = await db.all(f"SELECT {times} FROM accounts a", *[done.updated] * len(TERMINAL))
    until = min([ended_before - 1, *filter(None, row)])
    rows = await db.all(
        f"""
        SELECT t.updated, t.n, t.id, a.agent, a.peer, t.state, {asked.COLUMNS}
        FROM tasks t JOIN accounts a ON a.n = t.account WHERE t.n IN (
            SELECT n FROM tasks WHERE account IN (SELECT n FROM accounts) AND state IN ({ENDED_NUMBERS})
            AND updated >= ? AND updated <= ? AND (updated > ? OR n > ?) ORDER BY updated, n LIMIT ?
        ) ORDER BY t.updated, t.n
        """,
        *(done.updated, until, done.updated, done.task, min(limit, BLOCK - done.position % BLOCK)),
    )
    entries = []
    for position, (updated, n, task_id, agent, peer, state, *source) in enumerate(rows, done.position):
        labels = [words.id_label(task_id), *map(words.label, ("agent", "peer", "state"), (agent, peer, state))]
        entries.append(Entry(position, updated, n, codec.encode(labels), (await asked.text(db, *source)).encode()))
    return await _update(db, done, entries, is_removal=False)


async def add(store: Store, update: Update) -> None:
    """Many rare words take more room here than in their message, so they count against the peer's disk quota."""
    if not await store.write_global(apply, update):
        return
    sizes = {
        each.task: (each.updated, len(each.asked) + count * _WORD_BYTES)
        for each in update.entries
        if (count := update.new_words[each.position]) > _FREE_WORDS
    }
    sql = "SELECT agent, peer, t.n FROM tasks t JOIN accounts a ON a.n = account WHERE t.n IN"
    rows = await all_among(store.database.background, sql, list(sizes))
    await asyncio.gather(*(store.write(AccountId(agent, peer), _charge, n, *sizes[n]) for agent, peer, n in rows))


async def _charge(batch: Batch, account: Account, task_number: int, updated: int, size: int) -> None:
    """The task may have been deleted meanwhile, or have been in the index before."""
    sql = """UPDATE tasks SET stored_bytes = stored_bytes + ?, words_charged = 1
        WHERE n = ? AND account = ? AND updated = ? AND words_charged = 0"""
    account.stored_bytes += size * await batch.db.run(sql, size, task_number, account.n, updated)


async def mark_deleted(batch: Batch, task_numbers: list[int]) -> None:
    """For the transaction that deletes these tasks, before it does. `remove_deleted` then takes their words out."""
    await progress.invalidate(batch, "search")
    keys = f"SELECT updated, n FROM tasks WHERE n IN ({marks(task_numbers)})"
    await batch.db.run(f"UPDATE search_tasks SET deleted = 1 WHERE (updated, task) IN ({keys})", *task_numbers)


async def remove_deleted(store: Store) -> None:
    db = store.database.background
    while update := await _next_removal(db, await progress.of(db, "search"), "deleted = 1 ORDER BY position"):
        await store.write_global(apply, update)


async def _next_removal(db: Reader, done: Progress, which: str, *values: int) -> Update | None:
    rows = await db.all(f"SELECT {', '.join(Entry._fields)} FROM search_tasks WHERE {which} LIMIT 200", *values)
    entries = [Entry(*row) for row in rows if row[0] // BLOCK == rows[0][0] // BLOCK]
    return await _update(db, done, entries, is_removal=True)


async def apply(batch: Batch, update: Update) -> bool:
    """False if it did nothing, because what it was made from has changed meanwhile."""
    db, block = batch.db, update.entries[0].position // BLOCK
    if not await progress.advance(batch, "search", update.before, update.after):
        return False
    for word, bitmap in update.bitmaps.items():
        if bitmap:
            db.insert("search_words", "block, word, tasks", block, word, bitmap, on_conflict=_REPLACE)
    if update.is_removal:
        unused = [word for word, bitmap in update.bitmaps.items() if not bitmap]
        await all_among(db, f"DELETE FROM search_words WHERE block = {block} AND word IN", unused)
        await all_among(db, "DELETE FROM search_tasks WHERE position IN", [each.position for each in update.entries])
    else:
        for entry in update.entries:
            db.insert("search_tasks", ", ".join(Entry._fields), *entry)
    return True


async def _update(db: Reader, done: Progress, entries: list[Entry], *, is_removal: bool) -> Update | None:
    """It takes as many of the entries as make a short commit."""
    if not entries:
        return None
    entries, changed = await asyncio.to_thread(_bits_by_word, entries)
    last = entries[-1]
    sql = f"SELECT word, tasks FROM search_words WHERE block = {last.position // BLOCK} AND word IN"
    stored = {row[0]: row[1] for row in await all_among(db, sql, list(changed))}

    def bitmap(word: str) -> bytes | None:
        had = unpack(stored[word]) if word in stored else 0
        bits = had & ~changed[word] if is_removal else had | changed[word]
        return pack(bits) if bits else None

    after = done if is_removal else done._replace(updated=last.updated, task=last.task, position=last.position + 1)
    bitmaps = await asyncio.to_thread(lambda: {word: bitmap(word) for word in sorted(changed)})
    start = last.position - last.position % BLOCK
    firsts = (start + (bits & -bits).bit_length() - 1 for word, bits in changed.items() if word not in stored)
    return Update(done, after, entries, is_removal, bitmaps, Counter(firsts))


def _bits_by_word(entries: Iterable[Entry]) -> tuple[list[Entry], dict[str, int]]:
    taken, bits = [], defaultdict[str, int](int)
    for entry in entries:
        taken.append(entry)
        bit = 1 << entry.position % BLOCK
        for word in (*codec.load(entry.labels, list[str]), *words.of_text(entry.asked.decode())):
            bits[word] |= bit
        if len(bits) >= _WORDS_AT_ONCE:
            break
    return taken, bits
