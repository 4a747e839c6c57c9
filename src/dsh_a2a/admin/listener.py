"""The admin listener, from a replica's start to its end.

Every request passes the checks in `auth` first, whatever its path, and no handler checks anything again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aiohttp import web

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.settings import Settings
from dsh_a2a.engine.engine import Engine
from dsh_a2a.i18n import Phrase, phrase_of
from dsh_a2a.net.listening import IDLE_SECONDS, ListenError, bind, http_log
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.frames import KEEP_ALIVE, events

from . import auth, metrics, operations
from .audit_spool import SpoolReader, enforce
from .context import AdminContext, RunningServer
from .errors import STATUSES, AdminError, as_admin_error
from .metrics import Metrics
from .metrics_listener import metrics_listening
from .operation import MAX_BODY_BYTES, AdminOperation, Download, Stream
from .operations import sign_in

log = logging.getLogger(__name__)

PANEL = Path(__file__).parent / "panel"
ADMIN = "-admin-"  # stands for the agent, in the audit log's refusals

_STALL_SECONDS = 30
_OPEN_ROUTES = frozenset({("POST", "/api/session"), ("GET", "/api/proof")})
_REFUSALS = {"unauthenticated": Fault.UNAUTHENTICATED, "forbidden": Fault.PERMISSION_DENIED}
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "dsh-a2a",
}
_DOWNLOAD_HEADERS = _HEADERS | {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "sandbox; default-src 'none'",
}
_CONTEXT = web.RequestKey("admin", AdminContext)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
if TYPE_CHECKING:
    from dsh_a2a.dsh.executor import DshExecutor
    from dsh_a2a.tools.mcp_servers.catalog import Catalog
    from dsh_a2a.tools.remotes.directory import Directory


@asynccontextmanager
async def admin_listening(server: RunningServer) -> AsyncIterator[str]:
    """Gives the URL bound."""
    listener = _Listener(server)
    address = server.engine.config.current().settings.admin_listen
    try:
        url = await bind(runner := listener.runner(), "adminListen", address)
    except ListenError:
        if address != Settings().admin_listen:
            raise
        # A second server on one machine needs no setting: commands find the port in the addresses file.
        url = await bind(runner := listener.runner(), "adminListen", "127.0.0.1:0")
        log.warning("The default adminListen is taken, so a free port is used", extra={"adminUrl": url})
    try:
        yield url
    finally:
        await runner.cleanup()
        await listener.finish()


class _Listener:
    def __init__(self, server: RunningServer) -> None:
        self._server = server
        self._config = server.engine.config
        self._changing = BackgroundTasks()

    def runner(self) -> web.AppRunner:
        app = web.Application(middlewares=[self._authorize], client_max_size=MAX_BODY_BYTES)
        for operation in operations.declared():
            app.router.add_route(operation.method, operation.path, partial(self._operate, operation))
        app.router.add_post("/api/session", self._session)
        app.router.add_delete("/api/session", self._sign_out)
        app.router.add_get("/api/proof", self._proof)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/{file:(?!api/).*}", _page, name="page")
        return web.AppRunner(
            app,
            handler_cancellation=True,
            logger=http_log,
            access_log=None,
            keepalive_timeout=IDLE_SECONDS,
            shutdown_timeout=0.1,
        )

    async def finish(self) -> None:
        await self._changing.wait()

    @property
    def _token(self) -> str:
        return self._config.current().admin_token

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await self._config.refreshed()
            is_page = request.match_info.route.name == "page"
            auth.check_source(request, is_page=is_page)
            is_open = is_page or (request.method, request.path) in _OPEN_ROUTES
            via = "panel" if is_open else self._identify(request)
            request[_CONTEXT] = AdminContext(self._config.home, via, self._server)
            return await handler(request)
        except AdminError as error:
            return await self._refuse(request, error)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
            message = Phrase("admin.noRoute", "No such route. See docs/reference/admin-api.md.")
            return await self._refuse(request, AdminError("not-found", message))
        except ConnectionError:
            raise
        except Exception:
            log.exception("An admin request failed")
            message = Phrase("admin.internal", "Internal error. The server's log has the details.")
            return await self._refuse(request, AdminError("internal", message))

    async def _refuse(self, request: web.Request, error: AdminError) -> web.Response:
        if fault := _REFUSALS.get(error.code):
            await self._server.engine.refusals.refused(A2AError(fault, ""), ADMIN, "", request.remote or "")
        response = _json(_error(error), STATUSES[error.code])
        if fault is Fault.UNAUTHENTICATED:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _identify(self, request: web.Request) -> str:
        return auth.identify(request, self._token, self._config.home.root)

    async def _operate(self, operation: AdminOperation[..., Any], request: web.Request) -> web.StreamResponse:
        request = request.clone(client_max_size=operation.max_body_bytes)
        fields = (await _body(request) if operation.has_body else dict(request.query)) | dict(request.match_info)
        work = operation.perform(request[_CONTEXT], fields)
        if operation.streams:
            return await _relay(request, await work, partial(self._identify, request))
        # A change is finished, and reaches the audit log, even if whoever asked for it has gone.
        reply = await (work if operation.method == "GET" else asyncio.shield(self._changing.start(work)))
        return _file(reply) if isinstance(reply, Download) else _json(reply)

    async def _session(self, request: web.Request) -> web.Response:
        return _json(await sign_in.new_session(request[_CONTEXT], self._token, (await _body(request)).get("code")))

    async def _sign_out(self, request: web.Request) -> web.Response:
        work = sign_in.end_session(request[_CONTEXT], auth.bearer_token(request))
        return _json(await asyncio.shield(self._changing.start(work)))

    async def _proof(self, request: web.Request) -> web.Response:
        nonce, address = request.query.get("nonce", ""), request.get_extra_info("sockname")
        return _json({"proof": self._token and auth.proof(self._token, nonce, address, self._config.home.root)})

    async def _metrics(self, request: web.Request) -> web.Response:
        server = self._server
        body = await server.metrics.render(server.engine, server.runtimes, server.directory)
        return web.Response(body=body, headers=_HEADERS | {"Content-Type": metrics.CONTENT_TYPE})


async def _page(request: web.Request) -> web.Response:
    """The path is looked for among the files, and never joined to a folder."""
    wanted = request.match_info["file"] or "index.html"
    for path in PANEL.rglob("*"):
        if path.relative_to(PANEL).as_posix() == wanted and path.suffix in _TYPES:
            return web.Response(body=path.read_bytes(), headers=_HEADERS | {"Content-Type": _TYPES[path.suffix]})
    raise web.HTTPNotFound


async def _body(request: web.Request) -> dict[str, Any]:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            body = await request.read()
        if body and request.content_type != "application/json":
            raise AdminError("not-json", Phrase("admin.notJson", "Send the body with Content-Type: application/json."))
        fields = codec.parse(body or b"{}")
    except web.HTTPRequestEntityTooLarge:
        raise AdminError(
            "too-large",
            Phrase("admin.tooLarge", "The body is larger than {limit} MiB.", limit=request.client_max_size >> 20),
        ) from None
    except (TimeoutError, web.RequestPayloadError):
        raise AdminError("invalid", Phrase("admin.partial", "The body did not arrive whole. Send it again.")) from None
    except A2AError as error:
        raise as_admin_error(error) from None
    if not isinstance(fields, dict):
        raise AdminError("invalid", Phrase("admin.notObject", "The body must be a JSON object."))
    return fields


async def _relay(request: web.Request, stream: Stream, authenticate: Callable[[], object]) -> web.StreamResponse:
    """A stream can outlast its credential, so that is checked before each write."""
    response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
    try:
        await response.prepare(request)
        while (frames := await stream.next()) is not None:
            authenticate()
            async with asyncio.timeout(_STALL_SECONDS):
                await response.write(events(frames) if frames else KEEP_ALIVE)
    except (A2AError, AdminError) as error:
        await response.write(events(codec.encode_for_operator(_error(as_admin_error(error)))))
    except TimeoutError:
        raise ConnectionResetError("the reader stalled") from None
    finally:
        stream.close()
    return response


def _error(error: AdminError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": phrase_of(error)}}


def _file(download: Download) -> web.StreamResponse:
    if isinstance(download.content, Path):
        return web.FileResponse(download.content, headers=_DOWNLOAD_HEADERS)
    return web.Response(body=download.content, headers=_DOWNLOAD_HEADERS)


def _json(value: Any, status: int = 200) -> web.Response:
    body = codec.encode_for_operator(value)
    return web.Response(body=body, status=status, headers=_HEADERS, content_type="application/json")


@asynccontextmanager
async def administered(
    engine: Engine, runtimes: "DshExecutor", directory: "Directory", mcp: "Catalog", addresses: dict[str, str]
) -> AsyncIterator[dict[str, str]]:
    """Gives `addresses` with `adminUrl` and `metricsUrl` added."""
    home, store = engine.config.home, engine.store
    metrics, spool_reader = Metrics(), SpoolReader(home, store, partial(enforce, engine.withdrawals))
    server = RunningServer(engine, runtimes, directory, mcp, metrics, auth.SignInCodes(), spool_reader, dict(addresses))
    engine.watchers.append(metrics.watch)
    async with aclosing(server.slow_checks), admin_listening(server) as url, metrics_listening(server):
        server.addresses["adminUrl"] = url
        spool_reader.periodic.start()
        try:
            yield server.addresses
        finally:
            await spool_reader.periodic.close()
