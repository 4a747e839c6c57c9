"""Connections, and the pool of them that serves reads.

One that fails, or does not answer in time, is dropped and made again on its next use. A reader that gives up leaves its
statement to finish, and its connection.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, TypeVar

import asyncpg

from dsh_a2a import fairness
from dsh_a2a.i18n import Phrase
from dsh_a2a.store.database import Row, Tables, Unavailable
from dsh_a2a.store.writer import resolve

from .url import parse

T = TypeVar("T")
Password = str | Callable[[], str | None] | None  # a function is asked for each connection

APPLICATION = "dsh-a2a"
STATEMENT_SECONDS = 5
QUIET_SECONDS = 3  # how long a frozen replica keeps its locks
RETRY_SECONDS = 0.2  # after a failure to connect, calls fail at once for this long
CONNECT_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InternalClientError)

_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{QUIET_SECONDS}s",
    "default_transaction_isolation": "read committed",
    # Statements are planned once, and are all written for a walk along indexes.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_material": "off",
    # Every task leaves dead entries under the states that it passed through. Only a plain index scan clears them.
    "enable_bitmapscan": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # The server lets go of a replica whose machine has vanished.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}

# The SQLSTATEs that are not the statement's fault: connection, a read-only standby, an idle transaction's time-out,
# authorisation, a missing database, deadlock, privileges, resources, locks, shutdown or time-out, and I/O.
_TRANSIENT = ("08", "25006", "25P03", "28", "3D", "40", "42501", "53", "55006", "55P03", "57", "58")
_Answer = asyncio.Future[Sequence[Row]]
_Question = tuple[str, tuple[Any, ...], float, _Answer]  # the third is its deadline
_URGENT = object()


def _is_transient(error: Exception, is_closed: bool) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(getattr(error, "sqlstate", "")).startswith(_TRANSIENT)
    # asyncpg raises the same class for a closed connection as for a wrong number of arguments.
    if isinstance(error, asyncpg.InterfaceError):
        return is_closed
    return isinstance(error, OSError | asyncpg.InternalClientError)


@lru_cache(1024)
def numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, 1))


class Connector:
    def __init__(self, url: str, password: Password) -> None:
        """Raises `StoreError`."""
        self.url = parse(url)
        self._password = password
        self._failure = ""
        self._retry_at = 0.0

    async def connect(self, statement_seconds: int) -> asyncpg.Connection:
        loop = asyncio.get_running_loop()
        if loop.time() < self._retry_at:
            raise Unavailable(self._failure)
        settings = _SETTINGS | {"statement_timeout": f"{statement_seconds}s"}
        try:
            with ExitStack() as on_failure:
                async with asyncio.timeout(self.url.connect_seconds):
                    raw = await self.log_in(statement_cache_size=256)
                    on_failure.callback(raw.terminate)
                    # PgBouncer refuses these as parameters of the log-in.
                    await raw.execute(";".join(f"SET {name} = '{value}'" for name, value in settings.items()))
                on_failure.pop_all()
        except (*CONNECT_ERRORS, asyncpg.InterfaceError) as error:
            self._failure = self.cause(error)
            self._retry_at = loop.time() + RETRY_SECONDS
            raise Unavailable(self._failure) from None
        return raw

    async def log_in(self, *, statement_cache_size: int) -> asyncpg.Connection:
        return await asyncpg.connect(
            self.url.dsn,
            password=self._password() if callable(self._password) else self._password,
            ssl=self.url.tls,
            timeout=self.url.connect_seconds,
            statement_cache_size=statement_cache_size,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": APPLICATION},
        )

    def cause(self, error: BaseException) -> str:
        return str(error) or Phrase("postgres.slow", "no answer within {seconds} s", seconds=self.url.connect_seconds)


class ManagedConnection:
    """One connection, used by one coroutine."""

    def __init__(self, connector: Connector, seconds: int = STATEMENT_SECONDS) -> None:
        self._connector = connector
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._raw: asyncpg.Connection | None = None

    async def open(self) -> asyncpg.Connection:
        if self._raw is None or self._raw.is_closed():
            self._raw = await self._connector.connect(self._seconds)
        return self._raw

    async def wait(self, call: Awaitable[T], seconds: float = 0) -> T:
        # The server's own time-out comes first, if it is there to apply it.
        limit = asyncio.timeout(None)
        timer = self._loop.call_later((seconds or self._seconds) + 1, self._expire, limit)
        try:
            async with limit:
                return await call
        except Exception as error:
            if not _is_transient(error, self._raw is None or self._raw.is_closed()):
                raise
            self.drop()
            raise Unavailable(Phrase("postgres.late", "no answer in time") if limit.expired() else error) from error
        except asyncio.CancelledError:
            self.drop()
            raise
        finally:
            timer.cancel()

    def drop(self) -> None:
        if self._raw:
            self._raw.terminate()

    def _expire(self, limit: asyncio.Timeout) -> None:
        # Neither is enough alone: when asyncpg waits for room to send, it misses the end of the connection, and once
        # cancelled there it goes on to wait for the reply.
        self.drop()
        limit.reschedule(0)


class Readers:
    """Peers take turns, and none has every connection. The server's own statements count as one more peer's."""

    def __init__(self, connector: Connector, count: int, seconds: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = seconds
        self._asked: dict[object, deque[_Question]] = {}  # by whoever asks; the one served longest ago is first
        self._serving: list[object] = []  # who each busy connection works for
        self._most = max(1, count - 1)
        self._idle: list[asyncio.Future[None]] = []
        self._workers = [asyncio.create_task(self._work(ManagedConnection(connector, seconds))) for _ in range(count)]

    async def one(self, sql: str, *values: Any, tables: Tables = None) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any, tables: Tables = None) -> Sequence[Row]:
        return await self._ask(sql, values, is_urgent=False)

    async def write_urgently(self, sql: str, *values: Any) -> Row | None:
        rows = await self._ask(sql, values, is_urgent=True)
        return rows[0] if rows else None

    def _ask(self, sql: str, values: tuple[Any, ...], *, is_urgent: bool) -> _Answer:
        if not self._workers:
            raise Unavailable("the store is closed")
        answer: _Answer = self._loop.create_future()
        if (asker := _URGENT if is_urgent else fairness.current_share()) not in self._asked:
            self._asked[asker] = deque()
        self._asked[asker].append((sql, values, self._loop.time() + self._seconds, answer))
        if self._idle:
            self._idle.pop().set_result(None)
        return answer

    async def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        while self._asked:
            for question in self._asked.popitem()[1]:
                resolve(question[3], Unavailable("the store is closed"))

    def _next(self) -> tuple[object, _Question] | None:
        for asker in [_URGENT] if _URGENT in self._asked else self._asked:
            if self._serving.count(asker) < self._most:
                questions = self._asked.pop(asker)
                if len(questions) > 1:
                    self._asked[asker] = questions
                return asker, questions.popleft()
        return None

    async def _work(self, connection: ManagedConnection) -> None:
        try:
            while True:
                while found := self._next():
                    self._serving.append(found[0])
                    await self._answer(connection, *found[1])
                    self._serving.remove(found[0])
                self._idle.append(self._loop.create_future())
                await self._idle[-1]
        finally:
            connection.drop()

    async def _answer(
        self, connection: ManagedConnection, sql: str, values: tuple[Any, ...], deadline: float, answer: _Answer
    ) -> None:
        result: object = None
        try:
            if not answer.done() and self._loop.time() < deadline:
                result = await connection.wait((await connection.open()).fetch(numbered(sql), *values))
        except Exception as error:
            result = error
        finally:
            resolve(
                answer,
                Unavailable(Phrase("postgres.busy", "no connection was free in time")) if result is None else result,
            )
