"""An account holds what one peer has with one agent. Its counters change in the same commit as its tasks."""

from typing import NamedTuple

from msgspec import Struct, field

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import INPUT_REQUIRED, RUNNING, SUBMITTED, TERMINAL
from dsh_a2a.protocol.types import TaskState

from .database import Connection, Reader

WINDOW_MS = 60_000

STATES = list(TaskState)
NUMBERS = {state: number for number, state in enumerate(STATES)}


def numbers(*states: TaskState) -> str:
    """For `state IN (…)`. States go into the SQL as literals, since a partial index does not apply to parameters."""
    return ", ".join(map(str, sorted(NUMBERS[state] for state in states)))


RUNNING_NUMBERS = numbers(*RUNNING)  # as in the index `tasks_running`
OPEN_NUMBERS = numbers(SUBMITTED, INPUT_REQUIRED, *RUNNING)
ENDED_NUMBERS = numbers(*TERMINAL)


class AccountId(NamedTuple):
    agent: str
    peer: str


class Window(Struct, array_like=True):
    """Counts over the last minute. Counts of one second share an entry, which expires with the newest of them."""

    total: int = 0
    times: list[int] = []
    counts: list[int] = []

    def add(self, now: int, count: int = 1) -> None:
        self._expire(now)
        self.total += count
        if self.times and self.times[-1] // 1000 >= now // 1000:
            self.times[-1] = max(now, self.times[-1])
            self.counts[-1] += count
        else:
            self.times.append(now)
            self.counts.append(count)

    def seconds_until_below(self, limit: int, now: int) -> int:
        """0 if fewer than `limit` are counted now."""
        self._expire(now)
        left = self.total
        if left < limit:
            return 0
        for at, count in zip(self.times, self.counts, strict=True):
            left -= count
            if left < limit:
                return -((now - at - WINDOW_MS) // 1000)
        return WINDOW_MS // 1000

    def _expire(self, now: int) -> None:
        while self.times and self.times[0] + WINDOW_MS <= now:
            del self.times[0]
            self.total -= self.counts.pop(0)


class Counters(Struct):
    tasks: list[int] = field(default_factory=lambda: [0] * len(STATES))  # by state number
    webhooks: int = 0
    seen: int = 0
    withdrawn: int = 0  # what `seen` was when the account's work was last cancelled with its access
    messages: Window = field(default_factory=Window)
    reads: Window = field(default_factory=Window)


class Account(Struct):
    n: int
    account_id: AccountId
    counters: Counters
    stored_bytes: int  # what its tasks and their files take
    saved: tuple[bytes, int]  # the counters and that figure, as the row has them

    def count(self, left: TaskState | None, entered: TaskState | None) -> None:
        if left:
            self.counters.tasks[NUMBERS[left]] -= 1
        if entered:
            self.counters.tasks[NUMBERS[entered]] += 1


_FIND = "SELECT n, figures, stored_bytes FROM accounts WHERE agent = ? AND peer = ?"


async def find(db: Reader, account_id: AccountId, sql: str = _FIND) -> Account | None:
    row = await db.one(sql, *account_id)
    return Account(row[0], account_id, codec.load(row[1], Counters), row[2], (row[1], row[2])) if row else None


async def lock(db: Connection, account_id: AccountId, *, shared: bool) -> Account:
    while not (account := await find(db, account_id, _FIND + " FOR UPDATE" if shared else _FIND)):
        await db.run(
            "INSERT INTO accounts (agent, peer, figures) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            *account_id,
            codec.encode(Counters()),
        )
    return account


def save(db: Connection, account: Account) -> None:
    values = codec.encode(account.counters), account.stored_bytes
    if values != account.saved:
        db.update("accounts", "SET figures = ?, stored_bytes = ? WHERE n = ?", *values, account.n)


async def every(db: Reader) -> list[Account]:
    rows = await db.all("SELECT n, agent, peer, figures, stored_bytes FROM accounts ORDER BY agent, peer")
    return [
        Account(n, AccountId(agent, peer), codec.load(counters, Counters), size, (counters, size))
        for n, agent, peer, counters, size in rows
    ]
