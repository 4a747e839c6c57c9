"""The remotes that the config names now. No remote, however slow, holds up start-up or another remote."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import Self

from dsh_a2a.client import ClientError, Connections
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.config.snapshot import Snapshot

from .remote import Remote, RemoteStatus

log = logging.getLogger(__name__)

_TICK_S = 0.5
_FIRST_CARD_WAIT_S = 3.0


class Directory:
    """Usable as it is, for one command. `start` adds the timer."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._connections = Connections()
        self._snapshot: Snapshot | None = None
        self._remotes: dict[str, Remote] = {}
        self._refreshing: dict[Remote, tuple[asyncio.Task[None], float]] = {}  # with when it began
        self._timer: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._timer = asyncio.create_task(self._keep_fresh())

    async def close(self) -> None:
        tasks = [task for task, _ in self._refreshing.values()] + ([self._timer] if self._timer else [])
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._connections.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def remotes(self) -> dict[str, Remote]:
        """Disabled ones too."""
        snapshot = self.config.current()
        if snapshot is not self._snapshot:
            self._remotes = {name: self._updated(name, each) for name, each in snapshot.settings.remotes.items()}
            self._snapshot = snapshot
        return self._remotes

    def statuses(self) -> list[RemoteStatus]:
        """What is known, without asking any remote."""
        return [remote.status() for remote in self.remotes().values()]

    async def refresh(self, name: str) -> RemoteStatus:
        """Fetches the card now, and tries the credential. A failure is in `last_error`. `name` is configured."""
        remote = self.remotes()[name]
        remote.load()
        if remote in self._refreshing:  # it may have asked before the change that the caller wants to see
            await asyncio.wait([self._refreshing[remote][0]])
        await asyncio.shield(self._refresh_soon(remote))
        await remote.try_access(is_saved=True)
        return remote.status()

    async def preview(self, settings: RemoteSettings, token: str = "", name: str = "remote") -> RemoteStatus:
        """What adding this remote would give. Nothing is saved. Raises `ClientError` if there is no usable card."""
        remote = Remote(name, settings, self.config, self._connections, token)
        await remote.fetch()
        if remote.client is None:
            raise ClientError(remote.card_error)
        await remote.try_access(is_saved=False)
        return remote.status()

    async def usable(self, names: Iterable[str]) -> list[Remote]:
        """The enabled ones among these. One with no card yet gets a moment, unless it was slow the last time."""
        remotes = [remote for name in names if (remote := self.remotes().get(name)) and remote.settings.enabled]
        unknown = [remote for remote in remotes if remote.client is None and remote.answers_quickly]
        if tasks := [self._refresh_soon(remote) for remote in unknown]:
            newest = max(self._refreshing[remote][1] for remote in unknown)
            await asyncio.wait(tasks, timeout=max(0, newest + _FIRST_CARD_WAIT_S - time.monotonic()))
        return remotes

    def _updated(self, name: str, settings: RemoteSettings) -> Remote:
        remote = self._remotes.get(name)
        if remote is None or remote.settings != settings:
            remote = Remote(name, settings, self.config, self._connections)
            remote.load()
        elif remote.error:
            remote.due = 0  # the edit may have been to its credential
        return remote

    async def _keep_fresh(self) -> None:
        while True:
            for remote in self.remotes().values():
                remote.load()
                if remote.settings.enabled and remote.due <= time.monotonic():
                    self._refresh_soon(remote)
            await asyncio.sleep(_TICK_S)

    def _refresh_soon(self, remote: Remote) -> asyncio.Task[None]:
        if remote not in self._refreshing:
            self._refreshing[remote] = asyncio.create_task(self._refresh(remote)), time.monotonic()
        return self._refreshing[remote][0]

    async def _refresh(self, remote: Remote) -> None:
        about = {"remote": remote.name}
        try:
            earlier, warned = remote.card_error, remote.warnings()
            await remote.fetch()
            if remote.card_error and not earlier and self._timer:  # a command reports the error itself
                log.warning("A remote's card cannot be refreshed. See `dsh-a2a remote list`.", extra=about)
            if remote.left_out:
                excess = about | {"left_out": len(remote.left_out)}
                log.warning("A remote has more skills than can be tools. Choose with disabledSkills.", extra=excess)
            elif remote.warnings() not in ([], warned) and self._timer:
                log.warning("A remote has warnings. See `dsh-a2a remote list`.", extra=about)
            if self.remotes().get(remote.name) is remote:
                await remote.save()
        except Exception:
            remote.due = time.monotonic() + 60
            log.exception("Refreshing a remote failed.", extra=about)
        finally:
            del self._refreshing[remote]
