"""Streams, subscriptions and lists."""

import asyncio
import json
import random

import pytest

from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, answer, eventually, folded, last_state, message, state

CONFIG = {
    "heartbeatMs": 200,
    "agents": {name: {"executor": PUPPET, "rateLimitPerMinute": 0} for name in ("default", "listed", "bulky")},
}
TIMINGS = {"dsh_a2a.fairness.TRANSFER_SECONDS": 0.01}


def numbers(first, last):
    return "".join(f"{number} " for number in range(first, last + 1))


async def test_a_disconnect_is_not_a_cancel(alice, gate, trace):
    stream = await alice.stream(steps(["mark", trace, "ran"], ["say", "a"], ["hold", gate], ["say", "b"]))
    stream.close()
    await alice.get(stream.task)
    gate.touch()
    task = await alice.wait(stream.task)
    assert (state(task), answer(task), marks(trace)) == ("COMPLETED", "ab", ["ran"])


async def test_subscribers_that_come_and_go_get_each_chunk_once(alice, gate):
    steady = await alice.stream(steps(["count", 1, 150, 0.001], ["hold", gate], ["count", 151, 200, 0]))
    joined = []
    for upto in (10, 30, 60, 90, 150):
        await steady.until(lambda seen, upto=upto: f" {upto} " in folded(seen))
        (await alice.subscribe(steady.task)).close()
        joined.append(await alice.subscribe(steady.task))
    gate.touch()
    for stream in (steady, *joined):
        frames = await stream.rest()
        assert folded(frames) == numbers(1, 200)
        assert all(frame["artifactUpdate"].get("append") for frame in frames[2:-1])
        assert last_state(frames) == "COMPLETED"


async def test_a_quiet_stream_gets_keep_alive_comments(alice, gate):
    stream = await alice.stream(steps(["hold", gate]))
    lines = [await stream.response.content.readline() for _ in range(5)]
    gate.touch()
    assert [line[:1] for line in lines] == [b"\n", b":", b"\n", b":", b"\n"]


async def test_a_running_task_is_read_whole_however_many_chunks_it_has(alice, gate):
    stream = await alice.stream(steps(["count", 1, 20_000, 0], ["say", "."], ["hold", gate]))
    while not (text := answer(await alice.get(stream.task))).endswith("."):
        assert numbers(1, 20_000).startswith(text)
    late = await alice.subscribe(stream.task)
    gate.touch()
    assert text == folded(await stream.rest()) == folded(await late.rest()) == numbers(1, 20_000) + "."
    assert max(map(len, stream.lines + late.lines)) < 64 << 10


async def test_a_long_answer_is_cut_into_small_frames(alice):
    stream = await alice.stream(steps(["flood", 2_500_000, 1]))
    assert folded(await stream.rest()) == "x" * 2_500_000
    assert max(map(len, stream.lines)) < 64 << 10
    assert len((await alice.get(stream.task))["artifacts"][0]["parts"]) == 1


@pytest.mark.thorough("postgres")
async def test_a_stalled_reader_holds_up_nobody_and_misses_nothing(alice):
    stalled = await alice.stream(steps(["flood", 10_000, 2000]))

    async def has_ended():
        return (await alice.list(contextId=stalled.task["contextId"], status="TASK_STATE_COMPLETED"))["tasks"]

    await eventually(has_ended)
    frames = await stalled.rest()
    assert folded(frames) == "x" * 20_000_000
    assert all(frame["artifactUpdate"].get("append") for frame in frames[2:-1])


async def test_a_retried_stream_joins_the_task(alice, gate):
    sent = message(steps(["say", "a"], ["hold", gate], ["say", "b"]))
    first = await alice.call("SendStreamingMessage", message=sent)
    second = await alice.call("SendStreamingMessage", message=sent)
    gate.touch()
    assert folded(await first.rest()) == folded(await second.rest()) == "ab"
    [only] = await (await alice.call("SendStreamingMessage", message=sent)).rest()
    assert (only["task"]["id"], state(only["task"])) == (first.task["id"], "COMPLETED")


async def test_lists_agree_with_a_plain_filter_and_sort(server):
    peer, noise = server.peer("alice", "listed"), random.Random(3)
    endings = [["say", "ok"], ["fail", "no"], ["ask", "?"], ["reject", "no"]]
    sends = [peer.send(steps(noise.choice(endings)), contextId=noise.choice("abc")) for _ in range(60)]
    tasks = [task for start in range(0, 60, 20) for task in await asyncio.gather(*sends[start : start + 20])]
    await server.peer("bob", "listed").send(steps(), contextId="a")
    for _ in range(25):
        context, status = noise.choice([None, "a", "b", "none"]), noise.choice([None, None, "COMPLETED", "FAILED"])
        since = noise.choice([None, noise.choice(tasks)["status"]["timestamp"]])
        wanted = [
            task
            for task in tasks
            if context in (None, task["contextId"])
            and status in (None, state(task))
            and task["status"]["timestamp"] >= (since or "")
        ]
        filters = {"contextId": context, "status": status and f"TASK_STATE_{status}", "statusTimestampAfter": since}
        found, token, size = [], "", noise.choice([1, 7, 100])
        while True:
            page = await peer.list(**filters, pageSize=size, pageToken=token, includeArtifacts=True)
            assert (page["totalSize"], page["pageSize"]) == (len(wanted), size)
            found += page["tasks"]
            if not (token := page["nextPageToken"]):
                break
            assert len(page["tasks"]) == size
        stamps = [task["status"]["timestamp"] for task in found]
        assert stamps == sorted(stamps, reverse=True)
        assert sorted(found, key=lambda task: task["id"]) == sorted(wanted, key=lambda task: task["id"])
    assert not any("artifacts" in task or "history" in task for task in (await peer.list(historyLength=0))["tasks"])


@pytest.mark.thorough("postgres")
async def test_a_page_of_large_tasks_ends_early(server):
    peer = server.peer("alice", "bulky")
    for _ in range(3):
        await peer.send([{"text": steps(["flood", 50_000, 1])}, {"text": "y" * 9_000_000}], {"historyLength": 0})
    first = await peer.list(includeArtifacts=True)
    second = await peer.list(includeArtifacts=True, pageToken=first["nextPageToken"])
    assert [len(page["tasks"]) for page in (first, second)] == [2, 1]
    for task in first["tasks"] + second["tasks"]:
        assert (len(answer(task)), len(task["history"][0]["parts"][1]["text"])) == (50_000, 9_000_000)
    assert len(json.dumps(await peer.list(historyLength=0))) < 2000


async def test_peers_that_choose_one_context_id_stay_apart(server, alice):
    await alice.send(steps(["remember", "word", "heron"]), contextId="上下文-1")
    task = await server.peer("bob").send(steps(["tell", "memory"]), contextId="上下文-1")
    assert (task["contextId"], answer(task)) == ("上下文-1", "{}")
    with pytest.raises(Refused, match="Task not found"):
        await alice.get(task)


@pytest.mark.thorough("postgres")
async def test_unread_replies_are_bounded(server):
    peer = server.peer("bob", "bulky")
    task = await peer.send(steps(["flood", 1_000_000, 60]), {"returnImmediately": True})
    await eventually(lambda: task["id"] in server.log)
    call = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": task["id"]}}
    unread = [await server.http.post(peer.url, json=call, headers=peer.headers) for _ in range(5)]
    assert [response.status for response in unread] == [200, 200, 200, 200, 429]
    for response in unread:
        response.close()
