"""What an executor's updates become, and how a run ends."""

import asyncio
import base64
import json
import random

import pytest

from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, answer, eventually, folded, last_state, message, reason, state

CONFIG = {
    "agents": {
        "default": {"executor": PUPPET, "rateLimitPerMinute": 0},
        "echo": {"executor": "echo"},
        "hasty": {"executor": PUPPET, "taskTimeoutMs": 400, "maxOutputBytes": 1000},
        "impatient": {"executor": PUPPET, "inputTimeoutMs": 100, "approvalTimeoutMs": 600, "taskTimeoutMs": 500},
    }
}


async def test_echo_streams_word_by_word(server):
    frames = await (await server.peer("alice", "echo").stream(" one  two\n三")).rest()
    updates = [frame["artifactUpdate"] for frame in frames[1:-1]]
    assert [update["artifact"]["parts"] for update in updates] == [[{"text": t}] for t in (" ", "one  ", "two\n", "三")]
    assert [update.get("append", False) for update in updates] == [False, True, True, True]
    assert updates[-1]["lastChunk"]
    assert last_state(frames) == "COMPLETED"


async def test_a_restart_replaces_the_text(alice):
    stream = await alice.stream(steps(["say", "draft"], ["sleep", 0.02], ["restart"], ["say", "fin", "al"]))
    assert folded(await stream.rest()) == answer(await alice.get(stream.task)) == "final"
    assert answer(await alice.send(steps(["say", "draft"], ["restart"]))) == ""


async def test_progress_facts_and_a_closing_message(alice):
    script = steps(["progress", "Reading"], ["facts", {"a": 1}], ["facts", {"b": 2}], ["done", "Cut short."])
    stream = await alice.stream(script)
    statuses = [frame["statusUpdate"] for frame in await stream.rest() if "statusUpdate" in frame]
    assert [(state(status), reason(status)) for status in statuses] == [
        ("WORKING", "Reading"),
        ("COMPLETED", "Cut short."),
    ]
    assert (await alice.get(stream.task))["metadata"] == {"dsh": {"a": 1, "b": 2}}


@pytest.mark.parametrize(
    ("step", "ending", "words"),
    [
        (["fail", "No such branch."], "FAILED", "No such branch."),
        (["reject", "Not my job."], "REJECTED", "Not my job."),
        (["crash", "/srv/private/path"], "FAILED", "RuntimeError"),
        (["exit"], "FAILED", "SystemExit"),
        (["nonsense"], "FAILED", "not a valid update"),
        (["unsendable"], "FAILED", "cannot be sent as JSON"),
    ],
)
async def test_a_failure_keeps_the_text_so_far_and_gives_its_reason(alice, step, ending, words):
    task = await alice.send(steps(["say", "so far"], step))
    assert (state(task), answer(task)) == (ending, "so far")
    assert words in reason(task)
    assert "/srv/private" not in reason(task)


async def test_content_arrives_as_sent(server, alice):
    raw = base64.b64encode(random.Random(1).randbytes(999)).decode()
    data = '{"price":1.10,"big":123456789012345678901234567890,"pi":3.14159265358979323846,"snake_case":null}'
    parts = [
        {"text": steps(["mirror"])},
        {"text": "a\0\r\n<|b|>"},
        {"text": "c"},
        {"raw": raw, "filename": "图.bin"},
        {"data": "DATA"},
        {"data": None},
    ]
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(parts)}})
    headers = alice.headers | {"Content-Type": "application/json"}
    reply = await (await server.http.post(alice.url, data=body.replace('"DATA"', data), headers=headers)).text()
    assert reply.count(data) == 2  # in the history and in the artifact
    task = await alice.get(json.loads(reply)["result"]["task"])
    assert task["artifacts"][0]["parts"] == [*parts[1:4], {"data": json.loads(data)}, {"data": None}]


async def test_a_lone_surrogate_becomes_a_replacement_character(server, alice):
    assert answer(await server.peer("alice", "echo").send("in \ud83d \\ud83d 😀")) == "in \ufffd \\ud83d 😀"
    stream = await alice.stream(steps(["say", "out \ud83d"], ["ask", "\udc00?"]))
    assert folded(await stream.rest()) == "out \ufffd"
    assert reason((await alice.list(contextId=stream.task["contextId"]))["tasks"][0]) == "\ufffd?"


async def test_a_bare_message_answers_a_blocking_send_and_its_retry(alice):
    sent = message(steps(["reply", "pong"]))
    first, again = [await alice.call("SendMessage", message=sent) for _ in range(2)]
    assert first == again
    assert first["message"]["parts"] == [{"text": "pong"}]


async def test_a_question_holds_nothing_and_its_answer_resumes_the_task(alice):
    asked = await alice.send(steps(["artifact", "a", "first", False], ["ask", "Which?", {"options": ["x"]}]))
    assert state(asked) == "INPUT_REQUIRED"
    assert asked["status"]["message"]["parts"] == [{"text": "Which?"}, {"data": {"options": ["x"]}}]
    assert state(await alice.send(steps(), contextId=asked["contextId"])) == "COMPLETED"

    subscription = await alice.subscribe(asked)
    done = await alice.send(steps(["artifact", "a", "+second", True], ["tell", "history"]), taskId=asked["id"])
    assert (done["id"], state(done), answer(done)) == (asked["id"], "COMPLETED", "2")
    assert done["artifacts"][0]["parts"] == [{"text": "first+second"}]
    assert [entry["role"] for entry in done["history"]] == ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"]
    assert last_state(await subscription.rest()) == "COMPLETED"
    assert (await alice.get(done, historyLength=2))["history"] == done["history"][1:]
    assert "history" not in await alice.get(done, historyLength=0)


