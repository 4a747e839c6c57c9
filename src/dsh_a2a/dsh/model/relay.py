"""A runtime's only way to its model. The key is added here, outside the jail, and every call is metered here.

Anything in the jail can call it, so it forwards one path, for one model, and only while the runtime has a task.
"""

import asyncio
import hmac
import itertools
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from dsh_a2a import fairness
from dsh_a2a.background import BackgroundTasks, until_tick
from dsh_a2a.client.transport import connection_failure
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.interfaces import Budget

from . import completion, provider
from .completion import Completion, NotRelayed
from .meter import Meter
from .provider import Upstream

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256
MAX_BODY_BYTES = 64 << 20
MAX_HELD_BYTES = 256 << 20  # in all the calls of one runtime
BUDGETED_CALLS = 4  # calls at once under a budget: so many can be in flight when it runs out
# A piece of a reply costs the host and DSH about the same whether it holds one token or many. So once a reply has come
# in this many pieces, the rest gathers in the socket and is read once a tick. What follows a silence is read at once.
UNPACED_READS = 8
TICK_SECONDS = 0.1

_FULL_READ_BYTES = 16 << 10  # after a read this large more is probably waiting, and a pause would hold the provider up
_ERROR_BYTES = 64 << 10
# DSH hangs up on a silent model sooner, but a command in the jail need not.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=600)
_HEADERS_OUT = ("accept", "anthropic-version", "anthropic-beta", "user-agent")
_HEADERS_BACK = ("content-type", "retry-after")


class RelayDeps(msgspec.Struct):
    """What every relay of a server shares."""

    config: Config
    budget: Budget
    session: aiohttp.ClientSession
    demo: Callable[[], Upstream] | None


