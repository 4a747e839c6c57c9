"""The size of each workspace and folder of histories, and what tells whether it may have changed.

No file can grow without the volume's free space falling, which one cheap call shows. So a folder need not be walked
early unless its volume has lost enough to matter.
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


class Folder:
    def __init__(self, path: Path, volumes: Volumes) -> None:
        self.path = path
        self.amount: Amount | None = None  # until it has been measured
        self.seconds = self._cost = 0.0  # of the last walk
        self.pids: Sequence[int] = ()  # of the jails whose unlinked files count as this folder's
        self._volumes = volumes
        self._ended = -math.inf
        self._taken = self._freed = 0  # the volume's, when the last walk began
        self._one_walk = asyncio.Lock()

    @property
    def bytes(self) -> int:
        return self.amount.bytes if self.amount else 0

    @property
    def is_quick(self) -> bool:
        return self._cost < 4 * QUICK_SECONDS

    @property
    def is_being_walked(self) -> bool:
        return self._one_walk.locked()

    @property
    def most_added(self) -> int:
        """Since the last walk, unless something else has freed as much at the same moment."""
        return self.amount.volume.taken - self._taken if self.amount else 0

    @property
    def most_freed(self) -> int:
        return self.amount.volume.freed - self._freed if self.amount else 0

    def count(self, size: int) -> None:
        """Counts what has just been added, until the next walk."""
        if self.amount:
            self.amount.set(self.amount.bytes + size)

    def has_paused(self, pauses: float, seconds: float = 0) -> bool:
        return time.monotonic() - self._ended >= max(seconds, pauses * self._cost)

    async def measure(self) -> None:
        async with self._one_walk:
            began, before = time.monotonic(), self.amount and self.amount.volume
            counted = (before.taken, before.freed) if before else None
            volume, size, cpu = await asyncio.to_thread(self._measure_quickly)
            taken, freed = counted if counted and volume is before else (volume.taken, volume.freed)
            try:
                if size is None:
                    size, cpu = await self._measure_in_process()
            finally:
                self._ended = time.monotonic()
            self.seconds = self._ended - began
            self._cost = max(cpu, self.seconds / 10)  # waiting for a slow disk is not free either
            earlier, self._taken, self._freed = self._taken - self._freed, taken, freed
            await asyncio.to_thread(volume.read)  # what the walk has found is judged against a volume that shows it too
            if self.amount and volume is before:
                self.amount.set(size, fall=volume.taken - volume.freed - earlier)
            else:
                self.amount = Amount(volume, size)

    def _measure_quickly(self) -> tuple[Volume, int | None, float]:
        volume, began = self._volumes.holding(self.path), time.thread_time()
        size = disk_usage.measure(str(self.path), self.pids, QUICK_SECONDS) if self.is_quick else None
        return volume, size, time.thread_time() - began

    async def _measure_in_process(self) -> tuple[int, float]:
        arguments = (disk_usage.__file__, str(self.path), *map(str, self.pids))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-I", "-S", *arguments, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
        try:
            size, cpu = (await process.communicate())[0].split()
            return int(size), float(cpu)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
