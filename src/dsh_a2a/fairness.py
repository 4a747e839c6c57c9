"""Shares the event loop among peers.

Whatever the server does for a peer runs as a *job*: a request, a run, a webhook's post, the reading of a runtime's
bridge. Each step of a job, from one suspension to the next, is timed and charged to its peer. A peer that has used
little of late is *light*, and its steps never wait. The steps of the *heavy* peers run in short slices, the peer that
has had least going first. While a light peer is active each slice is followed by a pause, so a request that takes many
turns of the loop does not meet a slice in each. A peer that is alone never meets a pause.

A step cannot be interrupted, so a long one is cut up with `checkpoint`, or moved to a thread with `compute`. One
that waits for the disk goes to a thread with `in_thread`.
"""

import asyncio
import gc
import heapq
import itertools
import sys
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from time import perf_counter, thread_time
from typing import Any, TypeVar

from dsh_a2a.byte_semaphore import ByteSemaphore
from dsh_a2a.protocol.errors import A2AError, Fault

T = TypeVar("T")

LIGHT_RATE = 0.1  # the part of the time that a peer can use and stay light
LIGHT_BURST_SECONDS = 0.02  # and how much it can use at once
SLICE_SECONDS = 0.005
ACTIVE_SECONDS = 0.1  # for so long after a light peer's step, slices are followed by pauses
PAUSE_SLICES = 2  # a pause is this many times as long as the slice before it
LARGE_BYTES = 64 << 10  # less is neither reserved nor worth a thread
RESERVABLE_BYTES = 32 << 20  # for each peer
YIELDING_BYTES = 8 << 20  # or this much, while it is heavy and a light peer is active
RESERVE_SECONDS = 30
TRANSFER_SECONDS = 0.5
PEER_THREADS = 2  # that wait for the disk at once
PEER_DISCARDS = 16  # refused bodies that are being read at once
STORE_SECONDS_PER_BYTE = 5e-9  # what is charged for the database's own time
RECEIVE_SECONDS_PER_BYTE = 1e-9  # and for the loop's, as it reads a body from its connection

_MAX_LOAD_SECONDS = 0.2  # so that a peer is light again two seconds after it stops
_MAX_PAUSE_SECONDS = 0.25
_UNTIMED_SECONDS = 0.00005  # what a job costs outside its steps, such as the parsing of a request's headers
_WOKEN_AT_ONCE = 64
_SWITCH_SECONDS = 0.0002  # the loop waits this long for the interpreter after each system call, while a thread computes


