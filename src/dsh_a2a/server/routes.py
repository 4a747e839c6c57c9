"""Finds what a request is for. Routes follow the live settings, so there is no table to rebuild."""

from collections.abc import Iterable
from functools import lru_cache

from aiohttp import hdrs, web

from ..engine.caller import Caller
from ..engine.cards import JWKS_PATH
from ..engine.engine import Engine
from ..engine.gate import agent_not_found
from ..protocol.errors import A2AError
from ..store.accounts import Party
from . import downloads
from .auth import Authenticator, caller_of, check_has_tasks, is_served
from .discovery import CARD_PATHS, Discovery
from .endpoints import endpoint
from .exchange import Exchange, as_a2a_error
from .jsonrpc import JsonRpc
from .rest import Rest

_DOCUMENTS = CARD_PATHS | {JWKS_PATH}


class Routes:
    def __init__(self, engine: Engine, authenticator: Authenticator) -> None:
        self._engine = engine
        self._authenticator = authenticator
        self._discovery = Discovery()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path in ("/healthz", "/readyz") and request.method != "POST":
            is_well = path == "/healthz" or self._engine.is_ready
            return web.Response(text="ok\n" if is_well else "not ready\n", status=200 if is_well else 503)
        snapshot = self._engine.config.current()
        agent, rest = _locate(snapshot.settings.base_path, path)
        if agent is None:
            agent = snapshot.settings.default_agent() or ""
        binding = _binding(request.method, rest)
        exchange = Exchange(self._engine, request, snapshot)
        try:
            if rest in _DOCUMENTS and request.method in ("GET", "HEAD"):
                return await (self._discovery.keys(exchange) if rest == JWKS_PATH else self._card(exchange, agent))
            return await binding.serve(exchange, await self._enter(exchange, agent))
        except ConnectionError:
            return web.Response(status=499)  # nobody is left to read it
        except Exception as failure:
            error = as_a2a_error(failure)
            return exchange.refuse(error, agent, binding.describe(error), binding.status(error))
        finally:
            exchange.leave()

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
            await check_has_tasks(self._engine.store, snapshot, Party(agent, identity[0]))
        return exchange.enter(caller_of(identity, snapshot, agent, _endpoint(exchange, agent), headers))

    async def _card(self, exchange: Exchange, agent: str) -> web.StreamResponse:
        if not is_served(exchange.snapshot, agent):
            raise agent_not_found()
        if not exchange.snapshot.settings.agents[agent].card.public:
            await self._enter(exchange, agent)
        return await self._discovery.card(exchange, agent, _endpoint(exchange, agent))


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
    return agent, slash + rest


def _binding(verb: str, path: str) -> JsonRpc | Rest:
    if verb == "POST" and path in ("", "/"):
        return JsonRpc()
    if verb == "GET" and (match := downloads.PATH.fullmatch(path)):
        return downloads.Download(*match.groups())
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
