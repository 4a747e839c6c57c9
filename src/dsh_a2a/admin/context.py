"""What an operation works with: always the home, and the running server's parts where there is one."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from dsh_a2a.config.home import Home
from dsh_a2a.config.names import no_such
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings, Settings
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import accounts
from dsh_a2a.store.accounts import Account
from dsh_a2a.store.database import Reader, Unavailable

from . import audit_spool
from .auth import SignInCodes
from .conflicts import require_unchanged
from .doctor.slow_checks import SlowChecks

if TYPE_CHECKING:
    from dsh_a2a.dsh.executor import DshExecutor
    from dsh_a2a.engine.engine import Engine
    from dsh_a2a.tools.mcp_servers.catalog import Catalog
    from dsh_a2a.tools.remotes.directory import Directory

    from .metrics import Metrics


P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class RunningServer:
    engine: "Engine"
    runtimes: "DshExecutor"
    directory: "Directory"
    mcp_catalog: "Catalog"
    metrics: "Metrics"
    codes: SignInCodes
    spool_reader: audit_spool.SpoolReader
    addresses: dict[str, str]
    started: int = field(default_factory=now_ms)
    slow_checks: SlowChecks = field(default_factory=SlowChecks)
    naming: asyncio.Lock = field(default_factory=asyncio.Lock)  # held from the check of a new name to its first use
    editing: asyncio.Lock = field(default_factory=asyncio.Lock)  # held until an edit is in force


class AdminContext:
    def __init__(self, home: Home, via: str, server: RunningServer | None = None) -> None:
        self.home = home
        self.via = via  # cli, chat, panel or api, for the audit log
        self.server = server
        self._differences: list[dict[str, Any]] = []  # made by `edit`, and not yet recorded
        self._expected: tuple[tuple[str, ...], dict[str, Any]] | None = None

    @cached_property
    def config(self) -> Config:
        """With no server this reads the file, and fails if it is broken. An edit that revokes must not touch it."""
        return self.server.engine.config if self.server else Config(self.home)

    @property
    def settings(self) -> Settings:
        return self.config.current().settings

    @property
    def running(self) -> RunningServer:
        assert self.server, "The operation must be declared with needs_server."
        return self.server

    @property
    def engine(self) -> "Engine":
        return self.running.engine

    @property
    def scans(self) -> Reader:
        return self.engine.store.database.background

    def agent(self, name: str) -> AgentSettings:
        if name not in (agents := self.settings.agents):
            raise no_such("agent", name, agents)
        return agents[name]

    async def accounts(self) -> list[Account] | None:
        """None while the store cannot be asked, which must not keep the operator from the config."""
        try:
            return await accounts.every(self.scans) if self.server else None
        except Unavailable:
            return None

    async def read(self, query: Callable[Concatenate[Home, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a function of `config.edit.entries` that writes nothing."""
        return await asyncio.to_thread(query, self.home, *args, **kwargs)

    def expect(self, values: dict[str, Any] | None, *place: str) -> None:
        """Has `edit` refuse unless the settings under the keys of `place` still have these values."""
        self._expected = (place, values) if values else None

    async def edit(self, change: Callable[Concatenate[Home, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs one of `config.edit.entries`, which may wait for a lock and for the disk."""
        from dsh_a2a.config.edit import differences

        async with self.server.editing if self.server else nullcontext():
            if self._expected:
                await self.config.refreshed()
                require_unchanged(self.config.saved, *self._expected)
            with differences.collecting(self._differences):
                result = await asyncio.to_thread(change, self.home, *args, **kwargs)
            if self.server:
                self.config.expire()
                await self.config.refreshed()
            else:
                vars(self).pop("config", None)
        return result

    async def forget(self, section: str, name: str) -> None:
        """Has a server drop an entry that was just removed, even if a mistake keeps it from applying the file."""
        if self.server:
            await asyncio.to_thread(self.config.forget, section, name)

    async def record(self, action: str, **detail: Any) -> None:
        """Adds an action that has been done to the audit log, and has any access that it withdrew enforced."""
        if self._differences or "settings" in detail:
            detail["changes"], self._differences = self._differences, []
        await asyncio.to_thread(audit_spool.spool, self.home, action, {**detail, "via": self.via})
        if self.server:
            self.server.spool_reader.periodic.poke()
