"""Everything that peers connect to."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ..engine.engine import Engine
from ..listening import IDLE_SECONDS, bind
from .auth import Authenticator
from .routes import Routes


@asynccontextmanager
async def listening(engine: Engine) -> AsyncIterator[dict[str, str]]:
    """Gives the addresses bound, under the names of `Home.addresses_file`."""
    settings = engine.config.current().settings
    routes = Routes(engine, Authenticator())
    # Cancelling a handler whose caller has gone frees its place. The task is not the handler's, and carries on.
    server = web.Server(routes.handle, handler_cancellation=True, access_log=None, keepalive_timeout=IDLE_SECONDS)
    runner = web.ServerRunner(server, shutdown_timeout=2)
    url = await bind(runner, "listen", settings.listen)
    try:
        yield {"url": url}
    finally:
        await runner.cleanup()
