"""The one write connection.

A round trip costs more than most statements do, so changes whose result nobody reads are held back and sent together.
They go before the first statement that names their table, so nothing can tell that they were late.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import asyncpg

from dsh_a2a.store.database import Conflict, Connection, Row, Unavailable

from .connection import Connector, ManagedConnection, numbered
from .signals import CHANNEL, payloads

SCRIPT_SECONDS = 600  # a migration, or the wait for another replica's
SERIALS_AT_ONCE = 64
PIECE_BYTES = 4 << 20

_ADVISORY_LOCK = int.from_bytes(b"dsh-a2a")
# What is acknowledged must be on disk, whatever the server's default. A stricter setting is kept.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
# The default method is so slow that a few large messages would hold up every write for seconds.
_QUICK_COMPRESSION = """
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
"""


def pieces(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Rows in lots that are each quick to send, so that a time limit measures progress and not the whole."""
    piece: list[Row] = []
    size = 0
    for row in rows:
        piece.append(row)
        size += 200
        for value in row:
            if type(value) is bytes:
                size += len(value)
        if size >= PIECE_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


@lru_cache(1024)
def _words(sql: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", sql))


@lru_cache(256)
def _table(sql: str) -> str:
    words = sql.split()
    return words[1] if words[0] == "UPDATE" else words[2]


@lru_cache(256)
def _with_serial(sql: str) -> str:
    return sql.replace("(", "(n, ", 1).replace("VALUES (", "VALUES (?, ", 1)


class Transaction:
    def __init__(self, connector: Connector, sender: str) -> None:
        self.connection = ManagedConnection(connector)
        self._sender = sender
        self._raw: asyncpg.Connection | None = None
        self._held: dict[str, list[tuple[str, list[tuple[Any, ...]]]]] = {}  # by table: runs of one statement
        self._serials: dict[str, list[int]] = {}  # by table: drawn from its sequence and not yet used

    async def __aenter__(self) -> Connection:
        raw = await self.connection.open()
        if raw is not self._raw:
            await self.connection.wait(raw.execute(f"{_DURABLE}; {_QUICK_COMPRESSION}"))
            self._raw = raw
        self._serials.clear()  # kept for longer, they would be out of order with other replicas'
        await self.connection.wait(raw.execute("BEGIN"))
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            return await self._roll_back()
        try:
            raw = await self._connection(*self._held)
        except BaseException:
            await self._roll_back()
            raise
        await self.connection.wait(raw.execute("COMMIT"))

    async def one(self, sql: str, *values: Any) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any) -> Sequence[Row]:
        raw = await self._connection(*self._held.keys() & _words(sql))
        rows: Sequence[Any] = await self.connection.wait(raw.fetch(numbered(sql), *values))
        return rows

    async def run(self, sql: str, *values: Any) -> int:
        raw = await self._connection(*self._held.keys() & _words(sql))
        status = await self.connection.wait(raw.execute(numbered(sql), *values))
        return int(status.rpartition(" ")[2])

    def change(self, sql: str, *values: Any) -> None:
        runs = self._held.setdefault(_table(sql), [])
        if runs and runs[-1][0] == sql:
            runs[-1][1].append(values)
        else:
            runs.append((sql, [values]))

    async def insert(self, sql: str, *values: Any) -> int:
        table = _table(sql)
        if not self._serials.get(table):
            draw = f"SELECT nextval('{table}_n_seq') FROM generate_series(1, {SERIALS_AT_ONCE}) ORDER BY 1 DESC"
            self._serials[table] = [n for (n,) in await self.all(draw)]
        n = self._serials[table].pop()
        self.change(_with_serial(sql), n, *values)
        return n

    async def script(self, sql: str) -> None:
        await self._at_length(lambda raw: raw.execute(sql))

    async def load(self, table: str, rows: Sequence[Row]) -> None:
        await self._at_length(lambda raw: raw.copy_records_to_table(table, records=rows))

    async def exclude(self, *, patiently: bool = False) -> None:
        await (self.script if patiently else self.all)(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")

    async def notify(self, signals: Sequence[str]) -> None:
        for payload in payloads(self._sender, signals):
            await self.all("SELECT pg_notify(?, ?)", CHANNEL, payload)

    async def _connection(self, *tables: str) -> asyncpg.Connection:
        """The connection, once it has been sent the changes to these tables."""
        raw = self._raw
        assert raw
        for table in tables:
            for sql, run in self._held.pop(table):
                for rows in pieces(run):
                    if sql.startswith("INSERT"):
                        await self.connection.wait(raw.executemany(numbered(sql), rows))
                    elif len(await self.connection.wait(raw.fetchmany(numbered(f"{sql} RETURNING 1"), rows))) != len(
                        rows
                    ):
                        raise Conflict(sql)
        return raw

    async def _at_length(self, call: Callable[[asyncpg.Connection], Awaitable[object]]) -> None:
        raw = await self._connection(*self._held)
        await self.connection.wait(raw.execute(f"SET LOCAL statement_timeout = '{SCRIPT_SECONDS}s'"))
        await self.connection.wait(call(raw), SCRIPT_SECONDS)
        await self.connection.wait(raw.execute("SET LOCAL statement_timeout TO DEFAULT"))

    async def _roll_back(self) -> None:
        self._held.clear()
        with suppress(Unavailable):
            await self.connection.wait((await self._connection()).execute("ROLLBACK"))
