"""Who gives way when every place is held. Places are shared by peer, whatever agents and contexts a peer spreads over.

A run that waits for an approval gives way at once. A working one gives way to a peer that has nothing running, to a
peer that holds far less than its own, and at the end of its slice to any peer that holds less.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from dsh_a2a import tracing
from dsh_a2a.executor import Run

from .state import Limits, Place, PooledRuntime, PoolState, Reservation, WaitingRun, holders_of

PATIENCE_SECONDS = 2.5  # a run waits this long for a place to come free by itself, which leaves time for a boot in 5 s
MIN_SLICE_SECONDS = 2  # doubled for each setback, so that a model call of any length is finished in the end
SLICE_SECONDS = 30
ROTATION_CPU_SECONDS = 8  # between two ends of a slice: a boot takes a tenth of that
_SHARE_BYTES = 256 << 20  # when memory is short, a runtime counts once for each of these that it takes


class Activity(IntEnum):
    AWAITING_APPROVAL = 0
    BETWEEN_TASKS = 1
    IN_MODEL_CALL = 2
    IN_TOOL_CALL = 3  # it cannot be paused until the call ends


def activity_of(place: Place) -> Activity:
    if not (holders := holders_of(place)):
        return Activity.BETWEEN_TASKS
    if any(holder.running_calls or holder.remote_calls for holder in holders):
        return Activity.IN_TOOL_CALL
    return Activity.IN_MODEL_CALL if any(holder.is_working for holder in holders) else Activity.AWAITING_APPROVAL


class Claim(NamedTuple):
    """The decision to pause whatever holds `place`, and keep it for `waiter`."""

    waiter: WaitingRun
    place: Place
    ends_slice: bool = False


class _Candidate(NamedTuple):
    rank: int  # minus its peer's share, as it was when this was last sorted
    oldest_run: float
    number: int
    peer: str
    weight: int
    since: float
    activity: Activity
    place: Place


class Shares:
    """The holders of one thing that is short, at one moment. Each choice takes logarithmic time."""

    def __init__(self, places: list[Place], state: PoolState, limits: Limits, now: float, *, by_memory: bool) -> None:
        self._places, self._state, self._limits, self._now = places, state, limits, now
        self._claimed = {waiter.claim: waiter for waiter in state.waiting if waiter.claim}
        self._shares = Counter[str]()
        self._heaps: dict[Activity, list[_Candidate]] = {activity: [] for activity in Activity}
        self._by_peer: dict[str, list[_Candidate]] = defaultdict(list)
        candidates = []
        for number, place in enumerate(places):
            if claimant := self._claimed.get(place):
                self._shares[claimant.run.peer] += 1
                continue
            candidate = _candidate(place, number, by_memory=by_memory)
            if candidate.activity >= Activity.IN_MODEL_CALL:
                self._shares[candidate.peer] += candidate.weight
            if candidate.activity is Activity.AWAITING_APPROVAL or not self._is_protected(candidate):
                candidates.append(candidate)
        for candidate in candidates:
            heapq.heappush(self._heaps[candidate.activity], candidate._replace(rank=-self._share_of(candidate)))
            self._by_peer[candidate.peer].append(candidate)

    def claim(self, waiter: WaitingRun, own: PooledRuntime | None, *, is_new: bool) -> Claim | None:
        """`own` is the runtime that the run is to use, if it has one."""
        has_claim = waiter.claim in self._claimed and bool(waiter.claim and holders_of(waiter.claim))
        if waiter.claim and has_claim and not self._is_slow(waiter.claim, waiter.claimed):
            return None
        share = self._shares[waiter.run.peer] - has_claim
        options: list[tuple[_Candidate, Claim]] = []
        for activity in Activity:
            # Whichever tool call ends first makes the room, so one that is running is waited for only once.
            if (activity is Activity.IN_TOOL_CALL and (options or has_claim)) or not (first := self._first(activity)):
                continue
            if first.place is own or any(holder.may_wait_for(waiter.run) for holder in holders_of(first.place)):
                continue
            if activity is Activity.AWAITING_APPROVAL:
                return self._take(Claim(waiter, first.place), first, has_claim=has_claim)
            if claim := self._right_to(waiter, share, first, is_new=is_new):
                options.append((first, claim))
        if options:
            candidate, claim = min(options, key=lambda option: (option[0].rank, option[0].activity))
            return self._take(claim, candidate, has_claim=has_claim)
        return None if has_claim else self._claim_from_own_peer(waiter, own)

    def held_by_callers(self, run: Run) -> tuple[int, int]:
        """How many places are held by runs that may be waiting for `run`, and how many by those of its own trace."""
        return bisect_left(self._caller_hops[None], run.hops), bisect_left(self._caller_hops[_trace(run)], run.hops)

    @cached_property
    def _caller_hops(self) -> dict[str | None, list[int]]:
        """For each trace, and under None for all, the fewest hops of a run in each place that calls a remote."""
        found: dict[str | None, list[int]] = defaultdict(list)
        for place in self._places:
            fewest: dict[str | None, int] = {}
            for run in (holder.run for holder in holders_of(place) if holder.remote_calls):
                for trace in (None, _trace(run)):
                    fewest[trace] = min(run.hops, fewest.get(trace, run.hops))
            for trace, hops in fewest.items():
                found[trace].append(hops)
        return defaultdict(list, {trace: sorted(hops) for trace, hops in found.items()})

    def _right_to(self, waiter: WaitingRun, share: int, candidate: _Candidate, *, is_new: bool) -> Claim | None:
        waited, theirs = self._now - waiter.since, self._share_of(candidate)
        if waited < PATIENCE_SECONDS or theirs <= share:
            return None
        if (is_new and not share) or theirs - candidate.weight > share or candidate.activity is Activity.BETWEEN_TASKS:
            return Claim(waiter, candidate.place)
        may_rotate = self._now - self._state.rotated >= ROTATION_CPU_SECONDS / self._limits.cpus
        if may_rotate and min(waited, self._now - candidate.since) >= SLICE_SECONDS:
            return Claim(waiter, candidate.place, ends_slice=True)
        return None

    def _claim_from_own_peer(self, waiter: WaitingRun, own: PooledRuntime | None) -> Claim | None:
        """A peer's tasks take turns in the order that it sent them, so later ones cannot keep an earlier one out."""
        if self._now - waiter.since < SLICE_SECONDS:
            return None
        for candidate in self._by_peer.pop(waiter.run.peer, ()):
            place = candidate.place
            if place is not own and place not in self._claimed and _came_after(waiter, holders_of(place)):
                return self._take(Claim(waiter, place), candidate, has_claim=False)
        return None

    def _take(self, claim: Claim, candidate: _Candidate, *, has_claim: bool) -> Claim:
        self._claimed[claim.place] = claim.waiter
        self._shares[claim.waiter.run.peer] += not has_claim
        if candidate.activity >= Activity.IN_MODEL_CALL:
            self._shares[candidate.peer] -= candidate.weight
        return claim

    def _first(self, activity: Activity) -> _Candidate | None:
        """The oldest place of the peer that holds most."""
        heap = self._heaps[activity]
        while heap:
            if heap[0].place in self._claimed:
                heapq.heappop(heap)
            elif heap[0].rank != (rank := -self._share_of(heap[0])):
                heapq.heapreplace(heap, heap[0]._replace(rank=rank))
            else:
                return heap[0]
        return None

    def _share_of(self, candidate: _Candidate) -> int:
        return self._shares[candidate.peer] + (candidate.weight if candidate.activity < Activity.IN_MODEL_CALL else 0)

    def _is_protected(self, candidate: _Candidate) -> bool:
        return self._now < candidate.since + MIN_SLICE_SECONDS or any(
            self._now < max(holder.granted, candidate.since) + MIN_SLICE_SECONDS * 2**holder.setbacks
            for holder in holders_of(candidate.place)
            if holder.setbacks and not holder.has_called
        )

    def _is_slow(self, place: Place, claimed: float) -> bool:
        return activity_of(place) is Activity.IN_TOOL_CALL or self._now - claimed > PATIENCE_SECONDS


def _candidate(place: Place, number: int, *, by_memory: bool) -> _Candidate:
    if isinstance(place, PooledRuntime):
        peer, since, weight = place.key[1], place.booted, max(1, place.memory_bytes // _SHARE_BYTES) if by_memory else 1
    else:
        peer, since, weight = place.run.peer, max(place.granted, place.pooled.booted), 1
    oldest_run = min((holder.granted for holder in holders_of(place)), default=since)
    return _Candidate(0, oldest_run, number, peer, weight, since, activity_of(place), place)


def _came_after(waiter: WaitingRun, holders: Iterable[Reservation]) -> bool:
    return all(holder.arrival > waiter.arrival and not holder.may_wait_for(waiter.run) for holder in holders)


def _trace(run: Run) -> str:
    return tracing.trace_id(run.traceparent)
