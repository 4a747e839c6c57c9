"""One DSH process. When its block ends it is gone, and so is everything else in its jail.

Its standard streams are socket pairs, which unlike pipes cannot be opened again through /proc.
"""

import asyncio
import json
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.sandbox import bubblewrap

from .launch import Launch

_LOG_BYTES = 4096
_EXIT_SECONDS = 1
_KILL_SECONDS = 10
_COUNT_SECONDS = 0.1


class _OutputTail(asyncio.Protocol):
    tail = b""

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_LOG_BYTES:]


class Process:
    def __init__(self, child: asyncio.subprocess.Process, bridge: Bridge, log: _OutputTail) -> None:
        self.pid = child.pid
        self.bridge = bridge
        self._child, self._log = child, log
        self._init: int | None = None  # the jail's first process

    @property
    def output(self) -> str:
        """The end of what DSH has printed."""
        return self._log.tail.decode(errors="replace").strip()

    async def bound_processes(self, limit: int) -> None:
        """Raises `BridgeLost` past the limit. The kernel applies its own to every user but root."""
        # Until the jail is built, its first process still sees the host's /proc.
        await self.bridge.ready.wait()
        while self._init and bubblewrap.count_processes(self._init) <= limit:
            await asyncio.sleep(_COUNT_SECONDS)
        raise BridgeLost(f"The jail went over isolation.maxProcesses ({limit}).")

    async def _end(self) -> None:
        if self._init and self._child.returncode is None:
            # bubblewrap outlives its first process, which in turn outlives all the others.
            with suppress(ProcessLookupError):
                os.kill(self._init, signal.SIGKILL)
        # Outside a jail, DSH ends its own commands as it exits, which it does when the bridge closes.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), _KILL_SECONDS if self._init else _EXIT_SECONDS)
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            await self._child.wait()


@asynccontextmanager
async def spawn(spec: RuntimeSpec, launch: Launch, folder: Path) -> AsyncIterator[Process]:
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        with _Pairs(3) as ((bridge_end, stdin), (log_end, stdout), (info_end, info)):
            reader, writer = await asyncio.open_connection(sock=bridge_end, limit=messages.MAX_LINE_BYTES)
            stack.callback(writer.close)
            transport, log = await loop.create_connection(_OutputTail, sock=log_end)
            stack.callback(transport.close)
            info_reader, info_writer = await asyncio.open_connection(sock=info_end)
            stack.callback(info_writer.close)
            options = [*launch.mounts, "--info-fd", str(info.fileno())]
            argv = bubblewrap.command(spec.isolation, options, launch.private, launch.program)
            # --die-with-parent follows the thread that spawns, so this must stay on the event loop's.
            child = await asyncio.create_subprocess_exec(
                *(argv if spec.jailed else launch.program),
                env=launch.env,
                cwd=folder,
                stdin=stdin.fileno(),
                stdout=stdout.fileno(),
                stderr=stdout.fileno(),
                pass_fds=[info.fileno()] if spec.jailed else [],
                start_new_session=True,
            )
        process = Process(child, Bridge(reader, writer), log)
        stack.push_async_callback(process._end)
        stack.callback(process.bridge.close, BridgeLost("The runtime was stopped."))
        if report := await info_reader.read():
            process._init = json.loads(report)["child-pid"]
        yield process


class _Pairs:
    """Socket pairs, whose far ends are closed when the block ends."""

    def __init__(self, count: int) -> None:
        self._pairs = [socket.socketpair() for _ in range(count)]

    def __enter__(self) -> list[tuple[socket.socket, socket.socket]]:
        return self._pairs

    def __exit__(self, *_: object) -> None:
        for _near, far in self._pairs:
            far.close()
