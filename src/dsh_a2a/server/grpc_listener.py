"""Opens the gRPC listener."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import grpc

from ..config.errors import ConfigError
from ..listening import IDLE_SECONDS, STOP_SECONDS
from .exchange import MAX_BODY_BYTES
from .grpc import Service
from .tls import Certificate

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # by default a second server on the port would silently get half of the calls
    # A request a little too large gets our error, with its details. gRPC itself refuses the rest unread.
    ("grpc.max_receive_message_length", MAX_BODY_BYTES * 3 // 2),
    ("grpc.max_concurrent_streams", 1024),
    ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),
    ("grpc.server_handshake_timeout_ms", IDLE_SECONDS * 1000),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
)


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
        raise ConfigError(f"grpcListen: Cannot listen on {address}. Choose another address.") from None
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
