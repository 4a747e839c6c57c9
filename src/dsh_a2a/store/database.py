"""What transactions and queries need from a database.

SQL is written once, with `?` for parameters. A backend never reads it to learn what it is for: the method says that.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any, Protocol

from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.errors import A2AError, Fault

Row = Sequence[Any]
Tables = Set[str] | None

NO_ASYNCPG = "A PostgreSQL store needs asyncpg. Install dsh-a2a with its extra `postgres`."


class StoreError(OperatorError):
    """The store cannot be opened. The message says what to do."""


class Unavailable(A2AError):
    """The database is unreachable or full. The same call may work later."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            Fault.UNAVAILABLE,
            Phrase("store.unavailable", "The task store is unavailable or full. Try again shortly."),
            retry_after=1,
        )
        self.cause = cause if isinstance(cause, str) else str(cause)


class Conflict(Exception):
    """A row was not as its writer expected."""


class Reader(Protocol):
    """Methods raise `Unavailable` for a fault that is not the statement's.

    In a transaction, a statement sees every change made before it, so deferred changes are sent first. One that is on
    a busy path names all the `tables` that it uses, which lets the changes to other tables go on waiting.
    """

    async def one(self, sql: str, *values: Any, tables: Tables = None) -> Row | None: ...

    async def all(self, sql: str, *values: Any, tables: Tables = None) -> Sequence[Row]: ...


class ForegroundReader(Reader, Protocol):
    async def write_urgently(self, sql: str, *values: Any) -> Row | None:
        """Commits one statement by itself, ahead of the reads that wait. Returns the row of its `RETURNING`."""


class Connection(Reader, Protocol):
    """A transaction. `insert`, `insert_numbered` and `update` each change exactly one row, and read no other table.

    Those three may be deferred and sent together, so their failure may come from any later call.
    """

    moved_bytes: int  # in the values of `one`, `insert` and `update`, which is where large ones go. It only grows.

    async def run(self, sql: str, *values: Any, tables: Tables = None) -> int:
        """Runs any change at once, and returns the number of rows changed."""

    def insert(self, table: str, columns: str, *values: Any, on_conflict: str = "") -> None: ...

    async def insert_numbered(self, table: str, columns: str, *values: Any) -> int:
        """Returns the new row's serial column `n`."""

    def update(self, table: str, clauses: str, *values: Any) -> None:
        """`clauses` is `SET … WHERE …`. It fails with `Conflict` if there is no such row."""

    async def script(self, sql: str) -> None: ...

    async def exclude(self, *, patiently: bool = False) -> None:
        """Waits for every other transaction that has called this to end; `patiently`, for as long as a migration."""

    async def notify(self, signals: Sequence[str]) -> None:
        """Wakes the other replicas once the transaction commits. Signals are ASCII words, and may be lost."""


class Database(Protocol):
    shared: bool  # whether other replicas can use it
    types: Mapping[str, str]  # its words for the placeholders in migrations
    clock: str  # SQL for its own time, in milliseconds
    reader: ForegroundReader  # for indexed look-ups; sees only what is committed
    background: Reader  # for scans, which must not hold up requests

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Durable on leaving. One at a time."""

    def listen(self, receive: Callable[[str], None]) -> None:
        """Passes on the signals of other replicas."""

    async def close(self) -> None: ...


@cache
def insert_sql(table: str, columns: str, on_conflict: str = "") -> str:
    sql = f"INSERT INTO {table} ({columns}) VALUES ({marks(columns.split(','))})"
    return f"{sql} ON CONFLICT {on_conflict}" if on_conflict else sql


@cache
def update_sql(table: str, clauses: str) -> str:
    return f"UPDATE {table} {clauses}"


def size_of(values: Row) -> int:
    size = 0
    for value in values:
        if type(value) is bytes:
            size += len(value)
    return size


def marks(values: Sequence[object]) -> str:
    """Placeholders for `IN (…)`."""
    return ",".join("?" * len(values))


async def all_among(db: Reader, sql: str, values: Sequence[object]) -> list[Row]:
    """The rows of a query that ends in `IN`, for more values than one statement can take."""
    rows: list[Row] = []
    for start in range(0, len(values), 500):
        some = values[start : start + 500]
        rows += await db.all(f"{sql} ({marks(some)})", *some)
    return rows
