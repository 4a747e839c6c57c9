"""One session with one MCP server: a process, or a client of its URL. No wait for the server is without an end."""

import asyncio
import importlib
import math
import socket
import ssl
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.filters.urls import masked
from dsh_a2a.i18n import Phrase, cleaned, joined, phrase_of

from .endpoint import Endpoint, ServerFailed

if TYPE_CHECKING:
    from .connection import Connection

T = TypeVar("T")

_SHOWN_CHARS = 500
_CLOSED = Phrase("mcp.closed", "The connection was closed.")
_NOT_LISTENING = Phrase("mcp.notListening", "The connection was refused. Check its URL, and that it is running.")


class Session:
    """It starts to connect when it is made, and has ended when `life` is done."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.calls = 0
        self.used = time.monotonic()
        self.is_retired = False  # it takes no new call
        self._connection: Connection | None = None
        self._scope = anyio.CancelScope()
        self._has_tried = asyncio.Event()
        self._is_open = False
        self._failure = ""
        self._requests = BackgroundTasks()
        self.life = asyncio.create_task(self._live())

    def retire(self) -> None:
        """It ends as soon as it has no call."""
        self.is_retired = True
        if not self.calls:
            self.close()

    def close(self) -> None:
        self.is_retired = True
        self._scope.cancel()

    async def opened(self) -> None:
        """Raises `ServerFailed` if it cannot be."""
        await self._has_tried.wait()
        if not self._is_open:
            raise self._failed(self._failure)

    async def list_tools(self) -> list[dict[str, Any]]:
        await self.opened()
        return await self._ask(lambda connection: connection.list_tools(), self.endpoint.settings.start_timeout_ms)

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """See `Connection.call`. After `ServerFailed`, nobody knows whether the tool has run."""
        return await self._ask(lambda connection: connection.call(tool, arguments), self.endpoint.settings.timeout_ms)

    async def _ask(self, request: Callable[["Connection"], Coroutine[Any, Any, T]], timeout_ms: int) -> T:
        """The request is a task of its own, because the SDK tells the server of a cancel, which can take long."""
        assert self._connection
        asking = self._requests.start(request(self._connection))
        try:
            await asyncio.wait([asking, self.life], timeout=timeout_ms / 1000, return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        error = None
        if asking.done() and not asking.cancelled() and not (error := asking.exception()):
            return asking.result()
        is_late = not (asking.done() or self.life.done())
        self.is_retired = True
        raise self._failed(self._failure or (late(timeout_ms) if is_late else _explained(error)))

    async def _live(self) -> None:
        endpoint = self.endpoint
        try:
            if missing := [name for name, value in endpoint.credentials.items() if not value]:
                raise ServerFailed(Phrase("mcp.noCredential", "The credential {name} is not set.", name=missing[0]))
            module = await asyncio.to_thread(importlib.import_module, f"{__package__}.connection")
            self._connection = connection = module.Connection(endpoint, self.close)
            self._scope.deadline = anyio.current_time() + endpoint.settings.start_timeout_ms / 1000
            with self._scope:
                async with connection.opened():
                    self._scope.deadline, self._is_open = math.inf, True
                    self._has_tried.set()
                    await anyio.sleep_forever()
            if not (self._is_open or self.is_retired):
                self._failure = late(endpoint.settings.start_timeout_ms)
        except Exception as error:
            self._failure = _explained(error)
        finally:
            self.is_retired = True
            self._has_tried.set()
            await self._requests.cancel()

    def _failed(self, reason: str) -> ServerFailed:
        connection = self._connection
        reason = (connection and connection.cause) or reason or _explained(None)
        parts = [cleaned(reason, lambda text: self._shown(text)[:_SHOWN_CHARS])]
        if connection and (stderr := self._shown(connection.stderr.decode(errors="replace"))):
            parts.append(Phrase("mcp.lastWrote", "It last wrote: {words}", words=stderr[-_SHOWN_CHARS:]))
        return ServerFailed(joined(parts))

    def _shown(self, text: str) -> str:
        """On one line, and with no secret."""
        return masked(" ".join("".join(c if c.isprintable() else " " for c in self.endpoint.clean(text)).split()))


def late(timeout_ms: int) -> str:
    return Phrase("entry.late", "It did not answer within {seconds} s.", seconds=f"{timeout_ms / 1000:g}")


def _explained(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ServerFailed):
        return phrase_of(error)
    cause = error
    while cause and not (isinstance(cause, OSError) and cause.errno):  # the HTTP client says only that it failed
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    match cause:
        case ConnectionRefusedError():
            return _NOT_LISTENING
        case ConnectionError():
            return _CLOSED
        case socket.gaierror():
            return Phrase("mcp.unknownHost", "Its host name was not found. Check its URL.")
        case ssl.SSLError():
            return Phrase("mcp.tls", "No secure connection could be made: {words}.", words=_words(cause))
        case OSError():
            return Phrase("mcp.broke", "The connection failed: {words}.", words=_words(cause))
    if not error:
        return _CLOSED
    return Phrase("mcp.noReply", "It gave no usable reply: {words}.", words=_words(error))


def _words(error: BaseException) -> str:
    return (str(error) or type(error).__name__).rstrip(".")
