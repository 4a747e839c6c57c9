"""Reading and saving files in one folder, at paths and under names that someone untrusted chooses, on any system."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import BinaryIO, Protocol

_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_NAME_BYTES = 200
# Forbidden characters, of which a colon would choose a drive or a stream; a last dot, which is dropped; and devices.
_UNFIT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(?=(CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(COM|LPT)[\d¹²³]) *(\.|$))', re.I
)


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


class FileAccess(Protocol):
    """Each method raises `WorkspaceError` for a path that leads out of the folder, or that it cannot use."""

    @property
    def seen_as(self) -> PurePath:
        """Where relative paths start, as the agent or the user knows it."""

    def open(self, path: str) -> BinaryIO:
        """A regular file."""

    def create(self, folder_path: str, name: str) -> tuple[str, BinaryIO]:
        """A new file in a relative folder, with its path. The name is made safe, and numbered if it is taken."""

    def remove(self, path: str) -> None: ...


class WindowsFolder:
    """Windows cannot walk a path from a descriptor, as `Workspace` does, so here a path is checked and then used.

    That will do for a user's own folder, but not for one that a jail can change in between.
    """

    def __init__(self, root: Path) -> None:
        self.seen_as = root.resolve()

    def open(self, path: str) -> BinaryIO:
        with self._checked(path) as real:
            if not real.is_file():
                raise WorkspaceError(f"{path!r} is not a regular file.")
            return real.open("rb")

    def create(self, folder_path: str, name: str) -> tuple[str, BinaryIO]:
        with self._checked(folder_path) as folder:
            folder.mkdir(parents=True, exist_ok=True)
            for free in numbered(_UNFIT_ON_WINDOWS.sub("_", safe_name(name))):
                # Windows creates a file through a link that leads nowhere.
                if not os.path.lexists(folder / free):
                    with suppress(FileExistsError):
                        return f"{folder_path}/{free}", (folder / free).open("xb")
        raise WorkspaceError(f"{folder_path!r} holds too many files named {safe_name(name)!r}.")

    def remove(self, path: str) -> None:
        with self._checked(path) as real:
            real.unlink()

    @contextmanager
    def _checked(self, path: str) -> Iterator[Path]:
        root, full = self.seen_as, self.seen_as / path
        try:
            # The spelling comes first, since merely resolving a network path signs the user in to that host.
            if ".." in full.parts or not full.is_relative_to(root) or not (real := full.resolve()).is_relative_to(root):
                raise WorkspaceError(f"{path!r} is not a path inside the workspace.")
            yield real
        except OSError as error:
            raise WorkspaceError(f"Cannot use {path!r}: {error.strerror}.") from None
        except (ValueError, RuntimeError):  # the second is for a loop of links
            raise WorkspaceError(f"{path!r} is not a valid path.") from None
