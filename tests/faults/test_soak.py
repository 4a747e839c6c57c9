"""Seeded soaks: of a Python executor under `kill -9`, and of DSH under every kind of interruption.

DSH_A2A_SOAK is the number of faults in each, and twice the rounds over which use must level off. Without --thorough,
the DSH soak is two faults on SQLite. DSH_A2A_SOAK_SEED chooses the tasks and the faults, though not the exact moments
at which they meet.
"""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import sqlite3
from collections import Counter
from functools import partial

import aiohttp
import pytest

from tests.cluster.support import replicas
from tests.dsh.support import admin, alive, descendants, metric, needs_jail, runtimes, workspace
from tests.support import postgres
from tests.support.model import INPUT_TOKENS, bash, call, calls, say, script
from tests.support.puppet import PUPPET, marks, steps
from tests.support.receiver import Receiver, without_repeats
from tests.support.server import TERMINAL, Refused, Server, answer, eventually, folded, peers, reason, state
from tests.support.timings import QUICK_SHARING, QUICK_SPARES, SHORT_LEASE

LENGTH = int(os.environ.get("DSH_A2A_SOAK", "4"))
SEED = int(os.environ.get("DSH_A2A_SOAK_SEED", "1"))
PEERS = [f"peer{number}" for number in range(8)]
LIMITS = {"rateLimitPerMinute": 100_000, "maxContextTurns": 100_000}
CONFIG = {"peers": peers(*PEERS), "stallTimeoutMs": 1000, "agents": {"default": {"executor": PUPPET} | LIMITS}}
TEXT = "".join(f"{number} " for number in range(1, 31))

pytestmark = pytest.mark.timeout(180 + 30 * LENGTH)


async def persist(request):
    """Tries again through every outage."""
    async with asyncio.timeout(150):
        while True:
            try:
                return await request()
            except Refused as refusal:
                if refusal.status not in (429, 503) and refusal.reason != "UNAVAILABLE":
                    raise
            except (aiohttp.ClientError, OSError, RuntimeError):  # a closed session raises RuntimeError
                pass
            await asyncio.sleep(0.05)


def unexpected_errors(server):
    expected = ("A DSH runtime failed", "The lease could not be renewed")
    errors = [line for line in server.log.split("\n") if '"level":"error"' in line]
    return [line for line in errors if not any(words in line for words in expected)]


class Crowd:
    """Callers who retry through every outage, and note all that they were told."""

    def __init__(self, server, seed):
        self.server, self.noise, self.numbers = server, random.Random(seed), itertools.count()
        self.trace = server.folder / "trace"
        self.told = {}  # by job: the peer, the newest form of its task, and the text that was streamed
        self.is_leaving = False

    def note(self, job, peer, task, text=""):
        _, earlier, earlier_text = self.told.get(job, (peer, task, ""))
        assert earlier["id"] == task["id"]
        assert state(earlier) not in TERMINAL or earlier["status"] == task["status"]
        self.told[job] = peer, task, max(text, earlier_text, key=len)
        return task

    async def job(self):
        noise, job = self.noise, f"job{next(self.numbers)}"
        peer = self.server.peer(noise.choice(PEERS))
        manner = noise.choice(["block", "block", "follow", "leave", "cancel", "ask", "stall"])
        work = [["mark", self.trace, job], ["count", 1, 30, noise.choice([None, 0.001, 0.01])]]
        work += {"ask": [["ask", "?"]], "stall": [["artifact", "big", "x" * 100_000, False]]}.get(manner, [])
        content = steps(*work)
        fields = {"messageId": job, "contextId": noise.choice([None, f"context{noise.randrange(3)}"])}

        async def follow():
            stream = await peer.stream(content, **fields)
            try:
                await (stream.rest() if manner == "follow" else asyncio.sleep(0.2 if manner == "stall" else 0))
            finally:
                self.note(job, peer, stream.task, folded(stream.seen))
                stream.close()

        if manner in ("follow", "leave", "stall"):
            await persist(follow)
            return
        configuration = {"returnImmediately": manner == "cancel"}
        task = self.note(job, peer, await persist(lambda: peer.send(content, configuration, **fields)))
        with contextlib.suppress(Refused):  # it may have ended meanwhile
            if manner == "cancel":
                self.note(job, peer, await persist(lambda: peer.cancel(task)))
            elif state(task) == "INPUT_REQUIRED":
                reply, ids = steps(["mark", self.trace, f"{job}-answer"]), {"messageId": "a", "taskId": task["id"]}
                self.note(job, peer, await persist(lambda: peer.send(reply, **ids)))

    async def call_until_told_to_leave(self):
        while not self.is_leaving:
            await self.job()


