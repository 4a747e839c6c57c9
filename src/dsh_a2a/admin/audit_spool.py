"""The operator's actions on their way to the audit log, and which of them take access away.

Each is first a file in the home, so none depends on a server or its store being up. A server takes each in once.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.config import files
from dsh_a2a.config.conversion import boolean
from dsh_a2a.config.declaration import all_keys, audited_names
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import ANONYMOUS, Settings
from dsh_a2a.config.trust import OPERATOR
from dsh_a2a.config.yaml_reader import as_list
from dsh_a2a.engine.periodic import Periodic
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.time_and_ids import new_id, now_ms
from dsh_a2a.store import audit
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.audit import Entry
from dsh_a2a.store.task_control import Cause
from dsh_a2a.store.writer import Store

if TYPE_CHECKING:
    from dsh_a2a.engine.withdrawals import Withdrawals

log = logging.getLogger(__name__)

# Maps such as `env` and `headers`. The operator names their keys, and even a number in one may be a secret.
_FREE_KEYS = {key.name for key in all_keys(Settings) if key.declaration.get("kind") == "free"}


def spool(home: Home, action: str, detail: dict[str, Any]) -> None:
    """Does not raise: the action has been done, and its result, such as a new token, must reach the operator."""
    entry = audit.Entry(now_ms(), OPERATOR, action, detail)
    try:
        files.replace(_folder(home) / f"{new_id()}.json", codec.encode(entry).decode())
    except ConfigError as error:
        log.error("An admin action is missing from the audit trail", extra={"action": action, "reason": str(error)})


def summary(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of an edit, with those values that cannot be secret."""
    return dict(_flat(changes, []))


def _flat(changes: Mapping[str, Any], path: list[str]) -> Iterator[tuple[str, Any]]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from _flat(value, [*path, key])
        else:
            # Other text may be a URL with a secret in it.
            is_shown = isinstance(value, int | float | None) or key in audited_names(Settings)
            yield ".".join([*path, key]), value if is_shown and _FREE_KEYS.isdisjoint(path) else "(changed)"


class SpoolReader:
    def __init__(self, home: Home, store: Store, enforce: Callable[[audit.Entry], None]) -> None:
        self._folder = _folder(home)
        self._store = store
        self._enforce = enforce
        self.periodic = Periodic(self.take, 1)

    async def take(self) -> None:
        if entries := await asyncio.to_thread(self._read):
            await self._store.write_global(audit.add_new, list(entries.values()))
            for path, entry in entries.items():
                self._enforce(entry)
                path.unlink(missing_ok=True)

    def _read(self) -> dict[Path, audit.Entry]:
        entries = {}
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, msgspec.DecodeError):
                entries[path] = codec.load(path.read_bytes(), audit.Entry)
        return entries


def _folder(home: Home) -> Path:
    return home.root / "audit-spool"


def enforce(withdrawals: "Withdrawals", action: Entry) -> None:
    """Has the work cancelled that `action` took the right to."""
    name, settings = action.detail.get("name"), action.detail.get("settings", {})

    def order(concerns: Callable[[AccountId], bool], cause: Cause = Cause.ACCESS_WITHDRAWN) -> None:
        withdrawals.order(concerns, cause, action.at)

    if action.action == "peer.remove" or (action.action == "peer.edit" and _is_off(settings.get("enabled"))):
        order(lambda account_id: account_id.peer == name)
    elif action.action == "agent.remove":
        order(lambda account_id: account_id.agent == name, Cause.AGENT_REMOVED)
    elif action.action == "agent.edit":
        if settings.get("trustedPeers") is not None:
            kept = {OPERATOR, ANONYMOUS, *map(str, as_list(settings["trustedPeers"]))}
            order(lambda account_id: account_id.agent == name and account_id.peer not in kept)
        if "anonymous" in settings and (settings["anonymous"] is None or _is_off(settings["anonymous"])):
            order(lambda account_id: account_id == (name, ANONYMOUS))


def _is_off(value: object) -> bool:
    return boolean(str(value)) is False
