"""The peers' sessions. Each serves one peer of one agent, and counts against `maxSessions` until it has ended."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from dsh_a2a.i18n import Phrase

from .endpoint import Endpoint, ServerFailed
from .session import Session

Account = tuple[str, str]  # an agent and a peer


class Sessions:
    def __init__(self) -> None:
        self._owners: dict[Session, Account] = {}
        self._changed = asyncio.Event()

    async def close(self) -> None:
        for session in self._owners:
            session.close()
        await asyncio.gather(*(session.life for session in self._owners))

    @asynccontextmanager
    async def use(self, endpoint: Endpoint, account: Account) -> AsyncIterator[Session]:
        """The account's session, open. Raises `ServerFailed` if there can be none."""
        try:
            async with asyncio.timeout(endpoint.settings.timeout_ms / 1000):
                while not (session := self._find(endpoint, account) or self._start(endpoint, account)):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise ServerFailed(Phrase("mcp.busy", "All of its sessions stayed busy. Raise maxSessions.")) from None
        session.calls += 1
        try:
            await session.opened()
            yield session
        finally:
            session.calls -= 1
            session.used = time.monotonic()
            if session.is_retired:
                session.retire()
            self._changed.set()

    def end_idle(self) -> None:
        for session in self._owners:
            if not session.calls and time.monotonic() - session.used > session.endpoint.settings.idle_ttl_ms / 1000:
                session.close()

    def end_outdated(self, granted: Callable[[str, Account], Endpoint | None]) -> None:
        """`granted` says how an account may reach the server of a name now. A revocation waits for no call."""
        for session, account in self._owners.items():
            if not (endpoint := granted(session.endpoint.name, account)):
                session.close()
            elif endpoint != session.endpoint:
                session.retire()

    def _with(self, endpoint: Endpoint) -> list[Session]:
        return [session for session in self._owners if session.endpoint.name == endpoint.name]

    def _find(self, endpoint: Endpoint, account: Account) -> Session | None:
        for session in self._with(endpoint):
            if self._owners[session] == account and not session.is_retired:
                if session.endpoint == endpoint:
                    return session
                session.retire()
        return None

    def _start(self, endpoint: Endpoint, account: Account) -> Session | None:
        """If there is no room, the session that has been idle longest is ended to make some."""
        others = self._with(endpoint)
        if len(others) >= endpoint.settings.max_sessions:
            idle = [session for session in others if not session.calls]
            if idle and not any(session.is_retired for session in idle):
                min(idle, key=lambda session: session.used).close()
            return None
        self._owners[session := Session(endpoint)] = account
        session.life.add_done_callback(lambda _: self._ended(session))
        return session

    def _ended(self, session: Session) -> None:
        del self._owners[session]
        self._changed.set()