async def test_only_a_waiting_task_takes_a_message(alice, gate):
    running = await alice.start(steps(["hold", gate]))
    asked = await alice.send(steps(["ask", "?"]))
    cases = [
        ({"taskId": running["id"]}, -32004),
        ({"taskId": (await alice.send(steps()))["id"]}, -32004),
        ({"taskId": "missing"}, -32001),
        ({"taskId": asked["id"], "contextId": "another"}, -32602),
    ]
    for fields, code in cases:
        with pytest.raises(Refused) as refusal:
            await alice.send(steps(), **fields)
        assert refusal.value.code == code
    gate.touch()


async def test_an_unanswered_question_fails(server):
    peer = server.peer("alice", "impatient")
    task = await peer.wait(await peer.send(steps(["ask", "?"])))
    assert state(task) == "FAILED"
    assert "inputTimeoutMs" in reason(task)


async def test_an_unanswered_approval_means_no_and_is_not_running_time(server):
    stream = await server.peer("alice", "impatient").stream(steps(["approve", "bash", {"command": "private"}]))
    frames = await stream.rest()
    states = [state(frame["statusUpdate"]) for frame in frames if "statusUpdate" in frame]
    assert states == ["AUTH_REQUIRED", "WORKING", "COMPLETED"]
    assert folded(frames) == "approved=False "
    assert "private" not in json.dumps(frames[1:])


async def test_the_deadline_stops_the_work_and_counts_running_time_only(server, trace):
    peer = server.peer("alice", "hasty")
    slow = await peer.start(steps(["on-exit", trace, "stopped"], ["sleep", 60]))
    behind = await peer.send(steps(["say", "ran"]), contextId=slow["contextId"])
    slow = await peer.get(slow)
    assert (state(slow), marks(trace)) == ("FAILED", ["stopped"])
    assert "taskTimeoutMs" in reason(slow)
    assert (state(behind), answer(behind)) == ("COMPLETED", "ran")


async def test_output_is_bounded(server):
    task = await server.peer("alice", "hasty").send(steps(["flood", 300, 10**9]))
    assert (state(task), len(answer(task))) == ("FAILED", 900)
    assert "maxOutputBytes" in reason(task)


async def test_a_context_runs_in_order_and_remembers(alice, gate, trace):
    first = await alice.start(steps(["hold", gate], ["remember", "word", "heron"], ["mark", trace, 0]))
    context = {"contextId": first["contextId"]}
    queued = [await alice.start(steps(["mark", trace, n], ["tell", "memory"]), **context) for n in range(1, 6)]
    assert {state(task) for task in queued} == {"SUBMITTED"}
    assert state(await alice.send(steps())) == "COMPLETED"  # another context is not held up
    assert state(await alice.cancel(queued[1])) == "CANCELED"
    gate.touch()
    assert json.loads(answer(await alice.wait(queued[-1]))) == {"word": "heron"}
    assert marks(trace) == ["0", "1", "3", "4", "5"]


async def test_canceled_means_that_the_work_has_stopped(alice, trace):
    task = await alice.start(steps(["on-exit", trace, "cleaned"], ["mark", trace, "began"], ["sleep", 60]))
    await eventually(lambda: marks(trace))
    assert state(await alice.cancel(task)) == "CANCELED"
    assert marks(trace) == ["began", "cleaned"]
    assert state(await alice.cancel(task)) == "CANCELED"


async def test_an_executor_cannot_ignore_a_cancel(alice, trace):
    stream = await alice.stream(steps(["say", "a"], ["stubborn", 60], ["mark", trace, "went-on"]))
    await stream.until(folded)
    task = await alice.cancel(stream.task)
    assert (state(task), answer(task), marks(trace)) == ("CANCELED", "a", [])


async def test_a_cancel_that_races_with_completion_has_one_outcome(alice):
    noise = random.Random(7)

    async def race(duration):
        stream = await alice.stream(steps(["sleep", duration], ["say", "done"]))
        try:
            outcome = state(await alice.cancel(stream.task))
        except Refused as refusal:
            assert refusal.code == -32002
            outcome = "COMPLETED"
        assert last_state(await stream.rest()) == state(await alice.get(stream.task)) == outcome
        return outcome

    # Each round moves the work's length toward the moment when the cancel arrives.
    outcomes, duration = [], 0.01
    for _ in range(25):
        latest = await asyncio.gather(*(race(duration * noise.uniform(0, 2)) for _ in range(8)))
        duration *= 0.6 if latest.count("CANCELED") > 4 else 1.6
        outcomes += latest
    assert set(outcomes) == {"CANCELED", "COMPLETED"}


async def test_a_file_is_a_snapshot_that_only_its_peer_can_fetch(server, alice, tmp_path):
    content = random.Random(2).randbytes(3_000_000)
    source = tmp_path / "source"
    source.write_bytes(content)
    task = await alice.send(steps(["file", "../图表.pdf", source], ["text-file", "a.tar.gz", "small"]))
    source.write_bytes(b"changed")
    [large], [small] = (artifact["parts"] for artifact in task["artifacts"])
    assert small == {"raw": "c21hbGw=", "filename": "a.tar.gz", "mediaType": "application/gzip"}
    assert (large["filename"], large["mediaType"]) == ("图表.pdf", "application/pdf")
    assert await (await server.http.get(large["url"], headers=alice.headers)).read() == content
    assert (await server.http.get(large["url"], headers=server.peer("bob").headers)).status == 404
    assert (await server.http.get(large["url"])).status == 401
