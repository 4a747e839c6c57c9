"""A runtime's only way to its model. The key is added here, outside the jail, and every call is metered here.

Anything in the jail can call it, so it forwards one path, for one model, and only while the runtime has a task.
"""

import asyncio
import hmac
import logging
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from dsh_a2a import fairness, tracing
from dsh_a2a.background import BackgroundTasks
from dsh_a2a.byte_semaphore import ByteSemaphore
from dsh_a2a.config.reload import Config
from dsh_a2a.cost import Price, Tokens, cost_of
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.executor import Note, Progress
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.interfaces import Budget

from . import completion, gemini, ollama, provider, rate_limits, replies
from .completion import Checked, Completion, NotRelayed
from .meter import Meter
from .provider import Upstream
from .provider_errors import ProviderErrors
from .rate_limits import Guesses, RateLimits
from .relay_tasks import TASK_HEADER, RelayTask, RelayTasks
from .stream_check import FailedInStream, StreamCheck
from .vendors import PATHS, endpoint_of
from .window import NO_ROOM, Overflow, TooSmall

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256
MAX_BODY_BYTES = 64 << 20
MAX_HELD_BYTES = 256 << 20  # in all the calls of one runtime
READ_BYTES = 40 << 20  # of its large calls, which are each kept twice. The others wait, unread.
BUDGETED_CALLS = 4  # calls at once under a budget: so many can be in flight when it runs out
WINDOW_TOO_SMALL = 424  # a status that DSH neither retries nor takes for a conversation that has grown too long

# DSH takes a call that waits here for a silent model. So after this long it is refused, and the host has it made again.
_LONGEST_WAIT_SECONDS = 60
_TOO_SMALL = f"{WINDOW_TOO_SMALL} The model's window is too small for this agent."
_WINDOW_FAULT = Phrase("provider.windowFault", "The model's window is too small.")
_UNREACHABLE = Phrase("provider.down", "The model provider cannot be reached.")
_FAILED_IN_REPLY = "The model provider failed in mid-reply."
# DSH hangs up on a silent model sooner, but a command in the jail need not.
_READ_SECONDS = 600
_HEADERS_OUT = ("accept", "anthropic-beta", "user-agent")


