"""Three replicas behind nginx, under load, while things go wrong."""

import asyncio
import itertools
import json
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime

import aiohttp
import pytest

from dsh_a2a.store.runs import LOST
from tests.cluster.support import Nginx, all_ready, is_ready, replicas
from tests.dsh.support import admin
from tests.support.postgres import Cluster
from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import TERMINAL, Refused, answer, eventually, folded, last_state, reason, state

CALLERS = 8
MAX_TASKS = 3000
TEXT = "".join(f"{number} " for number in range(1, 11))
AGENT = {"executor": PUPPET, "rateLimitPerMinute": 0, "maxConcurrentTasks": 0}


@pytest.fixture(scope="module")
def database():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
async def servers(database, tmp_path_factory):
    config = {"agents": {"default": AGENT}, "store": database.fresh_database(), "heartbeatMs": 500}
    async with replicas(tmp_path_factory.mktemp("cluster"), config, 3) as running:
        yield running


class Load:
    """Callers that send a message again when a call fails, and so follow each task to its end."""

    def __init__(self, peer, trace):
        self.peer, self.trace = peer, trace
        self.acknowledged = {}  # task ids, by the word that each one writes to the trace
        self.streamed = {}
        self.breaks = 0
        self.stopping = False
        self._numbers = itertools.count()

    async def call_repeatedly(self, caller):
        while not self.stopping and (number := next(self._numbers)) < MAX_TASKS:
            # Half of the callers share conversations, so that tasks queue behind each other on other replicas.
            context = {"contextId": f"{self.trace.parent.name}-{number // 6}"} if caller % 2 else {}
            while not await self._follow(f"task{number}", context):
                self.breaks += 1
                await asyncio.sleep(0.1)

    async def progress(self):
        wanted = len(self.streamed) + CALLERS
        await eventually(lambda: len(self.streamed) >= wanted)

    async def _follow(self, word, context):
        script = steps(["mark", self.trace, word], ["count", 1, 10, 0.02])
        try:
            frames = await self.peer.stream(script, messageId=word, **context)
            assert self.acknowledged.setdefault(word, frames.task["id"]) == frames.task["id"]
            async for _ in frames:
                assert TEXT.startswith(folded(frames.seen)), "a stream has a gap"
        except Refused as refusal:
            assert refusal.reason == "UNAVAILABLE"
            return False
        except (aiohttp.ClientError, TimeoutError, json.JSONDecodeError):  # the last is an error page of nginx
            return False
        assert last_state(frames.seen) in TERMINAL
        self.streamed[word] = (last_state(frames.seen), folded(frames.seen))
        return True

    async def audit(self, peer):
        """Returns the tasks that failed."""
        runs, failed = Counter(marks(self.trace)), []
        assert set(runs.values()) == {1}, "a task ran twice"
        assert runs.keys() <= self.acknowledged.keys() == self.streamed.keys()
        for word, task_id in self.acknowledged.items():
            task = await peer.get({"id": task_id})
            assert (state(task), answer(task)) == self.streamed[word]
            if state(task) == "COMPLETED":
                assert answer(task) == TEXT and word in runs
            else:
                assert (state(task), reason(task)) == ("FAILED", LOST)
                failed.append(task)
        return failed


@asynccontextmanager
async def under_load(servers, folder):
    async with Nginx(folder, servers) as nginx, asyncio.timeout(100), asyncio.TaskGroup() as callers:
        load = Load(nginx.peer(), folder / "trace")
        for caller in range(CALLERS):
            callers.create_task(load.call_repeatedly(caller))
        await load.progress()
        yield load
        load.stopping = True


@pytest.mark.thorough
async def test_a_rolling_restart_fails_no_task(servers, tmp_path):
    async with under_load(servers, tmp_path) as load:
        for server in servers:
            peer = server.peer("bob")
            running = await peer.start(steps(["hold", tmp_path / f"go-{server.process.pid}"], ["say", "finished"]))
            queued = await peer.start(steps(["say", "moved"]), contextId=running["contextId"])
            server.process.terminate()
            while await is_ready(server):
                await asyncio.sleep(0.01)
            (tmp_path / f"go-{server.process.pid}").touch()
            assert await server.process.wait() == 0
            await server.http.close()
            other = next(other for other in servers if other is not server).peer("bob")
            assert [answer(await other.wait(task)) for task in (running, queued)] == ["finished", "moved"]
            await server.start()
            await load.progress()
    assert await load.audit(servers[0].peer()) == []


@pytest.mark.thorough
async def test_nothing_is_lost_when_the_database_crashes_and_replicas_die_and_freeze(database, servers, tmp_path):
    killed, frozen, survivor = servers
    trace, bob = tmp_path / "held", survivor.peer("bob")
    async with under_load(servers, tmp_path) as load:
        crossing = await killed.peer("bob").start(steps(["hold", tmp_path / "back"], ["count", 1, 10, 0]))
        frames = await bob.subscribe(crossing)
        await asyncio.to_thread(database.stop, crash=True)
        for server in servers:
            for call in (server.peer("bob").send(steps()), server.peer("bob").get(crossing)):
                with pytest.raises(Refused) as refusal:
                    await asyncio.wait_for(call, 3)
                assert (refusal.value.status, refusal.value.headers["Retry-After"]) == (503, "1")
            assert not await is_ready(server)
        (tmp_path / "back").touch()
        await asyncio.to_thread(database.start)
        await all_ready(servers)
        assert (folded(await frames.rest()), last_state(frames.seen)) == (TEXT, "COMPLETED")
        await load.progress()

        running, queued, asking = [], [], []
        for name, server in (("killed", killed), ("frozen", frozen)):
            peer = server.peer("bob")
            running.append(await peer.start(steps(["hold", tmp_path / "thaw"], ["say", "late"])))
            queued.append(await bob.start(steps(["mark", trace, name]), contextId=running[-1]["contextId"]))
            asking.append(await peer.send(steps(["ask", "Still there?"])))
        struck = time.time()
        frozen.process.send_signal(signal.SIGSTOP)
        await killed.stop(kill=True)
        await killed.start()
        for task in running:
            task = await bob.wait(task)
            assert (state(task), reason(task)) == ("FAILED", LOST)
            assert datetime.fromisoformat(task["status"]["timestamp"]).timestamp() - struck < 15
        assert [state(await bob.wait(task)) for task in queued] == ["COMPLETED"] * 2
        assert [answer(await bob.send(steps(["say", "yes"]), taskId=task["id"])) for task in asking] == ["yes"] * 2

        (tmp_path / "thaw").touch()
        frozen.process.send_signal(signal.SIGCONT)
        await eventually(lambda: "The lease could not be renewed" in frozen.log)
        await all_ready(servers)
        assert answer(await frozen.peer("bob").send(steps(["say", "back"]))) == "back"
        await load.progress()

    await load.audit(survivor.peer())
    assert load.breaks
    assert sorted(marks(trace)) == ["frozen", "killed"]
    late = await bob.get(running[1])
    assert (state(late), answer(late)) == ("FAILED", "")
    status = await admin(survivor, "status")
    assert len(status["replicas"]) == 3
    assert (await admin(survivor, "tasks?state=submitted,working"))["tasks"] == []
    assert sum(status["tasks"].values()) == (await admin(survivor, "tasks?since=2000-01-01T00:00:00Z"))["total"]
