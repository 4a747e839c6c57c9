"""Which parties have data in the SQLite store, kept in a file, because only a server may open the store.

A party is listed before its first task is acknowledged. One whose data has expired stays listed until the server stops.
"""

import logging
from pathlib import Path

import msgspec

from ..config import files
from ..config.errors import ConfigError
from ..config.home import Home
from ..protocol import codec
from ..store import views
from ..store.accounts import Party
from ..store.records import Change
from ..store.writer import Store

log = logging.getLogger(__name__)


class Census:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        self._parties: set[Party] = set()
        # Other machines write to a shared store, so no file here could speak for it.
        self._is_kept = not store.database.shared

    def watch(self, change: Change) -> None:
        if self._is_kept and change.party not in self._parties:
            self._parties.add(change.party)
            self._save()

    async def recount(self) -> None:
        if not self._is_kept:
            return
        known = set(self._parties)
        found = await views.parties_with_data(self._store.database.background)
        self._parties = found | (self._parties - known)
        self._save()

    def _save(self) -> None:
        try:
            files.replace(_file(self._home), codec.encode(sorted(self._parties)).decode())
        except ConfigError as error:
            log.error("The list of names with stored data cannot be saved", extra={"reason": str(error)})
            _file(self._home).unlink(missing_ok=True)


def last_known(home: Home) -> set[Party] | None:
    """None if it is not known."""
    if not home.store_file.exists():
        return set()
    try:
        return codec.load(_file(home).read_bytes(), set[Party])
    except (OSError, msgspec.DecodeError):
        return None


def _file(home: Home) -> Path:
    return home.root / "stored-names.json"
