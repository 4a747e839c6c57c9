"""The listener at `metricsListen`. It has one route, and its token is good nowhere else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import hdrs, web

from dsh_a2a.config.credentials import METRICS_TOKEN
from dsh_a2a.net.listening import IDLE_SECONDS, bind, http_log
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.server.auth.caller_address import of_request
from dsh_a2a.server.tls import certificate_of

from . import auth
from .context import RunningServer
from .metrics import CONTENT_TYPE

METRICS = "-metrics-"  # stands for the agent, in the audit log's refusals


@asynccontextmanager
async def metrics_listening(server: RunningServer) -> AsyncIterator[None]:
    """Adds `metricsUrl` to the server's addresses, if the setting is there."""
    config = server.engine.config
    settings = config.current().settings
    if not settings.metrics_listen:
        yield
        return
    tls = certificate.current().context if (certificate := certificate_of(settings, config.home)) else None
    http = web.Server(partial(_serve, server), logger=http_log, access_log=None, keepalive_timeout=IDLE_SECONDS)
    runner = web.ServerRunner(http, shutdown_timeout=0.1)
    origin = await bind(runner, "metricsListen", settings.metrics_listen, tls)
    server.addresses["metricsUrl"] = f"{origin}/metrics"
    try:
        yield
    finally:
        await runner.cleanup()


async def _serve(server: RunningServer, request: web.BaseRequest) -> web.Response:
    if (request.method, request.path) != ("GET", "/metrics"):
        return web.Response(status=404, text="This port serves only GET /metrics.\n")
    engine = server.engine
    snapshot = await engine.config.refreshed()
    if not (snapshot.metrics_token and auth.same(auth.bearer_token(request), snapshot.metrics_token)):
        source = of_request(request, snapshot.settings)
        await engine.refusals.refused(A2AError(Fault.UNAUTHENTICATED, ""), METRICS, "", source)
        advice = f"Send {METRICS_TOKEN} as a bearer token.\n"
        return web.Response(status=401, text=advice, headers={hdrs.WWW_AUTHENTICATE: "Bearer"})
    body = await server.metrics.render(engine, server.runtimes, server.directory)
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE, hdrs.CACHE_CONTROL: "no-store"})
