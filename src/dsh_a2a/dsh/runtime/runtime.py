"""One DSH process with its relay and proxy. One coroutine owns them all, from boot to cleanup."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost
from dsh_a2a.dsh.model.relay import Relay, RelayDeps
from dsh_a2a.dsh.profile.install import DshInstall, InstallError
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.interfaces import Tool
from dsh_a2a.sandbox import proxy

from . import launch, session_files
from .process import Process, spawn
from .temp_folder import temp_folder

log = logging.getLogger(__name__)

_BOOT_SECONDS = 60


class Runtime:
    def __init__(
        self, spec: RuntimeSpec, relay_deps: RelayDeps, installed: Callable[[], Awaitable[DshInstall]]
    ) -> None:
        self.spec = spec
        self.relay = Relay(relay_deps, spec)
        self.tools: list[Tool] = []  # the host's tools that DSH has been given
        self.used_tools = False  # until then nothing can have been left running
        self.memory_bytes = 0  # of the whole jail, as last measured
        self.lost: BridgeLost | None = None
        self._relay_deps, self._installed = relay_deps, installed
        self._process: Process | None = None
        self._settled = asyncio.Event()  # booted, or failed to
        self._stopping = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def bridge(self) -> Bridge:
        """Waits for the boot. Raises `BridgeLost` with a reason for the operator."""
        await self._settled.wait()
        if self.lost:
            raise self.lost
        assert self._process
        return self._process.bridge

    def stop(self) -> None:
        """Makes `live` end the process and return."""
        self.lost = self.lost or BridgeLost("The runtime was stopped.")
        self._stopping.set()
        self._settled.set()

    async def live(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                installed = await self._installed()
                if not self.lost:
                    await self._watch(await self._start(stack, installed))
            except (BridgeLost, ConfigError, InstallError, OSError) as error:
                self._fail(error)
            except Exception as error:
                log.exception("A DSH runtime met an unexpected error.", extra={"agent": self.spec.agent})
                self._fail(error)
            finally:
                self.stop()

    def _fail(self, error: Exception) -> None:
        if self.lost:
            return
        process = self._process
        # Once tools have run, what DSH prints may be a peer's.
        output = process.output if process and not process.bridge.ready.is_set() else ""
        self.lost = BridgeLost(f"{error} {output}".strip())
        if process:
            process.bridge.close(self.lost)
        extra = {"agent": self.spec.agent, "peer": self.spec.peer, "reason": str(self.lost)}
        log.error("A DSH runtime failed.", extra=extra)

    async def _start(self, stack: AsyncExitStack, installed: DshInstall) -> Process:
        spec, config = self.spec, self._relay_deps.config
        folder = stack.enter_context(temp_folder())
        listener, relay = launch.listen_for_relay(spec, folder)
        await stack.enter_async_context(self.relay.serve(listener))
        proxy_endpoint = None
        if spec.uses_proxy:
            listener, proxy_endpoint = launch.listen_for_proxy(spec, folder)
            await stack.enter_async_context(proxy.serve(listener, spec.isolation.allow_hosts))
        settings, host = config.current().settings, launch.HostServers(relay, self.relay.key, proxy_endpoint)
        prepared = await asyncio.to_thread(launch.prepare, config.home, settings, installed, spec, folder, host)
        if spec.workspace:
            data = session_files.data_folder(config.home, spec.agent, spec.peer)
            await asyncio.to_thread(session_files.note_workspace, data, spec.isolation, spec.peer)
        self._process = await stack.enter_async_context(spawn(spec.sandbox, prepared))
        return self._process

    async def _watch(self, process: Process) -> None:
        """Returns when told to stop, and raises `BridgeLost` when the process fails."""
        monitors = [process.bridge.read(), process.bridge.ping(), self._boot(process)]
        monitors.append(process.watch_process_count(self.spec.isolation.max_processes))
        tasks = [asyncio.create_task(monitor) for monitor in (*monitors, self._stopping.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _boot(self, process: Process) -> None:
        try:
            await asyncio.wait_for(process.bridge.ready.wait(), _BOOT_SECONDS)
        except TimeoutError:
            raise BridgeLost(f"DSH was not ready within {_BOOT_SECONDS} s.") from None
        self._settled.set()
        await self._stopping.wait()
