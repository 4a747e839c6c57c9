"""One DSH process. When its block ends it is gone, and so is everything else in its sandbox.

Its standard streams are socket pairs, which unlike pipes cannot be opened again through /proc.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost
from dsh_a2a.sandbox.interface import Sandbox, SandboxProcess, SandboxSpec

_LOG_BYTES = 4096


class _OutputTail(asyncio.Protocol):
    tail = b""

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_LOG_BYTES:]


class Process:
    def __init__(self, child: SandboxProcess, bridge: Bridge, log: _OutputTail) -> None:
        self.pid = child.pid
        self.bridge = bridge
        self._child, self._log = child, log

    @property
    def output(self) -> str:
        """The end of what DSH has printed."""
        return self._log.tail.decode(errors="replace").strip()

    async def watch_process_count(self, limit: int) -> None:
        """Raises `BridgeLost` when the sandbox reports that it is over its `limit`."""
        await self.bridge.ready.wait()
        await self._child.wait_for_excess_processes()
        raise BridgeLost(f"The jail went over isolation.maxProcesses ({limit}).")


@asynccontextmanager
async def spawn(sandbox: Sandbox, spec: SandboxSpec) -> AsyncIterator[Process]:
    (bridge_end, stdin), (log_end, output) = socket.socketpair(), socket.socketpair()
    async with AsyncExitStack() as stack:
        with stdin, output:
            reader, writer = await asyncio.open_connection(sock=bridge_end, limit=messages.MAX_LINE_BYTES)
            stack.callback(writer.close)
            transport, log = await asyncio.get_running_loop().create_connection(_OutputTail, sock=log_end)
            stack.callback(transport.close)
            child = await sandbox.spawn(spec, stdin.fileno(), output.fileno())
        stack.push_async_callback(child.kill)
        process = Process(child, Bridge(reader, writer), log)
        # This comes before the kill. DSH exits when its bridge closes, and ends its own commands as it does.
        stack.callback(process.bridge.close, BridgeLost("The runtime was stopped."))
        yield process
