"""The rows about streams. A server may join chunks, so each is judged by the text that arrives."""

import asyncio
import time

from . import load, servers
from .agents.script import PACE_S
from .results import Figure
from .wire import Connection, connections, require

PACED_STREAMS = 32
IDLE_STREAMS = 5000


async def read_paced(senders, make_text, count):
    """The delay in ms of every chunk, when each of the functions `senders` streams `count` that are `stamped`."""

    async def stream(index, send):
        # Spread over one period: streams that tick together would share commits and wake-ups.
        await asyncio.sleep(PACE_S * index / len(senders))
        delays = []
        async for piece in send(make_text()):
            now = time.monotonic_ns() // 1000
            for chunk in piece.split():
                number, made = map(int, chunk.split(":"))
                require(number == len(delays), f"chunk {len(delays)}", chunk)
                delays.append((now - made) / 1000)
        require(len(delays) == count, f"{count} chunks", len(delays))
        return delays

    streams = await load.together(stream(index, send) for index, send in enumerate(senders))
    return [delay for delays in streams for delay in delays]


async def paced(kind, options):
    async def run(seconds):
        count = max(1, round(seconds / PACE_S))
        return await read_paced([caller.stream for caller in callers], lambda: f"paced {count}", count)

    async with servers.start(kind) as target, connections(target.url, PACED_STREAMS) as callers:
        await run(target.warm_up_seconds(options.seconds))
        used = target.cpu()
        delays = await run(2 * options.seconds)
        return {"paced": Figure((target.cpu() - used) * 1e6 / len(delays), p99_ms=load.p99(delays))}


async def idle(kind, options):
    async def hold(*_):
        opened.append(connection := await Connection.open(target.url))
        streams.append(stream := connection.stream("hold"))
        piece = await anext(stream)
        require(piece == "holding", "the first chunk", piece)

    opened, streams = [], []
    async with servers.start(kind) as target:
        try:
            # What the first requests load and allocate is not the streams' own.
            await load.repeat(range(32), hold, 100)
            before = target.memory()
            await load.repeat(range(32), hold, IDLE_STREAMS)
            await asyncio.sleep(options.seconds)
            grown = target.memory() - before
            endings = [asyncio.ensure_future(anext(stream)) for stream in streams]
            ended, _ = await asyncio.wait(endings, timeout=0.2)
            for ending in endings:
                ending.cancel()
            await asyncio.gather(*endings, return_exceptions=True)
            require(not ended, "every stream to stay open and silent", f"{len(ended)} that did not")
            return {"idle": Figure(grown / 1000 / IDLE_STREAMS)}
        finally:
            for connection in opened:
                connection.close()
