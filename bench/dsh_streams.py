"""What a model's streamed chunk costs the host, beside what it costs DSH, with many tasks streaming at once."""

from contextlib import AsyncExitStack

from tests.support.model import ScriptedModel, say, script
from tests.support.server import peers, token_of

from . import load, servers, streams
from .agents.script import PACE_S, stamped
from .results import Figure
from .wire import connections

PEERS, TASKS_EACH = 8, 4
_STREAM_S = 8


class StampingModel(ScriptedModel):
    """Each chunk is replaced by its number and the time at which it leaves."""

    async def _chunks(self, step, attempt):
        index = 0
        async for _ in super()._chunks(step, attempt):
            yield stamped(index)
            index += 1


async def chunk(kind, options):
    async def run(seconds):
        count = max(1, round(seconds / PACE_S))
        host, dsh = target.cpu(), target.children_cpu()
        delays = await streams.read_paced(callers, lambda: script(say("", repeat=count, delay=PACE_S)), count)
        host, dsh = ((spent * 1e6 / len(delays)) for spent in (target.cpu() - host, target.children_cpu() - dsh))
        return Figure(host, base=dsh, p99_ms=load.p99(delays))

    names = [f"peer{index}" for index in range(PEERS)]
    async with (
        StampingModel() as model,
        servers.ours({}, {"peers": peers(*names)}, env=model.env) as target,
        AsyncExitStack() as opened,
    ):
        callers = []
        for name in names:
            callers += await opened.enter_async_context(connections(target.url, TASKS_EACH, token_of(name)))
        # The boots and Node's compiler would make DSH's share look larger than it is.
        await run(0)
        await run(_STREAM_S * options.seconds)
        return {"chunk": [await run(_STREAM_S * options.seconds) for _ in range(options.runs)]}
