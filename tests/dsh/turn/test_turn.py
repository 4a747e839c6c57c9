"""Conversations with the real DSH: text, failures and stopping."""

import asyncio
import json
import os
import signal

import pytest

from tests.dsh.support import (
    alive,
    completed,
    needs_jail,
    quick_retries,
    running,
    runtimes,
    shell,
    subagent,
    word,
    workspace,
)
from tests.support.model import INPUT_TOKENS, KEY, bash, call, cut, fail, hold, once, say, script
from tests.support.server import PerPeerServer, answer, eventually, folded, reason, state

pytestmark = needs_jail


@pytest.fixture(scope="module")
async def server(folder, model):
    agents = {"default": {"patches": [quick_retries(folder)]}, "hasty": {"taskTimeoutMs": 4000}}
    async with PerPeerServer(folder, {"agents": agents}, env=model.env) as server:
        yield server


@pytest.fixture
def alice(server):
    return server.peer("alice")


async def test_text_arrives_while_the_model_is_still_writing(alice, model):
    gate = word()
    frames = await alice.stream(script(say("你", "好", hold(gate), " there", thinking="private thought")))
    await frames.until(lambda seen: folded(seen) == "你好")
    model.release(gate)
    await frames.rest()
    task = await alice.get(frames.task)
    assert folded(frames.seen) == answer(task) == "你好 there"
    assert task["metadata"]["dsh"]["stopReason"] == "completed"
    assert task["metadata"]["dsh"]["usage"] == {"inputTokens": INPUT_TOKENS, "outputTokens": 3}
    assert "private thought" not in json.dumps([frames.seen, task])


async def test_quick_chunks_share_frames_and_stay_on_their_side_of_a_tool_step(alice):
    before, after = ([f"{side}{number} " for number in range(25)] for side in "ab")
    frames = await (await alice.stream(script(bash("true", text=before), say(*after)))).rest()
    task = await alice.get(frames[0]["task"])
    assert task["history"][-1]["parts"] == [{"text": "".join(before)}]
    assert folded(frames) == answer(task) == "".join(after)
    assert sum("artifactUpdate" in frame for frame in frames) < 25


async def test_nothing_but_the_conversation_goes_to_the_provider(alice, model):
    await completed(alice, marker := word())
    [request] = model.calls(marker)
    assert request.headers["x-api-key"] == KEY
    assert not [name for name in [*request.headers, *request.body] if "harness" in name or "dsh" in name]


async def test_a_tool_step_is_named_and_its_arguments_and_output_stay_private(alice):
    frames = await alice.stream(script(bash("echo $((6100+23)) argument", text=["Let me look."]), say("Done.")))
    seen = await frames.rest()
    assert folded(seen) == answer(await alice.get(frames.task)) == "Done."
    assert "Running bash" in [reason(frame["statusUpdate"]) for frame in seen if "statusUpdate" in frame]
    assert "argument" not in json.dumps(seen[1:])


async def test_a_retry_replaces_the_text_of_the_failed_attempt(alice, model):
    gate = word()
    frames = await alice.stream(script(say("one ", hold(gate), cut(), "two")))
    await frames.until(lambda seen: folded(seen) == "one ")
    model.release(gate)
    assert folded(await frames.rest()) == answer(await alice.get(frames.task)) == "one two"


async def test_a_token_limit_completes_and_says_so(alice):
    task = await completed(alice, script(say("half an ans", stop="max_tokens")))
    assert (answer(task), task["metadata"]["dsh"]["stopReason"]) == ("half an ans", "max-tokens")
    assert "token limit" in reason(task)


async def test_model_errors_fail_with_their_reason_and_the_conversation_goes_on(alice, server):
    context, detail = word(), f"at {server.home} with {KEY}"
    for step, code in (
        (fail(401, message=detail), "AUTH"),
        (fail(500, message=detail), "SERVER"),
        (say(), "EMPTY_RESPONSE"),
    ):
        task = await alice.send(script(step), contextId=context)
        assert (state(task), task["metadata"]["dsh"]["stopReason"]) == ("FAILED", "error")
        assert code in reason(task)
        assert str(server.home) not in json.dumps(task) and KEY not in json.dumps(task)
    assert answer(await completed(alice, script(say("well again")), contextId=context)) == "well again"


