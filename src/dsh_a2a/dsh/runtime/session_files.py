"""What is kept on disk for one peer of one agent: its sessions, and a note of where its workspaces have been.

A jail can write in the folders of sessions and images, so no link in them is followed.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from dsh_a2a.config import files
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.settings import IsolationSettings
from dsh_a2a.dsh.bridge.messages import SESSION_PATTERN
from dsh_a2a.i18n import Phrase
from dsh_a2a.sandbox.deletion import delete, move, opened

SESSIONS, IMAGES = "sessions", "images"
CONVERSATIONS = "conversations"  # in a workspace: it holds a folder for each conversation

_TRASH, _STRAYS, _WORKSPACES = "erased", "strays", "workspaces.json"
_PROJECT = re.compile(r"--.*--|_no-cwd")  # how DSH names the folder that groups sessions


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
        raise ConfigError(
            Phrase(
                "workspace.damagedNote",
                "{path} is damaged. Restore it from a backup, or delete it.",
                path=data / _WORKSPACES,
            )
        ) from None


def move_strays(data: Path) -> bool:
    """Moves out of the sessions folder what DSH did not write and will not pass over. Returns whether there was any.

    One log that is uncompressed or in the wrong place makes DSH refuse every session, and a copy hides its original.
    """
    found = False

    def move_out(name: str, folder: int) -> None:
        nonlocal found
        (data / _STRAYS).mkdir(mode=0o700, exist_ok=True)
        with opened(data / _STRAYS) as strays:
            move(name, folder, strays)
        found = True

    # DSH's own error says more about whatever cannot be moved.
    with suppress(OSError), opened(data / SESSIONS) as projects:
        for project, sessions in _folders(projects):
            if not _PROJECT.fullmatch(project):
                move_out(project, projects)
                continue
            for name in os.listdir(sessions):
                if name.endswith((".jsonl", ".jsonl.zstd")):
                    move_out(name, sessions)
            for _, session in _folders(sessions):
                for name in os.listdir(session):
                    if name.endswith(".jsonl"):
                        move_out(name, session)
    return found


def erase(data: Path, session: str) -> None:
    """After `OSError` or a crash, another call finishes the job."""
    to_erase, pending = dict[str, None](), [session]
    while pending:
        if (name := pending.pop()) not in to_erase and re.match(SESSION_PATTERN, name):
            to_erase[name] = None
            with suppress(FileNotFoundError):
                pending += (data / "related" / name).read_text().split()
    if not data.exists():
        return
    # What is to be erased first leaves the jail's view, in one step each.
    (data / _TRASH).mkdir(exist_ok=True)
    with opened(data / _TRASH) as trash:
        # Images and strays belong to no one session, so they go with the last.
        if not _take_sessions(data / SESSIONS, to_erase, trash):
            for shared in (IMAGES, _STRAYS):
                with suppress(FileNotFoundError), opened(data / shared) as folder:
                    for name in os.listdir(folder):
                        move(name, folder, trash)
        os.fsync(trash)
        for name in os.listdir(trash):
            delete(data / _TRASH / name)
    for name in reversed(to_erase):  # a note goes only after those that it leads to
        (data / "related" / name).unlink(missing_ok=True)


def _take_sessions(folder: Path, to_erase: Collection[str], trash: int) -> bool:
    """Returns whether any session is left."""
    is_any_left = False
    with suppress(FileNotFoundError), opened(folder) as projects:
        # DSH groups sessions by the folder that they began in.
        for _, sessions in _folders(projects):
            for name in to_erase:
                move(name, sessions, trash)
            with os.scandir(sessions) as entries:
                is_any_left |= any(entries)
    return is_any_left


def _folders(parent: int) -> Iterator[tuple[str, int]]:
    """The name and descriptor of each folder in an open folder."""
    for name in os.listdir(parent):
        with suppress(FileNotFoundError, NotADirectoryError), opened(name, parent) as folder:
            yield name, folder
