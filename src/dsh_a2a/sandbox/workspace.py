"""A folder that someone untrusted can write to, as the host may use it.

A path is walked one name at a time from the root's descriptor and no link is followed, so nothing inside the folder
can lead outside it, however it changes meanwhile.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from .file_access import WorkspaceError, numbered, safe_name
from .moving import move_aside

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

EVERYTHING = ("*",) * 6  # for `unlock`: as deep as DSH's own files lie


def unlock(path: Path | str, *levels: str, parent: int | None = None) -> bool:
    """Lets the owner use `path` again, and beneath it what `levels` name: a name or "*" for each level down.

    Returns whether `path` itself was locked. Whatever cannot be unlocked is passed over.
    """
    locked = False
    # A ValueError is how `chmod` refuses a link that has just taken the entry's place.
    with suppress(OSError, ValueError, NotImplementedError):
        mode = os.stat(path, dir_fd=parent, follow_symlinks=False).st_mode
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR | stat.S_IWUSR
        if locked := mode & needed != needed:
            os.chmod(path, stat.S_IMODE(mode) | needed, dir_fd=parent, follow_symlinks=False)
        if levels and stat.S_ISDIR(mode):
            folder = os.open(path, _FOLDER, dir_fd=parent)
            try:
                for name in os.listdir(folder) if levels[0] == "*" else levels[:1]:
                    unlock(name, *levels[1:], parent=folder)
            finally:
                os.close(folder)
    return locked


def _make_folder(name: str, parent: int) -> None:
    """Whatever else has the name, such as a link, is moved aside."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            move_aside(name, parent)
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    unlock(name, parent=parent)


class Workspace:
    def __init__(self, root: Path, root_seen_as: str = "", within: Sequence[str] = ()) -> None:
        """`root_seen_as` is the root's path as the agent knows it, where that differs.

        `within` names the folders that lead from the root to the working folder, where relative paths start.
        """
        self.root, self.within = root, tuple(within)
        self._root_seen_as = PurePosixPath(root_seen_as or root)
        self.seen_as = self._root_seen_as.joinpath(*within)  # the working folder

    def restore_access(self, folder: str) -> None:
        """Makes the working folder, and one folder in it, usable again. Raises `WorkspaceError`.

        A root that is itself the working folder and is only read-only may be meant to be.
        """
        with suppress(OSError):
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            mode, needed = stat.S_IMODE(self.root.stat().st_mode), stat.S_IRUSR | stat.S_IXUSR
            needed |= stat.S_IWUSR if self.within else 0
            if mode & needed != needed:
                self.root.chmod(mode | stat.S_IRWXU)
        for depth, name in enumerate(self.within):
            with self._folder(self.within[:depth], str(self.seen_as)) as parent:
                _make_folder(name, parent)
        first, *deeper = *self.within, folder
        unlock(self.root / first, *deeper)

    def opened(self) -> AbstractContextManager[int]:
        """The working folder's descriptor. Raises `WorkspaceError`."""
        return self._folder(self.within, str(self.seen_as))

    def has_folder(self, path: str) -> bool:
        with suppress(WorkspaceError), self._folder(self._names(path), path):
            return True
        return False

    def open(self, path: str) -> BinaryIO:
        """A regular file, by a path that is relative to the working folder or absolute in the workspace."""
        *folders, name = self._names(path)
        with self._folder(folders, path) as folder:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise WorkspaceError(f"{path!r} is not a regular file.")
        return os.fdopen(descriptor, "rb")

    def create(self, folder_path: str, name: str) -> tuple[str, BinaryIO]:
        """A new file in a relative folder, with its path. The name is made safe, and numbered if it is taken."""
        folders = self._names(folder_path)
        with self._folder(folders, folder_path, create=True) as folder:
            for free in numbered(name):
                with suppress(FileExistsError):
                    descriptor = os.open(free, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                    return "/".join([*folders[len(self.within) :], free]), os.fdopen(descriptor, "wb")
        raise WorkspaceError(f"{folder_path!r} holds too many files named {safe_name(name)!r}.")

    def remove(self, path: str) -> None:
        *folders, name = self._names(path)
        with self._folder(folders, path) as folder:
            os.unlink(name, dir_fd=folder)

    def _names(self, path: str) -> tuple[str, ...]:
        full = self.seen_as / path
        if full == self._root_seen_as or not full.is_relative_to(self._root_seen_as) or ".." in full.parts:
            raise WorkspaceError(f"{path!r} is not a path inside the workspace.")
        return full.relative_to(self._root_seen_as).parts

    @contextmanager
    def _folder(self, names: Sequence[str], path: str, *, create: bool = False) -> Iterator[int]:
        opened: list[int] = []
        try:
            opened.append(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
            for name in names:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=opened[-1])
                opened.append(os.open(name, _FOLDER, dir_fd=opened[-1]))
            yield opened[-1]
        except OSError as error:
            raise WorkspaceError(f"Cannot use {path!r}: {error.strerror}. Links are not followed.") from None
        except ValueError:
            raise WorkspaceError(f"{path!r} is not a valid path.") from None
        finally:
            for descriptor in opened:
                os.close(descriptor)
