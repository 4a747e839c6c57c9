"""The config as it is now. An edit that finished before a request arrived is seen by that request.

A refused edit leaves the last good settings in force, less any access that it withdraws. A server reads large files on
a thread: new requests wait for that in `refreshed`, and work that is under way goes on with the settings it has.
"""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from dsh_a2a.i18n import Phrase, at, joined, phrase_of

from . import files, yaml_reader
from .broken_agents import error_of, new_mistakes
from .conversion import Problems
from .credentials import Credentials, Values
from .declaration import keys_of
from .entry_kinds import BY_SECTION
from .errors import ConfigError
from .home import Home
from .path_safety import in_workspace
from .revocation import narrow, stop_garbled, without_entry, without_peers
from .settings import AgentSettings, Settings
from .snapshot import Snapshot
from .validation import misnamed_agents, missing_prices, named_paths, validate
from .yaml_reader import as_mapping

log = logging.getLogger(__name__)

# File times are coarse, so a second write soon after the first can leave the same stamp. The bound depends on whether
# the file system keeps fractions of a second.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
MAX_INLINE_BYTES = 8192  # files of this size together are read too quickly to hold up the loop


Stamp = tuple[int, int, int, int] | None


class Config:
    def __init__(self, home: Home, *, listen: str = "", serving: bool = False) -> None:
        """Raises `ConfigError` if the config or our credentials file is bad. `listen` overrides the file's.

        With `serving`, `current` does not wait for large files to be read.
        """
        self.home = home
        self.error: str | None = None  # why the newest edit was refused
        self.needs_restart: list[str] = []  # keys whose new values wait for the next start
        self.warnings: list[str] = []  # what is amiss without being refused
        self.overridden = ["listen"] if listen else []  # keys whose values in the file do not count
        self._listen = listen
        self._not_in_force: dict[str, object] = {}  # by attribute, the file's values that wait or are overridden
        self._credentials = Credentials(home)
        self._paths = [str(home.config_file), *(str(layer.path) for layer in self._credentials.layers)]
        self._watched_paths: list[str] = []  # what broken agents name on disk, so that creating it fixes them
        self._misnamed: dict[str, str] = {}  # by agent that is left out, what is wrong with its name
        self._stale: list[tuple[str, str]] = []  # each key that still names a removed peer, with that peer
        self._lock = threading.RLock()  # a reload logs, and a log handler may ask for the config
        self._is_reloading = False
        self._thread = ThreadPoolExecutor(1, "config") if serving else None
        self._last_job: Future[None] | None = None
        self._awaited: asyncio.Future[None] | None = None  # the job that will apply what the last look found
        self._checked_in: asyncio.AbstractEventLoop | None = None
        self._stamps = self._settled(self._stat())

        self._text = files.read(home.config_file)
        try:
            data = yaml_reader.parse(self._text or "")
            self._good = self._settings = self._validate(data, {})
        except ConfigError as error:
            raise error.located(home.config_file) from None
        self._remember(data)
        self._refusal: str | None = None
        self._local_exposed = in_workspace(self._credentials.local.path, self._good, home)
        self._values: Values = self._credentials.load(local=not self._local_exposed)
        if self._credentials.error:
            raise ConfigError(self._credentials.error)
        self._snapshot = self._new_snapshot()
        self.warnings = self._warnings()

    def current(self) -> Snapshot:
        """The same object for as long as nothing changes."""
        loop = asyncio._get_running_loop()
        if loop is None:
            self._refresh()
        elif loop is not self._checked_in:
            self._checked_in = loop
            loop.call_soon(self.expire)
            if (stamps := self._stat()) == self._stamps:
                self._awaited = None
            else:
                self._start_refresh(stamps)
        return self._snapshot

    async def refreshed(self) -> Snapshot:
        """`current`, once every edit that it finds has been applied. Each request starts with this."""
        self.current()
        if self._awaited:
            await asyncio.shield(self._awaited)
        return self._snapshot

    @property
    def latest(self) -> Snapshot:
        """Without a look at the files: for the log, which a reload itself writes to."""
        return self._snapshot

    @property
    def saved(self) -> Settings:
        """The settings in force, but with the file's values where those wait for a restart or are overridden."""
        return replace(self.current().settings, **self._not_in_force)

    @property
    def agent_errors(self) -> dict[str, str]:
        """By agent, the mistakes in its own entry or in its name."""
        agents = self._snapshot.settings.agents
        return {name: error for name, agent in agents.items() if (error := error_of(agent))} | self._misnamed

    def expire(self) -> None:
        """Makes the next `current` look at the files. Call it to see an edit that this very callback made."""
        self._checked_in = None

    def forget(self, section: str, name: str) -> None:
        """Applies the operator's removal of an entry. In a file that is refused, its absence alone proves nothing."""
        with self._lock:
            if self._refusal:
                self._settings = without_entry(self._settings, section, name)
                self._snapshot = self._new_snapshot()
                self.warnings = self._warnings()

    def _start_refresh(self, stamps: list[Stamp]) -> None:
        job = self._last_job
        size = sum(stamp[2] for stamp in stamps[: len(self._paths)] if stamp)
        if not self._thread or (size <= MAX_INLINE_BYTES and (not job or job.done())):
            self._awaited = None
            self._refresh()
        elif not (job and self._awaited) or job.running() or job.done():
            # A job that has begun may have read the files before this edit. One that still waits has not.
            self._last_job = self._thread.submit(self._refresh)
            self._awaited = asyncio.wrap_future(self._last_job)

    def _refresh(self) -> None:
        with self._lock:
            if self._is_reloading or (stamps := self._stat()) == self._stamps:
                return
            settled, self._is_reloading = self._settled(stamps), True
            try:
                self._reload()
            finally:
                # Not before, since the loop takes equal stamps to mean that the snapshot is the newest.
                self._stamps, self._is_reloading = settled, False

    def _new_snapshot(self) -> Snapshot:
        snapshot = Snapshot(self._settings, self._values)
        if self._thread:
            for key_shapes in (False, True):
                snapshot.redactor(key_shapes)  # or the loop would build it
        return snapshot

    def _stat(self) -> list[Stamp]:
        stamps: list[Stamp] = []
        for path in self._paths + self._watched_paths + self._credentials.folder.watched:
            try:
                status = os.stat(path)
                stamps.append((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
            except OSError:
                stamps.append(None)
        return stamps

    @staticmethod
    def _settled(stamps: list[Stamp]) -> list[Stamp] | None:
        """None while a stamp is too new to prove that its file is unchanged."""
        now = time.time_ns()
        for changed, *_ in filter(None, stamps):
            if abs(now - changed) < (_FINE_TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS):
                return None
        return stamps

    def _reload(self) -> None:
        self._read_settings()
        values = self._credentials.load(local=not self._local_exposed)
        error = joined([self._refusal or "", self._credentials.error or ""], "\n") or None
        is_changed, self._values = values != self._values or self._settings != self._snapshot.settings, values
        snapshot = self._new_snapshot() if is_changed else self._snapshot
        previous, self.error, self._snapshot = self.error, error, snapshot
        if is_changed:
            log.info("The config was reloaded.")
        known, self.warnings = set(self.warnings), self._warnings()
        for warning in self.warnings:
            if warning not in known:
                log.warning("The config needs attention.", extra={"reason": warning})
        if error and error != previous:
            log.error("An edit was refused. The last good settings stay.", extra={"reason": error})

    def _warnings(self) -> list[str]:
        found = [layer.error for layer in self._credentials.others if layer.error]
        if misnamed := (folder := self._credentials.folder).misnamed:
            found.append(
                Phrase(
                    "mounted.misnamed",
                    "{path} is ignored. Name it after its credential, in letters, digits and _.",
                    path=folder.path / misnamed[0],
                )
            )
        if self._local_exposed and os.path.isfile(local := self._credentials.local.path):
            found.append(
                Phrase(
                    "credentials.exposed",
                    "{path} is in a workspace, where a peer can read it, and is ignored. Move its secrets out.",
                    path=local,
                )
            )
        found += [
            Phrase("agent.misnamed", "{problem} Until then, this agent is not served.", problem=problem)
            for problem in self._misnamed.values()
        ]
        found += [
            Phrase(
                "agent.stalePeer",
                "{key}: Peer {peer} was removed. Remove its name here too, or the agent takes no task after a restart.",
                key=key,
                peer=peer,
            )
            for key, peer in self._stale
        ]
        return [*found, *missing_prices(self._settings, self._settings.peers), *self._snapshot.warnings]

    def _read_settings(self) -> None:
        try:
            text = files.read(self.home.config_file)
        except ConfigError as error:
            self._text, self._refusal = "", phrase_of(error)
            return
        if text == self._text and not self._refusal and not self._watched_paths:
            return
        self._text = text
        try:
            self._apply(text or "")
            self._refusal = None
        except ConfigError as error:
            self._refusal = phrase_of(error.located(self.home.config_file))

    def _apply(self, text: str) -> None:
        try:
            data = yaml_reader.parse(text)
        except ConfigError as error:
            readable = yaml_reader.salvage(text)
            self._settings = stop_garbled(self._settings, yaml_reader.garbled_names(text, "agents"))
            if isinstance(readable.get("peers"), dict):
                # An entry of another kind may have a removed peer's name.
                mentioned = yaml_reader.possible_keys(text, outside=("agents", "remotes", "providers", *BY_SECTION))
                self._settings = narrow(self._settings, readable, mentioned)
                raise
            self._settings = narrow(self._settings, readable, self._settings.peers)
            raise ConfigError(
                Phrase(
                    "config.peersFrozen",
                    "{problem} Until then, no change to peers is applied, not even a removal.",
                    problem=error,
                )
            ) from None
        if data is None and (self._good.agents or self._good.peers or self._good.remotes):
            raise ConfigError(
                Phrase("config.empty", "It is missing or empty. Put it back, or write `agents: {{}}` to serve nothing.")
            )
        try:
            pruned, stale = without_peers(data, self._removed_peers(data))
            settings = self._validate(pruned, self._settings.agents)
            if self._good.agents and data.get("agents") is None:
                problem = Phrase(
                    "config.cutShort", "It is missing, as if the file were cut short. Write `agents: {{}}` for none."
                )
                raise ConfigError(at("agents", problem))
            if set(self._keys).difference(_keys(data)):
                # A file that is cut short looks just like this: something is gone, and an agent is newly broken.
                misnamed = misnamed_agents(data, self._good.agents)
                new_names = [problem for name, problem in misnamed.items() if name not in self._misnamed]
                Problems([*new_names, *new_mistakes(self._good, settings)]).raise_any()
        except ConfigError:
            if isinstance(data, dict):
                self._settings = narrow(self._settings, data)
            raise
        self._good = self._settings = self._keep_restart_keys(settings)
        self._stale = stale
        self._remember(data)
        # Once a peer could write that file, it stays untrusted.
        self._local_exposed |= in_workspace(self._credentials.local.path, settings, self.home)

    def _removed_peers(self, data: object) -> list[str]:
        """The peers that the operator has surely removed. Left behind in an agent, such a name grants nothing.

        A file that is cut short loses its end, so a peer is surely removed only if the end is still there.
        """
        keys, removed = _keys(data), {peer for _, peer in self._stale}
        if self._keys and (end := self._keys[-1]) in keys and ("peers",) in keys:
            peers_moved_to_end = keys[-1][0] == "peers" and end[0] != "peers"
            if not peers_moved_to_end:
                removed.update(self._good.peers)
        return sorted(removed - as_mapping(as_mapping(data).get("peers")).keys())

    def _remember(self, data: object) -> None:
        """Keeps what the next reload needs to know of the file that has just been accepted."""
        self._keys: list[tuple[str, ...]] = _keys(data)
        if self._listen:
            self._not_in_force = self._not_in_force | {
                "listen": str(as_mapping(data).get("listen") or Settings().listen)
            }
        self._misnamed = misnamed_agents(data, self._good.agents)
        entries = as_mapping(as_mapping(data).get("agents"))
        faulty = [entries[name] for name, agent in self._good.agents.items() if error_of(agent)]
        self._watched_paths = [str(path) for entry in faulty for path in named_paths(entry, self.home)]

    def _validate(self, data: object, last: dict[str, AgentSettings]) -> Settings:
        if self._listen and isinstance(data, dict | None):
            data = (data or {}) | {"listen": self._listen}
        return validate(data, self.home, last)

    def _keep_restart_keys(self, settings: Settings) -> Settings:
        """A snapshot tells what is in force, so it keeps the values that the server started with."""
        pinned = [key for key in keys_of(Settings) if key.declaration.get("needs_restart")]
        changed = [key for key in pinned if getattr(settings, key.attribute) != getattr(self._good, key.attribute)]
        keys = [key.name for key in changed]
        self._not_in_force = {key.attribute: getattr(settings, key.attribute) for key in changed}
        previous, self.needs_restart = self.needs_restart, keys
        if keys and keys != previous:
            log.warning("Some settings change only at a restart.", extra={"keys": ", ".join(keys)})
        return replace(settings, **{key.attribute: getattr(self._good, key.attribute) for key in changed})


def _keys(data: object) -> list[tuple[str, ...]]:
    """The file's top-level keys and the names under them, in the file's order."""
    keys: list[tuple[str, ...]] = []
    for key, value in as_mapping(data).items():
        keys += [(key,), *((key, name) for name in as_mapping(value))]
    return keys
