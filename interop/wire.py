"""Small servers on loopback, and the proxy among them that records what crosses the wire.

The proxy changes one thing: where a card names the server's own address, it names the proxy's instead.
"""

import contextlib
import re

import aiohttp
from aiohttp import web
from yarl import URL

_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding"}


@contextlib.asynccontextmanager
async def serving(handler):
    """Gives the URL at which `handler` answers every request."""
    app = web.Application(client_max_size=1 << 26)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def recorded(target, log):
    """Gives a URL that leads to `target`, and writes each exchange to `log` with its long runs of base64 shortened."""

    def write(content):
        text = content.decode(errors="replace")
        log.write(re.sub(r"[\w+/=-]{300,}", lambda run: f"{run[0][:20]}...({len(run[0])} characters)", text))

    def head(line, message):
        headers = [(name, value) for name, value in message.headers.items() if name.lower() not in _HOP_BY_HOP]
        log.write("\n".join(["", line, *(f"{name}: {value}" for name, value in headers), "", ""]))
        return headers

    async def forward(request):
        body, url = await request.read(), URL(target + request.raw_path, encoded=True)
        headers = head(f">>> {request.method} {request.raw_path}", request)
        write(body)
        async with http.request(request.method, url, data=body, headers=headers, allow_redirects=False) as reply:
            headers = head(f"<<< {reply.status}", reply)
            if "/.well-known/" in request.path:
                write(card := (await reply.read()).replace(target.encode(), own_url.encode()))
                return web.Response(status=reply.status, headers=headers, body=card)
            response = web.StreamResponse(status=reply.status, headers=headers)
            received = bytearray()
            try:
                with contextlib.suppress(ConnectionError):
                    await response.prepare(request)
                    async for chunk in reply.content.iter_any():
                        received += chunk
                        await response.write(chunk)
            finally:
                write(received)
        return response

    unchanged = {"auto_decompress": False, "skip_auto_headers": ["Accept", "Accept-Encoding", "Content-Type"]}
    async with aiohttp.ClientSession(**unchanged) as http, serving(forward) as own_url:
        yield own_url