class RelayDeps(msgspec.Struct):
    """What every relay of a server shares."""

    config: Config
    budget: Budget
    session: aiohttp.ClientSession
    demo: Callable[[], Upstream] | None
    peer_id_key: bytes  # from which the name that providers know a peer by is made
    rate_limits: RateLimits = msgspec.field(default_factory=RateLimits)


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
        self.provider_errors = ProviderErrors()
        self._relay_deps, self._spec = relay_deps, spec
        self._path = "/v1" + PATHS[provider.api_of(spec.provider)]
        self._endpoint = spec.provider and endpoint_of(spec.provider)
        self._user = hmac.new(relay_deps.peer_id_key, spec.peer.encode(), "sha256").hexdigest()[:48]
        silence = spec.provider.timeout_ms / 1000 if spec.provider else math.inf
        self._longest_wait = min(_LONGEST_WAIT_SECONDS, silence / 4)
        read_seconds = max(_READ_SECONDS, 2 * silence) if spec.provider else _READ_SECONDS
        self._timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=read_seconds)
        self._last = provider.upstream(relay_deps.config.latest, spec.provider)
        self._tasks = RelayTasks()
        self._guesses = Guesses(bool(self._endpoint and self._endpoint.vendor.has_minute_quota))
        self._shows_wait = False  # the tasks' status does
        self._logged = ""
        self._held_bytes = 0
        self._room = ByteSemaphore(lambda: READ_BYTES)
        self._budgeted = asyncio.Semaphore(BUDGETED_CALLS)
        self._calls = BackgroundTasks()  # those that name no task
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
    async def task(self, task: RelayTask) -> AsyncIterator[None]:
        """Opens the relay for one task. At its end its calls are cut and charged, and so are all with the last task."""
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tasks.remove(task)
            try:
                await task.calls.cancel()
                await (self._charges.wait() if self._tasks else self._cut())
            finally:
                self._tasks.release(task)

    @property
    def is_held_back(self) -> bool:
        """Whether the provider has asked for a wait that is not over."""
        return bool(self._last and self._relay_deps.rate_limits.remaining(self._last))

    async def _cut(self) -> None:
        await self._calls.cancel()
        await self._charges.wait()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            size = self._admit(request)
        except _RelayRefusal as refusal:
            return _error(refusal)
        self._held_bytes += size
        task = self._tasks.named(request.headers.get(TASK_HEADER))
        calls = task.calls if task else self._calls
        try:
            return await calls.start(fairness.run(self._spec.peer, self._call_when_room(request, size)))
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

    async def _call_when_room(self, request: web.BaseRequest, size: int) -> web.StreamResponse:
        tracing.current.set(tracing.NO_SPAN)  # it was that of the run which booted the runtime
        async with self._room.holding(size):
            return await self._call(request, size)

    async def _call(self, request: web.BaseRequest, size: int) -> web.StreamResponse:
        spec = self._spec
        try:
            asked = await fairness.compute(size, completion.read, await request.content.readexactly(size), spec)
        except NotRelayed as error:
            raise _RelayRefusal(400, str(error)) from None
        except TooSmall as error:
            self._tell_operator(_WINDOW_FAULT, phrase_of(error))
            raise _RelayRefusal(WINDOW_TOO_SMALL, _TOO_SMALL) from None
        give_up_at = time.monotonic() + self._longest_wait
        while True:
            await self._wait_for_provider(give_up_at)
            if (response := await self._try(request, asked)) is not None:
                return response

    async def _wait_for_provider(self, give_up_at: float) -> None:
        while seconds := self._relay_deps.rate_limits.remaining(self._upstream()):
            if (patience := give_up_at - time.monotonic()) <= 0:
                raise _RelayRefusal(429, "The model provider's rate limit has been reached.")
            self._shows_wait = True
            waiting = Phrase(
                "progress.limited",
                "Waiting {seconds} s, as the model provider is limiting requests.",
                seconds=math.ceil(seconds),
            )
            self._tasks.report(Progress(waiting))
            await asyncio.sleep(min(seconds + 0.002, patience))

    async def _try(self, request: web.BaseRequest, asked: Checked) -> web.StreamResponse | None:
        """None if the provider has asked for a wait."""
        relay_deps, spec = self._relay_deps, self._spec
        async with self._concurrency_limit():
            await self._charges.wait()
            if reason := await relay_deps.budget.refusal(spec.agent, spec.peer, spec.model):
                raise _RelayRefusal(402, reason)
            upstream = self._upstream()
            task = self._tasks.named(request.headers.get(TASK_HEADER)) or self._tasks.likeliest()
            try:
                with self._begin_span(task, upstream):
                    return await self._forward(request, task, upstream, asked)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._tell_operator(_UNREACHABLE, provider.why_unreachable(upstream, error))
                raise _RelayRefusal(502, _UNREACHABLE) from None

    def _begin_span(self, task: RelayTask | None, upstream: Upstream) -> tracing.Span:
        """It becomes the current one. Each call has an asyncio task of its own."""
        vendor = provider.vendor_of(self._spec.provider)
        span = tracing.of_task(task.id if task else "").model_call(vendor, self._spec.model, upstream.url)
        tracing.current.set(span)
        return span

    def _upstream(self) -> Upstream:
        """A task whose provider has moved or gone keeps the key that it had: a newer one is not for that origin."""
        if self._relay_deps.demo:
            return self._relay_deps.demo()
        self._last = provider.upstream(self._relay_deps.config.current(), self._spec.provider) or self._last
        if self._last is None:
            raise _RelayRefusal(403, "The model provider was changed as this task began. Send the message again.")
        return self._last

    def _concurrency_limit(self) -> AbstractAsyncContextManager[None]:
        spec = self._spec
        return self._budgeted if self._relay_deps.budget.applies(spec.agent, spec.peer, spec.model) else nullcontext()

    async def _forward(
        self, request: web.BaseRequest, task: RelayTask | None, upstream: Upstream, asked: Checked
    ) -> web.StreamResponse | None:
        headers = {name: request.headers[name] for name in _HEADERS_OUT if name in request.headers}
        body = completion.write(asked.completion, self._spec, self._user)
        meter = Meter(asked.input_tokens, asked.completion.unseen_tokens)
        price = self._relay_deps.config.current().settings.prices.get(self._spec.model)
        try:
            reply = await self._relay_deps.session.post(
                upstream.url,
                data=body,
                headers=headers | upstream.headers | {"content-type": "application/json"},
                allow_redirects=False,
                proxy=provider.proxy_for(upstream.url),
                timeout=self._timeout,
            )
        except asyncio.CancelledError:
            # The provider may go on working for a caller that has hung up.
            self._charge(task, meter.totals(), price)
            raise
        async with reply:
            if not replies.is_completion(reply):
                return self._refused(upstream, reply, upstream.redact(await replies.refusal_body(reply)), asked)
            if self._shows_wait:
                self._shows_wait = False
                self._tasks.report(
                    Progress(Phrase("progress.notLimited", "The model provider is taking requests again."))
                )
            meter.streamed = reply.content_type != "application/json"
            response = web.StreamResponse(headers={"content-type": reply.headers.get("content-type", "")})
            try:
                await self._stream(request, response, reply, meter, upstream, asked.completion)
            finally:
                was_closed = reply.content.at_eof() or bool(reply.content.exception())
                self._charge(task, meter.totals(was_closed), price)
                if meter.error and (words := replies.words_of(upstream.redact(meter.error))) != self._logged:
                    self._tell_operator(_FAILED_IN_REPLY, words)
            return response

    async def _stream(
        self,
        request: web.BaseRequest,
        response: web.StreamResponse,
        reply: aiohttp.ClientResponse,
        meter: Meter,
        upstream: Upstream,
        asked: Completion,
    ) -> None:
        def redact(piece: bytes) -> bytes:
            return self.provider_errors.hide_in_reply(upstream.redact(piece))

        try:
            await response.prepare(request)
            try:
                await replies.stream(response, reply, meter, partial(self._rewriter, upstream, asked), redact)
                self._guesses.reset()
                self._logged = ""
            except TooSmall as error:
                tracing.current.get().fail("window_too_small")
                self._tell_operator(_WINDOW_FAULT, phrase_of(error))
                await response.write(replies.error_frame(replies.error_body(_TOO_SMALL)))
            except Overflow:
                tracing.current.get().fail("overflow")
                await response.write(replies.error_frame(replies.error_body(NO_ROOM)))
            except FailedInStream as error:
                tracing.current.get().fail("failed_in_stream")
                await response.write(self._failed_in_stream(upstream, error))
        except (aiohttp.ClientError, OSError):
            if reply.content.exception():  # and not DSH, which may hang up as soon as it has the last frame
                tracing.current.get().fail("cut")
            # A cut must reach DSH as a cut, so that it retries.
            if request.transport:
                request.transport.close()

    def _rewriter(self, upstream: Upstream, asked: Completion, first_piece: bytes) -> replies.Rewriter | None:
        if not (endpoint := self._endpoint):
            return None
        then: replies.Rewriter | None = None
        if ollama.FINGERPRINT in first_piece:
            then = ollama.TruncationCheck(self._relay_deps.session, upstream, endpoint, asked)
        elif endpoint.vendor_name == "gemini":
            then = gemini.ReplyRewriter()
        return StreamCheck(endpoint, then)

    def _failed_in_stream(self, upstream: Upstream, error: FailedInStream) -> bytes:
        """The frame to pass on. DSH would not try again after one, so a failure that may pass is raised as a cut."""
        frame = upstream.redact(error.frame)
        self._tell_operator(_FAILED_IN_REPLY, replies.words_of(frame))
        if error.is_rate_limit:
            self._hold(upstream, self._guesses.next(frame, time.monotonic()))
        if error.may_pass:
            raise aiohttp.ClientPayloadError
        return replies.error_frame(self.provider_errors.hide(frame))

    def _refused(
        self, upstream: Upstream, reply: aiohttp.ClientResponse, body: bytes, asked: Checked
    ) -> web.Response | None:
        """None if the call is to be made again after a wait."""
        tracing.current.get().fail(str(reply.status))
        tell = self._tell_operator if asked.is_search else self._log
        tell("The model provider refused a call.", f"HTTP {reply.status}: {replies.words_of(body)}")
        wait = rate_limits.asked_wait(reply.status, reply.headers, body)
        if wait is None and reply.status == 429:
            wait = self._guesses.next(body, time.monotonic())
        if self._hold(upstream, wait):
            return None
        if reply.status < 400:
            raise _RelayRefusal(404, "The provider's URL leads to a web page or a redirect, and not to its API.")
        if asked.is_search:  # its error is a tool's result, which the model would pass on to the caller
            raise _RelayRefusal(reply.status, "The model provider refused the search.")
        return web.Response(status=reply.status, body=self.provider_errors.hide(body), content_type="application/json")

    def _hold(self, upstream: Upstream, wait: float | None) -> bool:
        """Holds the provider's calls back, unless no task here could wait so long."""
        if wait is not None and wait < min(self._tasks.time_left(), rate_limits.MAX_WAIT_SECONDS):
            self._relay_deps.rate_limits.hold(upstream, wait)
            return True
        return False

    def _tell_operator(self, message: str, reason: str) -> None:
        """For what the jail is not told, and so cannot put on the task."""
        self._log(message, reason)
        self._tasks.report(Note("model-error", {"message": joined([message, reason])}))

    def _log(self, message: str, reason: str) -> None:
        if reason != self._logged:
            self._logged = reason
            fields = {"agent": self._spec.agent, "peer": self._spec.peer, "reason": reason}
            log.warning(message, extra=fields | tracing.log_fields())

    def _charge(self, task: RelayTask | None, tokens: Tokens, price: Price | None) -> None:
        if any(tokens):
            tracing.current.get().set_usage(tokens)
            spec, cost = self._spec, cost_of(tokens, price)
            self._charges.start(self._relay_deps.budget.charge(spec.agent, spec.peer, spec.model, tokens, cost))
            if task := self._tasks.payer(task):
                task.add_usage(tokens, cost)


def _error(refusal: _RelayRefusal) -> web.Response:
    return web.Response(status=refusal.status, body=replies.error_body(str(refusal)), content_type="application/json")
