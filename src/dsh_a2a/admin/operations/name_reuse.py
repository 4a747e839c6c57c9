"""What an earlier agent or peer of some name left behind. A new one gets none of it unless the operator says so."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.config.edit import entries
from dsh_a2a.config.home import Home
from dsh_a2a.config.path_safety import real
from dsh_a2a.config.settings import IsolationSettings, Settings
from dsh_a2a.dsh.runtime import session_files
from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.sandbox.deletion import delete
from dsh_a2a.store import admin_queries
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.backends import read_only
from dsh_a2a.store.database import StoreError

from .fields import Stored

Kind = Literal["agent", "peer"]

_STOP_SECONDS = 15


@asynccontextmanager
async def claim(
    admin: AdminContext, kind: Kind, name: str, entry: dict[str, Any], stored: Stored
) -> AsyncIterator[None]:
    """The block may add `entry` to the config under `name`."""
    async with admin.server.naming if admin.server else nullcontext():
        # Nothing may be purged for an entry that is then refused.
        section = "agents" if kind == "agent" else "peers"
        settings = await admin.read(entries.dry_run, section, name, entry, is_new=True)
        if stored != "adopt":
            await _clear(admin, settings, kind, name, purge=stored == "purge")
        yield


async def _clear(admin: AdminContext, settings: Settings, kind: Kind, name: str, *, purge: bool) -> None:
    account_ids = await _account_ids(admin, settings, kind, name)
    folders = await asyncio.to_thread(_folders, admin.home, settings, kind, name, account_ids)
    if not (account_ids or folders):
        return
    if not purge:
        lines = [
            Phrase("stored.found", "There is stored data under the {kind} name {name}:", kind=kind, name=name),
            *[Phrase("stored.tasks", "tasks, conversations or usage in the store")] * bool(account_ids),
            *(
                Phrase("stored.folder", "the folder {folder}, with every file in it", folder=folder)
                for folder in folders
            ),
        ]
        advice = Phrase(
            "stored.choose",
            "Give it to the new {kind} with --adopt, delete all of it for good with --purge, or choose another name.",
            kind=kind,
        )
        raise AdminError("stored-data", joined([joined(lines, "\n  "), advice], "\n"))
    _check_unclaimed(admin.home, settings, name if kind == "agent" else "", folders)
    if account_ids:
        await _purge_store(admin, kind, name, account_ids)
    await asyncio.to_thread(_delete, folders)
    await admin.record(f"{kind}.purge", name=name, folders=[str(folder) for folder in folders])


async def _account_ids(admin: AdminContext, settings: Settings, kind: Kind, name: str) -> list[AccountId]:
    if admin.server:
        found = await admin_queries.accounts_with_data(admin.scans)
    else:
        password = admin.config.current().credential("PGPASSWORD") if settings.store else None
        try:
            async with read_only.reading(settings.store or admin.home.store_file, password) as db:
                found = await admin_queries.accounts_with_data(db) if db else set()
        except StoreError as error:
            raise AdminError(
                "unavailable",
                Phrase(
                    "stored.unknown",
                    "The store cannot be asked whether it has data of an earlier {kind} named {name}. {cause} Or pass "
                    "--adopt, if the name is new or may have that data.",
                    kind=kind,
                    name=name,
                    cause=error,
                ),
            ) from None
    return sorted(account_id for account_id in found if getattr(account_id, kind) == name)


def _folders(home: Home, settings: Settings, kind: Kind, name: str, account_ids: list[AccountId]) -> list[Path]:
    """Workspaces, and then the DSH data that says where they are. A shared workspace is its agent's, and no peer's."""
    default = IsolationSettings()
    data = list(home.runtimes.glob(f"{name}/*" if kind == "agent" else f"*/{name}"))
    places = [(folder.parent.name, place) for folder in data for place in session_files.noted_workspaces(folder)]
    if kind == "agent":
        places += [(name, settings.agents[name].isolation), (name, default)]
        workspaces, data = {home.workspaces(*place) for place in places}, [home.runtimes / name]
    else:
        places += [(agent, each.isolation) for agent, each in settings.agents.items()]
        shared = {agent for agent, place in places if place.workspace_mode == "shared"}
        known = {account_id.agent for account_id in account_ids} | {folder.parent.name for folder in data}
        places += [(agent, default) for agent in known - shared]
        workspaces = {home.workspaces(*place) / name for place in places if place[1].workspace_mode != "shared"}
    return [folder for folder in (*sorted(workspaces), *sorted(data)) if _has_content(folder)]


def _check_unclaimed(home: Home, settings: Settings, new_agent: str, folders: list[Path]) -> None:
    """The operator may have pointed a workspace that is still in use into one of the folders."""
    for name, agent in settings.agents.items():
        kept = [home.path(path) for path in agent.isolation.peer_workspaces.values()]
        for path in kept if name == new_agent else [*kept, home.workspaces(name, agent.isolation)]:
            if folder := next((each for each in folders if real(path).is_relative_to(real(each))), None):
                raise AdminError(
                    "conflict",
                    Phrase(
                        "stored.inUse",
                        "{folder} holds a workspace of the agent {name}. Move that, or pass --adopt.",
                        folder=folder,
                        name=name,
                    ),
                )


def _has_content(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # a jail can take away the right to look


async def _purge_store(admin: AdminContext, kind: Kind, name: str, account_ids: list[AccountId]) -> None:
    if not admin.server:
        raise AdminError(
            "unavailable",
            Phrase("stored.needsServer", "Only a running server can delete stored tasks. Start it and try again."),
        )
    if name in getattr(admin.settings, f"{kind}s") and admin.config.error:
        raise AdminError(
            "conflict",
            Phrase(
                "stored.inForce",
                "The {kind} {name} is still in force, since the config has an error. Mend it first.",
                kind=kind,
                name=name,
            ),
        )
    for account_id in account_ids:
        await admin.engine.control.purge(account_id)
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            # A process that outlived its task could write to a folder after it has been emptied.
            while any((each.agent, each.peer) in account_ids for each in admin.server.runtimes.status().runtimes):
                await asyncio.sleep(0.05)
        stopped = not set(account_ids) & await admin_queries.accounts_with_data(admin.scans)
    except TimeoutError:
        stopped = False
    if not stopped:
        raise AdminError(
            "conflict",
            Phrase(
                "stored.stillWorking",
                "Some work of the earlier {kind} {name} has not stopped yet. Try again shortly.",
                kind=kind,
                name=name,
            ),
        )


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        try:
            delete(folder)
        except OSError as error:
            raise AdminError(
                "conflict",
                Phrase(
                    "stored.undeletable",
                    "Cannot delete {folder}: {cause}. Remove it by hand.",
                    folder=folder,
                    cause=error.strerror,
                ),
            ) from None
