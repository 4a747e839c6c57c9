"""A jail that is booted and warmed before its peer is known. It is given to one runtime, once.

Until then it has scratch folders in place of a peer's, no relay and no proxy. Afterwards it is the jail that a boot
for that peer would have made.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from dsh_a2a.config import path_safety
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.bridge.connection import BridgeLost, BridgeRefused
from dsh_a2a.dsh.profile import presets, rows
from dsh_a2a.dsh.profile.install import DshInstall, InstallError
from dsh_a2a.dsh.spec import NOBODY, RuntimeSpec
from dsh_a2a.sandbox.deletion import delete
from dsh_a2a.sandbox.interface import Mount

from . import instance, launch
from .instance import Instance
from .temp_folder import temp_folder
from .warm_up import warm_up

log = logging.getLogger(__name__)

_CHECK_SECONDS = 2


def without_peer(spec: RuntimeSpec) -> RuntimeSpec:
    """What the runtimes that one spare could become have in common."""
    return replace(spec, peer=NOBODY, workspace=None)


class Spare:
    def __init__(self, spec: RuntimeSpec, config: Config, installed: Callable[[], Awaitable[DshInstall]]) -> None:
        """`spec` comes from `without_peer`."""
        self.spec = spec
        self.failure = ""  # why another one would be of no use either
        self._ended = asyncio.Event()
        self._config, self._installed = config, installed
        self._instance: Instance | None = None
        self._wanted: asyncio.Future[RuntimeSpec] = asyncio.get_running_loop().create_future()
        self._is_warm = self._is_mounted = False
        self._settled = asyncio.Event()  # given away, or never will be
        self._stopping = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._instance.process.pid if self._instance else None

    @property
    def is_ready(self) -> bool:
        return self._is_warm and not self._settled.is_set()

    async def give(self, spec: RuntimeSpec) -> Instance | None:
        """The instance with the peer's folders, for the caller to supervise until `close`. None: boot another."""
        self._wanted.set_result(spec)
        await self._settled.wait()
        return self._instance if self._is_mounted and not self._stopping.is_set() else None

    def stop(self) -> None:
        self._stopping.set()
        self._settled.set()

    async def close(self) -> None:
        self.stop()
        await self._ended.wait()

    async def live(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._live(stack)
        except (BridgeLost, BridgeRefused, ConfigError, InstallError, OSError) as error:
            self.failure = str(error) or "DSH did not finish its warm-up."
        except Exception as error:
            log.exception("A spare runtime met an unexpected error.", extra={"agent": self.spec.agent})
            self.failure = repr(error)
        finally:
            self.stop()
            self._ended.set()

    async def _live(self, stack: AsyncExitStack) -> None:
        installed = await self._installed()
        sources = await asyncio.to_thread(sources_of, self._config.home, installed, self.spec)
        view = await asyncio.to_thread(self._view, sources)
        folder = stack.enter_context(temp_folder())
        spec = replace(self.spec, workspace=folder / launch.SCRATCH / "workspace")
        started = self._instance = await instance.start(
            stack, self._config, installed, spec, folder, secrets.token_urlsafe(24)
        )
        async with AsyncExitStack() as remounting:

            async def wait_for_peer() -> None:
                remount = await remounting.enter_async_context(started.process.prepare_remount())
                await warm_up(started)
                self._is_warm = True
                while True:
                    is_wanted, _ = await asyncio.wait([self._wanted], timeout=_CHECK_SECONDS)
                    if await asyncio.to_thread(self._view, sources) != view:
                        return
                    if is_wanted:
                        if mounts := await asyncio.to_thread(self._peer_mounts, folder):
                            await remount(mounts)
                            self._is_mounted = True
                        return

            await started.supervise(NOBODY, wait_for_peer, self._stopping)
            self._settled.set()
        if self._is_mounted:
            with suppress(OSError):
                await asyncio.to_thread(delete, folder / launch.SCRATCH)
            await self._stopping.wait()

    def _peer_mounts(self, folder: Path) -> list[Mount]:
        """Nothing if the fault lies with this peer's folders. An ordinary boot then reports it."""
        with suppress(ConfigError, OSError):
            return launch.peer_mounts(self._config.home, self._wanted.result(), folder)
        return []

    def _view(self, sources: list[Path]) -> object:
        """What a jail is built from besides its spec: the paths that it hides, and the folders that it mounts."""
        hidden = set(path_safety.hidden_paths(self._config.latest.settings, self._config.home))
        outermost = [path for path in hidden if hidden.isdisjoint(path.parents)]
        return hidden, {path: _identity(path) for path in (*outermost, *sources)}


def sources_of(home: Home, installed: DshInstall, spec: RuntimeSpec) -> list[Path]:
    """The folders that the jail mounts and that may be replaced meanwhile. Raises `ConfigError`."""
    catalog = presets.catalog(installed, spec.patches)
    preset = catalog.preset(spec.preset)
    for row in catalog.loaded_rows(preset):
        # As it loads, such a plugin would find the wrong workspace and no network, and might never look again.
        if rows.is_file(row) or rows.plugin(row) == "mcp-client":
            raise ConfigError(f"Its plugin {row['name']} may need the peer's workspace or the network as it loads.")
    skills = [*spec.skill_dirs, *(Path(str(folder)) for folder in preset.skill_dirs)]
    return [installed.natives, *skills, *launch.shown_paths(home, spec), *spec.mirrors.values()]


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
