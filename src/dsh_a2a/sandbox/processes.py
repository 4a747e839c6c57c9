"""A sandbox's processes, as the host's /proc shows them. Every function here blocks, so call it in a thread.

A process can end at any moment, so one that cannot be read is taken to be gone. The cost follows the size of the
sandbox, and not the number of processes on the machine.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from msgspec import Struct

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SHELL_CPU_SECONDS = 0.1  # a shell that only starts commands has used less


class ProcessInfo(Struct):
    pid: int
    name: str
    state: str
    parent: int
    session: int
    has_terminal: bool
    nice: int
    started: int  # with `pid`, this names one process for good
    cpu_seconds: float  # with that of the children that it has waited for
    threads: list[int]

    @property
    def is_alive(self) -> bool:
        return self.state not in "ZX" or len(self.threads) > 1

    @property
    def folder(self) -> str:
        """Once the first thread has exited, only the others show the process's memory and files."""
        return f"/proc/{self.threads[-1] if self.state == 'Z' else self.pid}"


class Command(Struct):
    """A process that the program started, with all that has come of it."""

    processes: list[ProcessInfo]
    is_helper: bool  # the program keeps it: a plugin's server in its own session, or a terminal's waiting shell


class ProcessTree(Struct):
    own: list[ProcessInfo] = []  # the sandbox's first process, if it has one, and then the program
    commands: list[Command] = []
    has_program: bool = False

    @property
    def of_commands(self) -> list[ProcessInfo]:
        return [process for command in self.commands for process in command.processes]

    @property
    def every(self) -> list[ProcessInfo]:
        return self.own + self.of_commands


def read(path: str, limit: int = 1 << 26) -> bytes:
    """Empty if the file cannot be read."""
    pieces = []
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while limit > 0 and (piece := os.read(descriptor, 1 << 16)):
                pieces.append(piece)
                limit -= len(piece)
        finally:
            os.close(descriptor)
    return b"".join(pieces)


def numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def describe(pid: int) -> ProcessInfo | None:
    # The fields are those of proc_pid_stat(5). A name can hold any character.
    head, _, tail = read(f"/proc/{pid}/stat").decode(errors="replace").rpartition(") ")
    if not (fields := tail.split()):
        return None
    return ProcessInfo(
        pid=pid,
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        session=int(fields[3]),
        has_terminal=fields[4] != "0",
        nice=int(fields[16]),
        started=int(fields[19]),
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        threads=(int(fields[17]) > 1 and numbers_in(f"/proc/{pid}/task")) or [pid],
    )


def scan(root: int, *, root_is_init: bool) -> ProcessTree:
    """`root` is the program, or an init process that has started it and adopts every orphan."""
    if not (first := describe(root)):
        return ProcessTree()
    children_of = _listed_children if _kernel_lists_children() else _searched_children()
    own, tops = [first], children_of(first)
    if root_is_init:
        if not tops:
            return ProcessTree(own)
        own.append(program := min(tops, key=lambda process: process.started))
        tops = children_of(program) + [process for process in tops if process is not program]
    commands: dict[int, Command] = {}
    seen = {process.pid for process in own}
    for top in tops:
        if top.parent == own[-1].pid and _is_waiting_shell(top):
            commands[-top.pid] = Command([top], is_helper=True)
            tops += children_of(top)
            continue
        shares_session = top.session == own[-1].session
        is_helper = shares_session and top.parent == own[-1].pid
        command = commands.setdefault(top.pid if shares_session else top.session, Command([], is_helper))
        waiting = [top]
        while waiting:
            if (process := waiting.pop()).pid not in seen:
                seen.add(process.pid)
                command.processes.append(process)
                waiting += children_of(process)
    return ProcessTree(own, [each for each in commands.values() if any(one.is_alive for one in each.processes)], True)


def _is_waiting_shell(process: ProcessInfo) -> bool:
    """Its state alone does not tell, since it wakes whenever a child ends."""
    return process.has_terminal and (process.state == "S" or cpu_clock(process) < _SHELL_CPU_SECONDS)


def running_threads(process: ProcessInfo) -> int:
    """Those that are on a core or wait for one."""
    if len(process.threads) == 1:
        return int(process.state == "R")
    stats = (read(f"/proc/{process.pid}/task/{thread}/stat") for thread in process.threads)
    return sum(stat.rpartition(b") ")[2].startswith(b"R") for stat in stats)


def cpu_clock(process: ProcessInfo) -> float:
    """The seconds that its own threads have used by now. Unlike the other functions here, it never blocks."""
    try:
        return time.clock_gettime(~process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives on Linux
    except OSError:
        return 0


def variable(process: ProcessInfo, name: str) -> str:
    """Its value in the environment that the process began with."""
    environment = b"\0" + read(f"{process.folder}/environ", 1 << 20)
    return environment.partition(f"\0{name}=".encode())[2].partition(b"\0")[0].decode(errors="replace")


def kill(processes: Iterable[ProcessInfo]) -> None:
    for process in processes:
        # Its number may have gone to another process since it was seen.
        if (now := describe(process.pid)) and now.started == process.started:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process.pid, signal.SIGKILL)


@cache
def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _listed_children(process: ProcessInfo) -> list[ProcessInfo]:
    pids = b" ".join(read(f"/proc/{process.pid}/task/{thread}/children") for thread in process.threads).split()
    return [child for pid in pids if (child := describe(int(pid)))]


def _searched_children() -> Callable[[ProcessInfo], list[ProcessInfo]]:
    by_parent: dict[int, list[ProcessInfo]] = {}
    for process in filter(None, map(describe, numbers_in("/proc"))):
        by_parent.setdefault(process.parent, []).append(process)
    return lambda process: by_parent.get(process.pid, [])
