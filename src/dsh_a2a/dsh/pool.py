"""Who gets a runtime, and when. There are never more runtimes or resident sessions than the limits allow.

Every decision is made in `dispatch`, which never waits. The peer that was served longest ago goes first. A run that
finds every runtime busy reserves one, which then takes no newer runs, so a busy peer cannot keep its slot for ever.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.executor import Run, TaskFailed, TaskRejected

from .bridge.connection import BridgeLost, BridgeRefused
from .runtime.runtime import Runtime
from .spec import RuntimeSpec

RING_SECONDS = 30  # so long a delegated run waits behind remote calls of other traces
_CLOSE_SECONDS = 10
_RING = (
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
    born: int  # on the same count as a claim's ticket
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
    run: Run
    spec: RuntimeSpec
    arrival: int
    granted: asyncio.Future[None]
    remote_calls: int = 0  # in flight now
    held_up: float = 0  # seconds for which all the capacity was held by runs that may wait for this one
    held_up_since: float | None = None
    pooled: PooledRuntime = field(init=False)
    resident: ResidentSession = field(init=False)

    def may_wait_for(self, other: "Reservation") -> bool:
        """Whether this run could be waiting for `other`, through its own chain of agents or one that crosses it."""
        return self.remote_calls > 0 and self.run.hops < other.run.hops

    def waits_for(self, other: "Reservation") -> bool:
        return self.may_wait_for(other) and self.run.traceparent[3:35] == other.run.traceparent[3:35]


_Reserved = dict[tuple[str, str], PooledRuntime]  # by agent and peer: one slot serves all of their waiting runs


class Pool:
    def __init__(self, create: Callable[[RuntimeSpec], Runtime], max_runtimes: Callable[[], int]) -> None:
        self.runtimes: list[PooledRuntime] = []  # oldest first
        self.waiting: list[Reservation] = []
        self._create, self._max_runtimes = create, max_runtimes
        self._tickets = itertools.count(1)
        self._served: dict[str, int] = {}
        self._ending = BackgroundTasks()  # waits for the processes that have been told to stop
        self._closing = BackgroundTasks("A session could not be closed")

    @asynccontextmanager
    async def reservation(self, run: Run, spec: RuntimeSpec) -> AsyncIterator[Reservation]:
        reservation = Reservation(run, spec, next(self._tickets), asyncio.get_running_loop().create_future())
        for pooled in self.runtimes:
            if pooled.key == (run.agent, run.peer) and pooled.runtime.spec != spec:
                pooled.outdated = True
        self.waiting.append(reservation)
        try:
            self.dispatch()
            await reservation.granted
            yield reservation
        finally:
            await self._leave(reservation)

    async def _leave(self, reservation: Reservation) -> None:
        if reservation in self.waiting:
            self.waiting.remove(reservation)
        if pooled := getattr(reservation, "pooled", None):
            reservation.resident.reservation = None
            reservation.resident.used = pooled.used = time.monotonic()
            if not reservation.resident.session:
                del pooled.sessions[reservation.resident.context_id]
        self.dispatch()
        if pooled and pooled.runtime.lost:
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
        for reservation in list(self.waiting):
            self._refuse(reservation, TaskFailed("The server is shutting down."))
        await self.halt()

    def _grant_one(self) -> bool:
        reserved: _Reserved = {}
        for reservation in sorted(
            self.waiting, key=lambda reservation: (self._served.get(reservation.run.peer, 0), reservation.arrival)
        ):
            try:
                if not reservation.granted.done() and self._try(reservation, reserved):
                    return True
            except TaskRejected as rejection:
                self._refuse(reservation, rejection)
        return False

    def _refuse(self, reservation: Reservation, error: Exception) -> None:
        self.waiting.remove(reservation)
        if not reservation.granted.done():
            reservation.granted.set_exception(error)

    def _try(self, reservation: Reservation, reserved: _Reserved) -> bool:
        if reservation.held_up_since is not None:
            reservation.held_up, reservation.held_up_since = (
                reservation.held_up + time.monotonic() - reservation.held_up_since,
                None,
            )
        usable = (pooled for pooled in self.runtimes if not pooled.outdated and pooled.runtime.spec == reservation.spec)
        pooled = next(usable, None)
        if (
            pooled
            and pooled in reserved.values()
            and reservation.arrival > pooled.born
            and not _holds_caller(pooled.reservations, reservation)
        ):
            return False
        resident = pooled.sessions.get(reservation.run.context_id) if pooled else None
        if (resident and resident.reservation) or not (resident or self._has_room_for_session(reservation)):
            return False
        if pooled is None:
            if not self._make_room_for_runtime(reservation, reserved):
                return False
            pooled = self._start(reservation.spec)
        if resident is None:
            self._make_room_for_session(reservation)
            resident = pooled.sessions[reservation.run.context_id] = ResidentSession(reservation.run.context_id)
        reservation.pooled, reservation.resident, resident.reservation = pooled, resident, reservation
        self._served[reservation.run.peer] = next(self._tickets)
        self.waiting.remove(reservation)
        reservation.granted.set_result(None)
        return True

    def _sessions_of(self, agent: str) -> list[tuple[PooledRuntime, ResidentSession]]:
        return [
            (pooled, resident)
            for pooled in self.runtimes
            if pooled.key[0] == agent
            for resident in pooled.sessions.values()
        ]

    def _has_room_for_session(self, reservation: Reservation) -> bool:
        limit = reservation.run.settings.max_resident_contexts
        busy = [
            resident.reservation for _, resident in self._sessions_of(reservation.run.agent) if resident.reservation
        ]
        if not limit or len(busy) < limit:
            return True
        _check_ring(reservation, [[holder] for holder in busy], limit, "maxResidentContexts")
        return False

    def _make_room_for_session(self, reservation: Reservation) -> None:
        limit, sessions = reservation.run.settings.max_resident_contexts, self._sessions_of(reservation.run.agent)
        if limit and len(sessions) >= limit:
            idle = sorted((pair for pair in sessions if not pair[1].reservation), key=lambda pair: pair[1].used)
            for pooled, resident in idle[: len(sessions) - limit + 1]:
                self.evict(pooled, resident)

    def _make_room_for_runtime(self, reservation: Reservation, reserved: _Reserved) -> bool:
        limit = self._max_runtimes()
        while limit and len(self.runtimes) >= limit:
            if idle := [pooled for pooled in self.runtimes if not pooled.reservations]:
                self.end(min(idle, key=lambda pooled: pooled.used))
                continue
            _check_ring(reservation, [pooled.reservations for pooled in self.runtimes], limit, "maxRuntimes")
            others = [pooled for pooled in self.runtimes if not _holds_caller(pooled.reservations, reservation)]
            if free := [pooled for pooled in others if pooled not in reserved.values()]:
                reserved.setdefault((reservation.run.agent, reservation.run.peer), free[0])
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

        self.runtimes.append(pooled := PooledRuntime(runtime, next(self._tickets), asyncio.create_task(live())))
        return pooled


def _holds_caller(holders: Iterable[Reservation], reservation: Reservation) -> bool:
    return any(holder.may_wait_for(reservation) for holder in holders)


def _check_ring(reservation: Reservation, places: list[list[Reservation]], limit: int, setting: str) -> None:
    """Refuses a run that its callers keep out. Crossing chains look like unrelated work, so only time tells."""
    if sum(_holds_caller(holders, reservation) for holders in places) < limit:
        return
    certain = sum(any(holder.waits_for(reservation) for holder in holders) for holders in places) >= limit
    if certain or reservation.held_up >= RING_SECONDS:
        raise TaskRejected(_RING.format(setting))
    reservation.held_up_since = time.monotonic()


async def _close_session(pooled: PooledRuntime, session: str) -> None:
    with suppress(BridgeLost):
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await (await pooled.runtime.bridge()).call("close", session=session)
        except (BridgeRefused, TimeoutError):
            # Only the end of the process frees the session's lock now.
            pooled.outdated = True
