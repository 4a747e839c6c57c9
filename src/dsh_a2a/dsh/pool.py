"""Who gets a runtime, and when. There are never more runtimes or resident sessions than the limits allow.

Every decision is made in `dispatch`, which never waits. The peer that was served longest ago goes first. A run that
finds every runtime busy reserves one, which then takes no newer runs, so a busy peer cannot keep its slot for ever.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from dsh_a2a.executor import Run, TaskFailed, TaskRejected

from .bridge.connection import BridgeLost, BridgeRefused
from .runtime.runtime import Runtime
from .runtime.spec import Blueprint

RING_SECONDS = 30  # so long a delegated run waits behind remote calls of other traces
_CLOSE_SECONDS = 10
_RING = (
    "This delegated task would wait for capacity that its own callers hold, or may hold. "
    "Break the ring of agents, or raise {} on this server."
)


@dataclass(eq=False)
class Seat:
    """A context's place in a runtime."""

    context_id: str
    session: str = ""  # empty until DSH has opened it
    claim: "Claim | None" = None
    used: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Slot:
    runtime: Runtime
    born: int  # on the same count as a claim's ticket
    life: asyncio.Task[None]
    seats: dict[str, Seat] = field(default_factory=dict)
    used: float = field(default_factory=time.monotonic)
    outdated: bool = False  # it takes no more runs
    tainted: bool = False  # a stopped run may have left processes in it

    @property
    def key(self) -> tuple[str, str]:
        return self.runtime.blueprint.agent, self.runtime.blueprint.peer

    @property
    def claims(self) -> "list[Claim]":
        return [seat.claim for seat in self.seats.values() if seat.claim]


@dataclass(eq=False)
class Claim:
    run: Run
    blueprint: Blueprint
    ticket: int
    granted: asyncio.Future[None]
    remote_calls: int = 0  # in flight now
    held_up: float = 0  # seconds for which all the capacity was held by runs that may wait for this one
    held_up_since: float | None = None
    slot: Slot = field(init=False)
    seat: Seat = field(init=False)

    def may_wait_for(self, other: "Claim") -> bool:
        """Whether this run could be waiting for `other`, through its own chain of agents or one that crosses it."""
        return self.remote_calls > 0 and self.run.hops < other.run.hops

    def waits_for(self, other: "Claim") -> bool:
        return self.may_wait_for(other) and self.run.traceparent[3:35] == other.run.traceparent[3:35]


_Reserved = dict[tuple[str, str], Slot]  # by agent and peer: one slot serves all of their waiting runs


