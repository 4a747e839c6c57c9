"""Everything that peers connect to."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from ..config.addresses import join_address, split_address
from ..config.errors import ConfigError
from ..config.settings import Settings
from ..engine.engine import Engine
from ..listening import IDLE_SECONDS, STOP_SECONDS, WILDCARDS, bind, http_log, reachable
from .auth import Authenticator
from .routes import Routes
from .tls import Certificate


@asynccontextmanager
async def listening(engine: Engine) -> AsyncIterator[dict[str, str]]:
    """Gives the addresses bound, under the names of `Home.addresses_file`."""
    settings, home = engine.config.current().settings, engine.config.home
    tls = settings.tls
    certificate = Certificate(home.path(tls.cert_file), home.path(tls.key_file)) if tls else None
    async with AsyncExitStack() as parts:
        authenticator = Authenticator()
        parts.push_async_callback(authenticator.close)
        addresses, service = {}, None
        # gRPC is first, so that no card is served without it.
        if settings.grpc_listen:
            _check_grpc_is_installed()
            from .grpc import Service
            from .grpc_listener import serving

            service = Service(engine, authenticator)
            port = engine.cards.grpc_port = await parts.enter_async_context(
                serving(service, settings.grpc_listen, certificate)
            )
            addresses["grpc"] = join_address(reachable(split_address(settings.grpc_listen)[0]), port)
        runner = _runner(Routes(engine, authenticator))
        url = await bind(runner, "listen", settings.listen, certificate.current().context if certificate else None)
        parts.push_async_callback(runner.cleanup)
        if service:
            service.http_host = join_address(_own_host(settings), runner.addresses[0][1])
        yield {"url": url} | addresses


def _runner(routes: Routes) -> web.ServerRunner:
    # Cancelling a handler whose caller has gone frees its place. The task is not the handler's, and carries on.
    server = web.Server(
        routes.handle, handler_cancellation=True, logger=http_log, access_log=None, keepalive_timeout=IDLE_SECONDS
    )
    return web.ServerRunner(server, shutdown_timeout=STOP_SECONDS)


def _check_grpc_is_installed() -> None:
    # Its C core would write lines that are not JSON to the log, and pause itself whenever a runtime is started.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        import a2a.types  # noqa: F401
        import grpc  # noqa: F401
    except ImportError:
        raise ConfigError("grpcListen: gRPC is not installed. Install dsh-a2a with its extra `grpc`.") from None


def _own_host(settings: Settings) -> str:
    host = split_address(settings.listen)[0]
    if host not in WILDCARDS:
        return host
    return split_address(settings.grpc_public_address)[0] if settings.grpc_public_address else socket.gethostname()
