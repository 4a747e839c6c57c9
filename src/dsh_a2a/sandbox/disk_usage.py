"""Measures a folder that a jail has written, and may still be writing.

Every step is made from a descriptor and follows no link. Neither depth nor a locked folder hides anything. A large
folder is measured by running this file as a program, so it imports only the standard library.
"""

import math
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

ENTRY_BYTES = 4096  # the least that a file counts for, so that a quota also bounds their number

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR
_OPEN_LEVELS = 32  # a deeper folder is closed while those in it are read


class _Level:
    """An open folder. One that was locked is unlocked until it is left."""

    def __init__(self, name: str, parent: int | None) -> None:
        self.status = os.lstat(name, dir_fd=parent)
        self.folders: list[str] = []  # those in it that are still to be read
        self._mode = stat.S_IMODE(self.status.st_mode)
        if self._mode & _LISTABLE != _LISTABLE:
            # Python raises the last two if a link has taken the folder's place.
            with suppress(PermissionError, NotImplementedError, ValueError):
                os.chmod(name, self._mode | _LISTABLE, dir_fd=parent, follow_symlinks=False)
        self.descriptor: int | None = os.open(name, _FOLDER, dir_fd=parent)

    def reopen(self, child: int) -> None:
        """It stays closed if the child has been moved out of it."""
        with suppress(OSError):
            self.descriptor = os.open("..", _FOLDER, dir_fd=child)
            if not os.path.samestat(os.fstat(self.descriptor), self.status):
                self.close()

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor = None

    def leave(self) -> None:
        if self.descriptor is not None and self._mode & _LISTABLE != _LISTABLE:
            with suppress(OSError):
                if stat.S_IMODE(os.fstat(self.descriptor).st_mode) == self._mode | _LISTABLE:
                    os.fchmod(self.descriptor, self._mode)
        self.close()


def _entries(root: str, deadline: float) -> Iterator[os.stat_result]:
    """The status of everything beneath `root`. It ends early at the deadline."""
    levels: list[_Level] = []

    def enter(name: str, parent: int | None) -> Iterator[os.stat_result]:
        with suppress(OSError):
            levels.append(level := _Level(name, parent))
            if len(levels) > _OPEN_LEVELS:
                levels[-2].close()
            folder = level.descriptor
            assert folder is not None
            with os.scandir(folder) as entries:
                for entry in entries:
                    if time.monotonic() > deadline:
                        return
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        level.folders.append(entry.name)
                    yield status

    yield from enter(os.path.realpath(root), None)
    while levels:
        level = levels[-1]
        if level.descriptor is not None and level.folders and time.monotonic() <= deadline:
            yield from enter(level.folders.pop(), level.descriptor)
            continue
        if level.descriptor is not None and len(levels) > 1 and levels[-2].descriptor is None:
            levels[-2].reopen(level.descriptor)
        levels.pop().leave()


def _unlinked(root: str, pids: Iterable[int], deadline: float) -> Iterator[os.stat_result]:
    """The files on the volume of `root` that have no name left, and that these processes keep open."""
    with suppress(OSError):
        device = os.stat(root).st_dev
        for pid in pids:
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
                for entry in entries:
                    if time.monotonic() > deadline:
                        return
                    with suppress(OSError):
                        if not (status := entry.stat()).st_nlink and status.st_dev == device:
                            yield status


def measure(root: str, pids: Iterable[int] = (), seconds: float = math.inf) -> int | None:
    """The bytes that `root` holds, with what the processes have unlinked. None if that takes more than `seconds`."""
    deadline, total = time.monotonic() + seconds, 0
    linked: dict[int, int] = {}
    for status in _entries(root, deadline):
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            linked[status.st_dev << 64 | status.st_ino] = status.st_blocks * 512
        else:
            total += max(status.st_blocks * 512, ENTRY_BYTES)
    for status in _unlinked(root, pids, deadline):
        linked[status.st_dev << 64 | status.st_ino] = status.st_blocks * 512
    return None if time.monotonic() > deadline else total + sum(max(size, ENTRY_BYTES) for size in linked.values())


def written_bytes(pids: Iterable[int]) -> float:
    """What these processes and their ended children have written to disks. It is infinite if one of them hides that."""
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            try:
                with open(f"/proc/{pid}/io", "rb") as file:
                    total += int(file.read().split(b"\nwrite_bytes:")[1].split()[0])
            except PermissionError:
                with open(f"/proc/{pid}/cmdline", "rb") as file:
                    total += math.inf if file.read(1) else 0  # one that is exiting has none
    return total


if __name__ == "__main__":
    os.nice(5)
    print(measure(sys.argv[1], map(int, sys.argv[2:])), time.process_time())
