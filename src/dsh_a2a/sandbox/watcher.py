"""The host's watch over each sandbox: its memory, its peer's share of the CPU, and what is left after the last task.

It needs no root and no cgroup. A process's files in /proc are read only in the watcher's own threads, and what is
decided from them is decided on the loop. A sandbox is looked at more often the nearer it is to its limit, and seldom
while it runs no command.
"""

import asyncio
import logging
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from dsh_a2a.background import until_tick
from dsh_a2a.i18n import Phrase

from . import cpu, machine, memory, processes
from .interface import SandboxProcess
from .processes import Command, ProcessTree

log = logging.getLogger(__name__)

T = TypeVar("T")
Tell = Callable[[dict[str, str]], Awaitable[None]]

LEFTOVER_SECONDS = 30
# The time between two looks at a sandbox.
_IDLE_SECONDS, _BUSY_SECONDS, _LEAST_SECONDS = 5, 0.25, 0.02
_NEW_SESSION_SECONDS = 0.04  # a new sandbox or command weighs as much as the server until it is seen
_SMOOTHING_SECONDS = 0.5  # of the figures for the CPU
_SETTLING_SECONDS = 2  # for this long after its start or a task, a sandbox is not taken to be idle
_MEASURE_SECONDS = 1  # memory is measured this often, and also whenever it could have reached the limit
_FILL_BYTES_PER_SECOND = min(machine.cpus(), 8) * (2 << 30)  # about the fastest that memory can be taken
_REST_FACTOR = 20  # after costly work on a large sandbox, the pause is this many times as long
_LEAST_MARGIN_BYTES = 256 << 20
_SMALL_BYTES = 32 << 20  # a sandbox whose commands and files hold less is never the cause of a shortage
_KILL_ROUNDS = 25
_THREADS = 8


class OverLimit(Exception):
    """Killing commands was not enough, so the whole sandbox has to end."""


class OverMemoryLimit(OverLimit):
    pass


class Usage(NamedTuple):
    memory_bytes: int
    cpu_cores: float  # in use now
    cpu_seconds: float  # since the server started


