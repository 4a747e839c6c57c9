"""Finds what a request is for, and serves cards and their keys with what a cache needs (A2A §8.6).

Routes follow the live settings, so there is no table to rebuild.
"""

import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache

from aiohttp import hdrs, web

from dsh_a2a import fairness
from dsh_a2a.engine.access import agent_not_found
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.cards import JWKS_PATH
from dsh_a2a.engine.engine import Engine
from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.server.auth.authenticator import Authenticator, caller_of, check_has_tasks, is_served
from dsh_a2a.server.endpoints import endpoint
from dsh_a2a.store.accounts import AccountId

from . import v0_3 as serving_0_3
from .bindings import DOWNLOAD_PATH, Download, JsonRpc, Rest, Rest03
from .exchange import Exchange, as_a2a_error

CARD_PATHS = frozenset({"/agent-card.json", "/.well-known/agent-card.json", "/.well-known/agent.json"})
MAX_AGE_SECONDS = 60
_DOCUMENTS = CARD_PATHS | {JWKS_PATH}
_REST_0_3 = ("/v1/", f"{v0_3.PYTHON_SDK_PATH}/v1/")


class Routes:
    def __init__(self, engine: Engine, authenticator: Authenticator) -> None:
        self._engine = engine
        self._authenticator = authenticator
        self._discovery = Discovery()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path in ("/healthz", "/readyz") and request.method != "POST" and not request.body_exists:
            is_well = path == "/healthz" or self._engine.is_ready
            return web.Response(text="ok\n" if is_well else "not ready\n", status=200 if is_well else 503)
        snapshot = await self._engine.config.refreshed()
        agent, rest = _locate(snapshot.settings.base_path, path)
        is_named = agent is not None
        if agent is None:
            agent = snapshot.settings.default_agent() or ""
        exchange = Exchange(self._engine, request, snapshot)
        binding = _binding(exchange, request.method, rest)
        response: web.StreamResponse | A2AError
        try:
            if rest in _DOCUMENTS and request.method in ("GET", "HEAD"):
                if not is_named:
                    _check_card_is_certain(exchange, path)
                work = self._discovery.keys(exchange) if rest == JWKS_PATH else self._card(exchange, agent)
            else:
                work = binding.serve(exchange, await self._enter(exchange, agent))
            response = await fairness.share_of(exchange.peer).run(work)
        except ConnectionError:
            return web.Response(status=499)  # nobody is left to read it
        except Exception as failure:
            response = as_a2a_error(failure)
        finally:
            exchange.leave()
        # Refusals take turns too, or a flood of them would have the loop to itself.
        if isinstance(response, A2AError):
            response = await fairness.share_of(exchange.peer).run(_refuse(exchange, binding, response, agent))
        if not request.content.is_eof():
            await fairness.share_of(exchange.peer).run(exchange.discard_body(response))
        return response

    async def _enter(self, exchange: Exchange, agent: str) -> Caller:
        snapshot, headers = exchange.snapshot, exchange.request.headers
        served = is_served(snapshot, agent)
        try:
            identity = await self._authenticator.identify(snapshot, headers.get(hdrs.AUTHORIZATION))
        except A2AError:
            if served:
                raise
            raise agent_not_found() from None
        if not served:
            await check_has_tasks(self._engine.store, snapshot, AccountId(agent, identity[0]))
        return exchange.enter(caller_of(identity, snapshot, agent, _endpoint(exchange, agent), headers))

    async def _card(self, exchange: Exchange, agent: str) -> web.StreamResponse:
        if not is_served(exchange.snapshot, agent):
            raise agent_not_found()
        if not exchange.snapshot.settings.agents[agent].card.public:
            await self._enter(exchange, agent)
        return await self._discovery.card(exchange, agent, _endpoint(exchange, agent))


async def _refuse(exchange: Exchange, binding: JsonRpc | Rest, error: A2AError, agent: str) -> web.Response:
    return await exchange.refuse(error, agent, binding.describe(error), binding.status(error))


@lru_cache(maxsize=256)
def _locate(base_path: str, path: str) -> tuple[str | None, str]:
    """The agent that a path names (None for the default one, "" for none), and the rest of the path."""
    base = base_path.rstrip("/")
    if path.startswith("/.well-known/"):
        return None, path
    if path != base and not path.startswith(base + "/"):
        return "", path
    rest = path[len(base) :]
    if rest in ("", "/") or rest in _DOCUMENTS:
        return None, rest
    agent, slash, rest = rest[1:].partition("/")
    return agent, slash + rest.removeprefix("/")  # a path may have been added to a URL that ends in a slash


