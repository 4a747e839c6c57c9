"""What a peer's runtime costs: the wait for one, and its memory. Each is set beside bare DSH on Node's defaults."""

import asyncio
import re
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

from tests.dsh.support import spare_of
from tests.support.model import ScriptedModel, bash, echo, script
from tests.support.server import peers, token_of

from . import dsh, servers
from .results import Figure
from .wire import connections, require

RESIDENT_PEERS, TURNS = 8, 3

_IDLE_S = 2.5  # a runtime has then made its first collection, after which a turn is a little slower
_REST_S = 20  # by then Node has shrunk an idle heap by itself


def _names(count):
    return [f"peer{index}" for index in range(count)]


async def cold(kind, options):
    async def bare():
        began = time.monotonic()
        async with dsh.bare(target.folder / "bare", model, str(uuid.uuid4())) as (turn, _):
            return (time.monotonic() - began) * 1000 + await dsh.first_chunk_ms(turn(dsh.prompt()))

    async def served(name):
        async with connections(target.url, 1, token_of(name)) as [connection]:
            spent = await dsh.first_chunk_ms(connection.stream(dsh.prompt()))
        await spare_of(target.server)
        await asyncio.sleep(_IDLE_S)
        return spent

    names = _names(options.runs + 1)
    async with ScriptedModel() as model, servers.ours({}, {"peers": peers(*names)}, env=model.env) as target:
        # The first round has DSH unpacked, and puts the agent in use.
        await bare()
        await served(names[0])
        return {"cold": [Figure(base=await bare(), value=await served(name)) for name in names[1:]]}


async def _converse(stream):
    for _ in range(TURNS):
        said = "".join([piece async for piece in stream(script(bash("echo done"), echo()))])
        require(said == "done\n", "what the command printed", said)


def _mib_each(pids):
    kib = sum(int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) for pid in pids)
    return kib / 1024 / RESIDENT_PEERS


async def _idle_and_rested(pids):
    await asyncio.sleep(_IDLE_S)
    idle = _mib_each(pids)
    await asyncio.sleep(_REST_S - _IDLE_S)
    return idle, _mib_each(pids)


async def memory(kind, options):
    """The two sides run one after the other, so that neither shares the pages of DSH's executable with the other."""
    names = _names(RESIDENT_PEERS)
    async with ScriptedModel() as model:
        with servers.scratch() as folder:
            async with AsyncExitStack() as running:
                pids = []
                for name in names:
                    turn, pid = await running.enter_async_context(dsh.bare(folder, model, name))
                    pids.append(pid)
                    await _converse(turn)
                bases = await _idle_and_rested(pids)
        async with servers.ours({}, {"peers": peers(*names), "spareRuntimes": 0}, env=model.env) as target:
            for name in names:
                async with connections(target.url, 1, token_of(name)) as [connection]:
                    await _converse(lambda text: connection.stream(text, contextId="conversation"))
            idle, rested = await _idle_and_rested(servers.descendants(target.pid))
    return {"memory": Figure(idle, base=bases[0]), "memory-rested": Figure(rested, base=bases[1])}
