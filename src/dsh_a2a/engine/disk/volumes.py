"""The file systems that hold peers' data: how full each is, and the file that holds space back for the store."""

import math
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from dsh_a2a.sandbox.disk_usage import ENTRY_BYTES

RESERVE_BYTES, RESERVE_INODES = 2 << 30, 1_000_000
RESERVE_PARTS = 10  # the reserve of a small volume is one of this many parts
SHARES = 16  # of what is free on a volume that is low, one peer may take one of this many parts
CAUSES = 3  # a folder has made its volume low if it took one of this many parts of the last fall
BALLAST_BYTES = 64 << 20


class Volume:
    """The figures are those of the last `read`, which blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = self.reserve = self.free = 0
        self.share = math.inf  # what each peer may add in all while the volume is low
        self.room = math.inf  # the most that a peer may add in one step
        self.is_low = False
        self.low_periods = 0  # how often it has become low
        self.taken = self.freed = 0  # the sums of the falls and of the rises in what is free
        self._free_inodes = 0
        self._one_read = threading.Lock()
        self.read()

    def read(self) -> None:
        with self._one_read, suppress(OSError):
            status = os.statvfs(self.path)
            free, inodes = status.f_bavail * status.f_frsize, status.f_favail
            for fall in (self.free - free, (self._free_inodes - inodes) * ENTRY_BYTES) if self.size else ():
                self.taken += max(fall, 0)
                self.freed += max(-fall, 0)
            self.size, self.free, self._free_inodes = status.f_blocks * status.f_frsize, free, inodes
            self.reserve = min(RESERVE_BYTES, self.size // RESERVE_PARTS)
            share = free // SHARES if free < self.reserve else math.inf
            if inodes < min(RESERVE_INODES, status.f_files // RESERVE_PARTS):
                share = min(share, inodes * ENTRY_BYTES // SHARES)
            self.low_periods += share < math.inf and not self.is_low
            self.share, self.is_low = share, share < math.inf
            if self.size:
                self.room = share if self.is_low else free - self.reserve + self.reserve // SHARES


class Volumes(dict[int, Volume]):
    """By device."""

    def holding(self, path: Path) -> Volume:
        """The volume that `path` is on, or will be on once it is made. It blocks."""
        for existing in (path, *path.parents):
            with suppress(OSError):
                device = existing.stat().st_dev
                break
        if device not in self or not self[device].path.exists():
            self.setdefault(device, Volume(existing)).path = existing
        return self[device]

    def read(self) -> None:
        for volume in list(self.values()):
            volume.read()


class Amount:
    """Bytes on a volume, and how many of them have been added since the volume became low."""

    def __init__(self, volume: Volume, size: int) -> None:
        self.volume, self.bytes = volume, size
        self._before_low, self._low_period = size, volume.low_periods

    @property
    def added_while_low(self) -> int:
        return self.bytes - self._before_low if self._low_period == self.volume.low_periods else 0

    def set(self, size: int, *, fall: int = 0) -> None:
        """`fall` is what the whole volume has lost since the last figure.

        If it became low meanwhile, the growth may have come before that. It counts only if it is much of the fall.
        """
        if self._low_period != self.volume.low_periods:
            is_cause = (size - self.bytes) * CAUSES >= fall
            self._before_low, self._low_period = self.bytes if is_cause else size, self.volume.low_periods
        self.bytes = size
        if size < self._before_low:
            self._before_low = size


class Ballast:
    """A file with no name, whose space the store gets when a command has filled the volume before it was stopped.

    Each method blocks.
    """

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._file: IO[bytes] | None = None
        self._held = 0

    @property
    def is_needed(self) -> bool:
        return self._volume.free < self._held // 4

    def fill(self) -> None:
        size = min(BALLAST_BYTES, self._volume.reserve // 2)
        if self._held < size and not self._volume.is_low and hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(dir=self._volume.path)  # noqa: SIM115
                self._held = size
                os.posix_fallocate(self._file.fileno(), 0, size)

    def release(self) -> None:
        """Only half of it goes, since the volume may be filled again."""
        self._volume.read()
        if self._file and self.is_needed:
            self._held //= 2
            with suppress(OSError):
                self._file.truncate(self._held)
            self._volume.read()

    def close(self) -> None:
        if self._file:
            self._file.close()
