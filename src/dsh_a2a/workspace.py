"""A folder that someone untrusted can write to, as the host may use it.

A path is walked one name at a time from the root's descriptor and no link is followed, so nothing inside the folder
can lead outside it, however it changes meanwhile.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_NAME_BYTES = 200


class WorkspaceError(Exception):
    """The message names no path of the host."""


def safe_name(name: str) -> str:
    """A file name in any script, reduced to one that cannot choose a folder."""
    name = _UNFIT.sub("_", re.split(r"[/\\]", name)[-1]).strip()
    if not name.strip("."):
        return "file"
    if len(name.encode()) <= _MAX_NAME_BYTES:
        return name
    suffix = PurePosixPath(name).suffix[:16]
    return name.encode()[: _MAX_NAME_BYTES - len(suffix.encode())].decode(errors="ignore") + suffix


def numbered(name: str) -> Iterator[str]:
    """The names that a new file may get, in the order in which they are tried."""
    wanted = PurePosixPath(safe_name(name))
    yield wanted.name
    yield from (f"{wanted.stem}-{number}{wanted.suffix}" for number in range(2, 10_000))


class Workspace:
    def __init__(self, root: Path, seen_as: str = "") -> None:
        """`seen_as` is the root's path as the agent knows it, where that differs."""
        self.root = root
        self.seen_as = PurePosixPath(seen_as or root)

    def open(self, path: str) -> BinaryIO:
        """A regular file, by a path that is relative to the root or absolute beneath `seen_as`."""
        *folders, name = self._names(path)
        with self._folder(folders, path) as folder:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise WorkspaceError(f"{path!r} is not a regular file.")
        return os.fdopen(descriptor, "rb")

    def create(self, folder_path: str, name: str) -> tuple[str, BinaryIO]:
        """A new file with its relative path. The name is made safe, and numbered if it is taken."""
        folders = self._names(folder_path)
        with self._folder(folders, folder_path, create=True) as folder:
            for free in numbered(name):
                with suppress(FileExistsError):
                    descriptor = os.open(free, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                    return "/".join([*folders, free]), os.fdopen(descriptor, "wb")
        raise WorkspaceError(f"{folder_path!r} holds too many files named {safe_name(name)!r}.")

    def remove(self, path: str) -> None:
        *folders, name = self._names(path)
        with self._folder(folders, path) as folder:
            os.unlink(name, dir_fd=folder)

    def _names(self, path: str) -> tuple[str, ...]:
        full = self.seen_as / path
        if full == self.seen_as or not full.is_relative_to(self.seen_as) or ".." in full.parts:
            raise WorkspaceError(f"{path!r} is not a path inside the workspace.")
        return full.relative_to(self.seen_as).parts

    @contextmanager
    def _folder(self, names: Sequence[str], path: str, *, create: bool = False) -> Iterator[int]:
        opened: list[int] = []
        try:
            opened.append(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
            for name in names:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=opened[-1])
                opened.append(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened[-1]))
            yield opened[-1]
        except OSError as error:
            raise WorkspaceError(f"Cannot use {path!r}: {error.strerror}. Links are not followed.") from None
        except ValueError:
            raise WorkspaceError(f"{path!r} is not a valid path.") from None
        finally:
            for descriptor in opened:
                os.close(descriptor)
