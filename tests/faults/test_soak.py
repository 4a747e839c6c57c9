"""A seeded soak. DSH_A2A_SOAK is the number of kills, and twice the rounds over which use must level off."""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import sqlite3
from pathlib import Path

import aiohttp
import pytest

from tests.support.model import ScriptedModel, say, script
from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import TERMINAL, Refused, Server, answer, eventually, folded, peers, state

LENGTH = int(os.environ.get("DSH_A2A_SOAK", "4"))
PEERS = [f"peer{number}" for number in range(8)]
LIMITS = {"rateLimitPerMinute": 100_000, "maxContextTurns": 100_000}
CONFIG = {
    "peers": peers(*PEERS),
    "maxRuntimes": 1,
    "stallTimeoutMs": 1000,
    "agents": {"default": {"executor": PUPPET} | LIMITS, "dsh": {"preset": "minimal"} | LIMITS},
}
TEXT = "".join(f"{number} " for number in range(1, 31))

pytestmark = pytest.mark.timeout(120 + 10 * LENGTH)


def descendants(pid):
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield int(child)
                yield from descendants(child)


class Crowd:
    """Callers who retry through every outage, and note all that they were told."""

    def __init__(self, server, seed):
        self.server, self.noise, self.numbers = server, random.Random(seed), itertools.count()
        self.trace = server.folder / "trace"
        self.told = {}  # by job: the peer, the newest form of its task, and the text that was streamed
        self.is_leaving = False

    async def persist(self, call):
        async with asyncio.timeout(60):
            while True:
                try:
                    return await call()
                except Refused as refusal:
                    if refusal.status not in (429, 503):
                        raise
                except (aiohttp.ClientError, OSError, RuntimeError):  # a closed session raises RuntimeError
                    pass
                await asyncio.sleep(0.05)

    def note(self, job, peer, task, text=""):
        _, earlier, earlier_text = self.told.get(job, (peer, task, ""))
        assert earlier["id"] == task["id"]
        assert state(earlier) not in TERMINAL or earlier["status"] == task["status"]
        self.told[job] = peer, task, max(text, earlier_text, key=len)
        return task

    async def job(self, agent):
        noise, job = self.noise, f"job{next(self.numbers)}"
        peer = self.server.peer(noise.choice(PEERS) if agent == "default" else PEERS[0], agent)
        manner = noise.choice(["block", "block", "follow", "leave", "cancel"] + ["ask", "stall"] * (agent == "default"))
        work = [["mark", self.trace, job], ["count", 1, 30, noise.choice([None, 0.001, 0.01])]]
        work += {"ask": [["ask", "?"]], "stall": [["artifact", "big", "x" * 100_000, False]]}.get(manner, [])
        content = steps(*work) if agent == "default" else script(say(*TEXT, delay=0.002))
        fields = {"messageId": job, "contextId": noise.choice([None, f"context{noise.randrange(3)}"])}

        async def follow():
            stream = await peer.stream(content, **fields)
            try:
                await (stream.rest() if manner == "follow" else asyncio.sleep(0.2 if manner == "stall" else 0))
            finally:
                self.note(job, peer, stream.task, folded(stream.seen))
                stream.close()

        if manner in ("follow", "leave", "stall"):
            await self.persist(follow)
            return
        configuration = {"returnImmediately": manner == "cancel"}
        task = self.note(job, peer, await self.persist(lambda: peer.send(content, configuration, **fields)))
        with contextlib.suppress(Refused):  # it may have ended meanwhile
            if manner == "cancel":
                self.note(job, peer, await self.persist(lambda: peer.cancel(task)))
            elif state(task) == "INPUT_REQUIRED":
                reply, ids = steps(["mark", self.trace, f"{job}-answer"]), {"messageId": "a", "taskId": task["id"]}
                self.note(job, peer, await self.persist(lambda: peer.send(reply, **ids)))

    async def call_until_told_to_leave(self, agent):
        while not self.is_leaving:
            await self.job(agent)


async def test_nothing_acknowledged_is_lost_run_twice_or_stuck(tmp_path):
    async with ScriptedModel() as model, Server(tmp_path, CONFIG, env=model.env) as server:
        crowd, noise = Crowd(server, 1), random.Random(2)
        async with asyncio.TaskGroup() as callers:
            for agent in ["default"] * 10 + ["dsh"]:
                callers.create_task(crowd.call_until_told_to_leave(agent))
            for kill in range(LENGTH):
                enough, calls = len(crowd.told) + noise.randrange(20, 100), len(model.calls(""))
                await eventually(lambda enough=enough: len(crowd.told) >= enough)
                server.configure(server.config | {"heartbeatMs": 1000 + kill})
                if kill % 3 == 0:
                    await eventually(lambda calls=calls: len(model.calls("")) > calls, 90)
                runtime = list(descendants(server.process.pid))
                if kill % 6 == 0:
                    os.kill(runtime[0], signal.SIGKILL)
                    await asyncio.sleep(noise.uniform(0, 0.3))
                await server.restart(kill=True)
                await eventually(lambda pids=runtime: not any(map(is_running, pids)))
            crowd.is_leaving = True

        runs = marks(crowd.trace)
        assert len(runs) == len(set(runs))
        endings = []
        for job, (peer, task, streamed) in crowd.told.items():
            task = crowd.note(job, peer, await peer.wait(task))
            endings.append(state(task))
            assert TEXT.startswith(answer(task))
            # A resumed task begins its answer again.
            assert answer(task).startswith(streamed) or (peer.agent == "dsh" and state(task) != "COMPLETED")
            assert state(task) != "COMPLETED" or answer(task) == TEXT
        totals = [await server.peer(name, agent).list() for name in PEERS for agent in CONFIG["agents"]]
        assert sum(page["totalSize"] for page in totals) == len(crowd.told)
        assert set(endings) == {"COMPLETED", "FAILED", "CANCELED"}
        assert '"level":"error"' not in "".join(line for line in server.log.split("\n") if "runtime" not in line)
        print(f"{LENGTH} kills, tasks:", {ending: endings.count(ending) for ending in set(endings)})


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


async def test_memory_descriptors_processes_and_disk_level_off(tmp_path):
    config = CONFIG | {"agents": {"default": CONFIG["agents"]["default"]}, "retentionDays": 0.5 / 86_400}
    async with Server(tmp_path, config, forked=False) as server:
        crowd, readings, pid = Crowd(server, 3), [], server.process.pid

        async def work():
            for _ in range(15):
                await crowd.job("default")

        with contextlib.closing(sqlite3.connect(server.home / "store.sqlite3")) as db:
            for _ in range(max(2, LENGTH // 2)):
                await asyncio.gather(*(work() for _ in range(20)))
                await eventually(lambda: db.execute("SELECT count(*) FROM contexts").fetchall() == [(0,)])
                pages = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
                use = server.rss(), len(os.listdir(f"/proc/{pid}/fd")), len(list(descendants(pid)))
                readings.append((*use, db.execute(pages).fetchall()[0][0]))
        print("memory, descriptors, processes, pages:", readings)
        for early, late, slack in zip(
            readings[len(readings) // 2 - 1], readings[-1], (12 << 20, 20, 0, 10), strict=True
        ):
            assert late <= early + slack
