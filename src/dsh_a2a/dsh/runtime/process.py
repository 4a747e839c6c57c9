"""One DSH process. When its block ends it is gone, and so is everything else in its sandbox.

Its standard streams are socket pairs, which unlike pipes cannot be opened again through /proc.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from dsh_a2a.config.settings import IsolationSettings
from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, BridgeRefused
from dsh_a2a.i18n import Phrase, phrase_of
from dsh_a2a.sandbox.interface import Sandbox, SandboxProcess, SandboxSpec
from dsh_a2a.sandbox.watcher import OverLimit, OverMemoryLimit, Watch

STOPPED = Phrase("runtime.stopped", "The runtime was stopped.")

_LOG_BYTES = 4096
_SESSION_VARIABLE = "DSH_SESSION_ID"  # DSH sets it for each command
_NOTIFY_SECONDS = 0.02


class OverMemory(BridgeLost):
    NOTICE = Phrase(
        "runtime.overMemory",
        "The sandbox was ended for holding too much memory (isolation.maxMemoryBytes, or maxRuntimeMemoryBytes "
        "for all sandboxes together). Files in /tmp count.",
    )


class _OutputTail(asyncio.Protocol):
    tail = b""

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_LOG_BYTES:]


class Process:
    def __init__(self, child: SandboxProcess, bridge: Bridge, log: _OutputTail, isolation: IsolationSettings) -> None:
        self.pid = child.pid
        self.bridge = bridge
        self.prepare_remount = child.prepare_remount
        self.watch = Watch(child, isolation.max_memory_bytes, _SESSION_VARIABLE, self._notify)
        self._child, self._log = child, log

    @property
    def output(self) -> str:
        """The end of what DSH has printed."""
        return self._log.tail.decode(errors="replace").strip()

    async def watch_process_count(self, limit: int) -> None:
        """Raises `BridgeLost` when the sandbox reports that it is over its `limit`."""
        await self.bridge.ready.wait()
        await self._child.wait_for_excess_processes()
        raise BridgeLost(
            Phrase("runtime.overProcesses", "The jail went over isolation.maxProcesses ({limit}).", limit=limit)
        )

    async def watch_resources(self, peer: str) -> None:
        """Raises `BridgeLost` when killing commands does not keep the sandbox within its limits."""
        try:
            await self.watch.run(peer)
        except OverLimit as error:
            raise (OverMemory if isinstance(error, OverMemoryLimit) else BridgeLost)(phrase_of(error)) from None

    async def _notify(self, by_session: dict[str, str]) -> None:
        # The call is sent at once, and a kill must not wait for a busy DSH to answer it.
        with suppress(BridgeLost, BridgeRefused, TimeoutError):
            async with asyncio.timeout(_NOTIFY_SECONDS):
                await self.bridge.call("notify", bySession=by_session)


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
        process = Process(child, Bridge(reader, writer), log, spec.isolation)
        # This comes before the kill. DSH exits when its bridge closes, and ends its own commands as it does.
        stack.callback(process.bridge.close, BridgeLost(STOPPED))
        yield process
