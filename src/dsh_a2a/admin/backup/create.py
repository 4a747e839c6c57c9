"""Makes a backup, with or without a running server. It changes nothing in the home or the store."""

import asyncio
import gzip
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dsh_a2a.config.credentials import STORE_PASSWORD, Credentials
from dsh_a2a.config.home import Home
from dsh_a2a.config.path_safety import is_within, peer_writable_folders, real
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import Settings
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp
from dsh_a2a.store.backends import snapshot

from . import CONFIG, FORMAT, HOME, MANIFEST, NOT_DATA, STORE, BackupError
from .archive import MAX_DEPTH, MAX_PATH_BYTES, Packer, names_in

_SCRATCH = ".dsh-a2a-backup-"
_NAMES_SHOWN, _NAME_CHARS = 10, 200


class Created(NamedTuple):
    contents: snapshot.Contents
    files: int
    notices: list[str]
    is_whole: bool


def create(home: Home, target: Path | BinaryIO) -> Created:
    """A `target` that is a path must be new, and is gone again if this fails."""
    if sys.platform != "linux":
        raise BackupError("A backup can be made only on Linux.")
    if not home.config_file.exists():
        raise BackupError(f"There is no config at {home.config_file}. Check --home and --config.")
    config = Config(home)
    try:
        if not isinstance(target, Path):
            return _write(config, target, home.root)
        if is_within(target, [real(home.root), *peer_writable_folders(config.current().settings, home)]):
            raise BackupError(f"{target} is in the home or in a workspace. Keep a backup somewhere else.")
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            try:
                created = _write(config, file, target.parent)
                file.flush()
                os.fsync(file.fileno())
                return created
            except BaseException:
                target.unlink()
                raise
    except FileExistsError:
        raise BackupError(f"{target} exists already, and is never replaced. Choose another name.") from None
    except OSError as error:
        raise BackupError(f"No backup was made: {error}.") from None


def _write(config: Config, output: BinaryIO, scratch: Path) -> Created:
    home, current = config.home, config.current()
    manifest = {"format": FORMAT, "release": version("dsh-a2a"), "taken": timestamp(now_ms())}
    manifest |= {"home": str(home.root), "configFile": str(home.config_file)}
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=scratch) as folder:
        # The store is read first, so that each file which it names is there by the time that the home is read.
        store, place = Path(folder, STORE), current.settings.store or home.store_file
        contents = asyncio.run(snapshot.take(place, current.credential(STORE_PASSWORD), store))
        with gzip.GzipFile("", "wb", 3, output) as compressed:
            packer = Packer(compressed)
            packer.add_private(MANIFEST, json.dumps(manifest).encode())
            _pack_home(packer, home)
            files = packer.files
            packer.add(STORE, store)
            packer.finish()
    notices = [
        *_listed("These could not be read, and are missing from the backup", packer.unreadable),
        *_listed(f"These are left out, being over {MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes deep", packer.too_deep),
        *_listed("These were cut shorter while they were read, so their copies end in zeros", packer.shrunk),
        *_listed("These workspaces are outside the home. Back them up yourself", _outside(home, current.settings)),
    ]
    return Created(contents, files, notices, is_whole=not packer.unreadable)


def _pack_home(packer: Packer, home: Home) -> None:
    packer.add_private(HOME)
    packer.add_private(f"{HOME}/{CONFIG}", home.config_file.read_bytes())
    if home.credentials_file.exists():
        packer.add_private(f"{HOME}/{home.credentials_file.name}", home.credentials_file.read_bytes())
    mounted = Credentials(home).folder
    mounted.load()
    if mounted.values:
        packer.add_private(folder := f"{HOME}/{mounted.path.name}")
        for name in mounted.values:
            packer.add_private(f"{folder}/{name}", (mounted.path / name).read_bytes())
    apart = {home.config_file, home.credentials_file, home.credentials_folder, home.addresses_file, home.dsh_cache}
    apart |= {home.root / CONFIG, *(Path(f"{home.store_file}{suffix}") for suffix in ("", "-wal", "-shm"))}
    for name in names_in(home.root):
        if name not in NOT_DATA and not name.startswith(_SCRATCH) and (path := home.root / name) not in apart:
            # No jail can write here, so such a link is the operator's, as to a larger disk.
            packer.add(f"{HOME}/{name}", real(path) if path in _data_folders(home) else path)


def _data_folders(home: Home) -> tuple[Path, ...]:
    return home.root / "workspaces", home.runtimes, home.artifacts, home.repositories


def _outside(home: Home, settings: Settings) -> list[str]:
    folders = peer_writable_folders(settings, home)
    for name, agent in settings.agents.items():
        if agent.isolation.workspace_mode != "shared":
            folders += map(real, home.workspaces(name, agent.isolation).glob("*"))  # a peer's may be a link
    packed = [real(folder) for folder in (home.root, *_data_folders(home))]
    outside: list[Path] = []
    for folder in sorted(set(folders)):
        if folder.is_dir() and not any(map(folder.is_relative_to, (*packed, *outside))):
            outside.append(folder)
    return list(map(str, outside))


def _listed(heading: str, names: list[str]) -> Iterator[str]:
    if names:
        yield f"{heading}:"
        yield from (f"  {name[:_NAME_CHARS]}" for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        yield f"  and {len(names) - _NAMES_SHOWN} more"
