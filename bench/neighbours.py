"""A quiet peer's send, GetTask and DSH turn, alone and beside each kind of greedy peer, on one server."""

import asyncio
import itertools
import random
import re
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tests.dsh.support import spare_of
from tests.support.model import ScriptedModel, say, script
from tests.support.server import ROOT, peers

from . import servers
from .greedy import DSH_AGENT, PEER
from .load import p99, prose, together
from .results import Figure
from .wire import connections, require, require_answer

# The keys are those of `greedy.py`.
KINDS = {
    "numbers": "100 messages of 249,000 numbers at once",
    "history": "follow-ups that fill a history with numbers",
    "reads": "24 reads of an 8 MB task at once",
    "worst": "the bodies that are slowest to parse",
    "views": "an 8 MB task in 0.3, gRPC, lists and subscriptions",
    "flood": "small requests on 250 connections",
    "chunks": "a runtime that streams without a pause",
    "cpu": "a jail with eight busy loops",
    "memory": "a jail that takes 1.5 GB",
    "disk": "a jail that writes 500 MB",
    "files": "deliveries of 256 MB files",
    "prompts": "large data parts for DSH",
    "texts": "16 texts of 15 MB at once for DSH",
    "held": "slow Python tasks that hold parsed data",
}
DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}

_CALLS = 101  # the fewest whose p99 is not simply the slowest
_WARM_UP_CALLS = 10
_UNLIMITED = {"rateLimitPerMinute": 10_000_000}
_FUNCTIONS = ("plain", "asks", "large", "slow")
_AGENTS = {name: _UNLIMITED | {"executor": f"bench.agents.neighbours:{name}"} for name in _FUNCTIONS}


@asynccontextmanager
async def _process(*arguments):
    """`greedy.py`, and its first line. None of the greedy peer's work may hold up the loop that takes the times."""
    command, pipe = (sys.executable, "-m", "bench.greedy", *arguments), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdin=pipe, stdout=pipe)
    try:
        require(line := await process.stdout.readline(), "a greedy peer that starts", arguments)
        yield process, line.decode().strip()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@asynccontextmanager
async def _greedy(kind, server):
    async with _process(kind, f"{server.url}/a2a/", server.addresses["grpc"]) as (process, _):
        yield
        process.stdin.close()
        require(int(await process.stdout.readline() or 0), "a greedy peer that is served too", kind)


@asynccontextmanager
async def _server(settings):
    async with ScriptedModel() as model, _process("model") as (_, greedy_model):
        agents = _AGENTS | {"default": _UNLIMITED, DSH_AGENT: _UNLIMITED | {"provider": "other", "model": "scripted"}}
        provider = {"baseUrl": f"{greedy_model}/v1", "contextWindow": 1_000_000}  # as large as DeepSeek's
        settings = settings | {"agents": agents, "providers": {"other": provider}}
        settings |= {"peers": peers("alice", PEER), "grpcListen": "127.0.0.1:0"}
        async with servers.ours({}, settings, env=model.env) as target:
            yield target


async def _times(operations, calls):
    """Each one's, in ms, until all have been called so often. The gaps vary, so that some come after a silence."""
    times, gaps = [[] for _ in operations], random.Random(1)

    async def repeat(operation, spans):
        while min(map(len, times)) < calls:
            began = time.monotonic()
            await operation()
            spans.append((time.monotonic() - began) * 1000)
            await asyncio.sleep(gaps.uniform(0, 0.15))

    await together(map(repeat, operations, times))
    return times


async def measure(database, settings, calls, kinds=KINDS):
    """Each figure is of the call whose p99 rose most. A task that does not complete raises."""

    async def send():
        require_answer(task := await sender.send("hello"), "ok")
        return task

    async def send_long():
        require_answer(await long_sender.send(long_text), "ok")

    async def get():
        require_answer(await reader.call("GetTask", id=task_id), "ok")

    async def turn():
        require_answer(await talker.send(script(say("Hello")), contextId=f"talk-{next(turns) // 20}"), "Hello")

    async with (
        _server(settings) as target,
        connections(target.server.peer("alice", "plain").url, 3) as [sender, long_sender, reader],
        connections(target.url, 1) as [talker],
    ):
        task_id, turns, figures = (await send())["id"], itertools.count(), {}
        operations, long_text = [send, send_long, get, turn], prose(100_000)
        await turn()
        await _times(operations, _WARM_UP_CALLS)
        await spare_of(target.server)  # its boot would slow the calls that the others are set beside
        alone, slowest = await _times(operations, calls), 0
        for kind in kinds:
            async with _greedy(kind, target.server):
                beside = await _times(operations, calls)
            value, base = max(zip(map(p99, beside), map(p99, alone), strict=True), key=lambda pair: pair[0] - pair[1])
            figures[f"beside-{kind}-{database}"] = Figure(value, base=base)
            slowest = max(slowest, *map(max, beside))
        figures[f"beside-any-{database}"] = Figure(slowest, base=max(map(max, alone)))
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{target.pid}/status").read_text())
        return figures | {f"greedy-memory-{database}": Figure(int(peak[1]) / 1024)}


async def on_sqlite(kind, options):
    return await measure("sqlite", {}, _CALLS * options.seconds)


async def on_postgres(kind, options):
    with servers.postgres() as url:
        return await measure("postgres", {"store": url}, _CALLS * options.seconds)
