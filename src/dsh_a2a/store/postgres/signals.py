"""Signals between replicas, by NOTIFY. They only wake: whatever is lost while the connection is down, a poll finds."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ..database import Unavailable
from .link import APPLICATION, QUIET_SECONDS, RETRY_SECONDS, Link, Server

log = logging.getLogger(__name__)

CHANNEL = "dsh_a2a"
PAYLOAD_BYTES = 7999

# A replica that froze in the middle of sending a statement, or of reading its result, is not idle, so the server's own
# time-out would leave it its locks for good.
_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = '{APPLICATION}' AND datname = current_database() AND usename = current_user
      AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '{QUIET_SECONDS} s'
"""


def payloads(sender: str, signals: Sequence[str]) -> Iterator[str]:
    payload = sender
    for signal in signals:
        if len(payload) + 1 + len(signal) > PAYLOAD_BYTES:
            yield payload
            payload = sender
        payload += f" {signal}"
    if signals:
        yield payload


class Listener:
    def __init__(self, server: Server, name: str) -> None:
        self.receive: Callable[[str], None] = lambda signal: None
        self._name = name
        self._link = Link(server)
        self._listening = asyncio.create_task(self._keep_listening())

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        self._link.drop()

    async def _keep_listening(self) -> None:
        while True:
            with suppress(Unavailable):
                raw = await self._link.open()
                await self._link.wait(raw.add_listener(CHANNEL, self._notified))
                while True:
                    await asyncio.sleep(1)
                    # This also shows whether the connection is alive.
                    if await self._link.wait(raw.fetch(_END_FROZEN)):
                        log.warning("The transaction of a replica that does not answer was ended")
            await asyncio.sleep(RETRY_SECONDS)

    def _notified(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *signals = str(payload).split(" ")
        if sender != self._name:
            for signal in signals:
                self.receive(signal)
