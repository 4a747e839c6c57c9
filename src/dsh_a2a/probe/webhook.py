"""A receiver for push notifications. It keeps only what is posted to a path that it gave out."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from dsh_a2a.client import ClientError
from dsh_a2a.client.transport import http_url

_MAX_POSTS = 10_000
_MAX_BYTES = 64 << 20


class Post(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


class Receiver:
    def __init__(self) -> None:
        self.origin = URL()
        self._inboxes: dict[str, asyncio.Queue[Post]] = {}
        self._room = _MAX_BYTES

    def inbox(self) -> tuple[str, asyncio.Queue[Post]]:
        """A new URL, and the posts that reach it."""
        name = secrets.token_hex(16)
        self._inboxes[name] = asyncio.Queue(_MAX_POSTS)
        return str(self.origin / name), self._inboxes[name]

    async def receive(self, request: web.Request) -> web.Response:
        if (inbox := self._inboxes.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        body = await request.read()
        self._room -= len(body)
        if self._room > 0:
            with suppress(asyncio.QueueFull):
                inbox.put_nowait(Post(request.headers, body))
        return web.Response(status=204)


@asynccontextmanager
async def receiving(address: str) -> AsyncIterator[Receiver | None]:
    """`address` is host:port, where port 0 is any free one. With no address there is no receiver."""
    if not address:
        yield None
        return
    receiver, application = Receiver(), web.Application(client_max_size=_MAX_BYTES)
    application.router.add_post("/{name}", receiver.receive)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            host, _, port = address.rpartition(":")
            origin = http_url(f"http://{host}")
            await web.TCPSite(runner, origin.host, int(port)).start()
        except (ClientError, OSError, OverflowError, ValueError):
            raise ClientError(f"Cannot listen on {address}. Give --webhook a free HOST:PORT of this machine.") from None
        receiver.origin = origin.with_port(runner.addresses[0][1])
        yield receiver
    finally:
        await runner.cleanup()