@pytest.mark.thorough
async def test_nothing_acknowledged_is_lost_run_twice_or_stuck(tmp_path):
    async with Server(tmp_path, CONFIG) as server:
        crowd, noise = Crowd(server, SEED), random.Random(SEED + 1)
        async with asyncio.TaskGroup() as callers:
            for _ in range(10):
                callers.create_task(crowd.call_until_told_to_leave())
            for kill in range(LENGTH):
                enough = len(crowd.told) + noise.randrange(20, 100)
                await eventually(lambda enough=enough: len(crowd.told) >= enough)
                server.configure(server.config | {"heartbeatMs": 1000 + kill})
                await server.restart(kill=True)
            crowd.is_leaving = True

        runs = marks(crowd.trace)
        assert len(runs) == len(set(runs))
        endings = []
        for job, (peer, task, streamed) in crowd.told.items():
            task = crowd.note(job, peer, await peer.wait(task))
            endings.append(state(task))
            assert TEXT.startswith(answer(task))
            assert answer(task).startswith(streamed)
            assert state(task) != "COMPLETED" or answer(task) == TEXT
        totals = [await server.peer(name).list() for name in PEERS]
        assert sum(page["totalSize"] for page in totals) == len(crowd.told)
        assert set(endings) == {"COMPLETED", "FAILED", "CANCELED"}
        assert not unexpected_errors(server)
        print(f"{LENGTH} kills, tasks:", {ending: endings.count(ending) for ending in set(endings)})


