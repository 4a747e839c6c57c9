"""A jail's HTTP proxy. Each connection leads to one service, or to one address that `isolation.allowHosts` allows.

A connection carries one tunnel or one request. The request is parsed and written anew, so the far side gets nothing
that the proxy has not understood, and no second request, which could name another host at the same address.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from http.client import responses
from typing import Protocol

import h11
from yarl import URL

from dsh_a2a import fairness
from dsh_a2a.background import BackgroundTasks
from dsh_a2a.net.egress import EgressRefused, Policy

SERVICE_SUFFIX = ".a2a"
MAX_CONNECTIONS = 64
MAX_WAITING = 192  # further connections, as a package manager opens for a large install
_SETUP_SECONDS = 30
_MAX_HEAD_BYTES = _READ_BYTES = 1 << 16
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"upgrade")
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Refusal(Exception):
    """A reply of the proxy's own. The jail reads its message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange:
    """A request that the host answers itself. A reply that is begun and not ended reaches the jail as cut short."""

    def __init__(self, incoming: h11.Connection, request: h11.Request, url: URL, streams: _Streams, peer: str) -> None:
        self.method, self.url = request.method.decode(), url
        self.headers = [(name.decode(), value.decode(errors="replace")) for name, value in request.headers]
        named = dict(self.headers)
        self.has_body = "transfer-encoding" in named or int(named.get("content-length", 0)) > 0
        self._incoming, self._peer = incoming, peer
        self._reader, self._writer = streams

    async def body(self) -> AsyncIterator[bytes]:
        """For a task of its own, since each read is a job of the peer's."""
        if self._incoming.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await fairness.run(self._peer, _next_event(self._incoming, self._reader)), h11.Data):
            yield bytes(event.data)

    def begin(self, status: int, headers: list[tuple[str, str]]) -> None:
        fields = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        fields.append((b"connection", b"close"))
        try:
            self._send(h11.Response(status_code=status, reason=responses.get(status, ""), headers=fields))
        except h11.LocalProtocolError:
            raise Refusal(502, "The reply has a malformed header.") from None

    async def write(self, data: bytes | memoryview) -> None:
        if data:
            self._send(h11.Data(data))  # type: ignore[arg-type]  # h11 only takes its length
            await self._writer.drain()

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def _send(self, event: h11.Event) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.writelines(self._incoming.send_with_data_passthrough(event) or ())


class Services(Protocol):
    def serves(self, url: URL) -> bool:
        """Whether a service's own URL has this host and port."""

    def tls(self, url: URL) -> ssl.SSLContext | None:
        """What to answer a tunnel to this host and port with. None if it carries plain HTTP."""

    async def answer(self, exchange: Exchange) -> None:
        """Answers a request for a service, or raises `Refusal` before it begins to."""


@asynccontextmanager
async def serve(listener: socket.socket, allow_hosts: list[str], services: Services, peer: str) -> AsyncIterator[None]:
    policy = Policy(allow_hosts, public=False)
    connections = BackgroundTasks("A connection through a jail's proxy failed")
    places = asyncio.Semaphore(MAX_CONNECTIONS)

    async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            try:
                async with places:
                    await _proxy(reader, writer, policy, services, peer)
            except Refusal as refusal:
                _refuse(writer, refusal)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= MAX_CONNECTIONS + MAX_WAITING:
            writer.close()
            return
        connections.start(fairness.run(peer, connection(reader, writer)))

    server = await asyncio.start_server(accept, sock=listener)
    try:
        yield
    finally:
        server.close()
        await connections.cancel()


async def _proxy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, policy: Policy, services: Services, peer: str
) -> None:
    incoming, outgoing = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES), h11.Connection(h11.CLIENT)
    try:
        async with asyncio.timeout(_SETUP_SECONDS):
            request = await _read_head(incoming, reader)
            is_tunnel = request.method == b"CONNECT"
            url, host, port = _target(request)
            exchange = None
            if addresses := await _addresses(policy, services, url, host, port):
                head = b"" if is_tunnel else _forwarded_head(outgoing, request, url)
                far_reader, far_writer = await _connect(addresses, port)
            else:
                if is_tunnel:
                    incoming, request, url = await _from_tunnel(incoming, url, (reader, writer), services.tls(url))
                exchange = Exchange(incoming, request, url, (reader, writer), peer)
    except EgressRefused as refusal:
        raise Refusal(403, str(refusal)) from None
    except OSError:
        raise Refusal(502, "The host cannot be reached.") from None
    except (ValueError, h11.ProtocolError):
        raise Refusal(400, "Send CONNECT, or a request for an http URL.") from None
    if exchange:
        return await services.answer(exchange)
    with closing(far_writer):
        if is_tunnel:
            writer.write(_ESTABLISHED)
            far_writer.write(incoming.trailing_data[0])
            upload = _copy(reader, far_writer)
        else:
            far_writer.write(head)
            upload = _forward_body(incoming, reader, outgoing, far_writer)
        async with asyncio.TaskGroup() as group:
            uploading = group.create_task(upload)
            await _copy(far_reader, writer)
            uploading.cancel()


async def _addresses(policy: Policy, services: Services, url: URL, host: str, port: int) -> list[str]:
    """There are none for a service. A host that `allowHosts` allows is reached directly, even if it has a service."""
    if host.lower().endswith(SERVICE_SUFFIX):
        if port != 80:
            raise Refusal(403, "Reach a service by http and with no port. The host speaks TLS to it.")
        return []
    try:
        return [each["host"] for each in await policy.resolve(host, port)]
    except EgressRefused:
        if services.serves(url):
            return []
        raise


async def _from_tunnel(
    outer: h11.Connection, target: URL, streams: _Streams, tls: ssl.SSLContext | None
) -> tuple[h11.Connection, h11.Request, URL]:
    """The request to a service in a tunnel. Some clients, such as Node's fetch, ask for one even for plain HTTP."""
    (reader, writer), incoming = streams, h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
    writer.write(_ESTABLISHED)
    if tls:
        await writer.start_tls(tls)
    elif early := outer.trailing_data[0]:
        incoming.receive_data(early)
    request = await _read_head(incoming, reader)
    if not request.target.startswith(b"/"):
        raise ValueError("no path")
    origin = f"{'https' if tls else 'http'}://{target.host_subcomponent}:{target.port}"
    return incoming, request, URL(origin + request.target.decode("ascii"), encoded=True)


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


async def _connect(addresses: list[str], port: int) -> _Streams:
    for address in addresses:
        with suppress(OSError):
            return await asyncio.open_connection(address, port)
    raise ConnectionError


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await source.read(_READ_BYTES)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
        if not sink.is_closing():
            sink.write_eof()


def _refuse(writer: asyncio.StreamWriter, refusal: Refusal) -> None:
    body, status = f"{refusal}\n".encode(), f"{refusal.status} {responses[refusal.status]}"
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    if not writer.is_closing():
        writer.write(head.encode() + body)
