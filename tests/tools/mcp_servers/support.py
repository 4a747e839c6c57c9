import asyncio
import re
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.responses import PlainTextResponse

from tests.tools.mcp_servers import notes

# The first is too short for the general redactor.
CREDENTIALS = {"NOTES_TOKEN": "n0te-c4nary", "TICKETS_TOKEN": "Z9-tickets-canary-0123456789"}
STDIO = {"command": [sys.executable, str(Path(notes.__file__))], "credentials": ["NOTES_TOKEN"]}


def words(text):
    """What stands in a result's untrusted block."""
    return re.search(r"<(untrusted-\w+)>\n(.*?)\n</\1>", text, re.DOTALL)[2]


class HttpServer:
    """With `is_old` it declines the newest protocol, so that its clients have sessions."""

    def __init__(self, is_old, options):
        self.is_old, self.sessions = is_old, set()
        self.app = notes.build(CREDENTIALS["TICKETS_TOKEN"]).streamable_http_app(**options)
        self.forgotten = set()

    async def __call__(self, scope, receive, send):
        app, headers = self.app, dict(scope.get("headers", ()))
        session = headers.get(b"mcp-session-id")
        if scope["type"] == "http":
            if headers.get(b"authorization") != f"Bearer {CREDENTIALS['TICKETS_TOKEN']}".encode():
                app = PlainTextResponse("", 401)
            elif session in self.forgotten:
                app = PlainTextResponse("", 404)
            elif self.is_old and headers.get(b"mcp-method") == b"server/discover":
                app = PlainTextResponse("", 400)
            elif session:
                (self.sessions.discard if scope["method"] == "DELETE" else self.sessions.add)(session)
        await app(scope, receive, send)


@asynccontextmanager
async def http_server(*, is_old=False, **options):
    app = HttpServer(is_old, options)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app.entry = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", "tokenEnv": "TICKETS_TOKEN"}
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, interface="asgi3", timeout_graceful_shutdown=1))
        serving = asyncio.create_task(server._serve([listener]))  # `serve` would take over the signals
        try:
            yield app
        finally:
            server.should_exit = True
            await serving
