"""What the pool does next, as a function of its state, its limits and the time. Nothing here waits or has an effect.

One round serves every run that free or idle capacity can serve, and then asks `sharing` who gives way to the rest. Its
cost is that of sorting the runs and the runtimes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import NamedTuple

from .sharing import Activity, Claim, Shares, activity_of
from .state import (
    RUNTIME_BYTES,
    SESSION_BYTES,
    Key,
    Limits,
    Place,
    PooledRuntime,
    PoolState,
    ResidentSession,
    WaitingRun,
)

LINGER_SECONDS = 0.5  # a runtime that was used this lately is likely to get its peer's next message at once
BOOT_SECONDS = 5  # a boot that takes longer is stuck, and holds up no other
DEADLOCK_SECONDS = 30  # how long a delegated run waits behind remote calls of other traces
OVER_MEMORY_SECONDS = 10  # an excess that ends sooner was one command's
_COLD_SECONDS = 120
_LARGE_RUNTIME_BYTES = 512 << 20  # from here on, a new session takes the place of an idle one

RUNTIMES, MEMORY, SESSIONS = "maxRuntimes", "maxRuntimeMemoryBytes", "maxResidentContexts"


class Grant(NamedTuple):
    waiter: WaitingRun
    pooled: PooledRuntime | None  # None to start one


class End(NamedTuple):
    pooled: PooledRuntime


class Evict(NamedTuple):
    pooled: PooledRuntime
    resident: ResidentSession


class Retire(NamedTuple):
    """Pause its runs, and then end it."""

    pooled: PooledRuntime


class HeldUp(NamedTuple):
    """All the capacity is held by runs that may be waiting for this one."""

    waiter: WaitingRun


class Deadlock(NamedTuple):
    waiter: WaitingRun
    setting: str


Decision = Grant | End | Evict | Claim | Retire | HeldUp | Deadlock


def decide(state: PoolState, limits: Limits, now: float) -> Iterator[Decision]:
    """The caller applies each decision to `state` before it takes the next."""
    return _Round(state, limits, now).decisions()


class _Round:
    def __init__(self, state: PoolState, limits: Limits, now: float) -> None:
        self._state, self._limits, self._now = state, limits, now
        self._max_runtimes, self._max_memory = limits.runtimes or math.inf, limits.memory_bytes or math.inf
        self._memory = state.memory_bytes
        self._boots = limits.cpus - sum(_is_booting(pooled, now) for pooled in state.runtimes)  # that may still begin
        self._claimed: dict[Place | None, WaitingRun] = {
            waiter.claim: waiter for waiter in state.waiting if waiter.claim
        }
        self._usable = {pooled.key: pooled for pooled in state.runtimes if not pooled.outdated}
        self._ended: set[PooledRuntime] = set()
        self._sessions: dict[str, _AgentSessions] = {}
        self._shares: dict[tuple[str, str], tuple[Shares, int]] = {}

    def decisions(self) -> Iterator[Decision]:
        unserved: list[tuple[WaitingRun, str]] = []
        for waiter in self._in_order():
            if short := (yield from self._serve(waiter)):
                unserved.append((waiter, short))
        yield from self._make_room(unserved)
        yield from self._shrink()

    def _in_order(self) -> list[WaitingRun]:
        """Those with a claim, then by how much their peers run, and then by how long their peers have gone without."""
        state = self._state
        if len(state.waiting) < 2:
            return list(state.waiting)
        running = Counter(each.run.peer for pooled in state.runtimes for each in pooled.reservations if each.is_working)
        keys = {}
        for waiter in sorted(state.waiting, key=lambda each: (not each.claim, not self._is_new(each), each.arrival)):
            peer = waiter.run.peer
            keys[waiter] = not waiter.claim, running[peer], max(waiter.since, state.served.get(peer, 0)), waiter.arrival
            running[peer] += 1
        return sorted(keys, key=keys.__getitem__)

    def _is_new(self, waiter: WaitingRun) -> bool:
        """A peer that has just had its turn gets no other at once for the tasks that it had queued."""
        return not waiter.was_paused and waiter.since > self._last_pause.get(waiter.run.peer, -math.inf)

    @cached_property
    def _last_pause(self) -> dict[str, float]:
        return {waiter.run.peer: waiter.since for waiter in self._state.waiting if waiter.was_paused}

    # Capacity that is free or idle.

    def _serve(self, waiter: WaitingRun) -> Generator[Decision, None, str | None]:
        """Returns the setting that keeps the run out, if one does."""
        pooled, sessions = self._runtime_for(waiter), self._sessions_of(waiter)
        resident = pooled.sessions.get(waiter.run.context_id) if pooled else None
        if (resident and resident.reservation) or (pooled and self._is_closed_to(waiter, pooled)):
            return None
        if sessions and sessions.busy >= waiter.run.settings.max_resident_contexts:
            return SESSIONS
        if sessions and waiter.claim:
            sessions.busy += 1  # kept for it, even if it has to wait for a runtime too
        if not pooled and self._boots <= 0:
            return None
        if not resident:
            room = self._room_for_session(waiter, pooled) if pooled else self._room_for_runtime(waiter)
            if short := (yield from room):
                return short
        if sessions:
            sessions.busy += not waiter.claim
            if not resident:
                yield from sessions.make_room(waiter.run.settings.max_resident_contexts, self._ended)
        yield Grant(waiter, pooled)
        if not pooled:
            self._usable[waiter.key] = self._state.runtimes[-1]
            self._boots -= 1
        self._memory += 0 if resident else SESSION_BYTES if pooled else RUNTIME_BYTES
        return None

    def _runtime_for(self, waiter: WaitingRun) -> PooledRuntime | None:
        pooled = self._usable.get(waiter.key)
        return pooled if pooled and pooled not in self._ended and pooled.runtime.spec == waiter.spec else None

    def _is_closed_to(self, waiter: WaitingRun, pooled: PooledRuntime) -> bool:
        """A runtime that is being freed takes no run, except one that its own runs may be waiting for."""
        claimant = self._claimed.get(pooled)
        if claimant is None or claimant not in self._state.waiting:
            return False
        return not any(holder.may_wait_for(waiter.run) for holder in pooled.reservations)

    def _sessions_of(self, waiter: WaitingRun) -> "_AgentSessions | None":
        agent = waiter.run.agent
        if not waiter.run.settings.max_resident_contexts:
            return None
        if agent not in self._sessions:
            self._sessions[agent] = _AgentSessions(self._runtimes_by_agent[agent])
        return self._sessions[agent]

    @cached_property
    def _runtimes_by_agent(self) -> dict[str, list[PooledRuntime]]:
        found: dict[str, list[PooledRuntime]] = defaultdict(list)
        for pooled in self._state.runtimes:
            found[pooled.key[0]].append(pooled)
        return found

    def _room_for_session(self, waiter: WaitingRun, pooled: PooledRuntime) -> Generator[Decision, None, str | None]:
        fits = not pooled.sessions or self._memory + SESSION_BYTES <= self._max_memory
        is_large = pooled.memory_bytes >= _LARGE_RUNTIME_BYTES and not waiter.run.settings.max_resident_contexts
        if (is_large or not fits) and (idle := pooled.idle_sessions):
            yield self._evict(pooled, min(idle, key=lambda resident: resident.used))
        elif not fits:
            if not (other := self._idle_runtime(waiter)):
                return MEMORY
            yield self._end(other)
        return None

    def _room_for_runtime(self, waiter: WaitingRun) -> Generator[Decision, None, str | None]:
        """One runtime may always take the place of another, since that adds nothing to the memory in use."""
        runtimes = self._state.runtimes
        fits = not runtimes or self._memory + self._smallest_runtime <= self._max_memory
        while (is_full := len(runtimes) >= self._max_runtimes) or not fits:
            if not (idle := self._idle_runtime(waiter)):
                return RUNTIMES if is_full else MEMORY
            yield self._end(idle)
            fits = True
        return None

    @cached_property
    def _smallest_runtime(self) -> int:
        measured = (pooled.memory_bytes for pooled in self._state.runtimes if pooled.runtime.memory_bytes)
        return min(measured, default=RUNTIME_BYTES)

    def _idle_runtime(self, waiter: WaitingRun) -> PooledRuntime | None:
        """The one to end for this run.

        When more peers take turns than fit, the runtime that was used longest ago is the next to be wanted. So it goes
        only if it has been idle for longer than this peer was away. Otherwise the newest goes, and the rest stay warm.
        """
        if isinstance(claim := waiter.claim, PooledRuntime) and not claim.runtime.lost and not claim.reservations:
            return claim
        if not (stalest := self._last_idle(self._idle_by_use)):
            return None
        away_since = max(self._state.last_used.get(waiter.key, self._now), self._now - _COLD_SECONDS)
        return stalest if stalest.used <= away_since else self._last_idle(self._idle_by_age)

    def _last_idle(self, runtimes: list[PooledRuntime]) -> PooledRuntime | None:
        while runtimes and (runtimes[-1] in self._ended or runtimes[-1].reservations):
            runtimes.pop()
        return runtimes[-1] if runtimes else None

    @cached_property
    def _idle_by_age(self) -> list[PooledRuntime]:
        cutoff = self._now - LINGER_SECONDS
        return [pooled for pooled in self._state.runtimes if pooled.used <= cutoff and pooled not in self._claimed]

    @cached_property
    def _idle_by_use(self) -> list[PooledRuntime]:
        return sorted(self._idle_by_age, key=lambda pooled: -pooled.used)

    def _end(self, pooled: PooledRuntime) -> End:
        self._ended.add(pooled)
        self._memory -= pooled.memory_bytes
        if sessions := self._sessions.get(pooled.key[0]):
            sessions.resident -= len(pooled.sessions)
        return End(pooled)

    def _evict(self, pooled: PooledRuntime, resident: ResidentSession) -> Evict:
        self._memory -= SESSION_BYTES
        if sessions := self._sessions.get(pooled.key[0]):
            sessions.resident -= 1
        return Evict(pooled, resident)

    # Capacity that is held.

    def _make_room(self, unserved: list[tuple[WaitingRun, str]]) -> Iterator[Decision]:
        asked: set[Key] = set()  # one runtime serves all the runs of an agent and peer
        for waiter, setting in unserved:
            shares, limit = self._shares_of(waiter, setting)
            possibly, certainly = shares.held_by_callers(waiter.run) if waiter.run.hops else (0, 0)
            if possibly >= limit > 0:
                # Two chains that cross look like unrelated work, so only time tells.
                is_deadlock = certainly >= limit or waiter.held_up >= DEADLOCK_SECONDS
                yield Deadlock(waiter, setting) if is_deadlock else HeldUp(waiter)
                continue
            own = self._runtime_for(waiter)
            if setting != SESSIONS:
                # Two runs that each wait for the other's runtime to end would wait for ever.
                if waiter.key in asked or self._boots <= 0 or own in self._claimed:
                    continue
                asked.add(waiter.key)
            if claim := shares.claim(waiter, own, is_new=self._is_new(waiter)):
                self._claimed[claim.place] = waiter
                yield claim
            # No run is paused before the runtime that takes its place can boot.
            if isinstance(waiter.claim, PooledRuntime) and activity_of(waiter.claim) is not Activity.IN_TOOL_CALL:
                self._boots -= 1

    def _shares_of(self, waiter: WaitingRun, setting: str) -> tuple[Shares, int]:
        """Who holds what the setting limits, and how many places it allows."""
        agent, state = waiter.run.agent if setting == SESSIONS else "", self._state
        if (setting, agent) not in self._shares:
            places: list[Place] = list(state.runtimes)
            limit = len(places) if setting == MEMORY else self._limits.runtimes
            if setting == SESSIONS:
                places = [each for pooled in state.runtimes if pooled.key[0] == agent for each in pooled.reservations]
                limit = waiter.run.settings.max_resident_contexts
            shares = Shares(places, state, self._limits, self._now, by_memory=setting == MEMORY)
            self._shares[setting, agent] = shares, limit
        return self._shares[setting, agent]

    def _shrink(self) -> Iterator[Decision]:
        """Gets back under the limits, after jails have grown or a limit was lowered. One runtime may always run."""
        state = self._state
        while len(state.runtimes) > 1 and (len(state.runtimes) > self._max_runtimes or self._memory > self._max_memory):
            if idle := self._last_idle(self._idle_by_use):
                yield self._end(idle)
                continue
            lasts = state.over_memory_since is not None and self._now - state.over_memory_since >= OVER_MEMORY_SECONDS
            if lasts and self._memory > self._max_memory:
                yield Retire(self._largest_runtime())
            return

    def _largest_runtime(self) -> PooledRuntime:
        """Of the peer that takes most."""
        by_peer = Counter[str]()
        for pooled in self._state.runtimes:
            by_peer[pooled.key[1]] += pooled.memory_bytes
        return max(self._state.runtimes, key=lambda pooled: (by_peer[pooled.key[1]], pooled.memory_bytes))


class _AgentSessions:
    """One agent's sessions, counted against `maxResidentContexts`."""

    def __init__(self, runtimes: list[PooledRuntime]) -> None:
        runtimes = [pooled for pooled in runtimes if not pooled.runtime.lost]
        idle = [Evict(pooled, resident) for pooled in runtimes for resident in pooled.idle_sessions]
        self._idle = sorted(idle, key=lambda each: -each.resident.used)
        self.resident = sum(len(pooled.sessions) for pooled in runtimes)
        self.busy = self.resident - len(idle)

    def make_room(self, limit: int, ended: set[PooledRuntime]) -> Iterator[Evict]:
        """For one more, by closing those that have been idle longest."""
        self.resident += 1
        while self.resident > limit and self._idle:
            pooled, resident = eviction = self._idle.pop()
            if (
                pooled not in ended
                and resident is pooled.sessions.get(resident.context_id)
                and not resident.reservation
            ):
                self.resident -= 1
                yield eviction


def _is_booting(pooled: PooledRuntime, now: float) -> bool:
    return pooled.booted > now and now - pooled.started < BOOT_SECONDS
