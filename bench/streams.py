"""The rows about streams. A server may join chunks, so each is judged by the text that arrives."""

import asyncio
import statistics
import time

from . import load, servers
from .agents.script import PACE_S
from .load import Figure
from .wire import Connection, connections, require

PACED_STREAMS = 32
IDLE_STREAMS = 5000


def _burst(count):
    expected = "".join(f"word{index} " for index in range(count))

    async def stream(connection):
        text = "".join([piece async for piece in connection.stream(f"burst {count}")])
        require(text == expected, f"{count} chunks in order", text)

    return stream


async def _bursts(kind, seconds, count):
    async with servers.start(kind) as target, connections(target.url, 1) as callers:
        return await load.cpu_per_unit(target.cpu, callers, _burst(count), seconds, units=count, warm_up=_burst(100))


async def burst(kind, seconds):
    return {"burst": await _bursts(kind, seconds, 2000)}


async def long_burst(kind, seconds):
    return {"long-burst": await _bursts(kind, seconds, 20_000)}


async def paced(kind, seconds):
    async def stream(index, connection, count):
        # Spread over one period: streams that tick together would share commits and wake-ups.
        await asyncio.sleep(PACE_S * index / PACED_STREAMS)
        delays = []
        async for piece in connection.stream(f"paced {count}"):
            now = time.monotonic_ns() // 1000
            for chunk in piece.split():
                number, made = map(int, chunk.split(":"))
                require(number == len(delays), f"chunk {len(delays)}", chunk)
                delays.append((now - made) / 1000)
        require(len(delays) == count, f"{count} chunks", len(delays))
        return delays

    async def run(rounds):
        count = max(1, round(rounds * seconds / PACE_S))
        streams = await load.together(stream(index, caller, count) for index, caller in enumerate(callers))
        return [delay for delays in streams for delay in delays]

    async with servers.start(kind) as target, connections(target.url, PACED_STREAMS) as callers:
        await run(load.WARM_ROUNDS)
        costs, delays = [], []
        for _ in range(load.ROUNDS):
            used = target.cpu()
            latest = await run(2)
            costs.append((target.cpu() - used) * 1e6 / len(latest))
            delays += latest
        return {"paced": Figure(statistics.median(costs), p99_ms=sorted(delays)[len(delays) * 99 // 100])}


async def idle(kind, seconds):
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
            await asyncio.sleep(seconds)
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
