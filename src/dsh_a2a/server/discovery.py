"""Serves cards and the keys that verify them, with what a cache needs (A2A §8.6)."""

import time
from email.utils import formatdate

from aiohttp import web

from ..protocol import codec
from ..protocol.errors import A2AError, Fault
from .exchange import Exchange

CARD_PATHS = frozenset({"/agent-card.json", "/.well-known/agent-card.json", "/.well-known/agent.json"})
MAX_AGE_SECONDS = 60


class Discovery:
    def __init__(self) -> None:
        self._first_served: dict[str, tuple[str, str]] = {}  # by agent: a card's tag and its date

    async def card(self, exchange: Exchange, agent: str, endpoint: str) -> web.StreamResponse:
        settings = exchange.snapshot.settings
        body, tag = await exchange.engine.cards.edition(exchange.snapshot, agent, endpoint)
        if self._first_served.get(agent, ("",))[0] != tag:
            self._first_served[agent] = tag, formatdate(time.time(), usegmt=True)
        # A card made from the Host header must not be given to anyone else.
        is_shareable = settings.public_url and settings.agents[agent].card.public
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
