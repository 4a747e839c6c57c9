"""The one write connection.

A round trip costs more than most statements do, so changes whose result nobody reads are deferred and sent together.
They go before the first statement that may use their table, so nothing can tell that they were late.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import asyncpg

from dsh_a2a.store.database import Conflict, Connection, Row, Tables, Unavailable, insert_sql, size_of, update_sql

from .connection import STATEMENT_SECONDS, Connector, ManagedConnection, numbered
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
        size += 200 + size_of(row)
        if size >= PIECE_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


class _Deferred(NamedTuple):
    """One statement, with the values of its consecutive uses."""

    sql: str
    must_match: bool  # an update, which must find its row
    rows: list[Row]


class Transaction:
    def __init__(self, connector: Connector, sender: str) -> None:
        self.connection = ManagedConnection(connector)
        self.moved_bytes = 0
        self._sender = sender
        self._raw: asyncpg.Connection | None = None
        self._deferred: dict[str, list[_Deferred]] = {}  # by table, in order
        self._serials: dict[str, list[int]] = {}  # by table: taken from its sequence and not yet used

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
            raw = await self._flush()
        except BaseException:
            await self._roll_back()
            raise
        await self.connection.wait(raw.execute("COMMIT"))

    async def one(self, sql: str, *values: Any, tables: Tables = None) -> Row | None:
        rows = await self.all(sql, *values, tables=tables)
        if not rows:
            return None
        self.moved_bytes += size_of(rows[0])
        return rows[0]

    async def all(self, sql: str, *values: Any, tables: Tables = None) -> Sequence[Row]:
        raw = await self._flush(tables)
        rows: Sequence[Any] = await self.connection.wait(raw.fetch(numbered(sql), *values))
        return rows

    async def run(self, sql: str, *values: Any, tables: Tables = None) -> int:
        raw = await self._flush(tables)
        status = await self.connection.wait(raw.execute(numbered(sql), *values))
        return int(status.rpartition(" ")[2])

    def insert(self, table: str, columns: str, *values: Any, on_conflict: str = "") -> None:
        self._defer(table, insert_sql(table, columns, on_conflict), values, must_match=False)

    async def insert_numbered(self, table: str, columns: str, *values: Any) -> int:
        if not self._serials.get(table):
            sql = f"SELECT nextval('{table}_n_seq') FROM generate_series(1, {SERIALS_AT_ONCE}) ORDER BY 1 DESC"
            self._serials[table] = [n for (n,) in await self.all(sql, tables=set())]
        n = self._serials[table].pop()
        self.insert(table, f"n, {columns}", n, *values)
        return n

    def update(self, table: str, clauses: str, *values: Any) -> None:
        self._defer(table, update_sql(table, clauses), values, must_match=True)

    async def script(self, sql: str) -> None:
        await self._at_length(lambda raw: raw.execute(sql))

    async def load(self, table: str, rows: Sequence[Row]) -> None:
        await self._at_length(lambda raw: raw.copy_records_to_table(table, records=rows))

    async def exclude(self, *, patiently: bool = False) -> None:
        await (self.script if patiently else self.all)(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")

    async def notify(self, signals: Sequence[str]) -> None:
        for payload in payloads(self._sender, signals):
            await self.all("SELECT pg_notify(?, ?)", CHANNEL, payload, tables=set())

    def _defer(self, table: str, sql: str, values: Row, *, must_match: bool) -> None:
        self.moved_bytes += size_of(values)
        deferred = self._deferred.setdefault(table, [])
        if deferred and deferred[-1].sql == sql:
            deferred[-1].rows.append(values)
        else:
            deferred.append(_Deferred(sql, must_match, [values]))

    async def _flush(self, tables: Tables = None) -> asyncpg.Connection:
        """Sends the deferred changes to these tables, or to all of them, and returns the connection."""
        raw = self._raw
        assert raw
        for table in list(self._deferred) if tables is None else self._deferred.keys() & tables:
            for sql, must_match, rows in self._deferred.pop(table):
                for piece in pieces(rows):
                    if must_match:
                        matched = await self.connection.wait(raw.fetchmany(numbered(f"{sql} RETURNING 1"), piece))
                        if len(matched) != len(piece):
                            raise Conflict(sql)
                    else:
                        await self.connection.wait(raw.executemany(numbered(sql), piece))
        return raw

    async def _at_length(self, call: Callable[[asyncpg.Connection], Awaitable[object]]) -> None:
        raw = await self._flush()
        await self.connection.wait(raw.execute(f"SET LOCAL statement_timeout = '{SCRIPT_SECONDS}s'"))
        await self.connection.wait(call(raw), SCRIPT_SECONDS)
        await self.connection.wait(raw.execute(f"SET LOCAL statement_timeout = '{STATEMENT_SECONDS}s'"))

    async def _roll_back(self) -> None:
        self._deferred.clear()
        with suppress(Unavailable):
            await self.connection.wait((await self._flush()).execute("ROLLBACK"))
