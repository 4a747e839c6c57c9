"""The text of a run's earlier steps, which `EndStep` moves into the task's history."""

import pytest

from tests.support.postgres import end_leases
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import answer, folded, last_state, reason, state, token_of

CONFIG = {
    "agents": {
        "default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}},
        "small": {"executor": PUPPET, "maxOutputBytes": 1000},
    }
}
END = ["end-step"]


def said(task):
    return [each["parts"][0]["text"] for each in task["history"] if each["role"] == "ROLE_AGENT"]


async def test_steps_are_kept_in_order_around_a_question_and_are_redacted(alice):
    secret = token_of("bob")
    first = steps(["say", "draft"], ["restart"], ["say", secret[:9], secret[9:]], END, END, ["ask", "Which?"])
    asking = await alice.send(first)
    assert (state(asking), answer(asking)) == ("INPUT_REQUIRED", "")
    task = await alice.send(steps(["say", "two ", secret[:9]], END, ["say", "Done."]), taskId=asking["id"])
    redacted, *rest = said(task)
    assert secret[9:] not in redacted and "draft" not in redacted
    assert (rest, answer(task)) == (["Which?", f"two {secret[:9]}"], "Done.")
    assert await alice.get(task) == task


@pytest.mark.parametrize("ending", ["finish", "cancel", "kill"])
async def test_many_steps_can_be_read_at_once_and_survive_any_ending(alice, server, gate, ending):
    texts = [f"{number} " * 500 for number in range(150)]  # several checkpoints' worth
    script = [each for text in texts for each in (["say", text], END, ["sleep", 0.001])]
    frames = await alice.stream(steps(*script, ["say", "last"], ["hold", gate]))
    await frames.until(lambda seen: folded(seen[-1:]) == "last")
    task = await alice.get(frames.task)
    assert (said(task), answer(task)) == (texts, "last")
    assert (await alice.list(contextId=task["contextId"], historyLength=1))["tasks"][0]["history"] == task["history"][
        -1:
    ]
    if ending == "kill":
        await server.stop(kill=True)
        if "store" in server.config:
            end_leases(server.config["store"])
        await server.start()
    elif ending == "cancel":
        await alice.cancel(task)
    else:
        gate.touch()
    ended = await alice.wait(task)
    assert (ended["history"], answer(ended)) == (task["history"], "last")


async def test_a_webhook_gets_each_step_before_the_update_that_moves_it(alice):
    async with Receiver() as receiver:
        script = steps(["say", "One", "."], END, ["say", "Two."], END, ["say", "Done."])
        task = await alice.send(script, {"taskPushNotificationConfig": {"url": receiver.url("hook")}})
        await receiver.until(lambda: "COMPLETED" in str(receiver.accepted("hook")))
    posts = receiver.accepted("hook")
    moved = [folded(posts[:at]) for at, post in enumerate(posts) if "movedToMessageId" in str(post)]
    assert (moved, folded(posts), last_state(posts)) == (said(task), "Done.", "COMPLETED")


async def test_steps_count_against_the_output_limit_across_runs(server):
    peer = server.peer("alice", "small")
    asking = await peer.send(steps(["say", "x" * 400], END, ["ask", "More?"]))
    assert "maxOutputBytes" in reason(await peer.send(steps(["say", "x" * 400]), taskId=asking["id"]))


async def test_the_commands_show_a_step_once_and_send_gives_only_the_answer(server):
    script = steps(["say", "Looking."], END, ["sleep", 0.02], ["say", "Found."])
    task = await server.peer("alice").send(steps(["say", "Look", "ing."], END, ["ask", "Which?"]))
    _, output, _ = await server.cli("task", "get", task["id"])
    assert output.count("Looking.") == 1 and "Artifact:" not in output
    send = ("send", server.url, script, "--token-env", "A2A_PEER_ALICE")
    assert (await server.cli(*send))[1] == "Found.\n"
    _, output, errors = await server.cli(*send, "--stream")
    assert output == "Looking.\nFound.\n" and "again" not in errors
