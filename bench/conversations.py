"""Many peers at once, on real DSH in the jail with the default settings: in conversation, and through a restart."""

import asyncio
import itertools
import statistics
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager

from dsh_a2a.client import Bearer, Client, ClientError, user_message
from dsh_a2a.protocol.lifecycle import COMPLETED
from tests.cluster.support import Nginx, all_ready, replicas
from tests.dsh.support import spare_of
from tests.support.model import ScriptedModel, bash, echo, script
from tests.support.server import peers, token_of

from . import load, servers
from .results import Figure
from .wire import require

FEW_PEERS = 8
TURN_EVERY_S = 10
TASK_S, STEP_S, CHUNK_EVERY_S = 120, 10, 0.5

_WARM_TURNS = 3
_BOOTS_AT_ONCE = 2
_RESTARTS_AT = (1 / 6, 1 / 2)  # as shares of a task's length


def _names(count):
    return [f"peer{index}" for index in range(count)]


def _config(names):
    return {"agents": {"default": {}}, "peers": peers(*names)} | servers.SPARES


@asynccontextmanager
async def _clients(url, names):
    async with AsyncExitStack() as opened:
        yield [
            await opened.enter_async_context(await Client.connect(url, credential=Bearer(token_of(name))))
            for name in names
        ]


def _send(client, *steps):
    return client.send(user_message(script(*steps), context_id="conversation"))


async def _turn(client):
    """Milliseconds for a shell command and a reply. The model answers at once, so that its time hides nothing."""
    began = time.monotonic()
    call = await _send(client, bash("echo $((6 * 7))"), echo()).finish()
    require(call.state is COMPLETED and call.text.strip() == "42", "the command's output", call.task)
    return (time.monotonic() - began) * 1000


async def _warm(clients, turns):
    async def warm(_, index):
        for _ in range(turns):
            await _turn(clients[index])

    await load.repeat(range(_BOOTS_AT_ONCE), warm, len(clients))


async def _one_period(clients):
    """A turn by each peer, spread evenly. None waits for another's, so a slow server cannot lessen its own load."""

    async def turn(index, client):
        await asyncio.sleep(TURN_EVERY_S * index / len(clients))
        return await _turn(client)

    *turns, _ = await load.together([*itertools.starmap(turn, enumerate(clients)), asyncio.sleep(TURN_EVERY_S)])
    return turns


async def conversations(kind, options):
    async def periods(clients, newcomers):
        await _warm(newcomers, _WARM_TURNS)
        await spare_of(target.server)  # its boot would slow the few more than the many
        return [await _one_period(clients) for _ in range(options.runs)]

    names = _names(options.peers)
    async with (
        ScriptedModel() as model,
        servers.ours({}, _config(names), env=model.env) as target,
        _clients(target.url, names) as clients,
    ):
        # The few go first, while the others hold no runtime.
        first, others = clients[:FEW_PEERS], clients[FEW_PEERS:]
        few, many = await periods(first, first), await periods(clients, others)
    return {
        "conversations": [
            Figure(statistics.median(turns), p99_ms=load.p99(turns), base=statistics.median(base))
            for base, turns in zip(few, many, strict=True)
        ]
    }


async def _long_task(client, seconds, delay):
    """Whether each step ran once and the task completed, and the times at which its caller saw it advance."""
    numbers = [str(number) for number in range(max(1, round(seconds / STEP_S)))]
    talk = {"chunks": ["word "], "repeat": round(STEP_S / CHUNK_EVERY_S), "delay": CHUNK_EVERY_S}
    steps = [bash(f"echo {number} >> steps") | talk for number in numbers]
    await asyncio.sleep(delay)
    call, seen = _send(client, *steps, bash("cat steps"), echo()), [time.monotonic()]
    try:
        async for frame in call:
            if frame.artifact_update:
                seen.append(time.monotonic())
    except ClientError as error:
        print(f"A call failed: {error}", file=sys.stderr)
        return False, seen
    if call.state is not COMPLETED:
        print(f"A task did not complete: {call.status}", file=sys.stderr)
        return False, seen
    require(call.text.split() == numbers, "each step once", call.text)
    return True, [*seen, time.monotonic()]


async def restart(kind, options):
    async def restart_each():
        """When each began."""
        began, stops = time.monotonic(), []
        for server, share in zip(running, _RESTARTS_AT, strict=True):
            await asyncio.sleep(began + seconds * share - time.monotonic())
            stops.append(time.monotonic())
            await server.stop()
            print(f"A replica took {time.monotonic() - stops[-1]:.1f} s to stop", file=sys.stderr)
            await server.start()
            await all_ready(running)
        return stops

    names, seconds = _names(options.peers), TASK_S * options.seconds
    with servers.scratch() as folder, servers.postgres() as database:
        async with (
            ScriptedModel() as model,
            replicas(folder, _config(names) | {"store": database}, 2, env=model.env, forked=False) as running,
            Nginx(folder, running) as balancer,
            _clients(balancer.peer().url, names) as clients,
        ):
            await _warm(clients, 1)
            spread = STEP_S * options.seconds / len(clients)
            tasks = [_long_task(client, seconds, spread * index) for index, client in enumerate(clients)]
            stops, *outcomes = await load.together([restart_each(), *tasks])
    ends = [seen[-1] for completed, seen in outcomes if completed]
    require(all(end > stops[-1] for end in ends), "tasks that ran through both restarts", "one that ended sooner")
    gaps = [(end, end - start) for _, seen in outcomes for start, end in itertools.pairwise(seen)]
    calm = max(gap for end, gap in gaps if end < stops[0])
    failed = sum(not completed for completed, _ in outcomes)
    return {"restart": Figure(max(gap for _, gap in gaps), base=calm, tasks=len(outcomes), failed=failed)}
