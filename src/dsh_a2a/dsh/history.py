"""Sessions on disk. A jail can write in its data folders, so no link in them is followed."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ..config.home import Home
from .wire import SESSION_PATTERN

SESSIONS, IMAGES = "sessions", "images"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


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
    with suppress(FileNotFoundError):
        # DSH groups sessions by the folder that they began in.
        left = sum(_erase_in(project, doomed) for project in (data / SESSIONS).iterdir())
        # Sessions share their images, so those go with the last one.
        for images in () if left else (data / IMAGES).iterdir():
            shutil.rmtree(images, ignore_errors=True)
    for name in doomed:
        (data / "related" / name).unlink(missing_ok=True)


def _erase_in(project: Path, doomed: set[str]) -> bool:
    """Returns whether any session is left."""
    try:
        folder = os.open(project, _FOLDER)
    except OSError:
        return False
    try:
        for name in doomed:
            shutil.rmtree(name, dir_fd=folder, ignore_errors=True)
        with os.scandir(folder) as entries:
            return any(entries)
    finally:
        os.close(folder)
