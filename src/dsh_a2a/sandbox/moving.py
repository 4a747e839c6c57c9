"""Moves a folder of the host's into one that a jail can write, from descriptors and with no link followed."""

import errno
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from .deletion import delete, opened


def move_aside(name: str, parent: int) -> str:
    """Frees the name. Returns the new name of what had it, if anything did."""
    with suppress(FileNotFoundError):
        os.rename(name, aside := f"{name}-{uuid.uuid4().hex[:8]}", src_dir_fd=parent, dst_dir_fd=parent)
        return aside
    return ""


def move_in(source: Path, name: str, parent: int) -> None:
    """It appears whole or not at all. From another volume it is copied, and `source` stays. Raises `OSError`."""
    try:
        os.rename(source, name, dst_dir_fd=parent)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        partial = f".{name}.partial"
        delete(Path(partial), parent)
        _copy(source, partial, parent)
        os.rename(partial, name, src_dir_fd=parent, dst_dir_fd=parent)


def _copy(source: Path, name: str, parent: int) -> None:
    mode = source.lstat().st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(source), name, dir_fd=parent)
    elif stat.S_ISDIR(mode):
        os.mkdir(name, dir_fd=parent)
        with opened(name, parent) as folder:
            for held in source.iterdir():
                _copy(held, held.name, folder)
    else:
        created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(mode), dir_fd=parent)
        with open(created, "wb") as target, source.open("rb") as content:
            shutil.copyfileobj(content, target)
