"""A scripted HTTP server on loopback, to play a webhook's receiver or a JWT's issuer."""

import asyncio
import json
from collections import defaultdict
from typing import Any, NamedTuple

from aiohttp import web


class Arrival(NamedTuple):
    headers: Any
    body: Any
    status: int | None


def numbers(arrivals):
    return [int(arrival.headers["X-A2A-Delivery"]) for arrival in arrivals]


def without_repeats(arrivals):
    """The bodies that a receiver keeps if it goes by their numbers, as docs/how-to/push.md tells it to."""
    kept, last = [], 0
    for number, arrival in zip(numbers(arrivals), arrivals, strict=True):
        if number > last:
            kept, last = [*kept, arrival.body], number
    return kept


class Receiver:
    """`scripts[name]` lists the statuses that a path gives, the last one for good. None never answers.

    While `answering` is clear, requests arrive and their answers wait.
    """

    def __init__(self, tls=None, *, host="127.0.0.1", port=0):
        self._tls, self.host, self.port = tls, host, port
        self.scripts = defaultdict(lambda: [200])
        self.documents = {}
        self.arrivals = defaultdict(list)
        self.answering = asyncio.Event()
        self.answering.set()
        self._arrived = asyncio.Condition()

    def url(self, name, host=None):
        return f"{'https' if self._tls else 'http'}://{host or self.host}:{self.port}/{name}"

    def accepted(self, name):
        return [arrival.body for arrival in self.arrivals[name] if arrival.status == 200]

    async def until(self, condition):
        async with asyncio.timeout(30), self._arrived:
            await self._arrived.wait_for(condition)

    async def _handle(self, request):
        name, body = request.path[1:], await request.read()
        script = self.scripts[name]
        status = script.pop(0) if len(script) > 1 else script[0]
        self.arrivals[name].append(Arrival(request.headers, json.loads(body) if body else None, status))
        async with self._arrived:
            self._arrived.notify_all()
        await (asyncio.Event() if status is None else self.answering).wait()
        headers = {"Location": self.url(f"{name}-moved")} if 300 <= status < 400 else {}
        return web.json_response(self.documents.get(name), status=status, headers=headers)

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()