def _check_card_is_certain(exchange: Exchange, path: str) -> None:
    """Given an agent's URL with no final slash, the JavaScript SDK drops the agent's name and asks at the base path."""
    settings = exchange.snapshot.settings
    base = settings.base_path.rstrip("/")
    if len(settings.agents) < 2 or path != f"{base}/.well-known/agent-card.json":
        return
    # The origin's card is where every client starts, so there only a call of JavaScript's `fetch` is in doubt.
    if base or exchange.request.headers.get("Sec-Fetch-Mode") == "cors":
        message = f"This server has several agents. Use an agent's URL with a final slash: {base}/NAME/"
        raise A2AError(Fault.AGENT_NOT_FOUND, message)


def _binding(exchange: Exchange, method: str, path: str) -> JsonRpc | Rest:
    if method == "POST" and path in ("", "/"):
        return JsonRpc()
    if method == "GET" and (match := DOWNLOAD_PATH.fullmatch(path)):
        return Download(*match.groups())
    if path.startswith(_REST_0_3) and serving_0_3.is_served(exchange, exchange.version()):
        return Rest03(path)
    return Rest(path)


def _endpoint(exchange: Exchange, agent: str) -> str:
    settings, request = exchange.snapshot.settings, exchange.request
    is_secure = settings.tls is not None or _was_forwarded_from_https(request)
    return endpoint(settings, agent, request.headers.get(hdrs.HOST, ""), is_secure=is_secure)


def _was_forwarded_from_https(request: web.BaseRequest) -> bool:
    """Each proxy appends to a header or repeats it, so the first scheme is the one that the caller used."""
    headers = request.headers
    if hdrs.X_FORWARDED_PROTO in headers and _starts_with_https(
        ",".join(headers.getall(hdrs.X_FORWARDED_PROTO)).split(",")
    ):
        return True
    return hdrs.FORWARDED in headers and _starts_with_https(hop.get("proto", "") for hop in request.forwarded)


def _starts_with_https(schemes: Iterable[str]) -> bool:
    return next(filter(None, map(str.strip, schemes)), "").lower() == "https"


@lru_cache(maxsize=64)
def _for_both_generations(body: bytes) -> bytes:
    """No field of 1.0 is changed, so the signatures hold."""
    return codec.encode(v0_3.write_card(codec.load(body, v0_3.Json)))


class Discovery:
    def __init__(self) -> None:
        self._first_served: dict[str, tuple[str, str]] = {}  # by agent: a card's tag and its date

    async def card(self, exchange: Exchange, agent: str, endpoint: str) -> web.StreamResponse:
        settings = exchange.snapshot.settings
        body, tag = await exchange.engine.cards.rendered(exchange.snapshot, agent, endpoint)
        if self._first_served.get(agent, ("",))[0] != tag:
            self._first_served[agent] = tag, formatdate(time.time(), usegmt=True)
        is_for_any_client = True
        if v0_3.VERSION in settings.protocol_versions:
            # A client that asks for 1.0 gets no field of 0.3, since strict ones refuse them.
            is_for_any_client = serving_0_3.is_served(exchange, exchange.version())
            exchange.headers["Vary"] = "A2A-Version"
            if is_for_any_client:
                body, tag = _for_both_generations(body), f"{tag}-0.3"
        # A card made from the Host header must not be given to anyone else.
        is_shareable = is_for_any_client and settings.public_url and settings.agents[agent].card.public
        exchange.headers |= {
            "ETag": f'W/"{tag}"',  # weak, because two signatures of one card differ
            "Last-Modified": self._first_served[agent][1],
            "Cache-Control": f"{'public' if is_shareable else 'private'}, max-age={MAX_AGE_SECONDS}",
        }
        if any(known.value in (tag, "*") for known in exchange.request.if_none_match or ()):
            return web.Response(status=304, headers=exchange.headers)
        return web.Response(body=body, headers=exchange.headers)  # `reply` counts a large body against a caller

    async def keys(self, exchange: Exchange) -> web.StreamResponse:
        if not exchange.snapshot.settings.sign_cards:
            raise A2AError(Fault.METHOD_NOT_FOUND, "This server does not sign its cards.")
        # A cached set would lack the key that has just signed a card.
        exchange.headers["Cache-Control"] = "no-cache"
        return await exchange.reply(codec.encode({"keys": await exchange.engine.cards.keys.public()}))
