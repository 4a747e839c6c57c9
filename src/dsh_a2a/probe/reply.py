"""One HTTP reply, kept as it came. Reading a result or an error out of it also checks its envelope."""

from collections import deque
from typing import Any, NamedTuple, TypeVar

import aiohttp

from dsh_a2a.client import Transport
from dsh_a2a.client.errors import too_large
from dsh_a2a.client.sse import EventReader
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2A_DOMAIN, A2AError, Fault
from dsh_a2a.protocol.types import StreamResponse

from . import shapes
from .checks import Mismatch, expect, expect_equal, quote

T = TypeVar("T")

JSON_TYPES = ("application/json", "application/a2a+json")

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_STATUS_IN_1_0_0 = {Fault.TASK_NOT_CANCELABLE: 409, Fault.CONTENT_TYPE_NOT_SUPPORTED: 415}
_SPEC_CODES = {fault.code for fault in Fault if not fault.is_ours}


class Envelope(NamedTuple):
    """The JSON-RPC envelope that a reply must come in."""

    id: Any


def is_a2a_fault(fault: Fault) -> bool:
    """A2A's own errors, as opposed to JSON-RPC's (§9.5)."""
    return -32099 <= fault.code <= -32001


class Reply:
    """For a stream, `body` is the event read last."""

    def __init__(
        self, transport: Transport, response: aiohttp.ClientResponse, envelope: Envelope | None, strays: set[str]
    ):
        self.status, self.headers, self.media_type = response.status, response.headers, response.content_type
        self.is_stream = self.media_type == "text/event-stream"
        self.body = b""
        self._transport, self._response, self._envelope, self._strays = transport, response, envelope, strays
        self._reader, self._events, self._size = EventReader(transport.max_reply_bytes), deque[bytes](), 0

    def __str__(self) -> str:
        target = f" to {self.headers['Location']}" if "Location" in self.headers else ""
        return f"HTTP {self.status}{target} {quote(self.body)}".strip()

    async def load(self) -> "Reply":
        """Reads the body, or a stream's first event."""
        if not self.is_stream:
            self.body = await self._transport.read(self._response)
        elif not await self._next_event():
            raise Mismatch("The stream ended before its first event.")
        return self

    def close(self) -> None:
        self._response.close()

    async def frames(self) -> list[StreamResponse]:
        """The event read last and all that follow, once the server has closed the stream."""
        frames = [self.result(StreamResponse)]
        while self.is_stream and await self._next_event():
            frames.append(self.result(StreamResponse))
        return frames

    async def _next_event(self) -> bool:
        while not self._events:
            if not (chunk := await self._transport.chunk(self._response)):
                expect(not self._reader.feed(b"\n\n"), "The stream's last event has no blank line after it.")
                return False
            self._size += len(chunk)
            if self._size > self._transport.max_reply_bytes:
                raise too_large(self._transport.max_reply_bytes)
            self._events += self._reader.feed(chunk)
        self.body = self._events.popleft()
        return True

    @property
    def document(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            document = codec.parse(self.body)
        except A2AError:
            return {}
        return document if isinstance(document, dict) else {}

    @property
    def error(self) -> dict[str, Any]:
        error = self.document.get("error")
        return error if isinstance(error, dict) else {}

    @property
    def is_refusal(self) -> bool:
        return self.status >= 400 or bool(self.error)

    @property
    def is_denial(self) -> bool:
        """A refusal of the caller. JSON-RPC has no code for one, so a code that the spec lacks is taken for it."""
        code = self.error.get("code")
        is_custom = self._envelope is not None and isinstance(code, int) and code not in _SPEC_CODES
        return self.status in (401, 403) or (is_custom and self.status == 200)

    @property
    def details(self) -> Any:
        return self.error.get("data" if self._envelope else "details")

    @property
    def reason(self) -> Any:
        """That of an ErrorInfo in A2A's domain."""
        for detail in self.details if isinstance(self.details, list) else ():
            if isinstance(detail, dict) and (detail.get("@type"), detail.get("domain")) == (_ERROR_INFO, A2A_DOMAIN):
                return detail.get("reason")
        return None

    def payload(self) -> Any:
        expect(200 <= self.status < 300 and not self.error, f"Expected a result, and got {self}")
        if not self._envelope:
            return self.document
        self._check_envelope()
        expect("result" in self.document, f"The envelope holds neither a result nor an error: {self}")
        return self.document["result"]

    def result(self, shape: type[T]) -> T:
        payload = self.payload()
        expect(self.document or b"".join(self.body.split()) == b"{}", f"Expected a JSON object, and got {self}")
        expect(self.is_stream or self.media_type in JSON_TYPES, f"The Content-Type is {self.media_type}, not JSON.")
        return shapes.read(payload, shape, self._strays)

    def is_fault(self, fault: Fault) -> bool:
        if self._envelope:
            return bool(self.error.get("code") == fault.code)
        status = self.error.get("code") if self.is_stream else self.status
        has_status = status in (fault.http_status, _STATUS_IN_1_0_0.get(fault, fault.http_status))
        return has_status and (self.reason == fault.name or not is_a2a_fault(fault))

    def expect_fault(self, *faults: Fault) -> None:
        """Any one of them, in a well-formed error."""
        if not any(map(self.is_fault, faults)):
            names = [f"{fault.name} ({fault.code if self._envelope else fault.http_status})" for fault in faults]
            raise Mismatch(f"Expected {' or '.join(names)}, and got {self}")
        expect(isinstance(self.error.get("message"), str), f"The error has no message: {self}")
        if self._envelope:
            self._check_envelope()
            expect("result" not in self.document, f"The envelope holds both a result and an error: {self}")

    def _check_envelope(self) -> None:
        assert self._envelope
        document = self.document
        expect(document.get("jsonrpc") == "2.0" and "id" in document, f"Not a JSON-RPC 2.0 envelope: {self}")
        # A server that found the request invalid need not have read its id.
        if document["id"] is not None or not (self.is_fault(Fault.PARSE_ERROR) or self.is_fault(Fault.INVALID_REQUEST)):
            expect_equal("The envelope's id", document["id"], self._envelope.id)