class Watcher:
    """What the watches of all sandboxes share."""

    def __init__(self) -> None:
        self.watches: dict[Watch, str] = {}  # each with its peer
        self.max_memory_bytes = 0  # of all sandboxes together; 0 for no limit
        self.growth = memory.Growth()
        self.cpu_seconds: dict[str, float] = defaultdict(float)
        self._tasks = Counter[str]()
        self._last_task: dict[str, float] = {}
        self._recent_growth, self._growth_read = 0, -math.inf
        self._threads = ThreadPoolExecutor(_THREADS, "jail-watcher")

    @asynccontextmanager
    async def task(self, peer: str) -> AsyncIterator[None]:
        """The peer has a task until the block ends."""
        if self.seconds_without_task(peer) >= _SETTLING_SECONDS:
            for watch in self.watches_of(peer):
                watch.woken.set()
        self._tasks[peer] += 1
        try:
            yield
        finally:
            self._tasks[peer] -= 1
            self._last_task[peer] = time.monotonic()

    def seconds_without_task(self, peer: str) -> float:
        return 0 if self._tasks[peer] else time.monotonic() - self._last_task.get(peer, -math.inf)

    def has_had_task(self, peer: str) -> bool:
        """The owner of the spares has not."""
        return peer in self._tasks

    def watches_of(self, peer: str) -> "list[Watch]":
        return [watch for watch, owner in self.watches.items() if owner == peer]

    def usage(self) -> dict[str, Usage]:
        """Of each peer that has had a sandbox."""
        held, cores = Counter[str](), defaultdict[str, float](float)
        for watch, peer in self.watches.items():
            held[peer] += watch.memory_bytes
            cores[peer] += watch.cpu_cores
        return {peer: Usage(held[peer], cores[peer], seconds) for peer, seconds in self.cpu_seconds.items()}

    def recent_growth(self) -> int:
        """The watches that wake together share one reading."""
        if (now := time.monotonic()) - self._growth_read > _LEAST_SECONDS:
            self._recent_growth, self._growth_read = self.growth.total(), now
        return self._recent_growth

    def memory_room(self) -> float:
        """What all sandboxes together may still take. The margin leaves time to end idle ones, which costs no work."""
        if not (limit := self.max_memory_bytes):
            return math.inf
        return limit + max(limit // 4, _LEAST_MARGIN_BYTES) - sum(watch.memory_bytes for watch in self.watches)

    def largest(self) -> "Watch | None":
        """The sandbox whose commands and files hold most, of the peer whose sandboxes do."""
        held = {watch: size for watch in self.watches if (size := watch.added_bytes) >= _SMALL_BYTES}
        by_peer = Counter[str]()
        for watch, size in held.items():
            by_peer[self.watches[watch]] += size
        return max(held, key=lambda watch: (by_peer[self.watches[watch]], held[watch]), default=None)

    def yields(self, peer: str) -> bool:
        """Whether it is busy while a quiet peer has a sandbox. One that this would starve is no longer busy."""
        cores = defaultdict[str, float](float)
        for watch, owner in self.watches.items():
            cores[owner] += watch.cpu_cores
        quiet = (owner for owner, used in cores.items() if used <= cpu.BUSY_CORES)
        return cores[peer] > cpu.BUSY_CORES and any(map(self.has_had_task, quiet))

    def cores_of(self, peer: str, cores: Sequence[int]) -> Sequence[int]:
        wanted = defaultdict[str, float](float)
        for watch, owner in self.watches.items():
            wanted[owner] += watch.wanted_cores
        # Each session that has not been lowered yet weighs as much as the server.
        is_crowded = sum(watch.sessions_to_set for watch in self.watches) > len(cores)
        return cpu.cores_of(peer, wanted, cores, keep_one_free=is_crowded)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


WATCHER = Watcher()  # there is one, as there is one machine to share


def _is_from_shell(command: Command) -> bool:
    return not command.is_helper


class Watch:
    """One sandbox. The figures are those of the last look."""

    def __init__(self, child: SandboxProcess, max_memory_bytes: int | None, mark: str, tell: Tell) -> None:
        """Before commands are killed, `tell` gets what to say, by the value that the variable `mark` has in them."""
        self.tree = ProcessTree()
        self.cpu_cores = self.wanted_cores = 0.0
        self.running_threads = self.running_sessions = self.sessions_to_set = 0
        self.woken = asyncio.Event()
        self._child, self._mark, self._tell = child, mark, tell
        self._limit = (default_memory_limit() if max_memory_bytes is None else max_memory_bytes) or math.inf
        self._memory = memory.Memory()
        self._growth = self._growth_when_measured = 0
        self._shared_room = math.inf
        self._measure_due = self._look_cost = self._cpu_seconds = 0.0
        self._looked = time.monotonic()
        self._killed: set[tuple[int, int]] = set()
        self._is_confined = self._yields = False

    @property
    def memory_bytes(self) -> int:
        return self._memory.total

    @property
    def added_bytes(self) -> int:
        """What its commands and files hold."""
        return self._memory.total - sum(self._memory.by_pid.get(process.pid, 0) for process in self.tree.own)

    async def run(self, peer: str) -> None:
        """Ends only when cancelled, or by raising `OverLimit`."""
        began = time.monotonic()
        WATCHER.watches[self] = peer
        self.cpu_cores = 0 if WATCHER.has_had_task(peer) else 1  # a spare's boot yields from the start
        try:
            while True:
                self.woken.clear()
                self._yields = WATCHER.yields(peer)
                self._count_cpu(peer, await WATCHER.in_thread(partial(self._look, WATCHER.watches_of(peer))))
                self._shared_room = WATCHER.memory_room()
                if self.memory_bytes > self._limit:
                    await self._keep_own_limit(peer)
                elif self._shared_room < 0 and WATCHER.largest() is self:
                    await self._keep_shared_limit(peer)
                if self.tree.commands or self._is_confined:
                    await self._share_cores(peer)
                await self._kill_leftovers(peer)
                await self._wait(peer, has_settled=time.monotonic() - began >= _SETTLING_SECONDS)
        finally:
            del WATCHER.watches[self]

    async def kill_commands(
        self, reason: str, chosen: Callable[[Command], bool] = _is_from_shell, *, wait: bool = True
    ) -> bool:
        """With `wait` they get a moment to go. False if they start new processes faster than those are killed."""
        has_new = False
        for attempt in range(_KILL_ROUNDS):
            tree = await WATCHER.in_thread(self._scan)
            commands = list(filter(chosen, tree.commands))
            has_new = not all(map(self._is_dying, commands))
            if not has_new and not (wait and commands):
                return True
            if attempt == 0:
                await self._announce(commands, reason)
            doomed = [process for command in commands for process in command.processes]
            self._killed |= {(process.pid, process.started) for process in doomed}
            await WATCHER.in_thread(partial(processes.kill, doomed))
            await asyncio.sleep(_LEAST_SECONDS if attempt else 0)
        return not has_new

    async def _announce(self, commands: list[Command], reason: str) -> None:
        names = defaultdict[str, set[str]](set)
        marks = await WATCHER.in_thread(
            lambda: [processes.variable(command.processes[0], self._mark)[:100] for command in commands]
        )
        for command, mark in zip(commands, marks, strict=True):
            names[mark].add(max(command.processes, key=lambda each: self._memory.by_pid.get(each.pid, 0)).name)
        listed = {mark: ", ".join(sorted(named)[:10]) for mark, named in names.items()}
        await self._tell({mark: f"[The host killed a command ({what}). {reason}]" for mark, what in listed.items()})

    def _scan(self) -> ProcessTree:
        return processes.scan(self._child.first_pid, root_is_init=self._child.has_init)

    def _look(self, of_peer: "list[Watch]") -> ProcessTree:
        began = time.thread_time()
        tree = self._scan()
        self._lower_priority(tree, of_peer)
        self._growth = WATCHER.growth.total()
        self._look_cost = time.thread_time() - began
        if time.monotonic() >= self._measure_due or self._headroom(tree) < 0:
            before = self.memory_bytes
            self._measure(tree)
            if self.memory_bytes > min(self._limit, before + max(0, self._shared_room)):
                # A process that exits during a measurement leaves its shared pages to be counted again.
                self._measure(tree := self._scan())
        return tree

    def _lower_priority(self, tree: ProcessTree, of_peer: "list[Watch]") -> None:
        counts = [(process, processes.running_threads(process)) for process in tree.of_commands]
        running = [process for process, count in counts if count]
        self.running_threads = sum(count for _, count in counts)
        self.running_sessions = len({process.session for process in running})
        nice = cpu.nice_for(sum(watch.running_sessions for watch in of_peer), yields=self._yields)
        self.sessions_to_set = cpu.set_sessions([*running, *tree.own[-1:]], nice)
        if self._yields:
            cpu.set_sessions(tree.of_commands, nice)
        cpu.lower_threads(tree.every, cpu.nice_for(1))
        cpu.lower_threads(running, cpu.nice_for(sum(watch.running_threads for watch in of_peer)))

    def _measure(self, tree: ProcessTree) -> None:
        began, self._growth_when_measured = time.thread_time(), self._growth
        self._memory = memory.measure(tree, self._child.memory_folders)
        self._measure_due = time.monotonic() + max(_MEASURE_SECONDS, _REST_FACTOR * (time.thread_time() - began))

    def _headroom(self, tree: ProcessTree) -> float:
        """What is left of the limits, even if all the machine's growth since the measurement was this sandbox's."""
        room = min(self._limit - self.memory_bytes, self._shared_room if tree.commands else math.inf)
        return room - (self._growth - self._growth_when_measured)

    async def _wait(self, peer: str, *, has_settled: bool) -> None:
        is_idle = has_settled and WATCHER.seconds_without_task(peer) >= _SETTLING_SECONDS
        if is_idle and not any(map(_is_from_shell, self.tree.commands)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self.woken.wait()
            return
        is_busy, due = self.cpu_cores > cpu.BUSY_CORES, self._seconds_until_full()
        if (self._yields and is_busy) or self.sessions_to_set or not (has_settled or self.tree.has_program):
            due = min(due, _NEW_SESSION_SECONDS)
        pause = max(due, _LEAST_SECONDS, _REST_FACTOR * self._look_cost)
        if has_settled and pause >= _BUSY_SECONDS and not (self.tree.commands or is_busy or self._yields):
            await self._wait_for_change()
        else:
            await asyncio.sleep(min(pause, _BUSY_SECONDS))

    async def _wait_for_change(self) -> None:
        """Most of a task is a wait for the model. Three cheap figures then show whether a look could find anything."""
        used = self._own_cpu_clock()
        for _ in range(round(_IDLE_SECONDS / _BUSY_SECONDS)):
            await asyncio.sleep(until_tick(_BUSY_SECONDS))
            self._growth = max(self._growth, WATCHER.recent_growth())
            if self._child.count_processes() != len(self.tree.own) or self._seconds_until_full() < _BUSY_SECONDS:
                return
            before, used = used, self._own_cpu_clock()
            if used - before > cpu.BUSY_CORES * _BUSY_SECONDS:
                return

    def _own_cpu_clock(self) -> float:
        return sum(map(processes.cpu_clock, self.tree.own[-1:]))

    def _seconds_until_full(self) -> float:
        return self._headroom(self.tree) / _FILL_BYTES_PER_SECOND

    def _count_cpu(self, peer: str, tree: ProcessTree) -> None:
        now, seconds = time.monotonic(), sum(process.cpu_seconds for process in tree.every)
        elapsed = now - self._looked
        # The sum falls when a process ends and nobody waits for it.
        used = max(0, seconds - self._cpu_seconds)
        WATCHER.cpu_seconds[peer] += used
        kept = math.exp(-elapsed / _SMOOTHING_SECONDS)
        self.cpu_cores = kept * self.cpu_cores + (1 - kept) * used / max(elapsed, _LEAST_SECONDS)
        waiting = self.running_threads + sum(process.state == "R" for process in tree.own)
        self.wanted_cores = max(self.cpu_cores, waiting, kept * self.wanted_cores)
        self.tree, self._looked, self._cpu_seconds = tree, now, seconds
        self._killed &= {(process.pid, process.started) for process in tree.every}

    async def _share_cores(self, peer: str) -> None:
        every_core = sorted(os.sched_getaffinity(0))
        cores = WATCHER.cores_of(peer, every_core)
        was_confined, self._is_confined = self._is_confined, len(cores) < len(every_core)
        if was_confined or self._is_confined:
            await WATCHER.in_thread(partial(cpu.confine, self.tree.every, cores))

    async def _keep_own_limit(self, peer: str) -> None:
        why = Phrase(
            "memory.overOwn",
            "{held}, over its limit of {limit} (isolation.maxMemoryBytes)",
            held=_mib(self.memory_bytes),
            limit=_mib(self._limit),
        )
        if not await self._free_memory(peer, self.memory_bytes - self._limit, why):
            self._memory = await WATCHER.in_thread(self._measure_without_commands)
            if self.memory_bytes > self._limit:
                raise OverMemoryLimit(
                    Phrase("memory.stillOver", "The jail held {why}, and killing its commands was not enough.", why=why)
                )

    async def _keep_shared_limit(self, peer: str) -> None:
        together = Phrase(
            "memory.together",
            "all sandboxes together were over {limit} (maxRuntimeMemoryBytes)",
            limit=_mib(WATCHER.max_memory_bytes),
        )
        why = Phrase(
            "memory.overShared",
            "{held} while {together}, and its caller held most",
            held=_mib(self.memory_bytes),
            together=together,
        )
        await self._free_memory(peer, -self._shared_room, why)

    async def _free_memory(self, peer: str, excess: float, why: str) -> bool:
        """Kills the largest commands, and says whether they held `excess`. The next look measures again."""
        held, self._measure_due = self._memory, 0
        if not self.tree.commands:
            raise OverMemoryLimit(
                Phrase("memory.noCommand", "The jail held {why}, with no command left to kill.", why=why)
            )
        doomed = set[int]()
        # Those that are dying already come first, so that no other is killed for what they have yet to give back.
        for command in sorted(self.tree.commands, key=lambda each: (self._is_dying(each), held.of(each)), reverse=True):
            if excess > 0 and not self._is_dying(command):
                doomed.update(process.pid for process in command.processes)
            excess -= held.of(command)
        if doomed:
            log.warning("A jail's command was killed for memory.", extra={"peer": peer, "reason": f"It held {why}."})
            reason = f"The sandbox held {why}. Files in /tmp and /dev/shm count. Do the work with less memory."
            # While this waits nothing is measured, so it waits only if the runtime's end depends on it.
            await self.kill_commands(
                reason, lambda command: any(each.pid in doomed for each in command.processes), wait=excess > 0
            )
        return excess <= 0

    def _measure_without_commands(self) -> memory.Memory:
        return memory.measure(ProcessTree(self.tree.own, has_program=True), self._child.memory_folders)

    def _is_dying(self, command: Command) -> bool:
        return all((process.pid, process.started) in self._killed for process in command.processes)

    async def _kill_leftovers(self, peer: str) -> None:
        def is_left(command: Command) -> bool:
            """It is asked again in each round, as a task may begin meanwhile."""
            return _is_from_shell(command) and WATCHER.seconds_without_task(peer) >= LEFTOVER_SECONDS

        reason = f"It was still running {LEFTOVER_SECONDS} s after your last task had ended."
        if any(map(is_left, self.tree.commands)) and not await self.kill_commands(reason, is_left):
            raise OverLimit(
                Phrase(
                    "runtime.leftovers",
                    "Processes were left in the jail after its last task, and they could not be killed.",
                )
            )


def _mib(size: float) -> str:
    return f"{int(size) >> 20:,} MiB"


def default_memory_limit() -> int:
    """A quarter of the machine, and on a small one up to a third: a build should fit, and so should other peers."""
    total = machine.memory_bytes()
    return max(total // 4, min(total // 3, 2 << 30))
