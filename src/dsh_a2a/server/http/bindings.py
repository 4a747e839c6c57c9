"""The HTTP bindings: JSON-RPC (A2A §9) and HTTP+JSON (A2A §11) in 1.0 and 0.3, and files too large to go inline."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from aiohttp import web

from dsh_a2a import fairness
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.sending import PendingReply
from dsh_a2a.protocol import codec, jsonrpc, v0_3
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.frames import events
from dsh_a2a.protocol.operations import OPERATIONS, SUCCESSORS, VERSION, Operation

from .exchange import Exchange
from .v0_3 import Call, Style, is_served, recognise, rest_dialect

A2A_JSON = "application/a2a+json"

Routes = list[tuple[re.Pattern[str], Operation]]


def _routes(path_of: Callable[[Operation], str]) -> Routes:
    """Longer paths come first, so that `{id}:subscribe` is not read as an id."""
    return [
        (re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", path_of(operation))), operation)
        for operation in sorted(OPERATIONS.values(), key=lambda operation: -len(operation.path))
    ]


_ROUTES = _routes(lambda operation: "(?:/{tenant})??" + operation.path)
_ROUTES_0_3 = _routes(lambda operation: f"(?:{v0_3.PYTHON_SDK_PATH})?{v0_3.rest_path(operation)}")
# 0.3 lists tasks only over HTTP+JSON.
_METHODS_0_3 = {method: OPERATIONS[name] for method, name in SUCCESSORS.items() if name != "ListTasks"}
DOWNLOAD_PATH = re.compile(r"/tasks/([^/]+)/files/([^/]+)")

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_BLOCK = 1 << 20


class JsonRpc:
    __slots__ = ("_call_0_3", "_id")

    def __init__(self) -> None:
        self._call_0_3: Call | None = None
        self._id = jsonrpc.NO_ID

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        envelope = await exchange.json()
        self._id = jsonrpc.read_id(envelope)
        method = jsonrpc.read_method(envelope)
        if method in _METHODS_0_3 and is_served(exchange, caller.version):
            call = self._call_0_3 = Call(_METHODS_0_3[method], *recognise(envelope))
            try:
                result = await call.start(exchange, caller, jsonrpc.read_params(envelope), {})
            except A2AError as error:
                if not _METHODS_0_3[method].streams or self.status(error) != 200:
                    raise
                # The official 0.3 client reads the reply to a stream only as events, and would lose the cause.
                exchange.headers["Content-Type"] = "text/event-stream"
                return await exchange.refuse(error, caller.account_id.agent, events(self.describe(error)), 200)
            del envelope
            return await call.reply(exchange, result, jsonrpc.before_result(self._id), b"}", self.describe)
        operation = jsonrpc.find_operation(method)
        request = await fairness.compute(
            exchange.body_size, codec.convert, jsonrpc.read_params(envelope), operation.request
        )
        result = await exchange.engine.operations.call(operation.name, caller, request)
        del envelope, request  # the task may outlast them by hours
        if isinstance(result, PendingReply):
            result = await result.wait()
        if isinstance(result, bytes):
            return await exchange.reply(result, jsonrpc.before_result(self._id), b"}")
        return await exchange.stream(result, jsonrpc.before_result(self._id), b"}", self.describe)

    def describe(self, error: A2AError) -> bytes:
        return jsonrpc.failure(self._id, v0_3.write_error(error)[0] if self._call_0_3 else jsonrpc.write_error(error))

    def status(self, error: A2AError) -> int:
        if self._call_0_3 and self._call_0_3.style is Style.ANSWER_IN_HISTORY:
            return error.fault.http_status  # Agno takes any reply with 200 for an answer
        # The official Python client throws away the body of any other status.
        return error.fault.http_status if error.fault.is_ours else 200


class Rest:
    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        """`path` is what follows the agent's endpoint, still percent-encoded."""
        self._path = path

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        http = exchange.request
        # Both official clients send and expect plain JSON.
        if A2A_JSON in http.headers.get("Accept", "") or A2A_JSON in http.headers.get("Content-Type", ""):
            exchange.headers["Content-Type"] = A2A_JSON
        operation, in_path = self._route(_ROUTES, VERSION, http.method)
        fields = await _fields(exchange, in_path)
        request = await fairness.compute(exchange.body_size, codec.convert, fields, operation.request)
        result = await exchange.engine.operations.call(operation.name, caller, request)
        del fields, request  # the task may outlast them by hours
        if isinstance(result, PendingReply):
            result = await result.wait()
        if isinstance(result, bytes):
            return await exchange.reply(result)
        return await exchange.stream(result, b"", b"", self.describe)

    def describe(self, error: A2AError) -> bytes:
        status = {"code": error.fault.http_status, "status": error.fault.grpc_status, "message": error.message}
        return codec.encode({"error": status | {"details": error.details()}})

    def status(self, error: A2AError) -> int:
        return error.fault.http_status

    def _route(self, routes: Routes, version: str, method: str) -> tuple[Operation, dict[str, str]]:
        for pattern, operation in routes:
            if method in operation.verbs and (match := pattern.fullmatch(self._path)):
                return operation, {name: unquote(value) for name, value in match.groupdict().items() if value}
        raise A2AError(Fault.METHOD_NOT_FOUND, f"A2A {version} has no operation at {method} {self._path[:200]!r}.")


