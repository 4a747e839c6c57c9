"""A queued task says why it waits, and one that need not wait says nothing."""

from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import answer, eventually, reason, state

AGENT = {"executor": PUPPET}
CONFIG = {"agents": {"default": AGENT | {"push": {"allowHosts": ["127.0.0.1"]}}, "edited": AGENT}}


def statuses(frames):
    found = (frame.get("task") or frame.get("statusUpdate") for frame in frames)
    return [(state(each), reason(each)) for each in found if each]


async def test_a_task_behind_another_says_so_to_get_streams_and_webhooks(alice, gate):
    first = await alice.start(steps(["hold", gate]))
    behind = ("SUBMITTED", "Waiting for an earlier task of this context to end.")
    async with Receiver() as receiver:
        push = {"returnImmediately": True, "taskPushNotificationConfig": {"url": receiver.url("hook")}}
        task = await alice.send(steps(["say", "x"]), push, contextId=first["contextId"])
        frames = await alice.subscribe(task)
        await receiver.until(lambda: receiver.accepted("hook"))
        assert statuses(receiver.accepted("hook")) == statuses([{"task": await alice.get(task)}]) == [behind]
        gate.touch()
        assert statuses(await frames.rest()) == [behind, ("WORKING", ""), ("COMPLETED", "")]
    task = await alice.get(task)
    assert (answer(task), len(task["history"])) == ("x", 1)


async def test_a_follow_up_with_nothing_ahead_of_it_gives_no_reason(alice):
    first = await alice.send(steps())
    frames = await alice.stream(steps(), contextId=first["contextId"])
    assert statuses(await frames.rest()) == [("SUBMITTED", ""), ("WORKING", ""), ("COMPLETED", "")]


async def test_a_task_whose_agent_is_broken_says_so_once(server, gate):
    alice = server.peer("alice", "edited")
    first = await alice.start(steps(["hold", gate]))
    frames = await alice.stream(steps(), contextId=first["contextId"])
    server.config["agents"]["edited"] = {"executor": "no_such_module:perform"}
    server.configure()
    await eventually(lambda: "takes no task until" in server.log)
    gate.touch()
    broken = ("SUBMITTED", "Waiting for the operator to correct this agent's settings.")
    await frames.until(lambda seen: broken in statuses(seen))
    server.config["agents"]["edited"] = AGENT
    server.configure()
    assert statuses(await frames.rest())[1:] == [broken, ("WORKING", ""), ("COMPLETED", "")]
