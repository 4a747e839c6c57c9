"""Signals between replicas, by NOTIFY. They only wake: whatever is lost while the connection is down, a poll finds."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence

from dsh_a2a.store.database import Unavailable

from .connection import RETRY_SECONDS, Connector, ManagedConnection
from .maintenance import maintain

log = logging.getLogger(__name__)

CHANNEL = "dsh_a2a"
PAYLOAD_BYTES = 7999


def payloads(sender: str, signals: Sequence[str]) -> Iterator[str]:
    payload = sender
    for signal in signals:
        if len(payload) + 1 + len(signal) > PAYLOAD_BYTES:
            yield payload
            payload = sender
        payload += f" {signal}"
    if signals:
        yield payload


class SignalListener:
    def __init__(self, connector: Connector, name: str) -> None:
        self.receive: Callable[[str], None] = lambda signal: None
        self._name = name
        self._connection = ManagedConnection(connector)
        self._listening = asyncio.create_task(self._keep_listening())

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        self._connection.drop()

    async def _keep_listening(self) -> None:
        while True:
            try:
                raw = await self._connection.open()
                await self._connection.wait(raw.add_listener(CHANNEL, self._notified))
                while True:
                    await maintain(self._connection, raw)  # which also shows whether the connection is alive
                    await asyncio.sleep(1)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                log.exception("Looking after the database failed")
                await asyncio.sleep(1)

    def _notified(self, connection: object, pid: int, channel: str, payload: object) -> None:
        sender, *signals = str(payload).split(" ")
        if sender != self._name:
            for signal in signals:
                self.receive(signal)
