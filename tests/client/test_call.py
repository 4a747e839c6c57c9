import asyncio
import gzip
import json
import random

import pytest
from aiohttp import web

from dsh_a2a.client import BadReply, Client, NoAnswer, Refused, Unreachable, operations, user_message
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.types import TaskState
from tests.support.remote import Gate, MockRemote, said

LONG = "The answer is long enough that it cannot repeat by chance."


async def ask(remote, **options):
    async with await Client.connect(remote.url, **options) as client:
        return await client.send("go").finish()


async def in_both(turn):
    await turn.begin()
    await turn.chunk("42")
    await turn.status("COMPLETED", "42\n")


async def in_the_status(turn):
    await turn.begin()
    await turn.status("WORKING", "Thinking.")
    await turn.status("COMPLETED", "42")


async def as_a_message(turn):
    await turn.reply("42")


async def as_deltas_then_whole(turn):
    await turn.begin()
    await turn.chunk("4")
    await turn.chunk("2", append=True)
    await turn.chunk("42")
    await turn.status("COMPLETED")


async def as_equal_deltas(turn):
    await turn.begin()
    await turn.chunk("66")
    await turn.chunk("66", append=True)
    await turn.status("COMPLETED")


async def in_the_history(turn):
    await turn.begin()
    turn.task["history"].append(said("42"))
    await turn.status("COMPLETED")


async def as_growing_statuses(turn):
    await turn.begin()
    for text in ("4", "42"):
        turn.task["history"].append(said(text))
        await turn.status("WORKING", text)
    await turn.status("COMPLETED")


async def in_two_artifacts_and_quoted(turn):
    await turn.begin()
    await turn.chunk(LONG, artifact="draft")
    await turn.chunk(LONG, artifact="final")
    await turn.status("COMPLETED", f"Result: {LONG}")


async def in_paragraphs(turn):
    await turn.reply([{"text": "One."}, {"text": "Two"}, {"text": " more."}])


async def with_a_remark(turn):
    await turn.begin()
    await turn.chunk("4")
    await turn.status("COMPLETED", "Checked 42 rows.")


async def after_a_wait(turn):
    await turn.begin()
    await turn.status("SUBMITTED", "Waiting for capacity.")
    await turn.status("COMPLETED")


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(
    ("behave", "expected"),
    [
        *((each, "42") for each in (in_both, in_the_status, as_a_message, as_deltas_then_whole)),
        (in_the_history, "42"),
        (as_growing_statuses, "42"),
        (as_equal_deltas, "6666"),
        (in_two_artifacts_and_quoted, f"Result: {LONG}"),
        (in_paragraphs, "One.\nTwo more."),
        (with_a_remark, "4\n\nChecked 42 rows."),
    ],
)
async def test_the_answer_comes_once_wherever_it_was_put(behave, expected, streaming):
    async with MockRemote(behave, streaming=streaming) as remote:
        call = await ask(remote)
    assert (call.state, call.text) == (TaskState.COMPLETED, expected)


async def with_blanks(turn):
    await turn.answer(" \n")


async def with_reasoning_alone(turn):
    await turn.answer([{"text": "Hmm.", "metadata": {"adk_thought": True}}])


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("behave", [after_a_wait, with_blanks, with_reasoning_alone])
async def test_an_empty_answer_is_no_success(behave, streaming):
    async with MockRemote(behave, streaming=streaming) as remote, await Client.connect(remote.url) as client:
        call = client.send("go")
        with pytest.raises(NoAnswer, match="gave no answer"):
            await call.finish()
    assert (call.state, call.text) == (TaskState.COMPLETED, "")


@pytest.mark.parametrize("rudely", [False, True])
@pytest.mark.parametrize("subscribes", [True, False])
async def test_a_cut_stream_is_picked_up_and_the_work_is_not_sent_again(rudely, subscribes):
    async def behave(turn):
        await turn.begin()
        await turn.chunk("one ")
        turn.cut(rudely=rudely)
        await turn.chunk("two ", append=True)
        await remote.called("SubscribeToTask")
        await turn.chunk("three", append=True)
        await turn.status("COMPLETED")

    async with MockRemote(behave, subscribes=subscribes) as remote:
        call = await ask(remote)
    assert (call.state, call.text, len(remote.sends)) == (TaskState.COMPLETED, "one two three", 1)


