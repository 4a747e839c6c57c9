"""The HTTP+JSON binding (A2A §11)."""

import re
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from ..engine.caller import Caller
from ..protocol import codec
from ..protocol.errors import A2AError, Fault
from ..protocol.operations import OPERATIONS, Operation
from .exchange import Exchange

A2A_JSON = "application/a2a+json"

# Longer paths come first, so that `{id}:subscribe` is not read as an id.
_ROUTES = [
    (re.compile("(?:/(?P<tenant>[^/]+))??" + re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", operation.path)), operation)
    for operation in sorted(OPERATIONS.values(), key=lambda operation: -len(operation.path))
]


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
        operation, in_path = self._route(http.method)
        body = await exchange.body() if http.method == "POST" else b""
        request = codec.convert(_fields(codec.parse(body) if body else dict(http.query), in_path), operation.request)
        result = await exchange.engine.operations.call(operation.name, caller, request)
        if isinstance(result, bytes):
            return await exchange.reply(result)
        del body, request  # a stream may outlast them by hours
        return await exchange.stream(result, b"", b"", self.describe)

    def describe(self, error: A2AError) -> bytes:
        status = {"code": error.fault.http_status, "status": error.fault.grpc_status, "message": error.message}
        return codec.encode({"error": status | {"details": error.details()}})

    def status(self, error: A2AError) -> int:
        return error.fault.http_status

    def _route(self, verb: str) -> tuple[Operation, dict[str, str]]:
        for pattern, operation in _ROUTES:
            if verb in operation.verbs and (match := pattern.fullmatch(self._path)):
                return operation, {name: unquote(value) for name, value in match.groupdict().items() if value}
        raise A2AError(Fault.METHOD_NOT_FOUND, f"A2A 1.0 has no operation at {verb} {self._path[:200]!r}.")


def _fields(given: Any, in_path: dict[str, str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise A2AError(Fault.INVALID_REQUEST, "The body must be a JSON object.")
    if "tenant" in in_path and given.get("tenant") not in (None, "", in_path["tenant"]):
        raise A2AError(Fault.INVALID_PARAMS, "The path and the body name different tenants.", field="tenant")
    given.pop("task_id", None)  # the path's `taskId` is the one that counts
    return given | in_path
