"""Sessions on disk. A jail can write in its data folders, so no link in them is followed."""

import os
import re
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from ..config.home import Home
from .wire import SESSION_PATTERN

SESSIONS, IMAGES = "sessions", "images"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_DEPTH = 4096


def data_folder(home: Home, agent: str, peer: str) -> Path:
    return home.runtimes / agent / peer


def relate(data: Path, session: str, other: str) -> None:
    """Notes that `other`, a subagent's session or a damaged one, is to be erased with `session`."""
    (data / "related").mkdir(exist_ok=True)
    with open(data / "related" / session, "a") as file:
        file.write(other + "\n")


def erase(data: Path, session: str) -> None:
    doomed, pending = set[str](), [session]
    while pending:
        if (name := pending.pop()) not in doomed and re.match(SESSION_PATTERN, name):
            doomed.add(name)
            with suppress(FileNotFoundError):
                pending += (data / "related" / name).read_text().split()
    trash = data / "erased" / uuid.uuid4().hex
    with suppress(FileNotFoundError):
        # DSH groups sessions by the folder that they began in.
        projects = [data / SESSIONS / name for name in _names_in(data / SESSIONS)]
        trash.parent.mkdir(exist_ok=True)
        trash.mkdir()
        left = sum(_take_sessions(project, doomed, trash) for project in projects)
        # Sessions share their images, so those go with the last one.
        for name in () if left else _names_in(data / IMAGES):
            _take(data / IMAGES / name, trash)
        _delete(trash)
    for name in doomed:
        (data / "related" / name).unlink(missing_ok=True)


def _names_in(folder: Path) -> list[str]:
    """`folder` is one that no jail can replace, though one may have locked it."""
    folder.chmod(0o700)
    return os.listdir(folder)


def _take_sessions(project: Path, doomed: set[str], trash: Path) -> bool:
    """Returns whether any session is left."""
    try:
        folder = os.open(project, _FOLDER)
    except OSError:
        return False
    try:
        for name in doomed:
            _take(name, trash, folder)
        with os.scandir(folder) as entries:
            return any(entries)
    finally:
        os.close(folder)


def _take(path: Path | str, trash: Path, folder: int | None = None) -> list[Path]:
    """Moves an entry out of the jail's reach. Returns where it is now, if it could be moved."""
    try:
        os.rename(path, taken := trash / uuid.uuid4().hex, src_dir_fd=folder)
    except OSError:
        return []
    return [taken]


def _delete(trash: Path) -> None:
    """Each entry is taken before it is looked at. `rmtree` can wait for ever on a named pipe, or fail on depth."""
    level = list(trash.iterdir())
    for _ in range(_MAX_DEPTH):
        level = [taken for entry in level for taken in _delete_one(entry, trash)]
    with suppress(OSError):
        trash.rmdir()


def _delete_one(entry: Path, trash: Path) -> list[Path]:
    """Returns what it held."""
    if not stat.S_ISDIR(entry.lstat().st_mode):
        entry.unlink()
        return []
    held = [taken for name in _names_in(entry) for taken in _take(entry / name, trash)]
    with suppress(OSError):
        entry.rmdir()
    return held