async def test_a_stream_that_falls_silent_is_taken_for_cut(monkeypatch):
    async def behave(turn):
        await turn.begin()
        await remote.called("GetTask")
        await turn.answer("late")

    monkeypatch.setattr(operations, "_SILENCE_S", 0.1)
    async with MockRemote(behave) as remote:
        assert (await ask(remote)).text == "late" and len(remote.sends) == 1


async def test_cuts_at_random_lose_and_repeat_nothing():
    async def behave(turn):
        rng = random.Random(turn.text)
        await turn.begin()
        for number in range(40):
            await turn.chunk(f"{number} ", append=number > 0)
            if rng.random() < 0.1:
                turn.cut(rudely=rng.random() < 0.5)
            await asyncio.sleep(rng.random() / 100)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote, await Client.connect(remote.url) as client:
        calls = await asyncio.gather(*(client.send(str(seed)).finish() for seed in range(20)))
    assert {call.text for call in calls} == {"".join(f"{number} " for number in range(40))}
    assert len(remote.sends) == 20 and remote.calls("SubscribeToTask")


async def test_a_remote_may_restart_but_not_stay_away():
    gate = Gate()
    async with MockRemote(gate) as remote, await Client.connect(remote.url) as client:
        patient, hasty = client.send("a"), client.send("b")
        hasty.patience = 0.1
        waits = [asyncio.create_task(call.finish()) for call in (patient, hasty)]
        await patient.acknowledged.wait()
        await hasty.acknowledged.wait()
        await remote.stop()
        with pytest.raises(Unreachable):
            await waits[1]
        gate.open.set()
        await remote.start()
        assert (await waits[0]).text == "done: a"
    assert hasty.task_id in remote.tasks and len(remote.sends) == 2


@pytest.mark.parametrize("rudely", [False, True])
async def test_a_cut_before_the_first_frame_is_an_error_and_no_second_send(rudely):
    async def behave(turn):
        turn.cut(rudely=rudely)

    async with MockRemote(behave) as remote:
        with pytest.raises(Unreachable, match="may have started"):
            await ask(remote)
    assert len(remote.sends) == 1


async def test_keep_alives_odd_framing_big_lines_and_lone_surrogates():
    big = "é" * (1 << 20)

    async def behave(turn):
        await turn.raw(
            b": hello\n\n\n\ndata:\n\nevent: ping\ndata: ping\n\nevent: ping\ndata: {}\n\nid: 3\nretry: 1\n\n"
        )
        await turn.begin()
        artifact = {"artifactId": "a", "parts": [{"text": "\u2028\ud83d"}]}
        spread = json.dumps(
            {"result": {"artifact_update": {"task_id": turn.task["id"], "artifact": artifact}}}, indent=1
        )
        await turn.raw("".join(f"data: {line}\r\n" for line in spread.split("\n")).encode() + b"\r\n")
        await turn.chunk(big, append=True)
        await turn.raw(b"data: [DONE]\n\n")
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote:
        assert (await ask(remote)).text == "\u2028\ufffd" + big
    assert not remote.calls("GetTask")


async def test_a_follow_up_is_not_ended_by_the_old_question():
    async def behave(turn):
        if turn.is_answer:
            await turn.frame(task=turn.task)
            await turn.chunk(turn.text)
            await turn.status("COMPLETED")
        else:
            await turn.begin()
            await turn.status("INPUT_REQUIRED", "Where?")

    for streaming in (True, False):
        async with MockRemote(behave, streaming=streaming) as remote, await Client.connect(remote.url) as client:
            asked = await client.send("go").finish()
            assert (asked.state, asked.text) == (TaskState.INPUT_REQUIRED, "Where?")
            done = await client.send(user_message("west", task_id=asked.task_id)).finish()
            assert (done.state, done.text) == (TaskState.COMPLETED, "west")


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_reply_is_limited_however_it_is_cut_up(streaming):
    async def behave(turn):
        await turn.begin()
        for _ in range(30):
            await turn.chunk("x" * 1000, append=turn.text == "go")
        await turn.status("COMPLETED")

    async with MockRemote(behave, streaming=streaming) as remote:
        with pytest.raises(BadReply, match="limit of 10,000"):
            await ask(remote, max_reply_bytes=10_000)
        async with await Client.connect(remote.url, max_reply_bytes=10_000) as client:
            assert (await client.send("replace").finish()).text == "x" * 1000


