"""What the verbs need from a database. SQL is written once, with `?` for parameters."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from dsh_a2a.errors import OperatorError
from dsh_a2a.protocol.errors import A2AError, Fault

Row = Sequence[Any]


class StoreError(OperatorError):
    """The store cannot be opened. The message says what to do."""


class Unavailable(A2AError):
    """The database is unreachable or full. The same call may work later."""

    def __init__(self, cause: object) -> None:
        super().__init__(Fault.UNAVAILABLE, "The task store is unavailable or full. Try again shortly.", retry_after=1)
        self.cause = str(cause)


class Conflict(Exception):
    """A row was not as its writer expected."""


class Reader(Protocol):
    """Methods raise `Unavailable` for a fault that is not the statement's."""

    async def one(self, sql: str, *values: Any) -> Row | None: ...

    async def all(self, sql: str, *values: Any) -> Sequence[Row]: ...


class Connection(Reader, Protocol):
    async def run(self, sql: str, *values: Any) -> int:
        """Returns the number of rows changed."""

    def change(self, sql: str, *values: Any) -> None:
        """An INSERT or UPDATE of exactly one row, which reads no other table.

        It may be sent later, so its failure (`Conflict`, if there is no such row) may come from any later call.
        """

    async def insert(self, sql: str, *values: Any) -> int:
        """As `change`, for `INSERT INTO table (…) VALUES (…)`. Returns the new row's serial column `n`."""

    async def script(self, sql: str) -> None: ...

    async def exclude(self, *, patiently: bool = False) -> None:
        """Waits for every other transaction that has called this to end; `patiently`, for as long as a migration."""

    async def notify(self, signals: Sequence[str]) -> None:
        """Wakes the other replicas once the transaction commits. Signals are ASCII words, and may be lost."""


class Database(Protocol):
    shared: bool  # whether other replicas can use it
    types: Mapping[str, str]  # its words for the placeholders in migrations
    clock: str  # SQL for its own time, in milliseconds
    reader: Reader  # for indexed look-ups and the lease's renewal; sees only what is committed
    background: Reader  # for scans, which must not hold up requests

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Durable on leaving. One at a time."""

    def listen(self, receive: Callable[[str], None]) -> None:
        """Passes on the signals of other replicas."""

    async def close(self) -> None: ...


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
