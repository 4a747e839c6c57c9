"""Restores a backup into an empty home and an empty database. It replaces nothing, and a failure leaves both empty.

The store keeps the schema that it had, so the release that wrote it can open it again.
"""

import asyncio
import gzip
import json
import os
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, cast

from dsh_a2a.config import files, yaml_reader, yaml_writer
from dsh_a2a.config.credentials import STORE_PASSWORD, Credentials
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.filters.urls import masked
from dsh_a2a.sandbox.deletion import delete, opened
from dsh_a2a.store.backends import snapshot

from . import CONFIG, FORMAT, HOME, MANIFEST, NOT_DATA, STORE, BackupError
from .archive import Unpacker

SQLITE = "sqlite"  # in place of a URL

_SET_ASIDE = ".from-backup"  # ends the name of the backup's copy of what is there already
_MAX_NAMES_SHOWN = 3


class Restored(NamedTuple):
    contents: snapshot.Contents
    taken: str
    store: str  # where it is now
    notices: list[str]


def restore(home: Home, source: BinaryIO, store: str = "") -> Restored:
    """`store` is a PostgreSQL URL or `SQLITE`. Without it, the config decides."""
    try:
        _check_owner(home)
        _check_empty(home)
        with files.locked(home.root):
            staging = Path(tempfile.mkdtemp(prefix=".restore-", dir=home.root))
            try:
                return _restore(home, source, store, staging)
            finally:
                delete(staging)
    except OSError as error:
        raise BackupError(f"The restore failed: {error}.") from None


def _restore(home: Home, source: BinaryIO, store: str, staging: Path) -> Restored:
    with _reading(), gzip.GzipFile(fileobj=source) as stream:
        unpacker = Unpacker(cast(IO[bytes], stream))
        manifest = _unpack(unpacker, staging)
        while stream.read(1 << 20):
            pass  # the checksum is at the end
    if not (staging / STORE).is_file():
        raise BackupError("This backup was not finished, so nothing was restored. Use another.")
    contents = asyncio.run(snapshot.contents(staging / STORE))
    staged = Home(staging / HOME, staging / HOME / CONFIG)
    url = _choose_store(home, staged, store)
    _check_empty(home, staging.name)
    if url:
        password = Credentials(home).load().get(STORE_PASSWORD) or Credentials(staged).load().get(STORE_PASSWORD)
        asyncio.run(snapshot.load(staging / STORE, url, password))
    else:
        (staging / STORE).rename(staged.store_file)
    notices = [*_keep_what_is_there(home, staged), *_moved(home, manifest)]
    if home.root.stat().st_uid == os.geteuid():
        home.root.chmod(0o700)
    for name in os.listdir(staged.root):
        if name != CONFIG:
            (staged.root / name).rename(home.root / name)
    if staged.config_file.exists():
        files.replace(home.config_file, files.read(staged.config_file) or "")
    with opened(home.root.resolve()) as root:
        unpacker.finish(f"{HOME}/", root)
    return Restored(contents, manifest["taken"], masked(url) or str(home.store_file), notices)


def _check_owner(home: Home) -> None:
    if os.geteuid() == 0 and home.root.exists() and home.root.stat().st_uid != 0:
        raise BackupError(
            f"{home.root} is another user's, who could not open what root restores. Run this as that user, as in: "
            "sudo -u USER dsh-a2a restore - --home HOME < FILE"
        )


def _check_empty(home: Home, *allowed: str) -> None:
    """A config and credentials may be there, since they may be mounted."""
    found = set(os.listdir(home.root) if home.root.exists() else ())
    found -= {*NOT_DATA, *allowed, home.credentials_folder.name}
    if names := sorted(name for name in found if home.root / name != home.config_file):
        held = ", ".join(names[:_MAX_NAMES_SHOWN]) + " and more" * (len(names) > _MAX_NAMES_SHOWN)
        raise BackupError(
            f"The home {home.root} is not empty: it holds {held}. A restore replaces nothing. "
            "Stop its servers and move that aside, or restore into another --home."
        )
    if not home.config_file.exists() and files.is_read_only(home.config_file):
        raise BackupError(f"{home.config_file} does not exist, and cannot be written. Check --config.")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, FileExistsError) as error:
        raise BackupError(f"This is no backup of dsh-a2a, or it is damaged ({error}). Nothing was restored.") from None


def _unpack(unpacker: Unpacker, staging: Path) -> dict[str, Any]:
    with opened(staging) as root:
        if unpacker.next_name() != MANIFEST:
            raise tarfile.ReadError(f"it does not begin with {MANIFEST}")
        unpacker.unpack(root)
        manifest = yaml_reader.as_mapping(json.loads((staging / MANIFEST).read_bytes()))
        if manifest.get("format") != FORMAT:
            raise BackupError(f"This backup is of a newer kind. Restore it with dsh-a2a {manifest.get('release')}.")
        while unpacker.next_name():
            unpacker.unpack(root)
    return manifest


def _choose_store(home: Home, staged: Home, asked: str) -> str:
    """The URL, or nothing for SQLite. The config is left naming it, or a server would start on the old store."""
    file = home.config_file if home.config_file.exists() else staged.config_file
    text = files.read(file) or ""
    try:
        configured = str(yaml_reader.as_mapping(yaml_reader.parse(text)).get("store") or "")
    except ConfigError as error:
        raise error.located(file) from None
    url = "" if asked == SQLITE else asked or configured
    if url != configured:
        if file == home.config_file:
            raise BackupError(f"{file} is kept, and its `store` is not this one. Set it there, and leave out --store.")
        files.replace(file, yaml_writer.rewrite(text, {"store": url or None}))
    return url


def _keep_what_is_there(home: Home, staged: Home) -> Iterator[str]:
    if home.config_file.exists():
        if home.config_file.read_bytes() == staged.config_file.read_bytes():
            staged.config_file.unlink()
        else:
            staged.config_file.rename(staged.root / (name := CONFIG + _SET_ASIDE))
            yield f"{home.config_file} was kept. The backup's differs from it, and is at {home.root / name}."
    if os.path.lexists(home.credentials_folder) and staged.credentials_folder.exists():
        delete(staged.credentials_folder)
        yield f"{home.credentials_folder} was kept, and the backup's was not restored."


def _moved(home: Home, manifest: dict[str, Any]) -> Iterator[str]:
    if manifest["home"] != str(home.root):
        yield f"The home was {manifest['home']}. Correct any path in the config that still leads there."
    elif (config := Path(manifest["configFile"])).parent != home.config_file.parent:
        yield f"The config was {config}. Its relative paths now start at {home.config_file.parent}."
