"""Copies a store between SQLite and PostgreSQL, with the schema that it has. The target gets all of it or none."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack
from pathlib import Path

import asyncpg

from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.database import Connection, Reader, StoreError, Unavailable, marks
from dsh_a2a.store.schema import checked_version, migrate_to

from . import Postgres
from .connection import CONNECT_ERRORS, Connector
from .transaction import SCRIPT_SECONDS, Transaction, pieces

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name != 'migrations'"
_SERIALS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() AND column_default LIKE 'nextval(%'
"""
# A slow disk or network must not get the copy taken for a frozen replica, by the server or by `maintenance`.
_UNHURRIED = f"""
    SET LOCAL idle_in_transaction_session_timeout = '{SCRIPT_SECONDS}s';
    SET LOCAL application_name = 'dsh-a2a store copy';
    SET LOCAL enable_seqscan = on
"""
_NEVER_REUSED = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%AUTOINCREMENT%'"
_BLOBS = "SELECT name FROM pragma_table_info(?) WHERE type = 'BLOB'"
_SMALL_BYTES, _SMALL_AT_ONCE = 64 << 10, 500  # a larger row is read alone, since it can hold tens of megabytes
_NOT_EMPTY = (
    "The PostgreSQL database is not empty ({}), and stores cannot be merged. "
    "Use a new database, before any server is started on it. Nothing was changed."
)


async def copy_store(path: Path, url: str, password: str | None) -> dict[str, int]:
    """Returns the rows copied, by table. The source's lock is held throughout, so no server can change it."""
    if not path.exists():
        raise StoreError(f"There is no SQLite store at {path}. Check --home.")
    source = Sqlite(path)
    try:
        version = await checked_version(source.reader)
        target = await Postgres.connect(url, password)
        try:
            async with (db := target.transaction()):
                await db.script(_UNHURRIED)
                await _check_empty(source, db)
                await migrate_to(version, target, db)
                if await checked_version(db) != version:
                    raise StoreError(_NOT_EMPTY.format("it has the tables of a newer release"))
                return await _copy(source, db)
        finally:
            await target.close()
    except Unavailable as error:
        raise StoreError(f"The copy failed: {error.cause}. Nothing was changed; try again.") from None
    except sqlite3.Error as error:
        raise StoreError(f"The SQLite store cannot be read: {error}. Nothing was copied.") from None
    finally:
        await source.close()


async def export_store(url: str, password: str | None, file: Path) -> None:
    """Copies the store as it is at one moment into an empty SQLite file. Replicas may go on writing."""
    async with AsyncExitStack() as stack:
        target = Sqlite(file)
        stack.push_async_callback(target.close)
        try:
            source = await Connector(url, password).connect(SCRIPT_SECONDS)
            stack.callback(source.terminate)
            async with source.transaction(isolation="repeatable_read", readonly=True), target.transaction() as db:
                await source.execute(_UNHURRIED)
                await migrate_to(await source.fetchval("SELECT max(version) FROM migrations"), target, db)
                await _export(source, db)
        except (Unavailable, *CONNECT_ERRORS, asyncpg.InterfaceError) as error:
            cause = error.cause if isinstance(error, Unavailable) else str(error) or "no answer in time"
            raise StoreError(f"The store could not be copied: {cause}. Fix that, and try again.") from None


async def _export(source: asyncpg.Connection, db: Connection) -> None:
    for table in await _tables(db):
        size = " + ".join(["0", *(f"coalesce(octet_length({name}), 0)" for (name,) in await db.all(_BLOBS, table))])
        for comparison, at_once in (("<=", _SMALL_AT_ONCE), (">", 1)):
            cursor = await source.cursor(f"SELECT * FROM {table} WHERE {size} {comparison} {_SMALL_BYTES}")
            while rows := await asyncio.wait_for(cursor.fetch(at_once), SCRIPT_SECONDS):
                for row in map(tuple, rows):
                    await db.run(f"INSERT INTO {table} VALUES ({marks(row)})", *row)
    serials = dict(map(tuple, await source.fetch(_SERIALS)))
    await db.run("DELETE FROM sqlite_sequence")
    for (table,) in await db.all(_NEVER_REUSED):
        last = await source.fetchval(f"SELECT last_value FROM {table}_{serials[table]}_seq")
        await db.run("INSERT INTO sqlite_sequence VALUES (?, ?)", table, last)


async def _tables(sqlite: Reader) -> list[str]:
    return [name for (name,) in await sqlite.all(_TABLES)]


async def _check_empty(source: Sqlite, db: Transaction) -> None:
    await db.exclude(patiently=True)  # a server that starts meanwhile waits here
    for table in await _tables(source.reader):
        exists = await db.one(f"SELECT 1 WHERE to_regclass('{table}') IS NOT NULL")
        if exists and await db.one(f"SELECT 1 FROM {table} LIMIT 1"):
            raise StoreError(_NOT_EMPTY.format(f"the table {table} has rows"))


async def _copy(source: Sqlite, db: Transaction) -> dict[str, int]:
    tables = await _tables(source.reader)
    counts = dict.fromkeys(tables, 0)
    for table in tables:
        for rows in pieces(source.rows(table)):
            try:
                await db.load(table, rows)
            except (asyncpg.PostgresError, TypeError, OverflowError) as error:
                raise StoreError(f"A row of the table {table} does not fit: {error}. Nothing was copied.") from None
            counts[table] += len(rows)
    # Epochs and webhook numbers that were used once must not come again, even if their rows are gone.
    used = {row[0]: row[1] for row in await source.reader.all("SELECT name, seq FROM sqlite_sequence")}
    for table, column in await db.all(_SERIALS):
        if table in tables:
            last = f"greatest((SELECT max({column}) FROM {table}), {used.get(table, 0)})"
            await db.all(f"SELECT setval('{table}_{column}_seq', {last} + 1, false)")
    await db.script(f"DELETE FROM replicas; ANALYZE {', '.join(tables)}")  # a crashed server leaves its row
    return counts