@pytest.mark.thorough
async def test_memory_descriptors_processes_and_disk_level_off(tmp_path):
    config = CONFIG | {"retentionDays": 0.5 / 86_400}
    async with Server(tmp_path, config, forked=False) as server:
        crowd, readings, pid = Crowd(server, 3), [], server.process.pid

        async def work():
            for _ in range(15):
                await crowd.job()

        with contextlib.closing(sqlite3.connect(server.home / "store.sqlite3")) as db:
            for _ in range(max(2, LENGTH // 2)):
                await asyncio.gather(*(work() for _ in range(20)))
                await eventually(lambda: db.execute("SELECT count(*) FROM contexts").fetchall() == [(0,)])
                pages = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
                use = server.rss(), len(os.listdir(f"/proc/{pid}/fd")), len(descendants(server))
                readings.append((*use, db.execute(pages).fetchall()[0][0]))
        print("memory, descriptors, processes, pages:", readings)
        for early, late, slack in zip(
            readings[len(readings) // 2 - 1], readings[-1], (12 << 20, 20, 0, 10), strict=True
        ):
            assert late <= early + slack


FAULTS = ("newcomer", "kill a runtime", "SIGTERM", "kill the server")
SHORT_RUN = ["newcomer", "kill the server"]
FILES = ["first.txt", "second.txt", "third.txt"]
UNKNOWN = "Its outcome is unknown"
DSH_AGENT = LIMITS | {
    "card": {"skills": [{"id": "talk"}, {"id": "delegate"}]},
    "skillExecutors": {"delegate": "subagent"},
    "isolation": {"workspaceMode": "per-peer"},
    "push": {"allowHosts": ["127.0.0.1"], "retryDelayMs": 20},
}


class Job:
    """One DSH task. Each of its commands appends its own number to a file, and then prints that it ran."""

    def __init__(self, name, folder, noise):
        self.name, self.journal = name, folder / name
        numbers = itertools.count(1)
        groups = [list(itertools.islice(numbers, noise.choice([1, 1, 2]))) for _ in range(noise.randrange(2, 5))]
        self.commands = {
            f"echo {number} >> {name}; sleep {noise.choice([0, 0.05, 0.2])}; echo {name}-ran-$(({number}))-": number
            for number in itertools.chain(*groups)
        }
        tools = iter(bash(command)["tools"][0] for command in self.commands)
        self.texts = [f"Step {group[0]}." for group in groups]
        work = [
            calls(*itertools.islice(tools, len(group)), text=text) | {"delay": 0.01}
            for group, text in zip(groups, self.texts, strict=True)
        ]
        present = call("present", {"files": [{"path": file} for file in FILES]})
        self.steps = [*work, present, say(*TEXT.partition("9 "), delay=0.05)]
        self.unwanted = {number for number in self.commands.values() if noise.random() < 0.2}
        self.shown = {}  # by approval: the number of its command
        self.approved = set()

    @property
    def lines(self):
        return [int(line) for line in self.journal.read_text().split()] if self.journal.exists() else []


class DshSoak:
    """Callers who send one task after another, an operator who decides on their calls, and the faults."""

    def __init__(self, servers, model, receiver):
        self.servers, self.model, self.receiver = servers, model, receiver
        self.noise, self.numbers = random.Random(SEED), itertools.count()
        self.callers, self.counts = asyncio.TaskGroup(), Counter()
        self.crashes = 0  # counts each twice: as it begins, and when its server is back
        self.is_leaving = False

    async def call_until_told_to_leave(self, name, agent, noise):
        while not self.is_leaving:
            await self.job(name, agent, noise)

    async def job(self, name, agent, noise, first_server=None):
        folder = workspace(self.servers[0], name, agent)
        job, crashes = Job(f"job{next(self.numbers)}x", folder, noise), self.crashes // 2
        folder.mkdir(parents=True, exist_ok=True)
        for file in FILES:
            (folder / file).touch()
        content = script(*job.steps)
        message = {"messageId": job.name, "metadata": {"skill": noise.choice(["talk", "talk", "delegate"])}}
        hook = {"returnImmediately": True, "taskPushNotificationConfig": {"url": self.receiver.url(job.name)}}

        def peer(server=None):
            return (server or self.noise.choice(self.servers)).peer(name, agent)

        async def follow():
            stream = await peer().stream(content, **message)
            with contextlib.closing(stream):
                assert stream.task["id"] == task["id"]
                while (last := state(now := stream.seen[-1].get("statusUpdate", stream.task))) not in TERMINAL:
                    if last == "AUTH_REQUIRED" and now in stream.seen[-1].values():
                        await self.decide(job, task)
                    if not await anext(stream, None):
                        raise ConnectionResetError
            return folded(stream.seen)

        task = await persist(lambda: peer(first_server).send(content, hook, **message))
        streamed = await persist(follow)
        task = await persist(lambda: peer().get(task))
        self.check(job, task, streamed, crashes=(self.crashes + 1) // 2 - crashes, is_gated=agent == "gated")
        await self.receiver.until(lambda: task["status"]["state"] in str(self.receiver.accepted(job.name)))
        posted = without_repeats(self.receiver.arrivals[job.name])
        assert folded(posted) == answer(task), (job.name, posted)

    async def decide(self, job, task):
        server = self.noise.choice(self.servers)
        if not (approval := (await admin(server, f"tasks/{task['id']}")).get("approval")):
            return
        number = job.shown[approval["id"]] = job.commands[approval["arguments"]["command"]]
        await asyncio.sleep(self.noise.choice([0, 0.1, 0.5]))
        assert number in job.approved or number not in job.lines, f"{job.name} ran {number} before it was approved"
        if number not in job.unwanted:
            job.approved.add(number)
        verb = "deny" if number in job.unwanted else "approve"
        with contextlib.suppress(AssertionError):  # it was decided already, by a request whose reply was lost
            await admin(server, f"tasks/{task['id']}/{verb}", {"approvalId": approval["id"]})

    def check(self, job, task, streamed, crashes, is_gated):
        """`crashes` happened while the task was under way, though not necessarily to it."""
        lines, facts, numbers = job.lines, task.get("metadata", {}).get("dsh", {}), list(job.commands.values())
        about = f"{job.name} after {crashes} crashes: {task}"
        assert lines == sorted(set(lines)), f"a step ran twice: {lines}, {about}"
        if is_gated:
            assert set(lines) <= job.approved, f"a step ran unapproved: {lines}, {about}"
            assert all(times == 1 or each in job.unwanted for each, times in Counter(job.shown.values()).items()), about
        self.counts.update({state(task): 1, "resumed": "resumed" in facts, "calls": len(lines)})
        self.counts["approvals"] += len(job.shown)
        if state(task) != "COMPLETED":
            assert "given up after 3 crashes" in reason(task) and crashes >= 3, about
            return

        assert answer(task) == streamed == TEXT, about
        assert [message["parts"][0]["text"] for message in task["history"][1:]] == job.texts, about
        # A server that is killed has not counted the call that was under way.
        assert facts["usage"]["inputTokens"] >= (len(job.steps) - crashes) * INPUT_TOKENS, about

        told = self.model.calls(job.name)[-1].text
        ran = {number for number in numbers if f"{job.name}-ran-{number}-" in told}
        unknown, denied = told.count(UNKNOWN), told.count("did not approve")
        assert ran <= set(lines) and unknown <= crashes * 2, about
        self.counts["unknown outcomes"] += unknown
        delivered = [artifact["name"] for artifact in task["artifacts"]]
        if f"Presented /workspace/{FILES[0]}" in told:
            assert delivered == ["result", *FILES], about
        else:  # a crash came during that call, and the scripted model does not make it again
            assert delivered in (["result"], ["result", *FILES]) and unknown, about
            unknown -= 1
        assert len(ran) + denied <= len(numbers) <= len(ran) + denied + unknown, f"{told[-3000:]}, {about}"
        assert denied <= (len(job.unwanted) if is_gated else 0), about
        self.model.requests[:] = [request for request in self.model.requests if job.name not in request.text]

    async def busy_server(self, servers):
        for server in servers:
            listed = (await admin(server, "status"))["runtimes"]
            if any(runtime["pid"] and session["taskId"] for runtime in listed for session in runtime["sessions"]):
                return server

    async def strike(self, fault, noise, is_last):
        self.counts[fault] += 1
        server = await eventually(partial(self.busy_server, noise.sample(self.servers, len(self.servers))), 90)
        self.is_leaving = is_last
        if fault == "newcomer":
            pauses = await metric(server, "task_pauses_total")
            server.configure(server.config | {"maxRuntimes": 1})
            newcomer = self.callers.create_task(self.job("carol", "default", random.Random(noise.random()), server))

            async def has_made_room():
                return newcomer.done() or await metric(server, "task_pauses_total") > pauses

            await eventually(has_made_room, 90)
            self.counts["pauses"] += await metric(server, "task_pauses_total") - pauses
            server.configure(server.config | {"maxRuntimes": 0})
        elif fault == "SIGTERM":
            assert await server.stop() == 0
            await server.start()
        else:
            self.crashes += 1
            processes = descendants(server) if fault == "kill the server" else runtimes(server)
            if fault == "kill the server":
                await server.restart(kill=True)
            else:
                for pid in processes:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            await eventually(lambda: not alive(processes))
            self.crashes += 1


@needs_jail
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.thorough("postgresql")
async def test_dsh_tasks_complete_with_no_step_run_twice_or_unapproved(tmp_path, model, database, pytestconfig):
    is_shared, is_long = database == "postgresql", pytestconfig.getoption("thorough")
    # Each agent speaks one dialect on SQLite, and the other on PostgreSQL.
    agents = {"default": DSH_AGENT, "gated": DSH_AGENT | {"approvals": ["bash"]}}
    openai = "gated" if is_shared == SEED % 2 else "default"
    config = {
        "peers": peers("alice", "bob", "carol"),
        "providers": {"local": {"baseUrl": f"{model.url}/v1", "contextWindow": 200_000}},
        "agents": agents | {openai: agents[openai] | {"provider": "local", "model": "scripted"}},
        "spareRuntimes": int(is_long),  # they are half of all boots
        "shutdownGraceMs": 30_000,
    } | ({"store": postgres.fresh_database()} if is_shared else {})
    options = {"env": model.env, "timings": QUICK_SHARING | QUICK_SPARES | SHORT_LEASE}
    async with Receiver() as receiver, replicas(tmp_path, config, 1 + is_shared, **options) as servers:
        soak, noise = DshSoak(servers, model, receiver), random.Random(SEED + 1)
        async with soak.callers as callers:
            for number, caller in enumerate([("alice", "default"), ("bob", "gated")] * 2):
                callers.create_task(soak.call_until_told_to_leave(*caller, random.Random(SEED * 100 + number)))
            faults = list(itertools.islice(shuffled_rounds(FAULTS, noise), LENGTH)) if is_long else SHORT_RUN
            for number, fault in enumerate(faults, 1):
                for _ in range(noise.choice([0, 2, 4, 8])):
                    await eventually(lambda last=model.requests[-1:]: model.requests[-1:] != last, 90)
                await asyncio.sleep(noise.uniform(0, 0.3))
                await soak.strike(fault, noise, is_last=number == len(faults))
        assert not [error for server in servers for error in unexpected_errors(server)]
        assert soak.counts["resumed"] and soak.counts["approvals"]
        print(database, dict(soak.counts))


def shuffled_rounds(items, noise):
    while True:
        yield from noise.sample(items, len(items))
