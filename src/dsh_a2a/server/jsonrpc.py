"""The JSON-RPC binding (A2A §9)."""

from aiohttp import web

from ..engine.caller import Caller
from ..protocol import codec, jsonrpc
from ..protocol.errors import A2AError
from .exchange import Exchange


class JsonRpc:
    __slots__ = ("_id",)

    def __init__(self) -> None:
        self._id = jsonrpc.NO_ID

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        envelope = codec.parse(await exchange.body())
        self._id = jsonrpc.read_id(envelope)
        operation, request = jsonrpc.read_call(envelope)
        result = await exchange.engine.operations.call(operation.name, caller, request)
        if isinstance(result, bytes):
            return await exchange.reply(b"".join((jsonrpc.before_result(self._id), result, b"}")))
        del envelope, request  # a stream may outlast them by hours
        return await exchange.stream(result, jsonrpc.before_result(self._id), b"}", self.describe)

    def describe(self, error: A2AError) -> bytes:
        return jsonrpc.failure(self._id, error)

    def status(self, error: A2AError) -> int:
        # The official Python client throws away the body of any other status.
        return error.fault.http_status if error.fault.is_ours else 200
