"""One DSH process with its own folder and its sockets to the host, as both a runtime and a spare begin."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import Struct

from dsh_a2a import fairness
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.bridge.connection import BridgeLost
from dsh_a2a.dsh.profile.install import DshInstall
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.i18n import Phrase

from . import launch
from .process import Process, spawn

_BOOT_SECONDS = 60


class Instance(Struct):
    """Its listeners are not served until its owner serves them."""

    spec: RuntimeSpec
    process: Process
    relay_key: str
    relay_listener: socket.socket
    proxy_listener: socket.socket | None

    async def supervise(self, peer: str, work: Callable[[], Awaitable[object]], until: asyncio.Event) -> None:
        """Runs `work` once DSH has booted. Returns when it ends or `until` is set.

        Raises `BridgeLost` when the process fails. Afterwards somebody else may supervise it.
        """

        async def boot_and_work() -> None:
            try:
                await asyncio.wait_for(process.bridge.ready.wait(), _BOOT_SECONDS)
            except TimeoutError:
                raise BridgeLost(
                    Phrase("runtime.slowBoot", "DSH was not ready within {seconds} s.", seconds=_BOOT_SECONDS)
                ) from None
            await work()

        process = self.process
        # The pings are no job of the peer's, so they never wait for its turn.
        reading = fairness.run(peer or "", process.bridge.read())
        monitors = [reading, process.bridge.ping(), boot_and_work(), process.watch_resources(peer)]
        monitors.append(process.watch_process_count(self.spec.isolation.max_processes))
        tasks = [asyncio.create_task(monitor) for monitor in (*monitors, until.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def start(
    stack: AsyncExitStack, config: Config, installed: DshInstall, spec: RuntimeSpec, folder: Path, relay_key: str
) -> Instance:
    """It lasts until `stack` closes. Raises `ConfigError` or `OSError`."""
    relay_listener, relay = launch.listen_for_relay(spec, folder)
    stack.enter_context(relay_listener)
    host, proxy_listener = launch.HostServers(relay, relay_key), None
    if spec.uses_proxy:
        proxy_listener, host.proxy = launch.listen_for_proxy(spec, folder)
        stack.enter_context(proxy_listener)
    settings = config.current().settings
    prepared = await asyncio.to_thread(launch.prepare, config.home, settings, installed, spec, folder, host)
    process = await stack.enter_async_context(spawn(spec.sandbox, prepared))
    return Instance(spec, process, relay_key, relay_listener, proxy_listener)
