"""What is kept on disk for one peer of one agent: its sessions, and a note of where its workspaces have been.

A jail can write in the folders of sessions and images, so no link in them is followed.
"""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from ..config import files
from ..config.errors import ConfigError
from ..config.home import Home
from ..config.settings import IsolationSettings
from ..deletion import delete, move, opened
from .wire import SESSION_PATTERN

SESSIONS, IMAGES = "sessions", "images"

_TRASH, _WORKSPACES = "erased", "workspaces.json"


def data_folder(home: Home, agent: str, peer: str) -> Path:
    return home.runtimes / agent / peer


def relate(data: Path, session: str, other: str) -> None:
    """Notes that `other`, a subagent's session or a damaged one, is to be erased with `session`."""
    (data / "related").mkdir(exist_ok=True)
    with open(data / "related" / session, "a") as file:
        file.write(other + "\n")


def note_workspace(data: Path, isolation: IsolationSettings, peer: str) -> None:
    """Notes where the peer is about to be given a workspace, so that it is found after the config has changed."""
    if peer not in isolation.peer_workspaces:
        place = IsolationSettings(workspace_mode=isolation.workspace_mode, workspace_root=isolation.workspace_root)
        if place not in (noted := noted_workspaces(data)):
            places = [
                {"workspaceMode": each.workspace_mode, "workspaceRoot": each.workspace_root} for each in (*noted, place)
            ]
            files.replace(data / _WORKSPACES, json.dumps(places))


def noted_workspaces(data: Path) -> list[IsolationSettings]:
    """The settings that have placed the peer's workspaces. Raises `ConfigError`."""
    try:
        return msgspec.json.decode(files.read(data / _WORKSPACES) or "[]", type=list[IsolationSettings])
    except msgspec.DecodeError:
        raise ConfigError(f"{data / _WORKSPACES} is damaged. Restore it from a backup, or delete it.") from None


def erase(data: Path, session: str) -> None:
    """After `OSError` or a crash, another call finishes the job."""
    doomed, pending = dict[str, None](), [session]
    while pending:
        if (name := pending.pop()) not in doomed and re.match(SESSION_PATTERN, name):
            doomed[name] = None
            with suppress(FileNotFoundError):
                pending += (data / "related" / name).read_text().split()
    if not data.exists():
        return
    # What is doomed first leaves the jail's view, in one step each.
    (data / _TRASH).mkdir(exist_ok=True)
    with opened(data / _TRASH) as trash:
        # Sessions share their images, so those go with the last one.
        if not _take_sessions(data / SESSIONS, doomed, trash):
            with suppress(FileNotFoundError), opened(data / IMAGES) as images:
                for name in os.listdir(images):
                    move(name, images, trash)
        os.fsync(trash)
        for name in os.listdir(trash):
            delete(data / _TRASH / name)
    for name in reversed(doomed):  # a note goes only after those that it leads to
        (data / "related" / name).unlink(missing_ok=True)


def _take_sessions(folder: Path, doomed: Collection[str], trash: int) -> bool:
    """Returns whether any session is left."""
    is_any_left = False
    with suppress(FileNotFoundError), opened(folder) as projects:
        # DSH groups sessions by the folder that they began in.
        for project in os.listdir(projects):
            with suppress(FileNotFoundError, NotADirectoryError), opened(project, projects) as sessions:
                for name in doomed:
                    move(name, sessions, trash)
                with os.scandir(sessions) as entries:
                    is_any_left |= any(entries)
    return is_any_left
