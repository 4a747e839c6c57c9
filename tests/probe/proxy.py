"""A proxy that makes a sound server look broken in one chosen way."""

import contextlib
import json
import re
from dataclasses import dataclass

import aiohttp
from aiohttp import web

_HOP_HEADERS = {"content-length", "transfer-encoding", "connection"}


@dataclass
class Message:
    """A request or a reply. For a stream, `body` is one event."""

    call: str  # the JSON-RPC method, or else the HTTP method and path
    headers: dict  # with names in lower case
    body: bytes
    status: int = 0


def rewrite(pattern, replacement, call=""):
    """Changes the bodies of the calls whose name holds `call`."""

    def tamper(message):
        if call in message.call:
            message.body = re.sub(pattern.encode(), replacement.encode(), message.body)

    return tamper


def header(name, value, call=""):
    """None takes the header out."""

    def tamper(message):
        if call in message.call:
            message.headers.pop(name, None)
            message.headers.update({name: value} if value else {})

    return tamper


def status(found, replacement):
    def tamper(message):
        if message.status == found:
            message.status = replacement

    return tamper


class Proxy:
    def __init__(self, upstream, *, requests=None, replies=None, buffers=False):
        self.seen = []  # each request, as it came
        self._upstream, self._buffers = upstream, buffers
        self._requests, self._replies = requests or (lambda _: None), replies or (lambda _: None)

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        server = web.Server(self._forward, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    async def _forward(self, incoming):
        body, call = await incoming.read(), f"{incoming.method} {incoming.path}"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            call = json.loads(body)["method"]
        self.seen.append(Message(call, _headers(incoming), body))
        request = Message(call, _headers(incoming), body)
        if answer := self._requests(request):
            return answer
        url = self._upstream + incoming.raw_path
        async with self._session.request(incoming.method, url, headers=request.headers, data=request.body) as upstream:
            if upstream.content_type == "text/event-stream" and not self._buffers:
                return await self._stream(incoming, call, upstream)
            reply = Message(call, _headers(upstream), await upstream.read(), upstream.status)
            self._replies(reply)
            return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    async def _stream(self, incoming, call, upstream):
        response = web.StreamResponse(headers=_headers(upstream))
        with contextlib.suppress(ConnectionError):
            await response.prepare(incoming)
            while event := await upstream.content.readuntil(b"\n\n"):
                self._replies(frame := Message(call, {}, event))
                if frame.body:
                    await response.write(frame.body)
        return response


def _headers(message):
    return {name.lower(): value for name, value in message.headers.items() if name.lower() not in _HOP_HEADERS}
