"""A jail's HTTP proxy. Each connection leads to one address that `isolation.allowHosts` allows, and to no other."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from yarl import URL

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.net.egress import EgressRefused, Policy

MAX_CONNECTIONS = 64
_SETUP_SECONDS = 30
_HOP_HEADERS = (b"host:", b"connection:", b"proxy-", b"keep-alive:")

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
    try:
        async with asyncio.timeout(_SETUP_SECONDS):
            host, port, head = _parse(await reader.readuntil(b"\r\n\r\n"))
            far_reader, far_writer = await _connect(policy, host, port)
    except EgressRefused as refusal:
        return _refuse(writer, "403 Forbidden", str(refusal))
    except OSError:
        return _refuse(writer, "502 Bad Gateway", "The host cannot be reached.")
    except (ValueError, EOFError, asyncio.LimitOverrunError):
        return _refuse(writer, "400 Bad Request", "Send CONNECT, or a request for an http URL.")
    with closing(far_writer):
        if head:
            far_writer.write(head)
        else:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        async with asyncio.TaskGroup() as group:
            sending = group.create_task(_copy(reader, far_writer))
            await _copy(far_reader, writer)
            sending.cancel()


def _parse(head: bytes) -> tuple[str, int, bytes]:
    """The target, and the head to send it: none for a tunnel."""
    first, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = first.decode("ascii").split(" ")
    url = URL(f"//{target}" if method == "CONNECT" else target, encoded=True)
    if not url.raw_host or not url.port or url.scheme not in ("", "http"):
        raise ValueError(target)
    if method == "CONNECT":
        return url.raw_host, url.port, b""
    # The client's next request may be for another host, so the connection serves only this one.
    opening = f"{method} {url.raw_path_qs} {version}\r\nHost: {url.host_port_subcomponent}\r\nConnection: close"
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    return url.raw_host, url.port, b"\r\n".join([opening.encode(), *kept, b"", b""])


async def _connect(policy: Policy, host: str, port: int) -> _Streams:
    for address in await policy.resolve(host, port):
        with suppress(OSError):
            return await asyncio.open_connection(address["host"], port)
    raise ConnectionError(host)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await source.read(1 << 16)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
        if not sink.is_closing():
            sink.write_eof()


def _refuse(writer: asyncio.StreamWriter, status: str, reason: str) -> None:
    body = f"{reason}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + body)
