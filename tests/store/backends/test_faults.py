"""What a failing statement is taken for, and that a commit waits for the disk."""

import sqlite3
from contextlib import closing

import asyncpg
import pytest

from dsh_a2a.store.database import Unavailable
from tests.store.support import admit, joined

MISTAKES = {
    "syntax": ("SELEC 1",),
    "table": ("SELECT 1 FROM nowhere",),
    "column": ("SELECT nothing_here FROM tasks",),
    "too few values": ("SELECT 1 FROM tasks WHERE n = ?",),
    "too many values": ("SELECT 1 FROM tasks WHERE n = ?", 1, 2),
    "a value of no SQL type": ("SELECT 1 FROM tasks WHERE n = ?", object()),
}
DRIVER_ERRORS = (sqlite3.Error, asyncpg.PostgresError, asyncpg.InterfaceError)


async def test_a_mistake_in_a_statement_is_no_outage(store):
    for statement in MISTAKES.values():
        for reader in store.reader, store.database.background:
            with pytest.raises(DRIVER_ERRORS):
                await reader.all(*statement)
        mistaken = store.write_global(lambda batch, statement=statement: batch.db.all(*statement))
        beside = admit(store)
        with pytest.raises(DRIVER_ERRORS):
            await mistaken
        assert (await beside).record.id
        assert store.failure is None


async def test_a_full_or_locked_sqlite_store_is_an_outage(tmp_path):
    async with joined(path := tmp_path / "store.sqlite3") as store:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable):
                await admit(store)
            assert "locked" in store.failure
        await store.write_global(lambda batch: batch.db.all("PRAGMA max_page_count = 1"))
        with pytest.raises(Unavailable):
            await admit(store, text="x" * 100_000)
        assert "full" in store.failure


async def test_sqlite_commits_on_a_connection_that_waits_for_the_disk(tmp_path):
    async def settings(batch):
        return [(await batch.db.one(f"PRAGMA {name}"))[0] for name in ("journal_mode", "synchronous", "fullfsync")]

    async with joined(tmp_path / "store.sqlite3") as store:
        # In WAL mode only FULL (2) flushes at each commit. NORMAL would lose acknowledged tasks in a power cut.
        assert await store.write_global(settings) == ["wal", 2, 1]
