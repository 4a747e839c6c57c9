"""What every sandbox provides. A sandbox is a module with the functions of `Sandbox`, and `selection` picks one.

A caller describes what it wants as data and asks the sandbox where things will be, so it never needs to know which
sandbox it has.
"""

import asyncio
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from dsh_a2a.config.settings import IsolationSettings

# A sandbox with a file system of its own has these two writable folders, within `isolation.maxTmpBytes`.
TMP = "/tmp"
HOME = "/tmp/home"
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")  # it sees these folders of the host, read-only

_EXIT_SECONDS = 1


class Probe(Struct, frozen=True):
    works: bool
    reason: str = ""  # why not, and what to do


class Mount(Struct, frozen=True):
    source: Path  # on the host
    target: str  # in a sandbox that has a file system of its own
    writable: bool = False


Remount = Callable[[Sequence[Mount]], Awaitable[None]]  # puts each in the place of the mount with the same target


class SandboxSpec(Struct, frozen=True):
    program: list[str]
    env: dict[str, str]
    folder: Path  # a private folder of the host that lasts as long as the process, where the sandbox may keep files
    isolation: IsolationSettings = IsolationSettings()  # for its limits
    mounts: Sequence[Mount] = ()
    hidden: Sequence[Path] = ()  # paths of the host that must not show, except through a mount
    empty_folders: Sequence[str] = ()  # paths inside that must stay empty


class Forward(Struct, frozen=True):
    """The process must itself join this port of its loopback to the unix socket at `path`."""

    port: int
    path: str


class Endpoint(Struct, frozen=True):
    """How a process reaches an HTTP server of the host."""

    url: str
    forward: Forward | None = None


class SandboxProcess:
    """A process that leads its own process group. A sandbox that can do more for it overrides these methods."""

    has_init = False  # whether `first_pid` is an init process that starts the program, and not the program itself
    memory_folders: Sequence[str] = ()  # where the host finds the sandbox's own file systems in memory

    def __init__(self, child: asyncio.subprocess.Process) -> None:
        self.pid = self.first_pid = child.pid
        self._child = child

    def count_processes(self) -> int:
        """It is quick enough for the event loop. 0 if the sandbox cannot tell."""
        return 0

    async def wait_for_excess_processes(self) -> None:
        """Returns once the sandbox holds more than `isolation.maxProcesses`, if that is for the host to notice.

        Call it only when the program is known to run.
        """
        await asyncio.Event().wait()

    def prepare_remount(self) -> AbstractAsyncContextManager[Remount]:
        """For one later change of the mounts. Call it only when the program is known to run.

        Both steps raise `OSError` where it cannot be done. After a failed change, kill the process.
        """
        raise OSError("This sandbox has no mounts.")

    async def kill(self) -> None:
        """Returns when the process is gone. It first has a moment to exit, and to end what it has started."""
        await self._kill_after(_EXIT_SECONDS)

    async def _kill_after(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), seconds)
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            await self._child.wait()


class Sandbox(Protocol):
    def probe(self) -> Probe:
        """Whether it really starts on this machine."""

    def path_inside(self, mount: Mount) -> str:
        """Where the process finds what is mounted."""

    def listen(self, folder: Mount, name: str, port: int) -> tuple[socket.socket, Endpoint]:
        """A socket for the host to serve. It may be the file `name` in the spec's `folder`, with `port` inside."""

    async def spawn(self, spec: SandboxSpec, stdin: int, output: int) -> SandboxProcess:
        """`output` is the descriptor for both stdout and stderr. The caller must `kill` the result."""


async def start_child(
    argv: Sequence[str], spec: SandboxSpec, stdin: int, output: int, pass_fds: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *argv,
        env=spec.env,
        cwd=spec.folder,
        stdin=stdin,
        stdout=output,
        stderr=output,
        pass_fds=pass_fds,
        start_new_session=True,
    )
