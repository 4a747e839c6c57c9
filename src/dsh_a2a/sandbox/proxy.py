"""A jail's HTTP proxy. Each connection leads to one address that `isolation.allowHosts` allows, and to no other.

A connection carries one tunnel or one request. The request is parsed and written anew, so the far side gets nothing
that the proxy has not understood, and no second request, which could name another host at the same address.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress

import h11
from yarl import URL

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.net.egress import EgressRefused, Policy

MAX_CONNECTIONS = 64
_SETUP_SECONDS = 30
_MAX_HEAD_BYTES = _READ_BYTES = 1 << 16
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"upgrade")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@asynccontextmanager
async def serve(listener: socket.socket, allow_hosts: list[str]) -> AsyncIterator[None]:
    policy = Policy(allow_hosts, public=False)
    connections = BackgroundTasks("A connection through a jail's proxy failed")

    async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            await _proxy(reader, writer, policy)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= MAX_CONNECTIONS:
            writer.close()
            return
        connections.start(connection(reader, writer))

    server = await asyncio.start_server(accept, sock=listener)
    try:
        yield
    finally:
        server.close()
        await connections.cancel()


async def _proxy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, policy: Policy) -> None:
    incoming, outgoing = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES), h11.Connection(h11.CLIENT)
    try:
        async with asyncio.timeout(_SETUP_SECONDS):
            request = await _read_head(incoming, reader)
            is_tunnel = request.method == b"CONNECT"
            url, host, port = _target(request)
            head = b"" if is_tunnel else _forwarded_head(outgoing, request, url)
            far_reader, far_writer = await _connect(policy, host, port)
    except EgressRefused as refusal:
        return _refuse(writer, "403 Forbidden", str(refusal))
    except OSError:
        return _refuse(writer, "502 Bad Gateway", "The host cannot be reached.")
    except (ValueError, h11.ProtocolError):
        return _refuse(writer, "400 Bad Request", "Send CONNECT, or a request for an http URL.")
    with closing(far_writer):
        if is_tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            far_writer.write(incoming.trailing_data[0])
            upload = _copy(reader, far_writer)
        else:
            far_writer.write(head)
            upload = _forward_body(incoming, reader, outgoing, far_writer)
        async with asyncio.TaskGroup() as group:
            uploading = group.create_task(upload)
            await _copy(far_reader, writer)
            uploading.cancel()


async def _next_event(incoming: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := incoming.next_event()) is h11.NEED_DATA:
        incoming.receive_data(await reader.read(_READ_BYTES))
    return event


async def _read_head(incoming: h11.Connection, reader: asyncio.StreamReader) -> h11.Request:
    """Raises `ValueError` or `h11.ProtocolError`."""
    request = await _next_event(incoming, reader)
    if not isinstance(request, h11.Request) or request.http_version not in (b"1.0", b"1.1"):
        raise ValueError("no HTTP/1 request")
    # Two servers could disagree about where such a body ends (RFC 9112, section 6.1).
    names = {name for name, _ in request.headers}
    if b"transfer-encoding" in names and (b"content-length" in names or request.http_version == b"1.0"):
        raise ValueError("a body of unclear length")
    if request.method == b"CONNECT" and not isinstance(incoming.next_event(), h11.EndOfMessage):
        raise ValueError("CONNECT with a body")
    return request


def _target(request: h11.Request) -> tuple[URL, str, int]:
    """The URL, with its host and port. The `Host` header has no say (RFC 9112, section 3.2.2)."""
    target, is_tunnel = request.target.decode("ascii"), request.method == b"CONNECT"
    url = URL(f"//{target}" if is_tunnel else target, encoded=True)
    if not url.raw_host or not url.port or not (is_tunnel or url.scheme == "http"):
        raise ValueError(target)
    return url, url.raw_host, url.port


def _forwarded_head(outgoing: h11.Connection, request: h11.Request, url: URL) -> bytes:
    host = str(url.host_port_subcomponent).encode()
    headers = [(b"Host", host), (b"Connection", b"close"), *_end_to_end(request.headers.raw_items())]
    head = outgoing.send(h11.Request(method=request.method, target=url.raw_path_qs, headers=headers))
    # h11 writes only HTTP/1.1. The reply is passed back as it comes, so it must be in the client's version.
    return head.replace(b" HTTP/1.1\r\n", b" HTTP/%b\r\n" % request.http_version, 1)


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in _HOP_HEADERS and not name.lower().startswith(b"proxy-")
    ]


async def _forward_body(
    incoming: h11.Connection, reader: asyncio.StreamReader, outgoing: h11.Connection, sink: asyncio.StreamWriter
) -> None:
    """After a malformed body the far side sees the request cut short."""
    with suppress(OSError):
        with suppress(h11.ProtocolError):
            while isinstance(event := await _next_event(incoming, reader), h11.Data) and not sink.is_closing():
                sink.write(outgoing.send(event))
                await sink.drain()
            if isinstance(event, h11.EndOfMessage) and not sink.is_closing():
                sink.write(outgoing.send(h11.EndOfMessage(headers=_end_to_end(event.headers.raw_items()))))
                # Whatever follows is dropped. It is read only to learn when the client has gone.
                while await reader.read(_READ_BYTES):
                    pass
        if not sink.is_closing():
            sink.write_eof()


async def _connect(policy: Policy, host: str, port: int) -> _Streams:
    for address in await policy.resolve(host, port):
        with suppress(OSError):
            return await asyncio.open_connection(address["host"], port)
    raise ConnectionError(host)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await source.read(_READ_BYTES)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
        if not sink.is_closing():
            sink.write_eof()


def _refuse(writer: asyncio.StreamWriter, status: str, reason: str) -> None:
    body = f"{reason}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + body)
