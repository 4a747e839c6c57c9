"""How a request and its replies are spelled in each binding. No I/O, and no policy."""

import itertools
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.operations import VERSION, Operation
from dsh_a2a.protocol.types import AgentCard, SendMessageRequest, StreamResponse, Wire

from .errors import BadReply, ClientError, Refused

T = TypeVar("T")
Request = tuple[str, URL, bytes | None]  # verb, URL, body

_MAX_VALUES = 2_000_000  # more than a request may hold: many servers store each streamed chunk as a part


@cache
def _envelope(shape: Any) -> Any:
    return msgspec.defstruct(
        "Envelope", [("result", shape if shape is Any else shape | None, None), ("error", Any, None)]
    )


class _RestFrame(StreamResponse):
    error: Any = None


def _decode(body: bytes, shape: type[T]) -> T:
    try:
        if len(body) > codec.MAX_VALUES:
            return codec.convert(codec.parse(body, _MAX_VALUES), shape)
        return codec.decode(body, shape)
    except A2AError as error:
        raise _not_a2a(error) from None


def _not_a2a(error: A2AError) -> BadReply:
    return BadReply(f"The reply is not valid A2A. {error.message}")


class JsonRpc:
    version = VERSION
    # Whether a subscription opens with the task's state. If it does not, whatever happened during a cut is missed.
    resumes = True
    # Whether a Message that closes a task's stream is the answer. The 0.3 SDK stops there, and the task stays open.
    ends_on_message = False

    def __init__(self, url: URL, tenant: str) -> None:
        self.url, self.tenant = url, tenant
        self._ids = itertools.count(1)

    def write(self, operation: Operation, request: Wire) -> Request:
        return self._call(
            operation.name, msgspec.structs.replace(request, tenant=self.tenant) if self.tenant else request
        )

    def read(self, body: bytes, shape: type[T]) -> T | None:
        """None for an envelope with nothing in it."""
        envelope = _decode(body, _envelope(shape))  # type: ignore[arg-type]
        if envelope.error is not None:
            raise Refused(envelope.error)
        result: T | None = envelope.result
        return result

    def _call(self, method: str, params: Any) -> Request:
        envelope = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return "POST", self.url, codec.encode(envelope)


class LegacyJsonRpc(JsonRpc):
    version = "0.3"
    resumes = False
    ends_on_message = True

    def write(self, operation: Operation, request: Wire) -> Request:
        try:
            params = v0_3.write_send(request) if isinstance(request, SendMessageRequest) else request
        except ValueError as error:
            raise ClientError(str(error)) from None
        return self._call(operation.retired_name, params)

    def read(self, body: bytes, shape: type[T]) -> T | None:
        if (result := super().read(body, Any)) is None:
            return None
        if shape is not AgentCard:
            result = v0_3.read_frame(result) if shape is StreamResponse else v0_3.read(result)
        try:
            return codec.convert(result, shape)
        except A2AError as error:
            raise _not_a2a(error) from None


class HttpJson:
    version = VERSION
    resumes = True
    ends_on_message = False

    def __init__(self, url: URL, tenant: str) -> None:
        self.url, self.tenant = url, tenant
        self._base = str(url.with_query(None)).rstrip("/") + (f"/{_segment(tenant)}" if tenant else "")

    def write(self, operation: Operation, request: Wire) -> Request:
        verb, path = operation.verbs[0], operation.path
        if self.tenant and verb == "POST":
            request = msgspec.structs.replace(request, tenant=self.tenant)
        fields: Any = request
        if "{" in path or verb != "POST":
            fields = codec.load(codec.encode(request), dict)
            for name in ("taskId", "id"):
                if f"{{{name}}}" in path:
                    path = path.replace(f"{{{name}}}", _segment(fields.pop(name, "")))
        url = URL(self._base + path, encoded=True)
        if self.url.query_string:
            url = url.with_query(self.url.query)
        if verb == "POST":
            return verb, url, codec.encode(fields)
        return verb, url.extend_query({name: "true" if item is True else item for name, item in fields.items()}), None

    def read(self, body: bytes, shape: type[T]) -> T | None:
        if shape is not StreamResponse:
            return _decode(body or b"{}", shape)
        frame = _decode(body, _RestFrame)
        if frame.error is not None:
            raise Refused(frame.error)
        return StreamResponse(frame.task, frame.message, frame.status_update, frame.artifact_update)  # type: ignore[return-value]


def _segment(text: str) -> str:
    """One path segment, whatever the remote chose as an id."""
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


Binding = JsonRpc | HttpJson

BINDINGS: dict[tuple[str, str], type[Binding]] = {
    ("JSONRPC", "1"): JsonRpc,
    ("HTTP+JSON", "1"): HttpJson,
    ("JSONRPC", "0"): LegacyJsonRpc,
}
