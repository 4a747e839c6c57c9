"""Who gets a runtime, and when. There are never more runtimes or resident sessions than the limits allow.

Every decision is made in `dispatch`, which never waits. The peer that was served longest ago goes first. A run that
finds every runtime busy marks one as draining. That one takes no newer runs, so a busy peer cannot keep it for ever.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.executor import Run, TaskFailed, TaskRejected

from .bridge.connection import BridgeLost, BridgeRefused
from .runtime.runtime import Runtime
from .spec import RuntimeSpec

DEADLOCK_SECONDS = 30  # how long a delegated run waits behind remote calls of other traces
_CLOSE_SECONDS = 10
_DEADLOCK = (
    "This delegated task would wait for capacity that its own callers hold, or may hold. "
    "Break the ring of agents, or raise {} on this server."
)


@dataclass(eq=False)
class ResidentSession:
    """A context's place in a runtime."""

    context_id: str
    session: str = ""  # empty until DSH has opened it
    reservation: "Reservation | None" = None
    used: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class PooledRuntime:
    runtime: Runtime
    started: int  # on the same sequence as a waiter's `arrival`
    life: asyncio.Task[None]
    sessions: dict[str, ResidentSession] = field(default_factory=dict)
    used: float = field(default_factory=time.monotonic)
    outdated: bool = False  # it takes no more runs
    tainted: bool = False  # a stopped run may have left processes in it

    @property
    def key(self) -> tuple[str, str]:
        return self.runtime.spec.agent, self.runtime.spec.peer

    @property
    def reservations(self) -> "list[Reservation]":
        return [resident.reservation for resident in self.sessions.values() if resident.reservation]


@dataclass(eq=False)
class Reservation:
    """A run's hold on a session in a runtime. The run calls `Pool.dispatch` when it changes what it is doing."""

    run: Run
    spec: RuntimeSpec
    pooled: PooledRuntime
    resident: ResidentSession
    running_calls: int = 0  # tool calls in progress now
    remote_calls: int = 0  # those of them that wait for a remote agent
    waits_for_approval: bool = False
    # The pool sets this. The run gives the reservation back once no call is running, and asks for a new one.
    pause_requested: asyncio.Event = field(default_factory=asyncio.Event)

    def may_wait_for(self, run: Run) -> bool:
        """Whether this run could be waiting for the other, through its own chain of agents or one that crosses it."""
        return self.remote_calls > 0 and self.run.hops < run.hops

    def waits_for(self, run: Run) -> bool:
        return self.may_wait_for(run) and self.run.traceparent[3:35] == run.traceparent[3:35]


@dataclass(eq=False)
class WaitingRun:
    """A run that asks for a reservation."""

    run: Run
    spec: RuntimeSpec
    arrival: int
    granted: asyncio.Future[Reservation]
    reservation: Reservation | None = None
    held_up: float = 0  # seconds for which all the capacity was held by runs that may wait for this one
    held_up_since: float | None = None


_Draining = dict[
    tuple[str, str], PooledRuntime
]  # by agent and peer: one runtime's place serves all of their waiting runs


