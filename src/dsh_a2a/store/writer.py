"""Group commit: the transactions that are submitted while one commit reaches the disk share the next, as a batch.

Nobody learns a transaction's result, or of the events it made, before they are durable. A transaction refuses by
raising `A2AError` before it changes anything; any other exception fails that transaction alone.

A peer's transactions run in the order of their submission. Each peer has a limited place in a batch, and what does not
fit is postponed to the next, so that another peer's transaction never waits for more than that.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Container
from typing import Any, Concatenate, ParamSpec, TypeVar

from dsh_a2a import fairness
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.time_and_ids import now_ms

from . import accounts
from .accounts import Account, AccountId
from .database import Connection, Database, Unavailable
from .records import Change

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

MAX_BATCH = 256
PEER_BYTES = 2 << 20  # once a peer's transactions have moved this much, its others are postponed
PEER_JOBS = 32  # or once it has had this many, in a batch that it shares
YIELDING_JOBS = 8  # or this many in any batch, while it is heavy and a light peer is active
LINGER_SECONDS = 0.006
MAX_UNRUN = 4096
LATE_MS = 15_000  # a timestamp that is this far behind the database's clock is late

_SMALL_BYTES = 4096  # a transaction that moves less is counted only as one of `PEER_JOBS`

# A signal is one of these letters and, for the first three, what it is about.
TASK_CHANGED = "t"
CONTROL_CHANGED = "s"  # its cancel flag or its approval decision changed
CONTEXT_CLOSED = "c"
QUEUE_CHANGED = "q"
PUSH_OWED = "p"


class Fenced(Unavailable):
    """The replica's lease has ended, so its writes are refused."""


class Batch:
    __slots__ = ("changes", "db", "epoch", "late_until", "now", "postponed", "shared", "signals", "started", "unrun")

    def __init__(self, db: Connection, epoch: int, shared: bool, unrun: Container[str]) -> None:
        self.db = db
        self.epoch = epoch
        self.shared = shared
        self.now = now_ms()
        self.late_until = 2**62  # a background job may have passed the tasks that ended up to this time
        self.changes: list[Change] = []
        self.signals: set[str] = set()
        self.postponed: list[_Job] = []
        self.started: list[str] = []  # tasks stored as running, which this commit hands out as claimed
        self.unrun = unrun  # those of commits that were not acknowledged: if one was stored, nothing has run it


