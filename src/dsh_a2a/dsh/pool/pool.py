"""Hands out reservations, and carries out the pool's decisions: it starts and ends runtimes, and closes sessions."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.dsh.bridge.connection import BridgeLost, BridgeRefused
from dsh_a2a.dsh.runtime.runtime import Runtime
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.executor import Run, TaskFailed, TaskRejected
from dsh_a2a.i18n import Phrase

from . import decisions
from .sharing import Claim
from .state import Limits, Place, PooledRuntime, PoolState, Reservation, ResidentSession, WaitingRun, holders_of

_CLOSE_SECONDS = 10
_RECHECK_SECONDS = 0.25  # while a run waits, since its rights grow with time
_RETURN_SECONDS = 60  # a paused run that has not asked again by then has ended
_SHUTTING_DOWN = Phrase("cause.shuttingDown", "The server is shutting down.")


def _deadlock(setting: str) -> str:
    return Phrase(
        "cause.deadlock",
        "This delegated task would wait for capacity that its own callers hold, or may hold. "
        "Break the ring of agents, or raise {setting} on this server.",
        setting=setting,
    )


class _Paused(NamedTuple):
    at: float
    arrival: int
    setbacks: int


class Pool(PoolState):
    def __init__(
        self,
        create: Callable[[RuntimeSpec], Runtime],
        limits: Callable[[], Limits],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        self.pauses = 0  # how many runs have been asked to pause
        self._create, self.limits, self._clock = create, limits, clock
        self._arrivals = itertools.count()
        self._paused: dict[str, _Paused] = {}  # by task, oldest first
        self._next_round: asyncio.Handle | None = None
        self._recheck: asyncio.Handle | None = None
        self._ending = BackgroundTasks()  # waits for the processes that have been told to stop
        self._closing = BackgroundTasks("A session could not be closed")

    @asynccontextmanager
    async def reservation(
        self, run: Run, spec: RuntimeSpec, on_wait: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[Reservation]:
        """`on_wait` is awaited first if the run cannot be served at once."""
        waiter = WaitingRun(run, spec, next(self._arrivals), self._clock(), asyncio.get_running_loop().create_future())
        if paused := self._paused.pop(run.task_id, None):
            waiter.was_paused, waiter.arrival, waiter.setbacks = True, paused.arrival, paused.setbacks
        self.waiting[waiter] = None
        try:
            self._outdate_others(spec)
            self.dispatch()
            await asyncio.sleep(0)
            if on_wait and not waiter.granted.done():
                await on_wait()
            yield await asyncio.shield(waiter.granted)
        finally:
            self.waiting.pop(waiter, None)
            if waiter.reservation:
                await self._release(waiter, waiter.reservation)
            else:
                self.dispatch()

    def has_room(self, runtimes: int, memory_bytes: int) -> bool:
        """Whether so many more processes, of so many bytes together, fit beside the pool's own."""
        limits = self.limits()
        return not (
            0 < limits.runtimes < len(self.runtimes) + runtimes
            or 0 < limits.memory_bytes < self.memory_bytes + memory_bytes
        )

    def dispatch(self) -> None:
        """Something has changed. All that changes in one turn of the event loop is decided in one round."""
        self._next_round = self._next_round or asyncio.get_running_loop().call_soon(self._round)

    def end_if_spent(self, pooled: PooledRuntime) -> None:
        if pooled.runtime.lost or ((pooled.outdated or pooled.tainted) and not pooled.reservations):
            if pooled in self.runtimes:
                self._end(pooled)
        elif pooled.outdated:
            for resident in pooled.idle_sessions:
                self.evict(pooled, resident)

    def evict(self, pooled: PooledRuntime, resident: ResidentSession) -> asyncio.Task[None]:
        del pooled.sessions[resident.context_id]
        return self._closing.start(_close_session(pooled, resident.session))

    async def halt(self) -> None:
        for pooled in list(self.runtimes):
            self._end(pooled)
        await self._ending.wait()
        await self._closing.wait()

    async def close(self) -> None:
        for waiter in list(self.waiting):
            self._refuse(waiter, TaskFailed(_SHUTTING_DOWN))
        await self.halt()

    def _outdate_others(self, spec: RuntimeSpec) -> None:
        for pooled in self.runtimes:
            other = pooled.runtime.spec
            if other.peer == spec.peer and other.agent == spec.agent and other != spec:
                pooled.outdated = True

    async def _release(self, waiter: WaitingRun, reservation: Reservation) -> None:
        pooled, resident, now = reservation.pooled, reservation.resident, self._clock()
        resident.reservation = None
        resident.used = pooled.used = self.served[waiter.run.peer] = now
        if not resident.session:
            del pooled.sessions[resident.context_id]
        if reservation.pause_requested.is_set() and not reservation.waits_for_approval:
            setbacks = 0 if reservation.has_called else waiter.setbacks + waiter.was_paused
            self._paused[waiter.run.task_id] = _Paused(now, waiter.arrival, setbacks)
        self.end_if_spent(pooled)
        self.dispatch()
        if pooled.runtime.lost:
            await asyncio.wait([pooled.life])

    def _round(self) -> None:
        self._next_round, now, limits = None, self._clock(), self.limits()
        for pooled in list(self.runtimes):
            self.end_if_spent(pooled)
        self._keep_time(now, limits)
        for decision in decisions.decide(self, limits, now):
            self._apply(decision, now)
        if self._recheck:
            self._recheck.cancel()
        self._recheck = asyncio.get_running_loop().call_later(_RECHECK_SECONDS, self.dispatch) if self.waiting else None

    def _keep_time(self, now: float, limits: Limits) -> None:
        for waiter in self.waiting:
            if waiter.held_up_since is not None:
                waiter.held_up += now - waiter.held_up_since
                waiter.held_up_since = None
        if not 0 < limits.memory_bytes < self.memory_bytes:
            self.over_memory_since = None
        elif self.over_memory_since is None:
            self.over_memory_since = now
        while self._paused and self._paused[oldest := next(iter(self._paused))].at < now - _RETURN_SECONDS:
            del self._paused[oldest]

    def _apply(self, decision: decisions.Decision, now: float) -> None:
        match decision:
            case decisions.Grant(waiter, pooled):
                self._grant(waiter, pooled or self._start(waiter.spec, now), now)
            case decisions.End(pooled):
                self._end(pooled)
            case decisions.Evict(pooled, resident):
                self.evict(pooled, resident)
            case Claim(waiter, place, ends_slice):
                self._claim(waiter, place, now)
                self.rotated = now if ends_slice else self.rotated
            case decisions.Retire(pooled):
                pooled.outdated = True
                self._pause(pooled.reservations)
            case decisions.HeldUp(waiter):
                waiter.held_up_since = now
            case decisions.Deadlock(waiter, setting):
                self._refuse(waiter, TaskRejected(_deadlock(setting)))

    def _grant(self, waiter: WaitingRun, pooled: PooledRuntime, now: float) -> None:
        run = waiter.run
        resident = pooled.sessions.setdefault(run.context_id, ResidentSession(run.context_id))
        reservation = Reservation(run, waiter.spec, pooled, resident, waiter.arrival, now, waiter.setbacks)
        waiter.reservation = resident.reservation = reservation
        self.served[run.peer] = now
        del self.waiting[waiter]
        waiter.granted.set_result(reservation)

    def _claim(self, waiter: WaitingRun, place: Place, now: float) -> None:
        waiter.claim, waiter.claimed = place, now
        self._pause(holders_of(place))
        if not holders_of(place):
            self.dispatch()

    def _refuse(self, waiter: WaitingRun, error: Exception) -> None:
        del self.waiting[waiter]
        waiter.granted.set_exception(error)

    def _pause(self, reservations: list[Reservation]) -> None:
        for reservation in reservations:
            self.pauses += not reservation.pause_requested.is_set()
            reservation.pause_requested.set()

    def _start(self, spec: RuntimeSpec, now: float) -> PooledRuntime:
        pooled = PooledRuntime(self._create(spec), started=now, used=now)
        pooled.life = asyncio.create_task(self._live(pooled, set(self._ending)))
        self.runtimes.append(pooled)
        return pooled

    async def _live(self, pooled: PooledRuntime, ending: set[asyncio.Task[None]]) -> None:
        async def note_boot() -> None:
            with suppress(BridgeLost):
                await pooled.runtime.bridge()
                pooled.booted = self._clock()
                self.dispatch()

        if ending:
            await asyncio.wait(ending)
        try:
            await asyncio.gather(pooled.runtime.live(), note_boot())
        finally:
            self.dispatch()

    def _end(self, pooled: PooledRuntime) -> None:
        self.runtimes.remove(pooled)
        self.last_used[pooled.key] = pooled.used
        pooled.runtime.stop()
        if not pooled.life.done():
            self._ending.start(asyncio.wait([pooled.life]))


async def _close_session(pooled: PooledRuntime, session: str) -> None:
    with suppress(BridgeLost):
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await (await pooled.runtime.bridge()).call("close", session=session)
        except (BridgeRefused, TimeoutError):
            # Only the end of the process frees the session's lock now.
            pooled.outdated = True
