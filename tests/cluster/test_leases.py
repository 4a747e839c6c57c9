"""What follows when a lease ends. Each of these must wait one out, so they all run at once."""

import asyncio
import signal

import pytest

from dsh_a2a.store.runs import LOST
from tests.cluster.support import all_ready, is_ready, replicas
from tests.dsh.support import admin, alive, completed, runtimes
from tests.support.model import INPUT_TOKENS, hold, once, say, script
from tests.support.postgres import Cluster, fresh_database
from tests.support.puppet import PUPPET, marks, steps
from tests.support.receiver import Receiver
from tests.support.server import Refused, answer, eventually, last_state, reason, state


@pytest.fixture(scope="module")
async def servers(model, tmp_path_factory):
    agents = {
        "default": {"card": {"skills": [{"id": "chat"}]}},
        "thrifty": {"card": {"skills": [{"id": "chat"}]}, "budget": {"tokensPerPeerPerDay": INPUT_TOKENS}},
        "puppet": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}},
    }
    config = {"agents": agents, "store": fresh_database()}
    # Forked replicas would share a hash seed, as real ones do not.
    async with replicas(tmp_path_factory.mktemp("cluster"), config, 3, env=model.env, forked=False) as running:
        yield running


@pytest.mark.thorough
async def test_a_session_and_a_budget_are_the_same_from_every_replica(servers):
    a, b, c = servers
    task = await completed(a.peer("bob", "thrifty"), script(say("spent")))
    with pytest.raises(Refused) as refusal:
        await b.peer("bob", "thrifty").send("more")
    assert refusal.value.reason == "BUDGET_EXCEEDED"

    async def sessions():
        return [session for runtime in (await admin(a, "status"))["runtimes"] for session in runtime["sessions"]]

    assert [session["contextId"] for session in await sessions()] == [task["contextId"]]
    await admin(c, "context/close", {"id": task["contextId"]})
    async with asyncio.timeout(30):
        while await sessions():
            await asyncio.sleep(0.05)


async def conversation_moves(model, owner, survivor, name, strike):
    there, here = owner.peer(), survivor.peer()
    context = (await completed(there, script(say(f"{name}-first"))))["contextId"]
    await completed(here, script(say(f"{name}-second")), contextId=context)
    running = await here.start(script(once(say("half", hold(name)), then=say("whole"))), contextId=context)
    queued = await here.start(f"{name}-question {script(say('resumed'))}", contextId=context)
    await model.reached(name)
    processes = runtimes(owner)
    assert processes and not runtimes(survivor)
    await strike(owner)

    running, queued = await here.wait(running), await here.wait(queued)
    assert (state(running), answer(running)) == ("COMPLETED", "whole"), reason(running)
    assert (state(queued), answer(queued)) == ("COMPLETED", "resumed"), reason(queued)
    [call] = model.calls(f"{name}-question")
    assert f"{name}-first" in call.text and f"{name}-second" in call.text
    assert not alive(processes)
    return context


async def webhook_moves(owner, survivor, strike):
    async with Receiver() as receiver:
        receiver.scripts["hook"] = [None, 200]
        peer = owner.peer("alice", "puppet")
        await peer.send(steps(["say", "owed"]), {"taskPushNotificationConfig": {"url": receiver.url("hook")}})
        await receiver.until(lambda: receiver.arrivals["hook"])
        await strike(owner)
        await receiver.until(lambda: any("statusUpdate" in body for body in receiver.accepted("hook")))
        assert receiver.accepted("hook")[0] == receiver.arrivals["hook"][0].body
        assert last_state(receiver.accepted("hook")) == "COMPLETED"


async def outage_outlasts_the_lease(folder):
    with await asyncio.to_thread(Cluster) as database:
        config = {"agents": {"default": {"executor": PUPPET}}, "store": database.fresh_database()}
        async with replicas(folder, config, 1) as [server]:
            alice, trace = server.peer(), folder / "trace"
            running = await alice.start(steps(["on-exit", trace, "stopped"], ["hold", folder / "never"]))
            queued = await alice.start(steps(["mark", trace, "queued"]), contextId=running["contextId"])
            await asyncio.to_thread(database.stop)
            await eventually(lambda: marks(trace))
            assert not await is_ready(server)
            await asyncio.to_thread(database.start)
            await all_ready([server])
            assert reason(await alice.wait(running)) == LOST
            assert state(await alice.wait(queued)) == "COMPLETED"
            assert marks(trace) == ["stopped", "queued"]


async def test_work_moves_on_after_a_kill_a_freeze_and_an_outage(model, servers, tmp_path):
    killed, frozen, survivor = servers
    everyone_is_set = asyncio.Barrier(3)

    async def strike(server):
        await everyone_is_set.wait()
        if server.process.returncode is None:
            server.process.send_signal(signal.SIGKILL if server is killed else signal.SIGSTOP)

    async with asyncio.TaskGroup() as group:
        group.create_task(conversation_moves(model, killed, survivor, "killed", strike))
        context = group.create_task(conversation_moves(model, frozen, survivor, "frozen", strike))
        group.create_task(webhook_moves(frozen, survivor, strike))
        group.create_task(outage_outlasts_the_lease(tmp_path))

    frozen.process.send_signal(signal.SIGCONT)
    await eventually(lambda: "The lease could not be renewed" in frozen.log)
    await all_ready([frozen])
    await completed(frozen.peer(), "after-the-thaw", contextId=context.result())
    [call] = model.calls("after-the-thaw")
    assert "frozen-first" in call.text and "frozen-question" in call.text
    assert not runtimes(frozen)