class Pool:
    def __init__(self, create: Callable[[RuntimeSpec], Runtime], max_runtimes: Callable[[], int]) -> None:
        self.runtimes: list[PooledRuntime] = []  # oldest first
        self.waiting: list[WaitingRun] = []
        self._create, self._max_runtimes = create, max_runtimes
        self._sequence = itertools.count(1)
        self._served: dict[str, int] = {}
        self._ending = BackgroundTasks()  # waits for the processes that have been told to stop
        self._closing = BackgroundTasks("A session could not be closed")

    @asynccontextmanager
    async def reservation(
        self, run: Run, spec: RuntimeSpec, on_wait: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[Reservation]:
        """`on_wait` is awaited first if the run cannot be served at once."""
        waiter = WaitingRun(run, spec, next(self._sequence), asyncio.get_running_loop().create_future())
        for pooled in self.runtimes:
            if pooled.key == (run.agent, run.peer) and pooled.runtime.spec != spec:
                pooled.outdated = True
        self.waiting.append(waiter)
        try:
            self.dispatch()
            if on_wait and not waiter.granted.done():
                await on_wait()
            yield await waiter.granted
        finally:
            if waiter in self.waiting:
                self.waiting.remove(waiter)
            if waiter.reservation:
                await self._release(waiter.reservation)
            else:
                self.dispatch()

    async def _release(self, reservation: Reservation) -> None:
        pooled, resident = reservation.pooled, reservation.resident
        resident.reservation = None
        resident.used = pooled.used = time.monotonic()
        if not resident.session:
            del pooled.sessions[resident.context_id]
        self.dispatch()
        if pooled.runtime.lost:
            await asyncio.wait([pooled.life])

    def dispatch(self) -> None:
        for pooled in list(self.runtimes):
            if pooled.runtime.lost or ((pooled.outdated or pooled.tainted) and not pooled.reservations):
                self.end(pooled)
            elif pooled.outdated:
                for resident in [resident for resident in pooled.sessions.values() if not resident.reservation]:
                    self.evict(pooled, resident)
        while self._grant_one():
            pass

    def end(self, pooled: PooledRuntime) -> None:
        self.runtimes.remove(pooled)
        pooled.runtime.stop()
        if not pooled.life.done():
            self._ending.start(asyncio.wait([pooled.life]))

    def evict(self, pooled: PooledRuntime, resident: ResidentSession) -> asyncio.Task[None]:
        del pooled.sessions[resident.context_id]
        return self._closing.start(_close_session(pooled, resident.session))

    async def halt(self) -> None:
        for pooled in list(self.runtimes):
            self.end(pooled)
        await self._ending.wait()
        await self._closing.wait()

    async def close(self) -> None:
        for waiter in list(self.waiting):
            self._refuse(waiter, TaskFailed("The server is shutting down."))
        await self.halt()

    def _grant_one(self) -> bool:
        draining: _Draining = {}
        for waiter in sorted(self.waiting, key=lambda waiter: (self._served.get(waiter.run.peer, 0), waiter.arrival)):
            try:
                if not waiter.granted.done() and self._try_to_grant(waiter, draining):
                    return True
            except TaskRejected as rejection:
                self._refuse(waiter, rejection)
        return False

    def _refuse(self, waiter: WaitingRun, error: Exception) -> None:
        self.waiting.remove(waiter)
        if not waiter.granted.done():
            waiter.granted.set_exception(error)

    def _try_to_grant(self, waiter: WaitingRun, draining: _Draining) -> bool:
        if waiter.held_up_since is not None:
            waiter.held_up += time.monotonic() - waiter.held_up_since
            waiter.held_up_since = None
        usable = (pooled for pooled in self.runtimes if not pooled.outdated and pooled.runtime.spec == waiter.spec)
        pooled = next(usable, None)
        if (
            pooled
            and pooled in draining.values()
            and waiter.arrival > pooled.started
            and not _holds_caller(pooled.reservations, waiter)
        ):
            return False
        resident = pooled.sessions.get(waiter.run.context_id) if pooled else None
        if (resident and resident.reservation) or not (resident or self._has_room_for_session(waiter)):
            return False
        if pooled is None:
            if not self._make_room_for_runtime(waiter, draining):
                return False
            pooled = self._start(waiter.spec)
        if resident is None:
            self._make_room_for_session(waiter)
            resident = pooled.sessions[waiter.run.context_id] = ResidentSession(waiter.run.context_id)
        waiter.reservation = resident.reservation = Reservation(waiter.run, waiter.spec, pooled, resident)
        self._served[waiter.run.peer] = next(self._sequence)
        self.waiting.remove(waiter)
        waiter.granted.set_result(waiter.reservation)
        return True

    def _sessions_of(self, agent: str) -> list[tuple[PooledRuntime, ResidentSession]]:
        return [
            (pooled, resident)
            for pooled in self.runtimes
            if pooled.key[0] == agent
            for resident in pooled.sessions.values()
        ]

    def _has_room_for_session(self, waiter: WaitingRun) -> bool:
        limit = waiter.run.settings.max_resident_contexts
        busy = [resident.reservation for _, resident in self._sessions_of(waiter.run.agent) if resident.reservation]
        if not limit or len(busy) < limit:
            return True
        _check_deadlock(waiter, [[holder] for holder in busy], limit, "maxResidentContexts")
        return False

    def _make_room_for_session(self, waiter: WaitingRun) -> None:
        limit, sessions = waiter.run.settings.max_resident_contexts, self._sessions_of(waiter.run.agent)
        if limit and len(sessions) >= limit:
            idle = sorted((pair for pair in sessions if not pair[1].reservation), key=lambda pair: pair[1].used)
            for pooled, resident in idle[: len(sessions) - limit + 1]:
                self.evict(pooled, resident)

    def _make_room_for_runtime(self, waiter: WaitingRun, draining: _Draining) -> bool:
        limit = self._max_runtimes()
        while limit and len(self.runtimes) >= limit:
            if idle := [pooled for pooled in self.runtimes if not pooled.reservations]:
                self.end(min(idle, key=lambda pooled: pooled.used))
                continue
            _check_deadlock(waiter, [pooled.reservations for pooled in self.runtimes], limit, "maxRuntimes")
            others = [pooled for pooled in self.runtimes if not _holds_caller(pooled.reservations, waiter)]
            if free := [pooled for pooled in others if pooled not in draining.values()]:
                draining.setdefault((waiter.run.agent, waiter.run.peer), free[0])
            return False
        return True

    def _start(self, spec: RuntimeSpec) -> PooledRuntime:
        runtime, ending = self._create(spec), set(self._ending)

        async def live() -> None:
            if ending:
                await asyncio.wait(ending)
            try:
                await runtime.live()
            finally:
                asyncio.get_running_loop().call_soon(self.dispatch)

        self.runtimes.append(pooled := PooledRuntime(runtime, next(self._sequence), asyncio.create_task(live())))
        return pooled


def _holds_caller(holders: Iterable[Reservation], waiter: WaitingRun) -> bool:
    return any(holder.may_wait_for(waiter.run) for holder in holders)


def _check_deadlock(waiter: WaitingRun, places: list[list[Reservation]], limit: int, setting: str) -> None:
    """Refuses a run that its callers keep out. Crossing chains look like unrelated work, so only time tells."""
    if sum(_holds_caller(holders, waiter) for holders in places) < limit:
        return
    certain = sum(any(holder.waits_for(waiter.run) for holder in holders) for holders in places) >= limit
    if certain or waiter.held_up >= DEADLOCK_SECONDS:
        raise TaskRejected(_DEADLOCK.format(setting))
    waiter.held_up_since = time.monotonic()


async def _close_session(pooled: PooledRuntime, session: str) -> None:
    with suppress(BridgeLost):
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await (await pooled.runtime.bridge()).call("close", session=session)
        except (BridgeRefused, TimeoutError):
            # Only the end of the process frees the session's lock now.
            pooled.outdated = True
