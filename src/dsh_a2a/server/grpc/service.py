"""The gRPC binding (A2A §10). One port serves every agent, and a request's tenant names which.

Each method is registered as taking a stream, which looks the same on the wire. That lets the credential be checked
before the request is read, and the reading be given a deadline.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar
from urllib.parse import unquote

import grpc
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory

# An `Any` finds the type of an error's details only once that has been imported.
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]  # noqa: F401

from dsh_a2a import fairness
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.engine import Engine
from dsh_a2a.engine.operations import Result
from dsh_a2a.engine.sending import PendingReply
from dsh_a2a.engine.subscribers import Stream
from dsh_a2a.net.listening import IDLE_SECONDS, STOP_SECONDS, ListenError
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.operations import OPERATIONS, Operation
from dsh_a2a.server.auth.authenticator import (
    MAX_HEADER_BYTES,
    Authenticator,
    caller_of,
    check_has_tasks,
    is_served,
    no_credential,
)
from dsh_a2a.server.auth.caller_address import caller_address
from dsh_a2a.server.auth.jwt import Identity
from dsh_a2a.server.endpoints import endpoint
from dsh_a2a.server.http.exchange import MAX_BODY_BYTES, as_a2a_error
from dsh_a2a.server.tls import Certificate
from dsh_a2a.store.accounts import AccountId

from . import protobuf

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]

_SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
_UPLOADS_PER_PEER = 8  # a request's size is not known until it has been read
_MAX_MESSAGE_BYTES = 1000  # of an error, since clients refuse trailers of more than 8 KiB
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # by default a second server on the port would silently get half of the calls
    # A request a little too large gets our error, with its details. gRPC itself refuses the rest unread.
    ("grpc.max_receive_message_length", MAX_BODY_BYTES * 3 // 2),
    # These count all of a call's metadata. Between the two, gRPC refuses calls at random.
    ("grpc.max_metadata_size", 2 * MAX_HEADER_BYTES),
    ("grpc.absolute_max_metadata_size", 2 * MAX_HEADER_BYTES),
    ("grpc.max_concurrent_streams", 1024),
    ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),
    ("grpc.server_handshake_timeout_ms", IDLE_SECONDS * 1000),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
)


class Service:
    def __init__(self, engine: Engine, authenticator: Authenticator) -> None:
        self.http_host = ""  # stands in for the Host header, in the URLs of files and on the extended card
        self.engine = engine
        self.authenticator = authenticator
        self.uploads: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_UPLOADS_PER_PEER))

    def handler(self) -> grpc.GenericRpcHandler:
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        for method in _SERVICE.methods:
            operation = OPERATIONS[method.name]
            request_type, reply_type = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
            wrap = grpc.stream_stream_rpc_method_handler if operation.streams else grpc.stream_unary_rpc_method_handler
            handlers[method.name] = wrap(partial(self._serve, operation, request_type, reply_type))
        return grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)

    async def _serve(
        self, operation: Operation, request_type: Any, reply_type: Any, _: Any, context: Context
    ) -> bytes | None:
        await self.engine.config.refreshed()
        call = _Call(self, context)
        try:
            identity = await call.identify()
            return await fairness.share_of(identity[0]).run(call.serve(identity, operation, request_type, reply_type))
        except grpc.aio.BaseError:
            raise  # the caller has gone
        except Exception as failure:
            error = as_a2a_error(failure)
        await fairness.share_of(call.peer).run(call.refuse(error))


class _Call:
    __slots__ = ("_agent", "_context", "_engine", "_headers", "_service", "_snapshot", "peer")

    def __init__(self, service: Service, context: Context) -> None:
        self._service = service
        self._engine = service.engine
        self._context = context
        self._snapshot = service.engine.config.current()
        self._headers = _headers(context)
        self._agent = self.peer = ""  # once they are known to be configured names

    async def identify(self) -> Identity:
        snapshot, settings = self._snapshot, self._snapshot.settings
        authorization = self._headers.get("authorization")
        if authorization is None and not any(agent.anonymous for agent in settings.agents.values()):
            raise no_credential()
        identity = await self._service.authenticator.identify(snapshot, authorization)
        if identity[0] in settings.peers:
            self.peer = identity[0]
        return identity

    async def serve(self, identity: Identity, operation: Operation, request_type: Any, reply_type: Any) -> bytes | None:
        caller, result = await self._result(identity, operation, request_type)
        if isinstance(result, PendingReply):
            result = await result.wait()
        if not isinstance(result, bytes):
            await self._stream(result, reply_type)
            return None
        if len(result) > fairness.LARGE_BYTES:
            self._engine.access.hold(caller, len(result))
        return await fairness.compute(len(result), protobuf.encode, result, reply_type)

    async def _result(self, identity: Identity, operation: Operation, request_type: Any) -> tuple[Caller, Result]:
        snapshot, settings = self._snapshot, self._snapshot.settings
        fields, size = await self._request(self._service.uploads[identity[0]], request_type)
        agent = fields.get("tenant") or settings.default_agent() or ""
        if not is_served(snapshot, agent):
            await check_has_tasks(self._engine.store, snapshot, AccountId(agent, identity[0]))
        self._agent = agent
        url = endpoint(settings, agent, self._service.http_host, is_secure=settings.tls is not None)
        caller = caller_of(identity, snapshot, agent, url, self._headers)
        self._enter(caller, size)
        if active := caller.active_extensions():
            await self._context.send_initial_metadata([("a2a-extensions", ", ".join(active))])
        request = await fairness.compute(size, codec.convert, fields, operation.request)
        return caller, await self._engine.operations.call(operation.name, caller, request)

    async def _stream(self, stream: Stream, reply_type: Any) -> None:
        try:
            while (frames := await stream.next()) is not None:
                for frame in frames.split(b"\n") if frames else ():  # HTTP/2 pings keep a quiet stream alive
                    message = await fairness.compute(len(frame), protobuf.encode, frame, reply_type)
                    await self._in_time(self._context.write(message), "You stopped reading. Subscribe again.")
        finally:
            stream.close()

    async def refuse(self, error: A2AError) -> NoReturn:
        forwarded_for = self._headers.get("x-forwarded-for", "")
        source = caller_address(_source(self._context.peer()), forwarded_for, self._snapshot.settings)
        await self._engine.refusals.refused(error, self._agent, self.peer, source)
        error.message = error.message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        code = grpc.StatusCode[error.fault.grpc_status]
        fields = {"code": code.value[0], "message": error.message, "details": error.details()}
        details = json_format.ParseDict(fields, status_pb2.Status()).SerializeToString()
        await self._context.abort(code, error.message, (("grpc-status-details-bin", details),))

    async def _request(self, uploads: asyncio.Semaphore, request_type: Any) -> tuple[dict[str, Any], int]:
        """Its fields and its size. Until the agent is known `Access` cannot count it, so `uploads` does."""
        if uploads.locked():
            await self._in_time(uploads.acquire(), "Your other requests are still arriving. Send it again.")
        else:
            await uploads.acquire()
        try:
            body = await self._read()
            await fairness.reserve(codec.most_memory(len(body)))
            return await fairness.compute(len(body), protobuf.decode, body, request_type), len(body)
        finally:
            uploads.release()

    async def _read(self) -> bytes:
        body: object = await self._in_time(self._context.read(), "The request did not arrive in time. Send it again.")
        if not isinstance(body, bytes):
            raise A2AError(Fault.INVALID_REQUEST, "The call carried no request.")
        if len(body) > MAX_BODY_BYTES:
            message = f"The request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB. Split it, or send a URL."
            raise A2AError(Fault.REQUEST_TOO_LARGE, message)
        return body

    def _enter(self, caller: Caller, size: int) -> None:
        access = self._engine.access
        self.peer = caller.account_id.peer
        access.enter(caller)
        # gRPC keeps a reply until the caller takes it or goes, so the call keeps its place for as long.
        self._context.add_done_callback(lambda _: access.leave(caller))  # type: ignore[arg-type]
        access.hold(caller, size)

    async def _in_time(self, step: Awaitable[T], problem: str) -> T:
        try:
            async with asyncio.timeout(self._snapshot.settings.stall_timeout_ms / 1000 or None):
                return await step
        except TimeoutError:
            raise A2AError(Fault.REQUEST_TIMEOUT, problem) from None


def _headers(context: Context) -> dict[str, str]:
    """A repeated key is one list, as in HTTP."""
    headers: dict[str, str] = {}
    for key, value in context.invocation_metadata() or ():
        if isinstance(value, str):
            headers[key] = f"{headers[key]},{value}" if key in headers else value
    return headers


def _source(peer: str) -> str:
    """The address in `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """gRPC logs an error whenever a caller leaves in the middle of a reply."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


logging.getLogger("grpc._cython.cygrpc").addFilter(_is_our_fault)


@asynccontextmanager
async def serving(
    service: Service, address: str, certificate: Certificate | None
) -> AsyncIterator[tuple[int, Callable[[], Awaitable[None]]]]:
    """Gives the port that was bound, and what starts serving it. Until then connections wait in its backlog."""
    server = grpc.aio.server(handlers=[service.handler()], options=_OPTIONS)
    try:
        if certificate:
            port = server.add_secure_port(address, _credentials(certificate))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise ListenError(f"grpcListen: Cannot listen on {address}. Choose another address.") from None
    try:
        yield port, server.start
    finally:
        await server.stop(STOP_SECONDS)


def _credentials(certificate: Certificate) -> grpc.ServerCredentials:
    presented = certificate.current()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(presented.key, presented.chain)])

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal presented
        before, presented = presented, certificate.current()
        return None if presented is before else configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), renewed)  # type: ignore[arg-type]
