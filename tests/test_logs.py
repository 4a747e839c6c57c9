"""A server whose stdout and stderr go to a pipe that is not being read."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

import aiohttp

from tests.support.server import ADMIN_TOKEN, Server, eventually, state

NOISY = """
import logging, sys, warnings

async def run(run):
    for n in range(500):
        print("noise", "x" * 200)
        print("noise", "x" * 200, file=sys.stderr)
        logging.getLogger("noisy").warning("noise %s", "x" * 200)
        warnings.warn(f"noise {run.task_id} {n}")
    yield "done"
"""
LINES = 2001  # for each task, with the one that says it has settled
TIMINGS = {"dsh_a2a.logs.MAX_UNREAD_BYTES": 1_000_000}


@asynccontextmanager
async def unread_server(folder, timings):
    server = Server(folder, {"agents": {"default": {"executor": "noisy:run"}}}, timings=timings)
    (server.home / "noisy.py").write_text(NOISY)
    source, sink = os.pipe()
    with open(source, "rb") as pipe:
        with open(os.devnull) as nothing, open(sink, "wb") as output:
            server.process = await server._spawn(["serve", "--listen", "127.0.0.1:0"], nothing, output, output)
        try:
            greeting = await asyncio.to_thread(next, (line for line in pipe if line.startswith(b"Listening on ")))
            server.url = greeting.decode().split()[-1]
            async with aiohttp.ClientSession() as server.http:
                yield server, pipe
        finally:
            await server.stop(kill=True)


async def test_it_serves_on_and_every_line_is_either_written_or_counted(tmp_path):
    async with unread_server(tmp_path, TIMINGS) as (server, pipe):
        for _ in range(4):
            assert state(await server.peer().send("go")) == "COMPLETED"
        admin_url = json.loads((server.home / "addresses.json").read_text())["adminUrl"]
        lines = []
        reading = asyncio.create_task(asyncio.to_thread(lambda: [lines.append(line) for line in pipe]))
        await eventually(lambda: any(b"were dropped" in line for line in lines))
        reply = await server.http.get(f"{admin_url}/metrics", headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
        [metric] = re.findall(r"^dsh_a2a_log_lines_dropped_total (\S+)", await reply.text(), re.MULTILINE)
        assert await server.stop() == 0
        await reading
    entries = [json.loads(line) for line in lines if line.startswith(b"{")]
    dropped = sum(entry["count"] for entry in entries if "were dropped" in entry["message"])
    written = sum(b"noise" in line or b"A task settled" in line for line in lines)
    assert dropped == float(metric) > 0 and written + dropped == 4 * LINES


async def test_an_exit_waits_for_a_reader_that_is_late(tmp_path):
    async with unread_server(tmp_path, {"dsh_a2a.logs.EXIT_STALL_SECONDS": 60}) as (server, pipe):
        await server.peer().send("go")
        server.process.terminate()
        await eventually(lambda: not (server.home / "store.sqlite3-wal").exists())  # the store is the last to close
        lines = await asyncio.to_thread(pipe.readlines)
        assert await server.process.wait() == 0
    assert len(lines) == LINES + 1  # with the one that says it is stopping


async def test_an_exit_does_not_wait_for_a_reader_that_never_comes(tmp_path):
    async with unread_server(tmp_path, {"dsh_a2a.logs.EXIT_STALL_SECONDS": 0.1}) as (server, _):
        await server.peer().send("go")
        assert await server.stop() == 0