async def test_the_task_outlives_its_stream(alice, model):
    gate, marker = word(), word()
    frames = await alice.stream(marker + script(say("begun ", hold(gate), "and ended")))
    await model.reached(gate)
    frames.close()
    model.release(gate)
    assert answer(await alice.wait(frames.task)) == "begun and ended"
    assert len(model.calls(marker)) == 1


async def test_a_second_subscription_has_no_gap_and_no_repeat(alice, model):
    first, second = word(), word()
    numbers = [f"{number} " for number in range(1, 51)]
    chunks = [*numbers[:10], hold(first), *numbers[10:30], hold(second), *numbers[30:]]
    dropped = await alice.stream(script(say(*chunks)))
    steady = await alice.subscribe(dropped.task)
    await dropped.until(lambda seen: "10" in folded(seen))
    dropped.close()
    model.release(first)
    await model.reached(second)
    again = await alice.subscribe(dropped.task)
    model.release(second)
    assert folded(await again.rest()) == folded(await steady.rest()) == "".join(numbers)


async def test_a_large_answer_comes_in_small_frames(alice):
    text = "0123456😀語\n" * 36_000
    frames = await alice.stream(script(say("0123456😀語\n" * 3000, repeat=12)))
    assert folded(await frames.rest()) == text
    assert max(map(len, frames.lines)) < 64 << 10


async def test_half_an_emoji_breaks_nothing(alice, model):
    context = word()
    frames = await alice.stream(script(say("a\ud83d", "\ude00b", "\ud83d", "c\ud83d")), contextId=context)
    assert folded(await frames.rest()) == "a😀b\ufffdc\ufffd"
    await completed(alice, f"{context} \ud83d \u2028 \r", contextId=context)
    [request] = model.calls(f"{context} \ufffd \u2028 \\r")
    request.text.encode()
    assert len((await alice.list(contextId=context))["tasks"]) == 2


async def test_a_task_lasts_until_its_subagents_are_quiet(alice, model):
    gate = word()
    steps = (subagent(say(hold(gate), "child's finding")), say("Waiting."), say("The child is back."))
    frames = await alice.stream(script(*steps))
    await model.reached(gate)
    await frames.until(lambda seen: folded(seen) == "Waiting.")
    model.release(gate)
    assert folded(await frames.rest()) == "The child is back."
    assert (await alice.get(frames.task))["metadata"]["dsh"]["usage"]["inputTokens"] == 4 * INPUT_TOKENS


async def test_the_end_of_a_task_stops_its_jobs(alice, server):
    started = bash("until [ -e job ]; do sleep 0.02; done")
    await completed(alice, script(bash("touch job; sleep 601", run_in_background=True), started, say("Started.")))
    assert not running(server, "601")


async def test_cancel_stops_commands_and_subagents_and_spares_another_context(alice, server, model):
    context, child, neighbour = word(), word(), word()
    other = await alice.start(script(say(hold(neighbour), "undisturbed")))
    command = "setsid sleep 602 >/dev/null 2>&1 & env -i setsid sleep 603 >/dev/null 2>&1 & sleep 604"
    task = await alice.start(context + script(subagent(say(hold(child))), bash(command)), contextId=context)
    await asyncio.gather(model.reached(child), model.reached(neighbour))
    await eventually(lambda: all(running(server, marker) for marker in ("602", "603", "604")))
    marked, unmarked = running(server, "602") | running(server, "604"), running(server, "603")

    assert state(await alice.cancel(task)) == "CANCELED"
    calls = len(model.requests)
    await model.left(child)
    await eventually(lambda: not alive(marked))
    model.release(neighbour)
    assert answer(await alice.wait(other)) == "undisturbed"
    assert not alive(unmarked), "the jail goes once it has no other task"
    assert len(model.requests) == calls

    await completed(alice, follow_up := word(), contextId=context)
    assert context in model.calls(follow_up)[0].text and "above was cancelled" in model.calls(follow_up)[0].text


async def test_cancel_returns_only_when_a_detached_process_has_stopped(alice, server):
    ticks = workspace(server) / word()
    loop = f"while :; do echo >> {ticks.name}; sleep 0.01; done"
    task = await alice.start(script(bash(f"env -i setsid sh -c '{loop}' >/dev/null 2>&1 & sleep 605")))
    await eventually(ticks.exists)
    writers = running(server, loop)
    assert writers and state(await alice.cancel(task)) == "CANCELED"
    assert not alive(writers)


