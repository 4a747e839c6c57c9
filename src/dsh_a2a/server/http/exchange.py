"""One HTTP request and its reply. Neither a slow sender nor a slow reader is waited for without bound."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError, HttpVersion11

from dsh_a2a import fairness
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.engine import Engine
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.frames import KEEP_ALIVE, events
from dsh_a2a.server.auth import caller_address
from dsh_a2a.server.auth.authenticator import CHALLENGE

from . import small_reply

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 16 << 20
UPLOAD_IDLE_SECONDS = 10
DISCARD_SECONDS = 10
MIN_UPLOAD_RATE = 1024  # bytes a second
JSON = "application/json"

_SMALL_BODY_BYTES = 8 << 10
_DISCARD_FACTOR = 4  # bytes that are of no use cost more, which slows a caller that keeps sending them
_BLOCK = 128 << 10
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Stream(Protocol):
    async def next(self) -> bytes | None:
        """The next frames, one to a line; empty when a keep-alive is due; None at the end."""

    def close(self) -> None: ...


class Exchange:
    __slots__ = ("body_size", "caller", "engine", "headers", "peer", "request", "snapshot")

    def __init__(self, engine: Engine, request: web.BaseRequest, snapshot: Snapshot) -> None:
        self.engine = engine
        self.request = request
        self.snapshot = snapshot
        self.body_size = 0  # once read
        self.peer = ""  # once authenticated
        self.caller: Caller | None = None  # once let in
        self.headers = small_reply.USUAL_HEADERS.copy()

    def enter(self, caller: Caller) -> Caller:
        """`leave` must follow."""
        self.peer = caller.account_id.peer
        self.engine.access.enter(caller)
        self.caller = caller
        if not caller.version and self.request.query_string:
            caller.version = self.version()
        if caller.extensions and (active := caller.active_extensions()):
            self.headers["A2A-Extensions"] = ", ".join(active)
        return caller

    def version(self) -> str:
        """The version of A2A that the request names, if any."""
        return self.request.headers.get("A2A-Version") or self.request.query.get("A2A-Version", "")

    def leave(self) -> None:
        if self.caller:
            self.engine.access.leave(self.caller)

    async def json(self, if_empty: Any = None) -> Any:
        """The body as plain values. Without `if_empty`, an empty one is an error."""
        body = await self._body()
        self.body_size = len(body)
        if len(body) > _SMALL_BODY_BYTES:
            await fairness.reserve(codec.most_memory(len(body)))
        return await fairness.compute(len(body), codec.parse, body) if body or if_empty is None else if_empty

    async def _body(self) -> bytes:
        request, content = self.request, self.request.content
        declared = int(request.headers.get(hdrs.CONTENT_LENGTH, 0))  # the HTTP parser has checked it
        if declared > MAX_BODY_BYTES:
            raise _too_large()
        content_type = request.headers.get(hdrs.CONTENT_TYPE, JSON)
        if content_type != JSON and request.body_exists and not request.content_type.endswith(("/json", "+json")):
            raise A2AError(Fault.CONTENT_TYPE_NOT_SUPPORTED, f"Send the request with Content-Type: {JSON}.")
        try:
            if declared and declared <= _BLOCK and content.is_eof() and content.total_bytes == declared:
                return content.read_nowait()
            return await self._read_slowly(declared)
        except TimeoutError:
            raise A2AError(Fault.REQUEST_TIMEOUT, "The request's body stopped arriving. Send it again.") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise A2AError(Fault.PARSE_ERROR, "The request's body is not framed or compressed as it says.") from None

    async def _read_slowly(self, declared: int) -> bytes:
        request, loop, caller = self.request, self.engine.subscribers.loop, self.caller
        assert caller
        self.engine.access.hold(caller, declared)
        await fairness.reserve(declared)
        fairness.release_soon()
        if request.version == HttpVersion11 and request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        idle = min(UPLOAD_IDLE_SECONDS, self._stall_seconds() or UPLOAD_IDLE_SECONDS)
        blocks, size, began = [], 0, loop.time()
        async with asyncio.timeout(idle) as limit:
            while block := await request.content.readany():
                if (size := size + len(block)) > MAX_BODY_BYTES:
                    raise _too_large()
                if size > declared:  # it is chunked or compressed, and may grow to the limit
                    self.engine.access.hold(caller, min(len(block), size - declared))
                    if size - len(block) <= max(declared, fairness.LARGE_BYTES) < size:
                        limit.reschedule(None)
                        began -= loop.time()
                        await fairness.reserve(MAX_BODY_BYTES)
                        fairness.release_soon()
                        began += loop.time()  # the wait was not the sender's doing
                if size > fairness.LARGE_BYTES:
                    self.engine.access.check_held(caller)  # the tasks that have begun meanwhile count too
                blocks.append(block)
                fairness.charge_received(len(block))
                limit.reschedule(idle + min(loop.time(), began + size / MIN_UPLOAD_RATE))
        await fairness.reserve(size)
        return await fairness.compute(size, b"".join, blocks)

    async def discard_body(self, response: web.StreamResponse) -> None:
        """Sends the reply, and reads the rest of the body, since many clients hear nothing until they have sent it.

        aiohttp would do the same, but as no peer's job and as fast as the body comes.
        """
        request = self.request
        if not (transport := request.transport):
            return
        try:
            await response.prepare(request)
            await response.write_eof()
            request.content.read_nowait()
            transport.pause_reading()  # or each that waits would buffer a megabyte
            async with asyncio.timeout(DISCARD_SECONDS), fairness.share_of(self.peer).discarding:
                transport.resume_reading()
                while size := len(await request.content.readany()):
                    fairness.charge_received(size * _DISCARD_FACTOR)
        except (TimeoutError, ConnectionError, web.RequestPayloadError, HttpProcessingError):
            request.protocol.force_close()

    async def reply(self, body: bytes, before: bytes = b"", after: bytes = b"") -> web.StreamResponse:
        if len(body) <= _BLOCK:
            return small_reply.send(self.request, self.headers, b"".join((before, body, after)))
        response = web.StreamResponse(headers=self.headers)
        response.content_length = len(before) + len(body) + len(after)
        with self._holding(body):
            await response.prepare(self.request)
            for piece in filter(None, (before, body, after)):
                await self._write(response, piece)
        return response

    async def download(self, blocks: AsyncIterator[bytes], size: int) -> web.StreamResponse:
        response = web.StreamResponse(headers=self.headers)
        response.content_length = size
        await response.prepare(self.request)
        async for block in blocks:
            await self._write(response, block)
        return response

    async def stream(
        self, stream: Stream, before: bytes, after: bytes, describe: Callable[[A2AError], bytes]
    ) -> web.StreamResponse:
        try:
            response = web.StreamResponse(headers=self.headers | _STREAM_HEADERS)
            await response.prepare(self.request)
            try:
                while (frames := await stream.next()) is not None:
                    frames = events(frames, before, after) if frames else KEEP_ALIVE
                    if len(frames) <= _BLOCK:
                        await self._write(response, frames)
                        continue
                    with self._holding(frames):
                        await self._write(response, frames)
                    del frames  # the next may be hours away
            except ConnectionError:
                raise
            except Exception as error:
                await self._write(response, b"event: error\n" + events(describe(as_a2a_error(error))))
            return response
        finally:
            stream.close()

    async def refuse(self, error: A2AError, agent: str, body: bytes, status: int) -> web.Response:
        source = caller_address.of_request(self.request, self.snapshot.settings)
        await self.engine.refusals.refused(error, agent, self.peer, source)
        if error.fault is Fault.UNAUTHENTICATED:
            self.headers["WWW-Authenticate"] = CHALLENGE
        if error.retry_after:
            self.headers["Retry-After"] = str(error.retry_after)
        response = web.Response(body=body, status=status, headers=self.headers)
        if not self.request.content.is_eof():
            response.force_close()
        return response

    @contextmanager
    def _holding(self, reply: bytes) -> Iterator[None]:
        assert self.caller
        try:
            self.engine.access.hold(self.caller, len(reply))
            fairness.release_soon()
            yield
        finally:
            self.engine.access.hold(self.caller, -len(reply))

    def _stall_seconds(self) -> float | None:
        return self.snapshot.settings.stall_timeout_ms / 1000 or None

    async def _write(self, response: web.StreamResponse, data: bytes) -> None:
        transport = self.request.transport
        if transport and len(data) + transport.get_write_buffer_size() < 16 << 10:
            await response.write(data)  # too little to make it wait
            return
        try:
            for at in range(0, len(data), _BLOCK):
                async with asyncio.timeout(self._stall_seconds()):
                    await response.write(memoryview(data)[at : at + _BLOCK])
                await fairness.checkpoint()
        except TimeoutError:
            if transport:
                transport.abort()
            raise ConnectionResetError("the reader stalled") from None


def as_a2a_error(error: Exception) -> A2AError:
    if isinstance(error, A2AError):
        # Its frames hold both it and the request's body, which would stay until the cycle collector came by.
        error.__traceback__ = error.__context__ = None
        return error
    log.error("A request failed", exc_info=error)
    return A2AError(Fault.INTERNAL_ERROR, "Internal error. The server's log has the details.")


def _too_large() -> A2AError:
    return A2AError(
        Fault.REQUEST_TOO_LARGE,
        f"The request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB, which holds files of up to 12 MB "
        "once they are in base64. Split the content over several messages, or send a URL part.",
    )
