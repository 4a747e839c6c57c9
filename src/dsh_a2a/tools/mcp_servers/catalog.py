"""The tools of each MCP server, and whether it can be reached. They are listed in a session that no peer uses."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.names import no_such
from dsh_a2a.config.reload import Config
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.i18n import Phrase, joined, phrase_of

from .definitions import Offer, offer_of
from .endpoint import Endpoint, ServerFailed
from .session import Session

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300
RETRY_SECONDS = 2  # doubled after each failure
_MAX_RETRY_SECONDS = 60


@dataclass
class KnownServer:
    endpoint: Endpoint
    offer: Offer | None = None  # the last that was listed, which stands while the server is down
    error: str = ""
    failures: int = 0
    due: float = 0  # infinite while it is being listed
    tried: asyncio.Event = field(default_factory=asyncio.Event)

    def doubt(self) -> None:
        """A call has failed, so the server is listed again soon."""
        if self.due < math.inf:
            self.due = min(self.due, time.monotonic() + RETRY_SECONDS)


class Catalog:
    """It reaches no server unless it is asked to: `servers` gives only what is known."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._snapshot: Snapshot | None = None
        self._servers: dict[str, KnownServer] = {}
        self._listings = BackgroundTasks("An MCP server's tools could not be listed.")

    async def aclose(self) -> None:
        await self._listings.cancel()

    def servers(self) -> dict[str, KnownServer]:
        """Those that are enabled now."""
        if (snapshot := self._config.current()) is not self._snapshot:
            enabled = [name for name, settings in snapshot.settings.mcp_servers.items() if settings.enabled]
            self._servers = {name: self._updated(Endpoint.of(self._config.home, snapshot, name)) for name in enabled}
            self._snapshot = snapshot
        return self._servers

    def refresh(self) -> None:
        """Starts to list those that are due."""
        for server in self.servers().values():
            if server.due <= time.monotonic():
                server.due = math.inf
                self._listings.start(self._list(server))

    async def tried(self, names: Iterable[str]) -> list[KnownServer]:
        """Waits only for a server's first listing, so one that is down delays nothing after that."""
        self.refresh()
        servers = [server for name in dict.fromkeys(names) if (server := self._servers.get(name))]
        for server in servers:
            await server.tried.wait()
        return servers

    async def tried_now(self) -> list[KnownServer]:
        """Every server, once it has been listed anew."""
        for server in self.servers().values():
            if server.due < math.inf:
                server.due = 0
        self.refresh()
        await self._listings.wait()
        return [*self.servers().values()]

    def _updated(self, endpoint: Endpoint) -> KnownServer:
        if (known := self._servers.get(endpoint.name)) and known.endpoint == endpoint:
            known.endpoint = endpoint  # for its redactor
            return known
        return KnownServer(endpoint)

    async def _list(self, server: KnownServer) -> None:
        try:
            server.offer, server.error, server.failures = await _fetch(server.endpoint), "", 0
        except ServerFailed as error:
            if not server.error:
                log.warning("An MCP server cannot be reached.", extra={"server": server.endpoint.name, "reason": error})
            server.error, server.failures = phrase_of(error), min(server.failures + 1, 10)
        finally:
            retry = min(RETRY_SECONDS * 2 ** (server.failures - 1), _MAX_RETRY_SECONDS)
            server.due = time.monotonic() + (retry if server.error else REFRESH_SECONDS)
            server.tried.set()


async def _fetch(endpoint: Endpoint) -> Offer:
    session = Session(endpoint)
    try:
        listed = await session.list_tools()
    finally:
        session.close()
        await asyncio.shield(session.life)
    return await asyncio.to_thread(offer_of, endpoint, listed)


async def check(config: Config, name: str) -> str:
    """Connects now, and says what the server offers. Raises `OperatorError` with the cause if it cannot."""
    snapshot = config.current()
    if name not in snapshot.settings.mcp_servers:
        raise no_such("mcp-server", name, snapshot.settings.mcp_servers)
    offer = await _fetch(Endpoint.of(config.home, snapshot, name))
    found = Phrase("mcp.offers", "It offers {tools}.", tools=[*offer.own_names])
    return joined([found if offer.own_names else Phrase("mcp.offersNone", "It offers no tool."), *offer.warnings])
