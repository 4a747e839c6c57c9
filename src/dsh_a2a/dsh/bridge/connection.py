"""The host's end of the bridge. A line that breaks the protocol ends the connection, and nothing else.

A run's events wait in a bounded inbox. While it is full nothing is read, which slows only that runtime.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import msgspec

from dsh_a2a import fairness
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec

from . import messages

T = TypeVar("T")

PING_SECONDS = 2  # the plugin exits after ten without one
_SILENT_PINGS = 30
_INBOX_BYTES = 1 << 20
_UNREAD_BYTES = 256 << 20

_lines: msgspec.json.Decoder[messages.Line] = msgspec.json.Decoder(messages.Line)


class BridgeLost(Exception):
    """The runtime has ended, or has to."""


class BridgeRefused(Exception):
    """A call failed inside DSH. The message is for the operator only."""

    def __init__(self, thrown: messages.Thrown) -> None:
        super().__init__(thrown.message)
        self.kinds = thrown.kinds


class Inbox(Generic[T]):
    def __init__(self) -> None:
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._lost: BridgeLost | None = None
        self._filled = asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()

    def put(self, item: T, size: int = 0) -> None:
        self._items.append((item, size))
        self._bytes += size
        self._filled.set()
        if self._bytes > _INBOX_BYTES:
            self.has_room.clear()

    def close(self, lost: BridgeLost) -> None:
        self._lost = lost
        self._filled.set()
        self.has_room.set()

    async def get(self) -> T:
        while not self._items:
            if self._lost:
                raise self._lost
            self._filled.clear()
            await self._filled.wait()
        item, size = self._items.popleft()
        self._bytes -= size
        if self._bytes <= _INBOX_BYTES:
            self.has_room.set()
        return item


class Bridge:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.ready = asyncio.Event()
        self._reader, self._writer = reader, writer
        self._ids = itertools.count(1)
        self._calls: dict[int, asyncio.Future[messages.Reply | BridgeLost]] = {}
        self._inboxes: dict[int, Inbox[Any]] = {}
        self._lost: BridgeLost | None = None
        self._silence = 0

    async def call(self, method: str, **params: Any) -> Any:
        if self._lost:
            raise self._lost
        number = next(self._ids)
        self._calls[number] = future = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": number, "method": method, "params": params})
            reply = await future
        finally:
            del self._calls[number]
        if isinstance(reply, BridgeLost):
            raise reply
        if reply.error:
            raise BridgeRefused(reply.error)
        return reply.result

    def answer(self, request: messages.Request, text: str, *, error: bool) -> None:
        self._send({"id": request.id, "answer": {"text": text, "error": error}})

    @contextmanager
    def run(self, inbox: Inbox[Any]) -> Iterator[int]:
        """A number for a run. Until the block ends, events that carry it go to `inbox`."""
        number = next(self._ids)
        self._inboxes[number] = inbox
        try:
            yield number
        finally:
            del self._inboxes[number]
            inbox.close(BridgeLost("The run has ended."))

    async def read(self) -> None:
        """Raises `BridgeLost` when the connection ends."""
        while True:
            await fairness.checkpoint()
            try:
                line = await self._reader.readuntil()
                message = _lines.decode(line)
            except (asyncio.IncompleteReadError, OSError):
                raise BridgeLost(Phrase("runtime.exited", "DSH has exited.")) from None
            except (asyncio.LimitOverrunError, ValueError, RecursionError) as error:
                raise BridgeLost(
                    Phrase("runtime.badLine", "DSH sent a line that is not valid: {cause}", cause=str(error)[:200])
                ) from None
            self._silence = 0
            if isinstance(message, messages.RunEvent):
                if inbox := self._inboxes.get(message.run):
                    inbox.put(message, len(line))
                    await inbox.has_room.wait()
            elif isinstance(message, messages.Ready):
                self.ready.set()
            elif (future := self._calls.get(message.id)) and not future.done():
                future.set_result(message)

    async def ping(self) -> None:
        """Raises `BridgeLost` when DSH stops answering."""
        while self._silence < _SILENT_PINGS:
            self._send({"id": 0, "method": "ping"})
            await asyncio.sleep(PING_SECONDS)
            self._silence += all(inbox.has_room.is_set() for inbox in self._inboxes.values())
        raise BridgeLost(Phrase("runtime.silent", "DSH has stopped answering."))

    def close(self, lost: BridgeLost) -> None:
        if self._lost:
            return
        self._lost = lost
        self._writer.transport.abort()
        for inbox in self._inboxes.values():
            inbox.close(lost)
        for future in self._calls.values():
            if not future.done():
                future.set_result(lost)

    def _send(self, message: dict[str, Any]) -> None:
        if self._writer.is_closing():
            return
        if self._writer.transport.get_write_buffer_size() > _UNREAD_BYTES:
            self._writer.transport.abort()
            return
        line = codec.encode(message)
        if 0xE2 in line:  # Node's line reader also splits at these two, which JSON leaves raw
            line = line.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
        self._writer.writelines((line, b"\n"))
