"""What a model's streamed chunk costs the host, beside what it costs bare DSH, with many tasks streaming at once.

Only the streaming is counted. Opening a session costs DSH as much as some hundreds of chunks do, and would flatter us.
"""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from tests.support.model import ScriptedModel, say, script
from tests.support.server import peers, token_of

from . import dsh, load, servers, streams
from .agents.script import PACE_S, stamped
from .results import Figure
from .wire import connections

PEERS, TASKS_EACH = 8, 4

_TASKS = PEERS * TASKS_EACH
_STREAM_S = 5
_DELIVERY_S = 0.2  # for the last chunks to reach their callers


class StampingModel(ScriptedModel):
    """Each chunk is replaced by its number and the time at which it leaves.

    A reply waits at `gate` twice before its first chunk and twice after its last, so that CPU is read in between.
    """

    def __init__(self):
        super().__init__()
        self.gate = asyncio.Barrier(_TASKS + 1)

    async def _chunks(self, step, attempt):
        await self.gate.wait()
        # Spread over one period: streams that tick together would share commits and wake-ups.
        await asyncio.sleep(PACE_S * await self.gate.wait() / _TASKS)
        index = 0
        async for _ in super()._chunks(step, attempt):
            yield stamped(index)
            index += 1
        await self.gate.wait()
        await self.gate.wait()


async def _runs(model, senders, clocks, options):
    """For each run, the chunks' delays, and then the µs for each chunk by each of the CPU `clocks`."""
    count = max(1, round(_STREAM_S * options.seconds / PACE_S))

    async def read_clocks():
        await model.gate.wait()
        await asyncio.sleep(_DELIVERY_S)
        seconds = [clock() for clock in clocks]
        await model.gate.wait()
        return seconds

    async def spent():
        before, after = await read_clocks(), await read_clocks()
        return [(end - start) * 1e6 / count / _TASKS for start, end in zip(before, after, strict=True)]

    async def run():
        reading = streams.read_paced(senders, lambda: script(say("", repeat=count, delay=PACE_S)), count)
        delays, each = await load.together([reading, spent()])
        return delays, *each

    await run()  # Node's compiler would make DSH's share look larger than it is
    return [await run() for _ in range(options.runs)]


async def chunk(kind, options):
    names = [f"peer{index}" for index in range(PEERS)]
    async with StampingModel() as model:
        with servers.scratch() as folder:
            async with AsyncExitStack() as running:
                sessions = [[f"{name}-{index}" for index in range(TASKS_EACH)] for name in names]
                senders, pids = [], []
                for own in sessions:
                    turn, pid = await running.enter_async_context(dsh.bare(folder, model, *own))
                    senders += [partial(turn, session=session) for session in own]
                    pids.append(pid)
                bare = await _runs(model, senders, [partial(servers.cpu_of, pids)], options)
        async with (
            servers.ours({}, {"peers": peers(*names)}, env=model.env) as target,
            AsyncExitStack() as opened,
        ):
            senders = []
            for name in names:
                callers = await opened.enter_async_context(connections(target.url, TASKS_EACH, token_of(name)))
                senders += [partial(each.stream, contextId=f"talk{index}") for index, each in enumerate(callers)]
            served = await _runs(model, senders, [target.cpu, target.children_cpu], options)
    pairs = [(run, base) for run, (_, base) in zip(served, bare, strict=True)]
    return {
        "chunk": [Figure(host, base=base, p99_ms=load.p99(delays)) for (delays, host, _), base in pairs],
        "chunk-runtimes": [Figure(runtimes, base=base) for (_, _, runtimes), base in pairs],
    }
