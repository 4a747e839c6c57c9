"""The bytes that pass a jail's proxy, between a raw client and a raw server."""

import asyncio
import random
import socket
from contextlib import closing
from types import SimpleNamespace

import h11
import pytest

from dsh_a2a.sandbox import proxy

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
POST = b"POST http://ALLOWED/ HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
SECOND = b"GET http://other.test/second HTTP/1.1\r\nHost: other.test\r\n\r\n"


class Site:
    """Keeps all that each connection sends, and replies when it has ended."""

    async def start(self):
        self.received = []
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = b"127.0.0.1:%d" % self.server.sockets[0].getsockname()[1]
        return self

    async def _serve(self, reader, writer):
        with closing(writer):
            self.received.append(await reader.read())
            writer.write(REPLY)


@pytest.fixture
async def sites():
    sites = [await Site().start(), await Site().start()]
    yield sites
    for site in sites:
        site.server.close()


@pytest.fixture
async def exchange(sites, caplog):
    """Sends bytes to the proxy. Returns its reply, and what each connection brought to the allowed site."""
    allowed, other = sites
    listener = socket.create_server(("127.0.0.1", 0))

    async def exchange(data):
        allowed.received.clear()
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        with closing(writer):
            writer.write(data.replace(b"ALLOWED", allowed.address).replace(b"OTHER", other.address))
            writer.write_eof()
            reply = await reader.read()
        return reply, [each.replace(allowed.address, b"ALLOWED") for each in allowed.received]

    async with proxy.serve(listener, [allowed.address.decode()], SimpleNamespace(serves=lambda _: False), "alice"):
        yield exchange
    assert not other.received and not caplog.get_records("call")


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
async def test_the_url_alone_chooses_the_host_and_hop_headers_are_dropped(exchange, version):
    hops = b"Host: OTHER\r\nProxy-Authorization: x\r\nConnection: upgrade\r\nUpgrade: h2c\r\nKeep-Alive: 5\r\n"
    sent = b"GET http://ALLOWED/a%%2Fb?c=d HTTP/%b\r\n%bX-Kept: yes\r\n\r\n" % (version, hops)
    forwarded = b"GET /a%%2Fb?c=d HTTP/%b\r\nHost: ALLOWED\r\nConnection: close\r\nX-Kept: yes\r\n\r\n" % version
    assert await exchange(sent) == (REPLY, [forwarded])


async def test_a_tunnel_carries_any_bytes_even_those_sent_with_its_head(exchange):
    data = random.Random(0).randbytes(300_000)
    for head in (b"CONNECT ALLOWED HTTP/1.1\r\nHost: OTHER\r\n\r\n", b"CONNECT ALLOWED HTTP/1.0\r\n\r\n"):
        assert await exchange(head + data) == (b"HTTP/1.1 200 Connection established\r\n\r\n" + REPLY, [data])


@pytest.mark.parametrize("size", [0, 5, 300_000])
async def test_a_body_arrives_whole_and_a_second_request_does_not(exchange, size):
    body = random.Random(size).randbytes(size)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:3], body[3:]) if part)
    for request in (POST + b"Content-Length: %d\r\n\r\n" % size + body, CHUNKED + chunks + b"0\r\n\r\n"):
        reply, [received] = await exchange(request + SECOND)
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(received)
        assert isinstance(parser.next_event(), h11.Request)
        assert b"".join(event.data for event in iter(parser.next_event, h11.EndOfMessage())) == body
        assert (reply, parser.trailing_data[0]) == (REPLY, b"")


@pytest.mark.parametrize("rest", [b"zz\r\n", b"2\r\nokXX0\r\n\r\n", b"0\r\nbad trailer\r\n\r\n"])
async def test_a_malformed_body_is_cut_short(exchange, rest):
    _, [received] = await exchange(CHUNKED + rest + SECOND)
    assert b"second" not in received and not received.endswith(b"0\r\n\r\n")


@pytest.mark.parametrize("line", [b"GET http://OTHER/", b"GET http://ALLOWED@OTHER/", b"CONNECT OTHER"])
async def test_another_address_is_refused(exchange, line):
    reply, received = await exchange(line + b" HTTP/1.1\r\nHost: ALLOWED\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 403 ") and not received


MALFORMED = {
    "nothing": b"",
    "TLS": b"\x16\x03\x01\x02\x00",
    "unfinished": POST,
    "too long": POST + b"X: " + b"x" * (1 << 16),
    "no version": b"GET http://ALLOWED/\r\n\r\n",
    "HTTP/2": b"GET http://ALLOWED/ HTTP/2.0\r\n\r\n",
    "only a path": b"GET / HTTP/1.1\r\nHost: ALLOWED\r\n\r\n",
    "no scheme": b"GET //ALLOWED/ HTTP/1.0\r\n\r\n",
    "https": b"GET https://ALLOWED/ HTTP/1.0\r\n\r\n",
    "a bad port": b"GET http://127.0.0.1:99999/ HTTP/1.0\r\n\r\n",
    "a line feed in the URL": b"GET http://ALLOWED/\nHost:other.test HTTP/1.0\r\n\r\n",
    "a tunnel with no port": b"CONNECT 127.0.0.1 HTTP/1.0\r\n\r\n",
    "a tunnel with a body": b"CONNECT ALLOWED HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi",
    "two hosts": POST + b"X: y\nHost: other.test\r\n\r\n",
    "a carriage return in a value": POST + b"X: y\rHost: other.test\r\n\r\n",
    "a NUL in a value": POST + b"X: \0\r\n\r\n",
    "a space before the colon": POST + b"Host : other.test\r\n\r\n",
    "no colon": POST + b"X\r\n\r\n",
    "two lengths": POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
    "a signed length": POST + b"Content-Length: +2\r\n\r\nhi",
    "a length and chunks": POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "an unknown coding": POST + b"Transfer-Encoding: xchunked\r\n\r\n",
    "chunks in HTTP/1.0": CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n",
}


@pytest.mark.parametrize("name", MALFORMED)
async def test_a_malformed_head_reaches_nobody(exchange, name):
    reply, received = await exchange(MALFORMED[name])
    assert reply.startswith(b"HTTP/1.1 400 ") and not received