class Share:
    """What one peer has used, over all agents."""

    def __init__(self, peer: str, queue: "_Queue") -> None:
        self.peer = peer
        self.load = 0.0  # seconds used, which drain at `LIGHT_RATE`
        self.used = 0.0  # seconds used while heavy, with steps waiting
        self.waiting: list[tuple[int, asyncio.Future[None]]] = []  # a heap of steps, oldest first
        self.room = ByteSemaphore(lambda: YIELDING_BYTES if self.yields_to_others else RESERVABLE_BYTES)
        self.computing = asyncio.Semaphore(1)
        self.threads = asyncio.Semaphore(PEER_THREADS)
        self.discarding = asyncio.Semaphore(PEER_DISCARDS)
        self._queue = queue
        self._charged_at = 0.0

    @property
    def is_heavy(self) -> bool:
        return self.load - (perf_counter() - self._charged_at) * LIGHT_RATE > LIGHT_BURST_SECONDS

    @property
    def yields_to_others(self) -> bool:
        """Whether it is heavy while a light peer is active."""
        return self._queue.has_light_peer() and self.is_heavy

    def charge(self, seconds: float, now: float = 0) -> None:
        now, queue = now or perf_counter(), self._queue
        load = self.load - (now - self._charged_at) * LIGHT_RATE
        load = load + seconds if load > 0 else seconds
        self.load, self._charged_at = load if load < _MAX_LOAD_SECONDS else _MAX_LOAD_SECONDS, now
        if load <= LIGHT_BURST_SECONDS:
            queue.light, queue.light_at = self, now
            return
        if queue.waiting:  # or hours of steady work would put it behind every newcomer for as long
            self.used += seconds
        queue.spent += seconds
        # Asking early lets the loop come round before the slice is used up, and then nothing has to wait.
        if queue.spent > SLICE_SECONDS / 2 and not queue.is_slice_ending:
            queue.end_slice()

    @types.coroutine
    def run(self, work: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Awaits `work` as a job of this peer's. Jobs do not nest, and a task that one starts is no part of it."""
        global _running
        job, queue, untimed = _Job(self), self._queue, _UNTIMED_SECONDS
        thrown: BaseException | None = None
        try:
            while True:
                if (queue.spent >= SLICE_SECONDS or queue.waiting) and thrown is None and queue.holds_back(self):
                    left = job.keep()  # this wait is not the other side's doing
                    try:
                        yield from queue.wait_for_turn(self)
                    except BaseException as error:
                        thrown = error
                    if left is not None:
                        job.release_after(left)
                job.began = began = perf_counter()
                if began - queue.cpu_read_at > 0.001:
                    queue.cpu, queue.cpu_read_at = thread_time(), began
                _running = job
                try:
                    awaited = work.send(None) if thrown is None else work.throw(thrown)
                except StopIteration as end:
                    result: T = end.value
                    return result
                finally:
                    _running = thrown = None
                    # The CPU's clock is dearer to read, but leaves out the time that other threads and processes took.
                    if (seconds := (now := perf_counter()) - began) > 0.001:
                        seconds = min(seconds, thread_time() - queue.cpu)
                    self.charge(seconds + untimed, now)
                    untimed = 0
                try:
                    yield awaited
                except BaseException as error:
                    thrown = error
                del awaited  # its exception would hold this frame, and all the others would wait for the collector
        finally:
            if job.reserved:
                job.release()


class _Job:
    __slots__ = ("began", "lapses_at", "reserved", "share", "timer")
    began: float  # the step that is running
    timer: asyncio.TimerHandle | None  # ends the reservation, and is set only with one

    def __init__(self, share: Share) -> None:
        self.share = share
        self.reserved = 0

    def keep(self) -> float | None:
        """Calls off `release_after`, and returns the seconds that were left of it."""
        if not (self.reserved and (timer := self.timer)):
            return None
        timer.cancel()
        self.timer = None
        return self.lapses_at - perf_counter()

    def release_after(self, seconds: float) -> None:
        self.keep()
        self.lapses_at = perf_counter() + seconds
        self.timer = asyncio.get_running_loop().call_later(seconds, self.release)

    def release(self) -> None:
        self.keep()
        self.share.room.release(self.reserved)
        self.reserved = 0


class _Queue:
    """The steps of heavy peers that wait for a slice."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.shares: dict[str, Share] = {}
        self.waiting: dict[Share, None] = {}
        self.spent = 0.0  # of this slice
        self.is_slice_ending = False
        self.light: Share | None = None  # the last that took a step
        self.light_at = 0.0
        self.cpu = self.cpu_read_at = 0.0
        self._loop = loop
        self._tickets = itertools.count()
        self._least_used = 0.0

    def holds_back(self, share: Share) -> bool:
        others_wait = len(self.waiting) > (share in self.waiting)
        return (self.spent >= SLICE_SECONDS or others_wait) and share.is_heavy

    def wait_for_turn(self, share: Share) -> Generator[Any, None, None]:
        ticket = next(self._tickets)
        share.used = max(share.used, self._least_used)  # time spent idle earns nothing
        while True:
            turn = self._loop.create_future()
            heapq.heappush(share.waiting, (ticket, turn))
            self.waiting[share] = None
            if not self.is_slice_ending:
                self.end_slice()
            yield from turn
            if self.spent < SLICE_SECONDS:
                return

    def end_slice(self) -> None:
        self.is_slice_ending = True
        self._loop.call_soon(self._pause)

    def has_light_peer(self) -> bool:
        return bool(self.light and perf_counter() - self.light_at < ACTIVE_SECONDS and not self.light.is_heavy)

    def _pause(self) -> None:
        if self.has_light_peer():
            self._loop.call_later(min(self.spent * PAUSE_SLICES, _MAX_PAUSE_SECONDS), self._wake)
        elif self.waiting:
            self._wake()
        else:
            self._begin_slice()

    def _wake(self) -> None:
        self._loop.call_soon(self._begin_slice)  # just ahead of those woken, so that no newer step takes their slice
        if not self.waiting:
            return
        share = min(self.waiting, key=lambda share: share.used)
        self._least_used = share.used
        for _ in range(min(len(share.waiting), _WOKEN_AT_ONCE)):
            if not (turn := heapq.heappop(share.waiting)[1]).done():
                turn.set_result(None)
        if not share.waiting:
            del self.waiting[share]

    def _begin_slice(self) -> None:
        self.spent, self.is_slice_ending = 0, False
        if self.waiting:
            self.end_slice()


_queue_of = cache(_Queue)
_running: _Job | None = None
# Threads take turns at the interpreter, so more are no faster. With these, a short call need not wait for a long one.
_threads = ThreadPoolExecutor(3, "compute")
_calls: set[asyncio.Future[Any]] = set()  # at those threads
_USUAL_SWITCH_SECONDS = sys.getswitchinterval()
# The loop's own few threads are left to the server's work, such as watching the disk and starting runtimes.
_disk_threads = ThreadPoolExecutor(32 * PEER_THREADS, "peer-files")


def share_of(peer: str) -> Share:
    """Callers that have not shown who they are have the one named ""."""
    queue = _queue_of(asyncio.get_running_loop())
    if (share := queue.shares.get(peer)) is None:
        share = queue.shares[peer] = Share(peer, queue)
    return share


async def run(peer: str, work: Coroutine[Any, Any, T]) -> T:
    """`Share.run`, as a coroutine that a task can be made of."""
    return await share_of(peer).run(work)


def current_share() -> Share | None:
    """Whose job is running. Outside a job, the functions below never wait."""
    return _running.share if _running else None


def charge_received(size: int) -> None:
    if _running:
        _running.share.charge(size * RECEIVE_SECONDS_PER_BYTE)


async def checkpoint() -> None:
    """For a loop whose awaits may never suspend."""
    if _running and perf_counter() - _running.began > SLICE_SECONDS / 2:
        await asyncio.sleep(0)


async def reserve(size: int) -> None:
    """Waits until the peer's other jobs leave room to bring `size` bytes into memory. Raises TOO_MANY_REQUESTS.

    A job has one reservation, which lasts until `release` or its end. A larger one replaces it.
    """
    if not (job := _running) or size <= LARGE_BYTES:
        return
    job.keep()
    if size <= job.reserved:
        return
    smaller, job.reserved = job.reserved, 0
    try:
        async with asyncio.timeout(RESERVE_SECONDS):
            await job.share.room.acquire(size, instead_of=smaller)
    except TimeoutError:
        message = "Your other large requests and replies are still under way. Let some end."
        raise A2AError(Fault.TOO_MANY_REQUESTS, message, retry_after=1) from None
    job.reserved, job.timer = size, None


def release() -> None:
    if _running and _running.reserved:
        _running.release()


def release_soon() -> None:
    """Before a transfer whose pace the other side sets. A slow one must not hold up the peer's other jobs.

    The next `reserve` calls that off.
    """
    if _running and _running.reserved:
        _running.release_after(TRANSFER_SECONDS)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Calls a function that may wait long for the disk."""
    if not _running:
        return await asyncio.to_thread(function, *args)
    share = _running.share
    await share.threads.acquire()
    return await asyncio.shield(_start(share, share.threads, _disk_threads, partial(function, *args)))


async def compute(size: int, function: Callable[..., T], *args: Any) -> T:
    """Calls a function whose time grows with `size` bytes of input. It must be safe to call on another thread."""
    if size <= LARGE_BYTES or not _running:
        return function(*args)
    share = _running.share

    def without_collection() -> T:
        gc.disable()  # or a decoder that builds many lists would hold the interpreter several times as long
        try:
            return function(*args)
        finally:
            gc.enable()

    def done(call: asyncio.Future[T]) -> None:
        _calls.remove(call)
        if not _calls:
            sys.setswitchinterval(_USUAL_SWITCH_SECONDS)

    def start() -> asyncio.Future[T]:
        """Its exception will hold the caller's frame, which must therefore not hold it."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        _calls.add(call := _start(share, share.computing, _threads, without_collection))
        call.add_done_callback(done)
        return call

    await share.computing.acquire()
    return await asyncio.shield(start())


def _start(
    share: Share, place: asyncio.Semaphore, threads: ThreadPoolExecutor, function: Callable[[], T]
) -> asyncio.Future[T]:
    """The call keeps its `place` until it has ended, so a caller that hangs up cannot queue up more."""
    spent: list[float] = []

    def timed() -> T:
        began = thread_time()
        try:
            return function()
        finally:
            spent.append(thread_time() - began)

    def done(_: asyncio.Future[T]) -> None:
        share.charge(sum(spent))
        place.release()

    call = asyncio.get_running_loop().run_in_executor(threads, timed)
    call.add_done_callback(done)
    return call