class Pool:
    def __init__(self, create: Callable[[Blueprint], Runtime], max_runtimes: Callable[[], int]) -> None:
        self.slots: list[Slot] = []  # oldest first
        self.waiting: list[Claim] = []
        self._create, self._max_runtimes = create, max_runtimes
        self._tickets = itertools.count(1)
        self._served: dict[str, int] = {}
        self._ending: set[asyncio.Task[None]] = set()
        self._chores: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def claim(self, run: Run, blueprint: Blueprint) -> AsyncIterator[Claim]:
        claim = Claim(run, blueprint, next(self._tickets), asyncio.get_running_loop().create_future())
        for slot in self.slots:
            if slot.key == (run.agent, run.peer) and slot.runtime.blueprint != blueprint:
                slot.outdated = True
        self.waiting.append(claim)
        try:
            self.dispatch()
            await claim.granted
            yield claim
        finally:
            await self._leave(claim)

    async def _leave(self, claim: Claim) -> None:
        if claim in self.waiting:
            self.waiting.remove(claim)
        if slot := getattr(claim, "slot", None):
            claim.seat.claim = None
            claim.seat.used = slot.used = time.monotonic()
            if not claim.seat.session:
                del slot.seats[claim.seat.context_id]
        self.dispatch()
        if slot and slot.runtime.lost:
            await asyncio.wait([slot.life])

    def dispatch(self) -> None:
        for slot in list(self.slots):
            if slot.runtime.lost or ((slot.outdated or slot.tainted) and not slot.claims):
                self.end(slot)
            elif slot.outdated:
                for seat in [seat for seat in slot.seats.values() if not seat.claim]:
                    self.unseat(slot, seat)
        while self._grant_one():
            pass

    def end(self, slot: Slot) -> None:
        self.slots.remove(slot)
        slot.runtime.stop()
        if not slot.life.done():
            self._ending.add(slot.life)
            slot.life.add_done_callback(self._ending.discard)

    def unseat(self, slot: Slot, seat: Seat) -> asyncio.Task[None]:
        del slot.seats[seat.context_id]
        return self._chore(_close_session(slot, seat.session))

    async def halt(self) -> None:
        for slot in list(self.slots):
            self.end(slot)
        if pending := self._ending | self._chores:
            await asyncio.wait(pending)

    async def close(self) -> None:
        for claim in list(self.waiting):
            self._refuse(claim, TaskFailed("The server is shutting down."))
        await self.halt()

    def _grant_one(self) -> bool:
        reserved: _Reserved = {}
        for claim in sorted(self.waiting, key=lambda claim: (self._served.get(claim.run.peer, 0), claim.ticket)):
            try:
                if not claim.granted.done() and self._try(claim, reserved):
                    return True
            except TaskRejected as rejection:
                self._refuse(claim, rejection)
        return False

    def _refuse(self, claim: Claim, error: Exception) -> None:
        self.waiting.remove(claim)
        if not claim.granted.done():
            claim.granted.set_exception(error)

    def _try(self, claim: Claim, reserved: _Reserved) -> bool:
        if claim.held_up_since is not None:
            claim.held_up, claim.held_up_since = claim.held_up + time.monotonic() - claim.held_up_since, None
        usable = (slot for slot in self.slots if not slot.outdated and slot.runtime.blueprint == claim.blueprint)
        slot = next(usable, None)
        if slot and slot in reserved.values() and claim.ticket > slot.born and not _holds_caller(slot.claims, claim):
            return False
        seat = slot.seats.get(claim.run.context_id) if slot else None
        if (seat and seat.claim) or not (seat or self._has_seat_for(claim)):
            return False
        if slot is None:
            if not self._free_a_slot(claim, reserved):
                return False
            slot = self._start(claim.blueprint)
        if seat is None:
            self._free_a_seat(claim)
            seat = slot.seats[claim.run.context_id] = Seat(claim.run.context_id)
        claim.slot, claim.seat, seat.claim = slot, seat, claim
        self._served[claim.run.peer] = next(self._tickets)
        self.waiting.remove(claim)
        claim.granted.set_result(None)
        return True

    def _seats_of(self, agent: str) -> list[tuple[Slot, Seat]]:
        return [(slot, seat) for slot in self.slots if slot.key[0] == agent for seat in slot.seats.values()]

    def _has_seat_for(self, claim: Claim) -> bool:
        limit = claim.run.settings.max_resident_contexts
        busy = [seat.claim for _, seat in self._seats_of(claim.run.agent) if seat.claim]
        if not limit or len(busy) < limit:
            return True
        _check_ring(claim, [[holder] for holder in busy], limit, "maxResidentContexts")
        return False

    def _free_a_seat(self, claim: Claim) -> None:
        limit, seats = claim.run.settings.max_resident_contexts, self._seats_of(claim.run.agent)
        if limit and len(seats) >= limit:
            idle = sorted((pair for pair in seats if not pair[1].claim), key=lambda pair: pair[1].used)
            for slot, seat in idle[: len(seats) - limit + 1]:
                self.unseat(slot, seat)

    def _free_a_slot(self, claim: Claim, reserved: _Reserved) -> bool:
        limit = self._max_runtimes()
        while limit and len(self.slots) >= limit:
            if idle := [slot for slot in self.slots if not slot.claims]:
                self.end(min(idle, key=lambda slot: slot.used))
                continue
            _check_ring(claim, [slot.claims for slot in self.slots], limit, "maxRuntimes")
            others = [slot for slot in self.slots if not _holds_caller(slot.claims, claim)]
            if free := [slot for slot in others if slot not in reserved.values()]:
                reserved.setdefault((claim.run.agent, claim.run.peer), free[0])
            return False
        return True

    def _start(self, blueprint: Blueprint) -> Slot:
        runtime, ending = self._create(blueprint), set(self._ending)

        async def live() -> None:
            if ending:
                await asyncio.wait(ending)
            try:
                await runtime.live()
            finally:
                asyncio.get_running_loop().call_soon(self.dispatch)

        self.slots.append(slot := Slot(runtime, next(self._tickets), asyncio.create_task(live())))
        return slot

    def _chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task


def _holds_caller(holders: Iterable[Claim], claim: Claim) -> bool:
    return any(holder.may_wait_for(claim) for holder in holders)


def _check_ring(claim: Claim, places: list[list[Claim]], limit: int, setting: str) -> None:
    """Refuses a run that its callers keep out. Crossing chains look like unrelated work, so only time tells."""
    if sum(_holds_caller(holders, claim) for holders in places) < limit:
        return
    certain = sum(any(holder.waits_for(claim) for holder in holders) for holders in places) >= limit
    if certain or claim.held_up >= RING_SECONDS:
        raise TaskRejected(_RING.format(setting))
    claim.held_up_since = time.monotonic()


async def _close_session(slot: Slot, session: str) -> None:
    with suppress(BridgeLost):
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await (await slot.runtime.bridge()).call("close", session=session)
        except (BridgeRefused, TimeoutError):
            # Only the end of the process frees the session's lock now.
            slot.outdated = True
