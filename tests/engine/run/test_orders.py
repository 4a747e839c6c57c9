"""No order of updates, cancels and crashes changes a terminal state.

The engine runs in this process, so that a crash can fall between any two turns of the event loop.
"""

import asyncio
import json
import random
from contextlib import suppress

import pytest

from dsh_a2a.admin.agent_checks import AgentChecks
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.trust import OPERATOR
from dsh_a2a.engine.budget import TokenBudget
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.engine import Engine
from dsh_a2a.engine.executors import FunctionExecutors
from dsh_a2a.engine.push.webhook_client import Webhooks
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.schema import migrate
from dsh_a2a.store.writer import Store
from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import TERMINAL, eventually, message, state

UPDATES = [["say", "x"], ["progress", "p"], ["restart"], ["sleep", 0], ["sleep", 0.002], ["approve", "tool", {}]]
ENDINGS = [["say", "y"], ["fail", "f"], ["reject", "r"], ["ask", "?"], ["ask", "?"], ["reply", "m"]]
AGENT = {"executor": PUPPET, "approvalTimeoutMs": 3, "maxConcurrentTasks": 0, "rateLimitPerMinute": 0}


class Replica:
    def __init__(self, config):
        self.config = config
        self.calls = set()

    async def start(self):
        store, webhooks = Store(Sqlite(self.config.home.store_file)), Webhooks()
        await migrate(store.database)
        budget = TokenBudget(self.config, store)
        kinds = [FunctionExecutors(self.config.home)]
        checks = AgentChecks(self.config, None, None, kinds)
        self.engine = Engine(self.config, store, kinds, checks, budget, webhooks.post, webhooks.check_url)
        await self.engine.start()

    async def crash(self):
        self.engine.scheduler.paused, self.engine.store.epoch = True, 0
        for driver in self.engine.scheduler.drivers.values():
            driver.disown()
        for call in self.calls:
            call.cancel()
        await self.engine.close()
        await self.engine.store.close()
        assert await self.engine.scheduler.idle(10)

    async def call(self, name, **params):
        caller = Caller(AccountId("default", OPERATOR), self.config.current(), "", lambda snapshot: True)
        reply = await self.engine.operations.call(name, caller, codec.convert(params, OPERATIONS[name].request))
        return json.loads(reply if isinstance(reply, bytes) else await reply.wait())


@pytest.mark.parametrize("seed", range(8))
async def test_a_terminal_task_never_changes(replica, trace, seed):
    noise = random.Random(seed)
    known, ended = [], {}

    async def observe(name, **params):
        had_ended = set(ended)  # a call that overlaps a task's end may still tell of the moment before
        with suppress(A2AError):
            reply = await replica.call(name, **params)
            task = reply.get("task", reply)
            known.append(task["id"])
            if state(task) in TERMINAL or task["id"] in had_ended:
                assert ended.setdefault(task["id"], task) == task

    async def nothing_is_in_progress():
        states = [f"TASK_STATE_{name}" for name in ("SUBMITTED", "WORKING", "AUTH_REQUIRED")]
        return not any([(await replica.call("ListTasks", status=status))["totalSize"] for status in states])

    for number in range(200):
        script = steps(["mark", trace, number], *noise.choices(UPDATES, k=noise.randrange(4)), noise.choice(ENDINGS))
        send = {"configuration": {"returnImmediately": True}}
        match noise.choices(["send", "answer", "cancel", "get", "crash"], [8, 5, 4, 5, 1])[0] if known else "send":
            case "send":
                call = observe("SendMessage", message=message(script, contextId=noise.choice("abcdef")), **send)
            case "answer":
                call = observe("SendMessage", message=message(script, taskId=noise.choice(known[-9:])), **send)
            case "cancel":
                call = observe("CancelTask", id=noise.choice(known[-5:]))
            case "get":
                call = observe("GetTask", id=noise.choice(known[-9:]))
            case "crash":
                await replica.crash()
                await replica.start()
                continue
        replica.calls.add(asyncio.create_task(call))
        await asyncio.sleep(noise.choice([0, 0, 0.001]))

    outcomes = await asyncio.gather(*replica.calls, return_exceptions=True)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    await eventually(nothing_is_in_progress)
    for _ in range(2):
        for task_id in set(known):
            await observe("CancelTask", id=task_id)
            await observe("GetTask", id=task_id)
        await replica.crash()
        await replica.start()
    assert set(ended) == set(known)
    assert len(marks(trace)) == len(set(marks(trace))) > 10


@pytest.fixture
async def replica(tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps({"agents": {"default": AGENT}}))
    replica = Replica(Config(Home.locate(tmp_path)))
    await replica.start()
    yield replica
    await replica.crash()


async def test_a_pause_at_any_moment_fails_no_queued_task(replica):
    scheduler, send = replica.engine.scheduler, {"configuration": {"returnImmediately": True}}
    for turns in range(40):
        scheduler.paused = False
        for _ in range(2):
            await replica.call("SendMessage", message=message(steps(), contextId="c"), **send)
        for _ in range(turns):
            await asyncio.sleep(0)
        scheduler.pause()
        assert await scheduler.idle(10)
    assert (await replica.call("ListTasks", status="TASK_STATE_FAILED"))["totalSize"] == 0


async def test_an_answer_that_shares_a_commit_with_its_question_is_waited_for(replica):
    send = {"configuration": {"returnImmediately": True}}
    for _ in range(10):
        task = (await replica.call("SendMessage", message=message(steps(["ask", "?"])), **send))["task"]
        await asyncio.sleep(0)  # the question is now on its way to the store
        reply = None
        while not reply:
            with suppress(A2AError):
                reply = await replica.call("SendMessage", message=message(steps(), taskId=task["id"]))
        assert state(reply["task"]) == "COMPLETED"
