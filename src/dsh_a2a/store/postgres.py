"""PostgreSQL, for several replicas.

No wait is unbounded, on either side: a connection that does not answer in time is dropped and made again on its next
use, and the server ends a transaction whose replica has gone quiet.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType
from typing import Any, TypeVar

import asyncpg

from .database import Connection, Reader, Row, StoreError, Unavailable
from .writer import resolve

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_SECONDS = 3
STATEMENT_SECONDS = 5
SCAN_SECONDS = 30
SCRIPT_SECONDS = 600  # a migration, or the wait for another replica's
QUIET_SECONDS = 3  # how long a frozen replica keeps its locks
RETRY_SECONDS = 0.2  # after a failure to connect, calls fail at once for this long
READERS = 3

_CHANNEL = "dsh_a2a"
_ADVISORY_LOCK = int.from_bytes(b"dsh-a2a")
_SIGNALS_PER_NOTICE = 150  # a payload holds 8000 bytes

_SETTINGS = {
    "application_name": "dsh-a2a",
    "idle_in_transaction_session_timeout": f"{QUIET_SECONDS}s",
    "default_transaction_isolation": "read committed",
    # Statements are planned once, perhaps while the tables are empty, and must stay quick as they fill.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "jit": "off",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}

# Classes of SQLSTATE that are not the statement's fault: connection, transaction state, authorisation, a missing
# database, deadlock, resources, locks, shutdown or time-out, and I/O.
_PASSING = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")


def _is_passing(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(getattr(error, "sqlstate", "")).startswith(_PASSING)
    return isinstance(error, OSError | asyncpg.InterfaceError | asyncpg.InternalClientError)


@lru_cache(1024)
def _numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, 1))


class _Server:
    """Makes connections."""

    def __init__(self, url: str, password: str | None) -> None:
        self._url = url
        self._password = password
        self._failure = (0.0, "")

    async def connect(self, seconds: float) -> asyncpg.Connection:
        loop = asyncio.get_running_loop()
        if loop.time() < self._failure[0]:
            raise Unavailable(self._failure[1])
        try:
            raw = await asyncpg.connect(
                self._url,
                password=self._password,
                timeout=CONNECT_SECONDS,
                statement_cache_size=256,
                max_cached_statement_lifetime=0,
                server_settings=_SETTINGS | {"statement_timeout": f"{seconds}s"},
            )
        except (OSError, asyncpg.PostgresError, asyncpg.InternalClientError) as error:
            self._failure = loop.time() + RETRY_SECONDS, str(error) or f"no answer within {CONNECT_SECONDS} s"
            raise Unavailable(self._failure[1]) from None
        # sum() gives a numeric, and every number in the store is whole.
        await raw.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)
        return raw


class _Link:
    """One connection, used by one coroutine."""

    def __init__(self, server: _Server, seconds: float) -> None:
        self.seconds = seconds
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._raw: asyncpg.Connection | None = None

    async def open(self) -> asyncpg.Connection:
        if self._raw is None or self._raw.is_closed():
            self._raw = await self._server.connect(self.seconds)
        return self._raw

    async def wait(self, call: Awaitable[T], seconds: float = 0) -> T:
        # The server's own time-out comes first, if it is there to apply it.
        timer = self._loop.call_later((seconds or self.seconds) + 1, self.drop)
        try:
            return await call
        except Exception as error:
            if not _is_passing(error):
                raise
            self.drop()
            raise Unavailable(error) from error
        except asyncio.CancelledError:
            self.drop()
            raise
        finally:
            timer.cancel()

    def drop(self) -> None:
        if self._raw:
            self._raw.terminate()


class _Readers:
    """A few connections behind one queue. A caller that gives up leaves its statement to finish."""

    def __init__(self, server: _Server, count: int, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = seconds
        self._asked: deque[tuple[str, tuple[Any, ...], float, asyncio.Future[Sequence[Row]]]] = deque()
        self._idle: list[asyncio.Future[None]] = []
        self._workers = [asyncio.create_task(self._work(_Link(server, seconds))) for _ in range(count)]

    async def one(self, sql: str, *values: Any) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any) -> Sequence[Row]:
        if not self._workers:
            raise Unavailable("the store is closed")
        answer: asyncio.Future[Sequence[Row]] = self._loop.create_future()
        self._asked.append((sql, values, self._loop.time() + self._seconds, answer))
        if self._idle:
            self._idle.pop().set_result(None)
        return await answer

    async def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        while self._asked:
            resolve(self._asked.pop()[3], Unavailable("the store is closed"))

    async def _work(self, link: _Link) -> None:
        try:
            while True:
                while self._asked:
                    await self._answer(link, *self._asked.popleft())
                self._idle.append(self._loop.create_future())
                await self._idle[-1]
        finally:
            link.drop()

    async def _answer(
        self, link: _Link, sql: str, values: tuple[Any, ...], deadline: float, answer: asyncio.Future[Sequence[Row]]
    ) -> None:
        result: object = Unavailable("the read waited too long for a connection")
        try:
            if not answer.done() and self._loop.time() < deadline:
                result = await link.wait((await link.open()).fetch(_numbered(sql), *values))
        except Exception as error:
            result = error
        finally:
            resolve(answer, result)


class _Transaction:
    """The one write connection."""

    _raw: asyncpg.Connection

    def __init__(self, server: _Server, sender: str) -> None:
        self.link = _Link(server, STATEMENT_SECONDS)
        self._sender = sender

    async def __aenter__(self) -> Connection:
        self._raw = await self.link.open()
        await self.link.wait(self._raw.execute("BEGIN"))
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            await self.link.wait(self._raw.execute("COMMIT"))
        else:
            with suppress(Unavailable):
                await self.link.wait(self._raw.execute("ROLLBACK"))

    async def one(self, sql: str, *values: Any) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any) -> Sequence[Row]:
        rows: Sequence[Any] = await self.link.wait(self._raw.fetch(_numbered(sql), *values))
        return rows

    async def run(self, sql: str, *values: Any) -> int:
        status = await self.link.wait(self._raw.execute(_numbered(sql), *values))
        return int(status.rpartition(" ")[2])

    async def insert(self, sql: str, *values: Any) -> int:
        return int((await self.all(sql + " RETURNING n", *values))[0][0])

    async def script(self, sql: str) -> None:
        await self.link.wait(self._raw.execute(f"SET LOCAL statement_timeout = 0; {sql}"), SCRIPT_SECONDS)

    async def exclude(self) -> None:
        await self.script(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")

    async def notify(self, signals: Sequence[str]) -> None:
        for start in range(0, len(signals), _SIGNALS_PER_NOTICE):
            payload = " ".join([self._sender, *signals[start : start + _SIGNALS_PER_NOTICE]])
            await self.all("SELECT pg_notify(?, ?)", _CHANNEL, payload)


class Postgres:
    shared = True
    clock = "CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT)"
    types: Mapping[str, str] = MappingProxyType(
        {
            "int": "BIGINT",
            "blob": "BYTEA",
            "serial": "BIGSERIAL PRIMARY KEY",
            "serial_never_reused": "BIGSERIAL PRIMARY KEY",
            "clustered": "",
        }
    )

    def __init__(self, server: _Server) -> None:
        self._name = secrets.token_hex(8)
        self._receive: Callable[[str], None] = lambda signal: None
        self._transaction = _Transaction(server, self._name)
        self._readers = _Readers(server, READERS, STATEMENT_SECONDS), _Readers(server, 2, SCAN_SECONDS)
        self.reader: Reader = self._readers[0]
        self.background: Reader = self._readers[1]
        self._listening = asyncio.create_task(self._listen(_Link(server, STATEMENT_SECONDS)))

    @classmethod
    async def connect(cls, url: str, password: str | None) -> "Postgres":
        server = _Server(url, password)
        try:
            (await server.connect(STATEMENT_SECONDS)).terminate()
        except Unavailable as error:
            raise StoreError(
                f"Cannot connect to PostgreSQL: {error.cause}. Check that it is running, that `store` names its host, "
                "user and an existing database, and that the credential PGPASSWORD holds the password."
            ) from None
        except (ValueError, asyncpg.InterfaceError):
            # The parser's own message may quote the URL.
            raise StoreError("`store` is not a usable URL. Write postgresql://USER@HOST:PORT/DATABASE.") from None
        return cls(server)

    def transaction(self) -> _Transaction:
        return self._transaction

    def listen(self, receive: Callable[[str], None]) -> None:
        self._receive = receive

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        for readers in self._readers:
            await readers.close()
        self._transaction.link.drop()

    async def _listen(self, link: _Link) -> None:
        try:
            while True:
                with suppress(Unavailable):
                    raw = await link.open()
                    await link.wait(raw.add_listener(_CHANNEL, self._notified))
                    while True:
                        await asyncio.sleep(1)
                        await link.wait(raw.execute("SELECT 1"))
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            link.drop()

    def _notified(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *signals = str(payload).split(" ")
        if sender != self._name:
            for signal in signals:
                self._receive(signal)