# Called with a transaction's result, or the exception in its place, before any subscriber hears of the commit.
Done = Callable[[Any], None]
_Job = tuple[AccountId | None, Callable[..., Awaitable[Any]], tuple[Any, ...], Done]


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.reader = database.reader
        self.epoch = 0  # 0 while the replica has no lease, and so may own nothing
        self.failure: str | None = None  # why the last commit failed
        self.on_change: Callable[[Change], None] = lambda change: None
        self.on_signal: Callable[[str], None] = lambda signal: None
        self._jobs: deque[_Job] = deque()
        self._loop = asyncio.get_running_loop()
        self._idle: asyncio.Future[None] | None = None
        self._is_urgent = False
        self._were_passed = False  # the peers that yield had no place in the last batch
        self._linger: asyncio.Handle | None = None
        self._began = 0.0  # when the last commit did
        self._closing = False
        self._writing = asyncio.create_task(self._write_batches())
        self._accounts: dict[AccountId, int] = {}
        self._unrun: list[str] = []
        # The lock keeps the replica from being reaped until the transaction ends.
        lease = "FROM replicas WHERE epoch = ? FOR KEY SHARE" if database.shared else "WHERE ? > 0"
        self._fence = f"SELECT {database.clock}, (SELECT max(updated) FROM progress) {lease}"
        database.listen(lambda signal: self.on_signal(signal))

    async def account_number(self, account_id: AccountId) -> int:
        """0 for an account that has stored nothing. Accounts are never deleted, so a number stays right."""
        if (number := self._accounts.get(account_id)) is None:
            if not (account := await accounts.find(self.reader, account_id)):
                return 0
            number = self._accounts[account_id] = account.n
        return number

    def submit(
        self,
        account_id: AccountId | None,
        transaction: Callable[..., Awaitable[Any]],
        args: tuple[Any, ...],
        done: Done,
        can_wait: bool = False,
    ) -> None:
        """A job that `can_wait` lets a moment pass after the last commit, so that others may join it."""
        if self._writing.done():
            self._loop.call_soon(done, Unavailable("the store is closed"))
            return
        self._jobs.append((account_id, transaction, args, done))
        if not can_wait:
            self.hurry()
        elif not (self._is_urgent or self._linger):
            self._linger = self._loop.call_at(self._began + LINGER_SECONDS, self.hurry)

    def hurry(self) -> None:
        """Commits what is waiting as soon as it can."""
        self._is_urgent = True
        if self._idle:
            self._idle.set_result(None)
            self._idle = None

    def write(
        self,
        account_id: AccountId,
        transaction: Callable[Concatenate[Batch, Account, P], Awaitable[T]],
        /,
        *args: P.args,
        **_: P.kwargs,
    ) -> asyncio.Future[T]:
        """Runs a transaction with the account locked. It runs even if the caller stops waiting."""
        return self._submit_for_result(account_id, transaction, args)

    def write_global(
        self, transaction: Callable[Concatenate[Batch, P], Awaitable[T]], /, *args: P.args, **_: P.kwargs
    ) -> asyncio.Future[T]:
        """Runs a transaction that belongs to no account."""
        return self._submit_for_result(None, transaction, args)

    async def flush(self) -> None:
        """Waits for everything that has been submitted."""

        async def nothing(*_: object) -> None:
            pass

        account_ids = {job[0] for job in self._jobs} | {None}
        await asyncio.gather(*(self._submit_for_result(account_id, nothing, ()) for account_id in account_ids))

    async def recheck(self) -> None:
        """Finds out that a full disk has room again, where no message would come to show it."""

        async def touch(batch: Batch) -> None:
            await batch.db.run("UPDATE replicas SET expires = expires + 1 WHERE epoch = ?", batch.epoch)

        if self.failure:
            await self.write_global(touch)
            self.failure = None

    async def close(self) -> None:
        self._closing = True
        self.hurry()
        await self._writing
        await self.database.close()

    def _submit_for_result(
        self, account_id: AccountId | None, transaction: Callable[..., Awaitable[T]], args: tuple[Any, ...]
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self.submit(account_id, transaction, args, lambda result: resolve(future, result))
        return future

    def _end_linger(self) -> None:
        if self._linger:
            self._linger.cancel()
            self._linger = None

    async def _write_batches(self) -> None:
        while self._jobs or not self._closing:
            if self._jobs and (self._is_urgent or self._closing):
                jobs = self._take_batch()
                self._is_urgent, self._began = bool(self._jobs), self._loop.time()
                self._end_linger()
                await self._commit(jobs)
                # Those just answered run first, so that what they ask next shares the coming commit.
                await asyncio.sleep(0)
            else:
                self._is_urgent = False
                self._idle = self._loop.create_future()
                await self._idle

    def _take_batch(self) -> list[_Job]:
        waiting = self._jobs
        size = len(waiting)
        if size > 1:
            peers = {job[0] and job[0].peer for job in waiting}
            usual = PEER_JOBS if len(peers) > 1 else MAX_BATCH
            yielding = {peer for peer in peers if peer and fairness.share_of(peer).yields_to_others}
            # The others get a commit to themselves, but never two in a row.
            self._were_passed = not self._were_passed and 0 < len(yielding) < len(peers)
            few = 0 if self._were_passed else YIELDING_JOBS
            places = {peer: few if peer in yielding else usual for peer in peers}
            size = _sort_in_turn(waiting, places) if len(peers) > 1 else min(size, *places.values())
        return [waiting.popleft() for _ in range(min(size, MAX_BATCH))]

    async def _commit(self, jobs: list[_Job]) -> None:
        batch = None
        try:
            async with self.database.transaction() as db:
                batch = Batch(db, self.epoch, self.database.shared, self._unrun)
                results = await self._run(batch, jobs)
        except Unavailable as error:
            if self.failure != error.cause:
                log.error("The store cannot commit", extra={"cause": error.cause})
            self.failure = error.cause
            self._accounts.clear()  # it may come back restored from a backup
            if batch:
                self._unrun = (self._unrun + batch.started)[-MAX_UNRUN:]
            # Those that waited behind it would wait as long again to learn the same.
            jobs += self._jobs
            self._jobs.clear()
            self._end_linger()
            self._call_each([(job[3], error) for job in jobs])
        except Exception as error:
            if len(jobs) == 1:
                self._call_each([(jobs[0][3], error)])
                return
            for job in jobs:
                await self._commit([job])
        else:
            if self._unrun and (handed_out := set(batch.started)):
                self._unrun = [task_id for task_id in self._unrun if task_id not in handed_out]
            # A full disk still takes a commit that writes nothing. On a shared store, every commit writes.
            if batch.changes or (batch.shared and batch.epoch):
                self.failure = None
            if batch.postponed:
                self._jobs.extendleft(reversed(batch.postponed))
                self._is_urgent = True
            self._call_each(results)
            self._call_each([(self.on_change, change) for change in batch.changes])
            self._call_each([(self.on_signal, signal) for signal in batch.signals])

    async def _run(self, batch: Batch, jobs: list[_Job]) -> list[tuple[Done, Any]]:
        db = batch.db
        if batch.epoch:
            if not (times := await db.one(self._fence, batch.epoch)):
                raise Fenced("this replica's lease has ended")
            batch.late_until = max(times[0] - LATE_MS, times[1] or 0)
        # Every replica locks in the same order, so none can deadlock.
        account_ids = sorted({job[0] for job in jobs if job[0]})
        locked = {account_id: await accounts.lock(db, account_id, shared=batch.shared) for account_id in account_ids}
        results = []
        moved: dict[str, int] = {}  # by peer
        for job in jobs:
            account_id, transaction, args, done = job
            if account_id and moved.get(account_id.peer, 0) >= PEER_BYTES:
                batch.postponed.append(job)
                continue
            before = db.moved_bytes
            try:
                result = await (
                    transaction(batch, locked[account_id], *args) if account_id else transaction(batch, *args)
                )
            except Unavailable:
                raise
            except A2AError as refusal:
                result = refusal
            results.append((done, result))
            if (size := db.moved_bytes - before) > _SMALL_BYTES and account_id:
                moved[account_id.peer] = moved.get(account_id.peer, 0) + size
                fairness.share_of(account_id.peer).charge(size * fairness.STORE_SECONDS_PER_BYTE)
        for account in locked.values():
            accounts.save(db, account)
        if batch.shared:
            await db.notify([*{TASK_CHANGED + change.task_id for change in batch.changes}, *batch.signals])
        return results

    @staticmethod
    def _call_each(calls: list[tuple[Any, Any]]) -> None:
        for listener, argument in calls:
            try:
                listener(argument)
            except Exception:
                log.exception("A listener to the store failed")


def _sort_in_turn(jobs: deque[_Job], places: dict[str | None, int]) -> int:
    """Puts the first of each peer first, then the second of each, and so on. Returns how many have a place."""
    counts, ranked = Counter[str | None](), []
    for job in jobs:
        counts[peer := job[0] and job[0].peer] += 1
        ranked.append(((counts[peer] > places[peer], counts[peer]), job))
    jobs.clear()
    jobs.extend(job for _, job in sorted(ranked, key=lambda pair: pair[0]))
    return sum(min(count, places[peer]) for peer, count in counts.items())


def resolve(future: asyncio.Future[Any], result: Any) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