async def test_a_status_that_repeats_the_text_so_far_is_not_held_against_the_limit():
    async def behave(turn):
        await turn.begin()
        for length in range(100, 3001, 100):
            await turn.status("WORKING", "x" * length)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote:
        assert (await ask(remote, max_reply_bytes=10_000)).text == "x" * 3000


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ({"text": "<html>"}, BadReply, "not valid A2A"),
        ({"text": '{"result": {}}'}, BadReply, "neither a task nor a message"),
        ({"text": "{}"}, BadReply, "neither a result nor an error"),
        ({"text": "[" * 5000}, BadReply, "not valid A2A"),
        ({"body": gzip.compress(b" " * (4 << 20)), "headers": {"Content-Encoding": "gzip"}}, BadReply, "limit"),
        ({"text": '{"error": "nope"}'}, Refused, "nope"),
        (
            {"text": '{"error": {"code": -32005, "message": "No PDFs."}}'},
            Refused,
            "CONTENT_TYPE_NOT_SUPPORTED: No PDFs",
        ),
        ({"text": "<html>", "status": 502}, Refused, "HTTP 502.*may have acted"),
        ({"status": 302, "headers": {"Location": "/rpc"}}, Refused, "HTTP 302"),
    ],
)
async def test_a_bad_reply_is_a_clear_error(reply, error, words):
    async def page(request):
        return web.Response(**reply)

    async with MockRemote(streaming=False) as remote:
        remote.pages["/rpc"] = page
        with pytest.raises(error, match=words):
            await ask(remote, max_reply_bytes=1 << 20)
    assert len(remote.sends) == 1


async def test_cancel_tells_the_state_that_the_task_ended_in():
    gate = Gate()
    async with MockRemote(gate) as remote, await Client.connect(remote.url) as client:
        call = client.send("go")
        waiting = asyncio.create_task(call.finish())
        await call.acknowledged.wait()
        assert await call.cancel() is await call.cancel() is (await waiting).state is TaskState.CANCELED
        gate.open.set()
        assert await (await client.send("go").finish()).cancel() is TaskState.COMPLETED
        with pytest.raises(Refused) as refusal:
            await client.follow("missing").finish()
        assert refusal.value.fault is Fault.TASK_NOT_FOUND
    assert {each.headers["A2A-Version"] for each in remote.seen} == {"1.0"}


async def test_progress_is_not_the_answer_when_the_stored_task_has_one():
    async def behave(turn):
        await turn.begin()
        await turn.status("WORKING", "Thinking.")
        turn.task["artifacts"].append({"artifactId": "a", "parts": [{"text": "42"}]})
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote:
        assert (await ask(remote)).text == "42"


async def test_a_store_that_lags_behind_its_stream_does_not_undo_the_end():
    async def behave(turn):
        await turn.begin()
        await turn.status("WORKING", "42")
        await turn.frame(statusUpdate={"taskId": turn.task["id"], "status": {"state": "TASK_STATE_COMPLETED"}})
        turn.cut()

    async with MockRemote(behave) as remote:
        assert (await ask(remote)).state is TaskState.COMPLETED and remote.calls("GetTask")


async def test_a_task_may_hold_more_values_than_a_request():
    async def behave(turn):
        turn.task["artifacts"].append({"artifactId": "a", "parts": [{"text": "x"}] * 130_000})
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote:
        assert (await ask(remote)).text == "x" * 130_000