async def test_a_deadline_stops_the_command(server):
    task = await server.peer("alice", "hasty").send(script(bash("sleep 606")))
    assert state(task) == "FAILED" and "deadline" in reason(task)
    assert not running(server, "606")


@pytest.mark.thorough
async def test_a_crash_interrupts_only_that_runtimes_tasks(alice, server, model):
    bob, context, his, hers = server.peer("bob"), word(), word(), word()
    await completed(alice, "wake up")
    before = runtimes(server)
    await completed(bob, f"remember {context}", contextId=context)
    [pid] = runtimes(server) - before
    interrupted = await bob.start(script(once(say(hold(his)), then=say("again"))), contextId=context)
    spared = await alice.start(script(say(hold(hers), "fine")))
    await asyncio.gather(model.reached(his), model.reached(hers))
    os.kill(pid, signal.SIGKILL)
    assert answer(await bob.wait(interrupted)) == "again"
    model.release(hers)
    spared = await alice.wait(spared)
    assert answer(spared) == "fine" and "resumed" not in spared["metadata"]["dsh"]
    await completed(bob, follow_up := word(), contextId=context)
    assert f"remember {context}" in model.calls(follow_up)[0].text


@pytest.mark.thorough
async def test_cancel_kills_a_runtime_that_does_not_answer(server):
    bob = server.peer("bob")
    task = await bob.start(script(bash("kill -STOP $PPID; sleep 607")))
    stuck = await eventually(lambda: running(server, "607"))
    assert state(await bob.cancel(task)) == "CANCELED"
    assert not alive(stuck)


async def test_a_question_ends_the_run_and_the_answer_survives_a_restart(alice, server, model):
    options = [{"label": "east", "description": "Nearer"}, {"label": "west"}]
    asked = call("ask_user_question", {"questions": [{"id": "q", "question": "Which region?", "options": options}]})
    task = await alice.send((marker := word()) + script(asked, say("Going west.")))
    assert state(task) == "INPUT_REQUIRED"
    text, data = task["status"]["message"]["parts"]
    assert text["text"] == "Which region?\n- east: Nearer\n- west"
    assert data["data"]["questions"] == [
        {"id": "q", "question": "Which region?", "options": options, "multiSelect": False}
    ]
    assert len(model.calls(marker)) == 1

    await server.restart(kill=True)
    done = await completed(alice, [{"data": {"q": "west"}}], taskId=task["id"])
    assert (done["id"], answer(done)) == (task["id"], "Going west.")
    assert done["metadata"]["dsh"]["usage"]["inputTokens"] == 2 * INPUT_TOKENS
    request = model.calls(marker)[-1].text
    assert "Which region?" in request and "The answer to your question" in request and '{\\"q\\":\\"west\\"}' in request


async def test_each_task_that_waits_for_an_answer_keeps_its_own_usage(alice):
    context = word()
    ask = call("ask_user_question", {"questions": [{"id": "q", "question": "Which?"}]})
    for waiting in [await alice.send(script(ask, say("Done.")), contextId=context) for _ in range(2)]:
        task = await completed(alice, "That one.", taskId=waiting["id"])
        assert task["metadata"]["dsh"]["usage"]["inputTokens"] == 2 * INPUT_TOKENS


async def test_a_crash_resumes_the_running_task_and_then_runs_the_queued_one_once(alice, server, model):
    context, gate, queued_word = word(), word(), word()
    finished = await completed(alice, script(say("kept")), contextId=context)
    await shell(alice, "setsid sleep 608 >/dev/null 2>&1 &")
    resumed = await alice.start(script(once(say(hold(gate)), then=say("again"))), contextId=context)
    queued = await alice.start(queued_word + script(say("ran")), contextId=context)
    await model.reached(gate)
    processes, calls = runtimes(server) | running(server, "608"), len(model.requests)

    await server.restart(kill=True)
    assert answer(await alice.wait(queued)) == "ran"
    assert answer(await alice.get(resumed)) == "again"
    assert await alice.get(finished) == finished
    assert len(model.requests) == calls + 2 and "again" in model.calls(queued_word)[0].text
    assert not alive(processes)
