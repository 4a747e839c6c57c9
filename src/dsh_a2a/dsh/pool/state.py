"""What the pool knows: its runtimes, their sessions, and the runs that hold them or wait. Times are monotonic."""

import asyncio
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dsh_a2a.dsh.runtime.runtime import Runtime
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.executor import Run

# The least that each is taken to cost, since a measurement comes too late to refuse it.
RUNTIME_BYTES = 64 << 20  # with its first session
SESSION_BYTES = 2 << 20

Key = tuple[str, str]  # an agent and a peer


class Limits(NamedTuple):
    runtimes: int  # 0 for no limit
    memory_bytes: int  # 0 for no limit
    cpus: int


@dataclass(eq=False)
class ResidentSession:
    """A context's place in a runtime."""

    context_id: str
    session: str = ""  # empty until DSH has opened it
    reservation: "Reservation | None" = None
    used: float = 0


@dataclass(eq=False)
class PooledRuntime:
    runtime: Runtime
    started: float
    used: float
    life: asyncio.Task[None] = field(init=False)
    booted: float = math.inf
    sessions: dict[str, ResidentSession] = field(default_factory=dict)
    outdated: bool = False  # it takes no more runs
    tainted: bool = False  # a stopped run may have left processes in it

    @property
    def key(self) -> Key:
        return self.runtime.spec.agent, self.runtime.spec.peer

    @property
    def reservations(self) -> "list[Reservation]":
        return [resident.reservation for resident in self.sessions.values() if resident.reservation]

    @property
    def idle_sessions(self) -> list[ResidentSession]:
        return [resident for resident in self.sessions.values() if not resident.reservation]

    @property
    def memory_bytes(self) -> int:
        """What it counts for against the limit."""
        return max(self.runtime.memory_bytes, RUNTIME_BYTES + SESSION_BYTES * max(0, len(self.sessions) - 1))


@dataclass(eq=False)
class Reservation:
    """A run's hold on a session in a runtime. The run calls `Pool.dispatch` when it changes what it is doing."""

    run: Run
    spec: RuntimeSpec
    pooled: PooledRuntime
    resident: ResidentSession
    arrival: int
    granted: float
    setbacks: int  # how often in a row the run was resumed, and then paused before it reached a tool call
    remote_calls: int = 0  # those of the running calls that wait for a remote agent
    waits_for_approval: bool = False
    # The pool sets this. The run gives the reservation back once no call is running, and asks for a new one.
    pause_requested: asyncio.Event = field(default_factory=asyncio.Event)
    has_called: bool = False
    _running_calls: int = 0

    @property
    def running_calls(self) -> int:
        """The tool calls in progress now."""
        return self._running_calls

    @running_calls.setter
    def running_calls(self, count: int) -> None:
        self._running_calls = count
        self.has_called |= count > 0

    @property
    def is_working(self) -> bool:
        return not self.waits_for_approval or self.running_calls > 0

    def may_wait_for(self, run: Run) -> bool:
        """Whether this run could be waiting for the other, through its own chain of agents or one that crosses it."""
        return self.remote_calls > 0 and self.run.hops < run.hops


# What one run can be made to give up for another: a whole runtime, or a session under `maxResidentContexts`.
Place = PooledRuntime | Reservation


def holders_of(place: Place) -> list[Reservation]:
    if isinstance(place, PooledRuntime):
        return place.reservations
    return [place] if place.resident.reservation is place else []


@dataclass(eq=False)
class WaitingRun:
    """A run that asks for a reservation."""

    run: Run
    spec: RuntimeSpec
    arrival: int  # a paused run keeps its number
    since: float
    granted: asyncio.Future[Reservation]
    was_paused: bool = False
    setbacks: int = 0
    reservation: Reservation | None = None
    claim: Place | None = None  # it is being freed for this run, and no other may take it
    claimed: float = 0
    held_up: float = 0  # seconds for which all the capacity was held by runs that may wait for this one
    held_up_since: float | None = None

    @property
    def key(self) -> Key:
        return self.run.agent, self.run.peer


@dataclass(eq=False)
class PoolState:
    runtimes: list[PooledRuntime] = field(default_factory=list)  # oldest first
    waiting: dict[WaitingRun, None] = field(default_factory=dict)
    served: dict[str, float] = field(default_factory=dict)  # when each peer last got or gave back a reservation
    last_used: dict[Key, float] = field(default_factory=dict)  # of the runtimes that have ended
    rotated: float = -math.inf  # when a run was last paused because its slice was over
    over_memory_since: float | None = None

    @property
    def memory_bytes(self) -> int:
        return sum(pooled.memory_bytes for pooled in self.runtimes)
