"""SQLite as a cluster of one. Statements run on the event loop, and the wait for the disk on a thread."""

import asyncio
import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from types import MappingProxyType, NoneType
from typing import Any

from dsh_a2a.store.database import (
    Conflict,
    Connection,
    ForegroundReader,
    Reader,
    Row,
    StoreError,
    Tables,
    Unavailable,
    insert_sql,
    size_of,
    update_sql,
)

# The result codes that are not the statement's fault: locks, memory, permissions, I/O and room on the disk.
_TRANSIENT = frozenset(
    {
        *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_INTERRUPT),
        *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN),
        *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL),
    }
)

# These change no value. Without them, `sqlite3` searches for an adapter for each one, at a fifth of a write's cost.
sqlite3.register_adapter(bytes, bytes.__bytes__)
sqlite3.register_adapter(NoneType, lambda value: value)


def _classified(error: sqlite3.Error) -> Exception:
    """Python raises `OperationalError` for a syntax error and for a full disk alike, so the result code decides."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return Unavailable(error) if primary_code in _TRANSIENT else error


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=256, timeout=1)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync does not reach the disk
    connection.execute("PRAGMA cache_size = -16000")
    connection.execute("PRAGMA wal_autocheckpoint = 4000")
    connection.execute("PRAGMA journal_size_limit = 33554432")
    return connection


class _Direct:
    """No method ever suspends, and no change is deferred."""

    def __init__(self, path: Path) -> None:
        self.moved_bytes = 0
        self.raw = _connect(path)
        self._execute = self.raw.cursor().execute

    async def one(self, sql: str, *values: Any, tables: Tables = None) -> Row | None:
        try:
            # Fetching everything ends the statement; an open one would pin an old snapshot.
            rows: list[Row] = self._execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise _classified(error) from None
        if not rows:
            return None
        self.moved_bytes += size_of(rows[0])
        return rows[0]

    async def all(self, sql: str, *values: Any, tables: Tables = None) -> Sequence[Row]:
        try:
            return self._execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise _classified(error) from None

    async def run(self, sql: str, *values: Any, tables: Tables = None) -> int:
        try:
            return self._execute(sql, values).rowcount
        except sqlite3.Error as error:
            raise _classified(error) from None

    async def write_urgently(self, sql: str, *values: Any) -> Row | None:
        return await self.one(sql, *values)

    def insert(self, table: str, columns: str, *values: Any, on_conflict: str = "") -> None:
        self.moved_bytes += size_of(values)
        try:
            self._execute(insert_sql(table, columns, on_conflict), values)
        except sqlite3.Error as error:
            raise _classified(error) from None

    async def insert_numbered(self, table: str, columns: str, *values: Any) -> int:
        try:
            return self._execute(insert_sql(table, columns), values).lastrowid or 0
        except sqlite3.Error as error:
            raise _classified(error) from None

    def update(self, table: str, clauses: str, *values: Any) -> None:
        self.moved_bytes += size_of(values)
        try:
            if self._execute(sql := update_sql(table, clauses), values).rowcount != 1:
                raise Conflict(sql)
        except sqlite3.Error as error:
            raise _classified(error) from None

    async def script(self, sql: str) -> None:
        # `executescript` would commit the transaction first.
        statement = ""
        for line in sql.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                await self.run(statement)
                statement = ""

    async def exclude(self, *, patiently: bool = False) -> None:
        """There is no other transaction."""

    async def notify(self, signals: Sequence[str]) -> None:
        """There is no other replica."""


class _Background:
    def __init__(self, raw: sqlite3.Connection) -> None:
        self._raw = raw
        self._thread = ThreadPoolExecutor(1, "sqlite-scan")

    async def one(self, sql: str, *values: Any, tables: Tables = None) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any, tables: Tables = None) -> Sequence[Row]:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: self._raw.execute(sql, values).fetchall()))
        except sqlite3.Error as error:
            raise _classified(error) from None

    def close(self) -> None:
        self._raw.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._raw.close()


def read_only(path: Path) -> _Background:
    """A reader that needs no lock. It also sees the commits that a killed server left in the write-ahead log."""
    return _Background(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False))


class _Transaction:
    """The one write connection. It has a bare thread, which costs half of what an executor does for each commit."""

    def __init__(self, path: Path) -> None:
        self._connection = _Direct(path)
        self._raw = self._connection.raw
        self._changes = 0
        self._commits: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._commit_each, name="sqlite-commit", daemon=True)
        self._thread.start()

    async def __aenter__(self) -> Connection:
        await self._connection.run("BEGIN IMMEDIATE")
        self._changes = self._raw.total_changes
        return self._connection

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            self._raw.rollback()
        elif self._raw.total_changes == self._changes:
            self._raw.commit()
        else:
            done = asyncio.get_running_loop().create_future()
            self._commits.put(done)
            await done

    def _commit_each(self) -> None:
        while done := self._commits.get():
            try:
                self._raw.commit()
            except sqlite3.Error as error:
                self._raw.rollback()
                done.get_loop().call_soon_threadsafe(done.set_exception, _classified(error))
            else:
                done.get_loop().call_soon_threadsafe(done.set_result, None)

    def close(self) -> None:
        self._commits.put(None)
        self._thread.join()
        self._raw.close()


class Sqlite:
    shared = False
    clock = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    types: Mapping[str, str] = MappingProxyType(
        {
            "int": "INTEGER",
            "key": "TEXT",
            "blob": "BLOB",
            "serial": "INTEGER PRIMARY KEY",
            "serial_never_reused": "INTEGER PRIMARY KEY AUTOINCREMENT",
            "clustered": "WITHOUT ROWID",
        }
    )

    def __init__(self, path: Path) -> None:
        self._lock = _lock(path)
        try:
            path.touch(0o600)  # it holds conversations and webhook credentials
            self._transaction = _Transaction(path)
            self._reader = _Direct(path)
            self._background = _Background(_connect(path))
        except (OSError, sqlite3.Error) as error:
            os.close(self._lock)
            raise StoreError(f"Cannot open the store {path}: {error}. Fix that, or restore it from a backup.") from None
        self.reader: ForegroundReader = self._reader
        self.background: Reader = self._background

    def transaction(self) -> _Transaction:
        return self._transaction

    def rows(self, table: str) -> Iterator[Row]:
        """The whole table, read as it is needed."""
        try:
            yield from self._reader.raw.execute(f"SELECT * FROM {table}")
        except sqlite3.Error as error:
            raise Unavailable(f"the SQLite table {table} cannot be read: {error}") from error

    def listen(self, receive: Callable[[str], None]) -> None:
        """There is no other replica."""

    async def close(self) -> None:
        self._background.close()
        self._reader.raw.close()
        self._transaction.close()
        os.close(self._lock)


def _lock(path: Path) -> int:
    try:
        descriptor = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreError(f"Cannot open the store in {path.parent}: {error.strerror}.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StoreError(
            f"Another dsh-a2a server is using {path}. A SQLite store serves one server: "
            "stop the other, pass another --home, or set `store` to PostgreSQL to run several."
        ) from None
    return descriptor
