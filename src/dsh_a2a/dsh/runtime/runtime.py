"""One DSH process with its relay and proxy. One coroutine owns them all, from boot to cleanup."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from dsh_a2a.byte_semaphore import ByteSemaphore
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost
from dsh_a2a.dsh.model.relay import Relay, RelayDeps
from dsh_a2a.dsh.profile.install import DshInstall, InstallError
from dsh_a2a.dsh.services.gateway import Gateway
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.interfaces import Tool
from dsh_a2a.sandbox import proxy

from . import instance
from .instance import Instance
from .process import STOPPED, Process
from .spare import Spare
from .temp_folder import temp_folder

log = logging.getLogger(__name__)

PROMPT_BYTES = 8 << 20  # of large prompts that DSH has yet to take


class Runtime:
    def __init__(
        self,
        spec: RuntimeSpec,
        relay_deps: RelayDeps,
        installed: Callable[[], Awaitable[DshInstall]],
        spare: Spare | None = None,
    ) -> None:
        """It takes over the process of `spare`, or boots one if that fails."""
        self.spec = spec
        self.relay = Relay(relay_deps, spec)
        self.room_for_prompts = ByteSemaphore(lambda: PROMPT_BYTES)
        self.tools: list[Tool] = []  # the host's tools that DSH has been given
        self.used_tools = False  # until then nothing can have been left running
        self.lost: BridgeLost | None = None
        self._relay_deps, self._installed, self._spare = relay_deps, installed, spare
        self._process: Process | None = None
        self._settled = asyncio.Event()  # booted, or failed to
        self._stopping = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def pids(self) -> list[int]:
        """The host's ids for all the processes in the jail, as last seen."""
        return [process.pid for process in self._process.watch.tree.every] if self._process else []

    @property
    def memory_bytes(self) -> int:
        """Of the whole jail, as last measured."""
        return self._process.watch.memory_bytes if self._process else 0

    async def kill_commands(self, reason: str) -> None:
        """Returns when they are gone. The model is told `reason` at its next step."""
        if self._process and not self.lost and not await self._process.watch.kill_commands(reason):
            self.abort(Phrase("runtime.unkillable", "The jail's commands could not be killed."))

    def abort(self, reason: str) -> None:
        """Ends the process under the runs that use it, which take it as a crash."""
        self._fail(BridgeLost(reason))
        self.stop()

    async def bridge(self) -> Bridge:
        """Waits for the boot. Raises `BridgeLost` with a reason for the operator."""
        await self._settled.wait()
        if self.lost:
            raise self.lost
        assert self._process
        return self._process.bridge

    def stop(self) -> None:
        """Makes `live` end the process and return."""
        self.lost = self.lost or BridgeLost(STOPPED)
        if self._spare:
            self._spare.stop()
        self._stopping.set()
        self._settled.set()

    async def live(self) -> None:
        async with AsyncExitStack() as stack:
            servers = await stack.enter_async_context(AsyncExitStack())  # they close after the process has gone
            try:
                if started := await self._start(stack):
                    self._process = started.process
                    await self._serve(servers, started)
                    await started.supervise(self.spec.peer, self._announce_boot, self._stopping)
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
        kind = type(error) if isinstance(error, BridgeLost) else BridgeLost
        self.lost = kind(joined([phrase_of(error), output]))
        if process:
            process.bridge.close(self.lost)
        extra = {"agent": self.spec.agent, "peer": self.spec.peer, "reason": str(self.lost)}
        log.error("A DSH runtime failed.", extra=extra)

    async def _start(self, stack: AsyncExitStack) -> Instance | None:
        """None if the runtime has been stopped meanwhile."""
        if self._spare:
            stack.push_async_callback(self._spare.close)
            if not self.lost and (given := await self._spare.give(self.spec)):
                self.relay.key = given.relay_key
                return given
        installed = await self._installed()
        if self.lost:
            return None
        folder = stack.enter_context(temp_folder())
        return await instance.start(stack, self._relay_deps.config, installed, self.spec, folder, self.relay.key)

    async def _serve(self, stack: AsyncExitStack, started: Instance) -> None:
        """Each server closes the socket that it is given, and so gets a copy."""
        await stack.enter_async_context(self.relay.serve(started.relay_listener.dup()))
        if listener := started.proxy_listener:
            spec, deps = self.spec, self._relay_deps
            services = Gateway(deps.config, deps.session, spec.agent, spec.peer)
            await stack.enter_async_context(
                proxy.serve(listener.dup(), spec.isolation.allow_hosts, services, spec.peer)
            )

    async def _announce_boot(self) -> None:
        self._settled.set()
        await self._stopping.wait()
