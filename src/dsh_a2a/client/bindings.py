"""How a request and its replies are spelled in each binding. No I/O, and no policy."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.operations import VERSION, Operation
from dsh_a2a.protocol.types import StreamResponse, Task, TaskState, TaskStatusUpdateEvent, Wire

from .errors import BadReply, Refused

T = TypeVar("T")
Request = tuple[str, URL, bytes | None]  # verb, URL, body

_MAX_VALUES = 2_000_000  # more than a request may hold: many servers store each streamed chunk as a part
# Agno's card names a route that takes only streams. It has another for sends, and none that reads a task.
_AGNO_STREAM = "/v1/message:stream"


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
    return BadReply(Phrase("reply.invalid", "The reply is not valid A2A. {cause}", cause=error.message))


def _convert(value: Any, shape: type[T]) -> T:
    try:
        return codec.convert(value, shape)
    except A2AError as error:
        raise _not_a2a(error) from None


def is_frame(frame: StreamResponse | None) -> bool:
    return bool(frame and (frame.artifact_update or frame.status_update or frame.task or frame.message))


class Binding(ABC):
    version: ClassVar = VERSION
    # Whether a subscription opens with the task's state. If it does not, whatever happened during a cut is missed.
    resumes: ClassVar = True
    # Whether a Message that closes a task's stream is the answer. The 0.3 SDK stops there, and the task stays open.
    ends_on_message: ClassVar = False
    # What an HTTP status means in a reply about a task, where the body does not say.
    task_faults: ClassVar[Mapping[int, Fault]] = {}
    # What to tell the user of a call that held a file, if servers disagree on how its bytes are written.
    file_note: ClassVar = ""

    def __init__(self, url: URL, tenant: str) -> None:
        self.url, self.tenant = url, tenant

    @abstractmethod
    def write(self, operation: Operation, request: Wire) -> Request: ...

    def read(self, name: str, body: bytes, shape: type[T]) -> T | None:
        """The result of the operation `name`, or None. Some servers put 0.3's shapes in their replies under 1.0."""
        if shape is not StreamResponse and shape is not Task:
            return self._result(body, shape)
        try:
            result = self._result(body, shape)
        except BadReply:
            mixed = _convert(v0_3.JSON_RPC.read_result(name, self._result(body, Any)), shape)
            subject = mixed.task or mixed.status_update if isinstance(mixed, StreamResponse) else mixed
            if isinstance(subject, Task | TaskStatusUpdateEvent) and subject.status.state is TaskState.UNSPECIFIED:
                raise
            return mixed
        if isinstance(result, StreamResponse) and not is_frame(result) and (plain := self._result(body, Any)):
            return _convert(v0_3.read_frame(plain), shape)
        return result

    @abstractmethod
    def _result(self, body: bytes, shape: type[T]) -> T | None:
        """Raises `Refused` for an error in its place."""


class JsonRpc(Binding):
    def __init__(self, url: URL, tenant: str) -> None:
        super().__init__(url, tenant)
        self._ids = itertools.count(1)

    def write(self, operation: Operation, request: Wire) -> Request:
        params = msgspec.structs.replace(request, tenant=self.tenant) if self.tenant else request
        return self._call(self.url, operation.name, params)

    def _result(self, body: bytes, shape: type[T]) -> T | None:
        envelope = _decode(body, _envelope(shape))  # type: ignore[arg-type]
        if envelope.error is not None:
            raise Refused(envelope.error)
        result: T | None = envelope.result
        return result

    def _call(self, url: URL, method: str, params: Any) -> Request:
        envelope = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return "POST", url, codec.encode(envelope)


