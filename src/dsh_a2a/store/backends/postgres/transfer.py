"""Copies a SQLite store into PostgreSQL, in one transaction: the target gets all of it or none."""

from pathlib import Path

import asyncpg

from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.database import StoreError, Unavailable
from dsh_a2a.store.schema import migrate

from . import Postgres
from .transaction import SCRIPT_SECONDS, Transaction, pieces

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name != 'migrations'"
_SERIALS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() AND column_default LIKE 'nextval(%'
"""
# A slow disk or network must not get the copy taken for a frozen replica, by the server or by `maintenance`.
_UNHURRIED = f"""
    SET LOCAL idle_in_transaction_session_timeout = '{SCRIPT_SECONDS}s';
    SET LOCAL application_name = 'dsh-a2a store copy'
"""


async def copy_store(path: Path, url: str, password: str | None) -> dict[str, int]:
    """Returns the rows copied, by table. The source's lock is held throughout, so no server can change it."""
    if not path.exists():
        raise StoreError(f"There is no SQLite store at {path}. Check --home.")
    source = Sqlite(path)
    try:
        await migrate(source)
        target = await Postgres.connect(url, password)
        try:
            await migrate(target)
            async with (db := target.transaction()):
                return await _copy(source, db)
        finally:
            await target.close()
    except Unavailable as error:
        raise StoreError(f"The copy failed: {error.cause}. The SQLite store is unchanged; try again.") from None
    finally:
        await source.close()


async def _copy(source: Sqlite, db: Transaction) -> dict[str, int]:
    await db.script(_UNHURRIED)
    await db.exclude(patiently=True)  # a server that starts meanwhile waits here
    tables = [name for (name,) in await source.reader.all(_TABLES)]
    for table in tables:
        if await db.one(f"SELECT 1 FROM {table} LIMIT 1"):
            raise StoreError(
                f"The PostgreSQL database is not empty (the table {table} has rows), and stores cannot be merged. "
                "Copy into a new database, before any server is started on it. Nothing was changed."
            )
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
