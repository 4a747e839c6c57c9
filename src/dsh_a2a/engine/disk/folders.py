"""The size of each workspace and folder of histories, and when it is worth measuring again.

No file can grow without the volume's free space falling, so a folder is walked early only when the volume has lost
enough to matter. Otherwise a folder's walks take about a hundredth of the time.
"""

import asyncio
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dsh_a2a.sandbox import disk_usage

from .volumes import Amount, Volume, Volumes

QUICK_SECONDS = 0.05  # a longer walk gets a process, since a thread would share the interpreter with the event loop
ROUTINE_PAUSES = 100  # the pause between routine walks, in multiples of the time that a walk takes


class Folder:
    def __init__(self, path: Path, volumes: Volumes) -> None:
        self.path = path
        self.amount: Amount | None = None  # until it has been measured
        self.cost = 0.0  # the seconds that the last walk took
        self.pids: Sequence[int] = ()  # of the jails whose unlinked files count as this folder's
        self._volumes = volumes
        self._ended = -math.inf
        self._taken = self._freed = 0  # the volume's, when the last walk began
        self._one_walk = asyncio.Lock()

    @property
    def bytes(self) -> int:
        return self.amount.bytes if self.amount else 0

    @property
    def is_being_walked(self) -> bool:
        return self._one_walk.locked()

    @property
    def most_added(self) -> int:
        """Since the last walk, unless something else has freed as much at the same moment."""
        return self.amount.volume.taken - self._taken if self.amount else 0

    @property
    def may_have_shrunk(self) -> bool:
        return self.amount is not None and self.amount.volume.freed > self._freed

    def has_paused(self, pauses: float = ROUTINE_PAUSES, seconds: float = 0) -> bool:
        return time.monotonic() - self._ended >= max(seconds, pauses * self.cost)

    async def measure(self, *, trim: bool = False) -> None:
        """With `trim`, space that its files have reserved and not used is freed first."""
        async with self._one_walk:
            began, before = time.monotonic(), self.amount and self.amount.volume
            counted = (before.taken, before.freed) if before else None
            volume, size = await asyncio.to_thread(self._measure_quickly, trim or self.cost > 4 * QUICK_SECONDS)
            taken, freed = counted if counted and volume is before else (volume.taken, volume.freed)
            try:
                if size is None:
                    size = await self._measure_in_process(trim)
            finally:
                self._ended = time.monotonic()
                self.cost = self.cost if trim else self._ended - began
            self._taken, self._freed = taken, freed
            if self.amount and volume is before:
                self.amount.set(size)
            else:
                self.amount = Amount(volume, size)

    def _measure_quickly(self, is_slow: bool) -> tuple[Volume, int | None]:
        size = None if is_slow else disk_usage.measure(str(self.path), self.pids, QUICK_SECONDS)
        volume = self._volumes.holding(self.path)
        volume.read()  # what the walk has found must be judged against a volume that shows it too
        return volume, size

    async def _measure_in_process(self, trim: bool) -> int:
        arguments = (disk_usage.__file__, "trim" if trim else "measure", self.path, *map(str, self.pids))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-I", "-S", *arguments, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
        try:
            return int((await process.communicate())[0])
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
