"""Everything that peers connect to. From when a port is open until the server is ready, its callers wait."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.settings import Settings
from dsh_a2a.engine.engine import Engine
from dsh_a2a.i18n import Phrase, at
from dsh_a2a.net.addresses import join_address, split_address
from dsh_a2a.net.grpc_core import configure_grpc
from dsh_a2a.net.listening import IDLE_SECONDS, STOP_SECONDS, WILDCARDS, bind, http_log, reachable

from .auth.authenticator import MAX_HEADER_BYTES, Authenticator
from .http.routes import Routes
from .tls import certificate_of


@asynccontextmanager
async def listening(engine: Engine) -> AsyncIterator[tuple[dict[str, str], Callable[[], Awaitable[None]]]]:
    """Gives the addresses bound, under the names of `Home.addresses_file`, and what lets the callers in."""
    settings, home = engine.config.current().settings, engine.config.home
    certificate = certificate_of(settings, home)
    async with AsyncExitStack() as parts:
        authenticator = Authenticator(home)
        parts.push_async_callback(authenticator.close)
        addresses, service, start_grpc = {}, None, None
        # gRPC is first, so that no card is served without it.
        if settings.grpc_listen:
            _check_grpc_is_installed()
            from .grpc.service import Service, serving

            service = Service(engine, authenticator)
            port, start_grpc = await parts.enter_async_context(serving(service, settings.grpc_listen, certificate))
            engine.cards.grpc_port = port
            addresses["grpc"] = join_address(reachable(split_address(settings.grpc_listen)[0]), port)
        server = _HttpServer(Routes(engine, authenticator))
        runner = web.ServerRunner(server, shutdown_timeout=STOP_SECONDS)
        url = await bind(runner, "listen", settings.listen, certificate.current().context if certificate else None)
        parts.push_async_callback(runner.cleanup)
        if service:
            service.http_host = join_address(_own_host(settings), runner.addresses[0][1])

        async def start_serving() -> None:
            server.start_serving()
            if start_grpc:
                await start_grpc()

        yield {"url": url} | addresses, start_serving


class _HttpServer(web.Server):
    def __init__(self, routes: Routes) -> None:
        # Cancelling a handler whose caller has gone frees its place. The task is not the handler's, and carries on.
        super().__init__(
            self._wait,
            handler_cancellation=True,
            logger=http_log,
            access_log=None,
            keepalive_timeout=IDLE_SECONDS,
            max_field_size=MAX_HEADER_BYTES,
        )
        self._routes = routes
        self._ready = asyncio.Event()

    def start_serving(self) -> None:
        self.request_handler = self._routes.handle  # so that later connections pay nothing for the wait
        self._ready.set()

    async def _wait(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path not in ("/healthz", "/readyz"):
            await self._ready.wait()
        return await self._routes.handle(request)


def _check_grpc_is_installed() -> None:
    configure_grpc()
    try:
        import a2a.types  # noqa: F401
        import grpc  # noqa: F401
    except ImportError:
        problem = Phrase("grpc.missing", "gRPC is not installed. Install dsh-a2a with its extra `grpc`.")
        raise ConfigError(at("grpcListen", problem)) from None


def _own_host(settings: Settings) -> str:
    host = split_address(settings.listen)[0]
    if host not in WILDCARDS:
        return host
    return split_address(settings.grpc_public_address)[0] if settings.grpc_public_address else socket.gethostname()
