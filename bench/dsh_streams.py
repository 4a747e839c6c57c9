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
_DELIVERY_S = 0.3  # for the last chunks to reach their callers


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


async def _run(model, senders, clocks, count):
    """The chunks' delays, and then the µs for each chunk by each of the CPU `clocks`."""

    async def read_clocks():
        await model.gate.wait()
        await asyncio.sleep(_DELIVERY_S)
        seconds = [clock() for clock in clocks]
        await model.gate.wait()
        return seconds

    async def spent():
        before, after = await read_clocks(), await read_clocks()
        return [(end - start) * 1e6 / count / _TASKS for start, end in zip(before, after, strict=True)]

    reading = streams.read_paced(senders, lambda: script(say("", repeat=count, delay=PACE_S)), count)
    delays, each = await load.together([reading, spent()])
    return delays, *each


async def chunk(kind, options):
    async def run():
        _, base = await _run(model, bare, [partial(servers.cpu_of, pids)], count)
        delays, host, runtimes = await _run(model, served, [target.cpu, target.children_cpu], count)
        return Figure(host, base=base, p99_ms=load.p99(delays)), Figure(runtimes, base=base)

    names, count = [f"peer{index}" for index in range(PEERS)], max(1, round(_STREAM_S * options.seconds / PACE_S))
    async with (
        StampingModel() as model,
        servers.ours({}, {"peers": peers(*names)}, env=model.env) as target,
        AsyncExitStack() as opened,
    ):
        bare, pids, served = [], [], []
        for name in names:
            sessions = [f"{name}-{index}" for index in range(TASKS_EACH)]
            turn, pid = await opened.enter_async_context(dsh.bare(target.folder / "bare", model, *sessions))
            callers = await opened.enter_async_context(connections(target.url, TASKS_EACH, token_of(name)))
            pids.append(pid)
            for session, caller in zip(sessions, callers, strict=True):
                bare.append(partial(turn, session=session))
                served.append(partial(caller.stream, contextId=session))
        await run()  # Node's compiler would make DSH's share look larger than it is
        hosts, runtimes = zip(*[await run() for _ in range(options.runs)], strict=True)
    return {"chunk": list(hosts), "chunk-runtimes": list(runtimes)}