class HttpJson(Binding):
    def __init__(self, url: URL, tenant: str) -> None:
        super().__init__(url, tenant)
        self._base = str(url.with_query(None)).rstrip("/") + (f"/{_segment(tenant)}" if tenant else "")

    def write(self, operation: Operation, request: Wire) -> Request:
        verb, path = operation.verbs[0], operation.path
        if self.tenant and verb == "POST":
            request = msgspec.structs.replace(request, tenant=self.tenant)
        fields: Any = request
        if "{" in path or verb != "POST":
            fields = codec.load(codec.encode(request), dict)
            path = _with_ids(path, fields)
        return self._request(verb, path, fields)

    def _request(self, verb: str, path: str, fields: Any) -> Request:
        url = URL(self._base + path, encoded=True)
        if self.url.query_string:
            url = url.with_query(self.url.query)
        if verb == "POST":
            return verb, url, codec.encode(fields)
        return verb, url.extend_query({name: "true" if item is True else item for name, item in fields.items()}), None

    def _result(self, body: bytes, shape: type[T]) -> T | None:
        if shape is not StreamResponse:
            result = _decode(body or b"{}", shape)
            if isinstance(result, dict) and result.get("error") is not None:
                raise Refused(result["error"])
            return result
        frame = _decode(body, _RestFrame)
        if frame.error is not None:
            raise Refused(frame.error)
        return StreamResponse(frame.task, frame.message, frame.status_update, frame.artifact_update)  # type: ignore[return-value]


class _Legacy(Binding):
    """What 0.3's two bindings share."""

    version = v0_3.VERSION
    resumes = False
    ends_on_message = True
    _dialect: ClassVar[v0_3.Dialect]

    def read(self, name: str, body: bytes, shape: type[T]) -> T | None:
        result = self._result(body, Any)
        return None if result is None else _convert(self._dialect.read_result(name, result), shape)


class LegacyJsonRpc(_Legacy, JsonRpc):
    _dialect = v0_3.JSON_RPC

    def write(self, operation: Operation, request: Wire) -> Request:
        url, params = self.url, self._dialect.write_request(operation.name, request)
        if operation.name == "SendMessage" and url.raw_path.endswith(_AGNO_STREAM):
            path = url.raw_path.removesuffix("stream") + "send"
            url, params["configuration"]["blocking"] = url.with_path(path, encoded=True, keep_query=True), True
        return self._call(url, operation.retired_name, params)


class LegacyHttpJson(_Legacy, HttpJson):
    task_faults: ClassVar = {
        404: Fault.TASK_NOT_FOUND,
        409: Fault.TASK_NOT_CANCELABLE,
        501: Fault.UNSUPPORTED_OPERATION,
    }
    file_note: ClassVar = (
        "Over HTTP+JSON in A2A 0.3, files are sent and read as the official Python SDK writes them, in base64 twice. "
        "If this agent is built on something else, check that they arrived intact."
    )
    _dialect = v0_3.PYTHON_HTTP_JSON

    def __init__(self, url: URL, tenant: str) -> None:
        super().__init__(url, "")  # 0.3 has no tenants
        self._base = self._base.removesuffix("/v1")  # every path begins with it, and some cards name it too

    def write(self, operation: Operation, request: Wire) -> Request:
        path = v0_3.rest_path(operation)
        if "{" in path:
            path = _with_ids(path, codec.load(codec.encode(request), dict))
        verb = "GET" if operation.name == "SubscribeToTask" else operation.verbs[0]
        return self._request(verb, path, self._dialect.write_request(operation.name, request))


def _with_ids(path: str, fields: dict[str, Any]) -> str:
    """Moves the ids that the path names out of `fields`."""
    for name in ("taskId", "id"):
        if f"{{{name}}}" in path:
            path = path.replace(f"{{{name}}}", _segment(fields.pop(name, "")))
    return path


def _segment(text: str) -> str:
    """One path segment, whatever the remote chose as an id."""
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


BINDINGS: dict[tuple[str, str], type[Binding]] = {
    ("JSONRPC", "1"): JsonRpc,
    ("HTTP+JSON", "1"): HttpJson,
    ("JSONRPC", "0"): LegacyJsonRpc,
    ("HTTP+JSON", "0"): LegacyHttpJson,
}
