"""Deletes a folder that a jail has written, and may still be writing.

Every step is made from a descriptor, and none follows a link or opens anything but a folder. `shutil.rmtree` will not
do: it can wait for ever on a named pipe, and it fails on a deep tree or a locked folder.
"""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MAX_DEPTH = 100_000  # a live jail could add levels for ever


def delete(path: Path, parent: int | None = None) -> None:
    """After `OSError` or a crash, another call carries on.

    No jail may be able to replace a folder on `path`, which starts at the open folder `parent` if there is one.
    """
    with suppress(FileNotFoundError):
        if _unlink(path, parent):
            return
        with opened(path, parent) as top:
            # Each round lifts the next level to the top, so depth costs neither descriptors nor long paths.
            for _ in range(_MAX_DEPTH):
                if not (names := os.listdir(top)):
                    break
                for name in names:
                    _dissolve(name, top)
        os.rmdir(path, dir_fd=parent)


@contextmanager
def opened(path: Path | str, parent: int | None = None) -> Iterator[int]:
    """The descriptor of a folder, unlocked. Raises `NotADirectoryError` for anything else, a link included."""
    if not _unlock(path, parent):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def move(name: str, source: int, target: int) -> None:
    """Moves an entry, if it is there, from one open folder to another, under a name that is free."""
    with suppress(FileNotFoundError):
        _unlock(name, source)  # a folder's own `..` is rewritten
        os.rename(name, uuid.uuid4().hex, src_dir_fd=source, dst_dir_fd=target)


def _dissolve(name: str, top: int) -> None:
    with suppress(FileNotFoundError):
        if _unlink(name, top):
            return
        with opened(name, top) as folder:
            for held in os.listdir(folder):
                if not _unlink(held, folder):
                    move(held, folder, top)
        os.rmdir(name, dir_fd=top)


def _unlink(path: Path | str, parent: int | None = None) -> bool:
    """False for a folder, which stays."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path, dir_fd=parent).st_mode):
            return False
        os.unlink(path, dir_fd=parent)
    return True


def _unlock(path: Path | str, parent: int | None) -> bool:
    """Gives a folder's owner every right to it. False if it is no folder."""
    mode = os.lstat(path, dir_fd=parent).st_mode
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        # Python raises these if a link has taken the folder's place. The next step then fails.
        with suppress(NotImplementedError, ValueError):
            os.chmod(path, stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)
    return stat.S_ISDIR(mode)