class Rest03(Rest):
    __slots__ = ()

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        http = exchange.request
        operation, in_path = self._route(_ROUTES_0_3, v0_3.VERSION, http.method)
        params, before, after = await _fields(exchange, {}), b"", b""
        if "jsonrpc" in params:  # Agno posts a JSON-RPC request here, and reads a JSON-RPC reply
            before, after = jsonrpc.before_result(jsonrpc.read_id(params)), b"}"
            jsonrpc.read_method(params)
            call, params = Call(operation, *recognise(params)), jsonrpc.read_params(params)
        else:
            call = Call(operation, rest_dialect(http, self._path), Style.ANSWER_IN_STATUS)
        result = await call.start(exchange, caller, params, in_path)
        del params  # the task may outlast them by hours
        return await call.reply(exchange, result, before, after, self._describe_in_stream)

    def describe(self, error: A2AError) -> bytes:
        return codec.encode(v0_3.write_error(error)[0])

    def status(self, error: A2AError) -> int:
        return v0_3.write_error(error)[1]

    def _describe_in_stream(self, error: A2AError) -> bytes:
        return b'{"error":%b}' % self.describe(error)


async def _fields(exchange: Exchange, in_path: dict[str, str]) -> dict[str, Any]:
    query = dict(exchange.request.query)
    given = await exchange.json(if_empty=query) if exchange.request.method == "POST" else query
    if not isinstance(given, dict):
        raise A2AError(Fault.INVALID_REQUEST, "The body must be a JSON object.")
    if "tenant" in in_path and given.get("tenant") not in (None, "", in_path["tenant"]):
        raise A2AError(Fault.INVALID_PARAMS, "The path and the body name different tenants.", field="tenant")
    given.pop("task_id", None)  # the path's `taskId` is the one that counts
    return given | in_path


class Download(Rest):
    """It fails as the HTTP+JSON binding does."""

    __slots__ = ("_artifact_id", "_task_id")

    def __init__(self, task_id: str, artifact_id: str) -> None:
        self._task_id = task_id
        self._artifact_id = artifact_id

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        path, part = await exchange.engine.operations.file(caller, self._task_id, self._artifact_id)
        with path.open("rb") as file:
            # An agent chose these bytes, so a browser must never run them.
            exchange.headers |= {
                "Content-Type": part.media_type
                if _MEDIA_TYPE.fullmatch(part.media_type)
                else "application/octet-stream",
                "Content-Disposition": f"attachment; filename*=UTF-8''{quote(part.filename, safe='')}",
                "Content-Security-Policy": "sandbox",
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "private",
            }
            return await exchange.download(_blocks(file), path.stat().st_size)


async def _blocks(file: BinaryIO) -> AsyncIterator[bytes]:
    while block := await fairness.in_thread(file.read, _BLOCK):
        yield block