class _RelayRefusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Hangup(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Relay:
    def __init__(self, relay_deps: RelayDeps, spec: RuntimeSpec) -> None:
        self.key = secrets.token_urlsafe(24)  # good at this relay only
        self._relay_deps, self._spec = relay_deps, spec
        self._path = "/v1" + (provider.COMPLETIONS if spec.provider else provider.MESSAGES)
        self._last = provider.upstream(relay_deps.config.latest, spec.provider)
        self._tasks = 0
        self._held_bytes = 0
        self._budgeted = asyncio.Semaphore(BUDGETED_CALLS)
        self._calls = BackgroundTasks()
        self._charges = BackgroundTasks("A model call could not be charged.")

    @asynccontextmanager
    async def serve(self, listener: socket.socket) -> AsyncIterator[None]:
        http = web.Server(self._handle, access_log=None, handler_cancellation=True, auto_decompress=False)
        server = await asyncio.get_running_loop().create_server(
            lambda: http() if len(http.connections) < MAX_CONNECTIONS else _Hangup(), sock=listener
        )
        try:
            yield
        finally:
            server.close()
            await self._cut()
            http.pre_shutdown()
            await http.shutdown(0.1)

    @asynccontextmanager
    async def task(self) -> AsyncIterator[None]:
        """Opens the relay for one task. When the last has ended, calls in flight are cut and charged."""
        self._tasks += 1
        try:
            yield
        finally:
            self._tasks -= 1
            await (self._charges.wait() if self._tasks else self._cut())

    async def _cut(self) -> None:
        await self._calls.cancel()
        await self._charges.wait()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            size = self._admit(request)
        except _RelayRefusal as refusal:
            return _error(refusal)
        self._held_bytes += size
        try:
            return await self._calls.start(fairness.run(self._spec.peer, self._call(request, size)))
        except _RelayRefusal as refusal:
            return _error(refusal)
        finally:
            self._held_bytes -= size

    def _admit(self, request: web.BaseRequest) -> int:
        given = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(given.encode(errors="replace"), self.key.encode()):
            raise _RelayRefusal(401, "That is not this relay's key.")
        if request.method != "POST" or request.path != self._path:
            raise _RelayRefusal(404, f"Only POST {self._path} is relayed.")
        if not self._tasks:
            raise _RelayRefusal(403, "No task is running.")
        size = request.content_length
        if size is None or size > MAX_BODY_BYTES:
            raise _RelayRefusal(413, f"A request needs a Content-Length of at most {MAX_BODY_BYTES}.")
        if self._held_bytes + size > MAX_HELD_BYTES:
            raise _RelayRefusal(429, "Too many large requests are in flight.")
        return size

    async def _call(self, request: web.BaseRequest, size: int) -> web.StreamResponse:
        relay_deps, spec = self._relay_deps, self._spec
        try:
            asked = await fairness.compute(size, completion.read, await request.content.readexactly(size), spec)
        except NotRelayed as error:
            raise _RelayRefusal(400, str(error)) from None
        async with self._concurrency_limit():
            await self._charges.wait()
            if reason := await relay_deps.budget.refusal(spec.agent, spec.peer):
                raise _RelayRefusal(402, reason)
            upstream = self._upstream()
            try:
                return await self._forward(request, upstream, asked)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                # aiohttp's own words can hold the proxy's URL, password and all.
                fields = {"agent": spec.agent, "reason": _reason(upstream, error)}
                log.warning("The model provider cannot be reached.", extra=fields)
                raise _RelayRefusal(502, "The model provider cannot be reached.") from None

    def _upstream(self) -> Upstream:
        """A task whose provider has moved or gone keeps the key that it had: a newer one is not for that origin."""
        if self._relay_deps.demo:
            return self._relay_deps.demo()
        self._last = provider.upstream(self._relay_deps.config.current(), self._spec.provider) or self._last
        if self._last is None:
            raise _RelayRefusal(403, "The model provider was changed as this task began. Send the message again.")
        return self._last

    def _concurrency_limit(self) -> AbstractAsyncContextManager[None]:
        agent = self._relay_deps.config.current().settings.agents.get(self._spec.agent)
        return self._budgeted if agent and agent.budget.tokens_per_peer_per_day else nullcontext()

    async def _forward(self, request: web.BaseRequest, upstream: Upstream, asked: Completion) -> web.StreamResponse:
        headers = {name: request.headers[name] for name in _HEADERS_OUT if name in request.headers}
        body = msgspec.json.encode(asked)
        meter = Meter(len(body), asked.unseen_tokens)
        try:
            reply = await self._relay_deps.session.post(
                upstream.url,
                data=body,
                headers=headers | upstream.headers | {"content-type": "application/json"},
                allow_redirects=False,
                proxy=provider.proxy_for(upstream.url),
                timeout=_TIMEOUT,
            )
        except asyncio.CancelledError:
            # The provider may go on working for a caller that has hung up.
            self._charge(meter)
            raise
        async with reply:
            back = {name: reply.headers[name] for name in _HEADERS_BACK if name in reply.headers}
            if reply.status != 200:
                return web.Response(status=reply.status, headers=back, body=await _without_key(reply, upstream.key))
            meter.streamed = reply.content_type != "application/json"
            try:
                return await _stream(request, web.StreamResponse(headers=back), reply, meter)
            finally:
                self._charge(meter)

    def _charge(self, meter: Meter) -> None:
        self._charges.start(self._relay_deps.budget.charge(self._spec.agent, self._spec.peer, *meter.totals()))


async def _stream(
    request: web.BaseRequest, response: web.StreamResponse, reply: aiohttp.ClientResponse, meter: Meter
) -> web.StreamResponse:
    try:
        await response.prepare(request)
        for reads in itertools.count(1):
            if not (chunk := await reply.content.readany()):
                break
            if reads >= UNPACED_READS and len(chunk) < _FULL_READ_BYTES:
                _pause_until_tick(reply)
            try:
                await response.write(chunk)
            finally:
                meter.feed(chunk)
    except (aiohttp.ClientError, OSError):
        # A cut must reach DSH as a cut, so that it retries.
        if request.transport:
            request.transport.close()
    return response


def _pause_until_tick(reply: aiohttp.ClientResponse) -> None:
    """The ticks are the same for all calls, so that their text shares wake-ups and commits."""
    if reply.connection and (transport := reply.connection.transport):  # it has none once the whole reply is in
        transport.pause_reading()
        asyncio.get_running_loop().call_later(until_tick(TICK_SECONDS), transport.resume_reading)


async def _without_key(reply: aiohttp.ClientResponse, key: str) -> bytes:
    """A provider's error may quote the key that it was sent."""
    try:
        body = await reply.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as short:
        body = short.partial
    return body.replace(key.encode(), b"[key]") if key else body


def _reason(upstream: Upstream, error: Exception) -> str:
    if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
        return "Its URL, its key or the proxy's URL cannot be used in HTTP."
    return str(connection_failure(URL(upstream.url), error))


def _error(refusal: _RelayRefusal) -> web.Response:
    error = {"type": "error", "error": {"type": "relay_error", "message": str(refusal)}}
    return web.json_response(error, status=refusal.status)
