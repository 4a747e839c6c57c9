"""One peer sends all that it may. What becomes of its own requests, and of another peer's."""

import asyncio
import json

import pytest

from tests.support.model import hold, say, script
from tests.support.puppet import PUPPET, steps
from tests.support.server import Refused, Server, answer, eventually, message, state

pytestmark = pytest.mark.thorough("postgres")

DATA = {"data": [[]] * 100_000}  # 0.4 MB of text, and 10 MB as it is counted in a request
LOW_LIMITS = {"dsh_a2a.engine.access.MAX_HELD_BYTES": 48 << 20, "dsh_a2a.protocol.codec.MAX_TRANSLATED_VALUES": 300_000}


@pytest.fixture(scope="module")
async def server(on_store, model, tmp_path_factory):
    config = on_store({"agents": {"default": {"executor": PUPPET}, "dsh": {}}})
    async with Server(tmp_path_factory.mktemp("greedy"), config, env=model.env, timings=LOW_LIMITS) as running:
        yield running


async def outcome(sending):
    try:
        return state(await sending)
    except Refused as refusal:
        return refusal.status


async def test_another_peers_calls_overtake_a_backlog_and_its_dsh_task_keeps_its_runtime(server, alice, model, request):
    bob, name, order = server.peer("bob"), request.node.name, []
    running = await server.peer("bob", "dsh").start(script(say("be", hold(name), "gun")))
    await model.reached(name)
    calls = len(model.requests)

    async def send_large():
        order.append(await outcome(alice.send([{"text": steps()}, DATA], {"historyLength": 0})))

    backlog = asyncio.gather(*(send_large() for _ in range(30)))
    await eventually(lambda: order)
    assert answer(await bob.get(await bob.send(steps(["say", "hi"])))) == "hi"
    assert len(order) < 30
    await backlog
    assert "COMPLETED" in order and set(order) <= {"COMPLETED", 429}

    model.release(name)
    assert answer(await server.peer("bob", "dsh").wait(running)) == "begun"
    assert len(model.requests) == calls  # a task that was resumed would have asked again
    assert "lease" not in server.log


async def test_the_data_of_running_tasks_counts_and_a_body_past_the_limit_is_not_read(server, alice, gate):
    parts, tasks = [{"text": steps(["say", "up"], ["hold", gate])}, DATA], []
    for _ in range(2):
        tasks.append(task := await alice.start(parts))
        frames = await alice.subscribe(task)
        await frames.until(lambda seen: "artifactId" in json.dumps(seen))
        frames.close()
    assert await outcome(alice.start(parts)) == 429

    host, port = server.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    head = {"Host": host, "Content-Length": 10 << 20, "Expect": "100-continue", **alice.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in head.items())
    writer.write(f"POST /a2a/default HTTP/1.1\r\n{lines}\r\n".encode())
    assert (await reader.readline()).startswith(b"HTTP/1.1 429")
    writer.close()

    assert await outcome(server.peer("bob").send([{"text": steps()}, DATA])) == "COMPLETED"
    assert state(await alice.cancel(tasks.pop())) == "CANCELED"
    gate.touch()
    for task in tasks:
        await alice.wait(task)
    assert await outcome(alice.send(parts)) == "COMPLETED"


async def test_a_message_is_refused_if_its_run_would_not_fit_and_of_many_at_once_one_is_taken(alice, gate):
    parts = [{"text": steps(["hold", gate])}, {"text": "x" * (7 << 20)}]  # six bodies fit, but only one run
    sends = (alice.send(parts, {"returnImmediately": True, "historyLength": 0}) for _ in range(6))
    replies = await asyncio.gather(*sends, return_exceptions=True)
    tasks = [reply for reply in replies if not isinstance(reply, Refused)]
    assert tasks and await outcome(alice.start(parts)) == 429
    gate.touch()
    assert [state(await alice.wait(task)) for task in tasks] == ["COMPLETED"] * len(tasks)


async def test_large_data_reaches_dsh_unchanged_and_counts_only_as_text(server, model, request):
    bob, name = server.peer("bob", "dsh"), request.node.name
    parts = [{"text": script(say(hold(name), "read"))}, DATA | {"metadata": {"a": 1}}, {"data": None}]
    tasks = [await bob.start(parts) for _ in range(5)]  # parsed, only two would fit
    await model.reached(name)
    sent = model.calls(parts[0]["text"])[0].text
    assert f"[Data, as JSON]\\n[{','.join(['[]'] * 100_000)}]\\n[Data, as JSON]\\nnull" in sent
    model.release(name)
    assert [answer(await bob.wait(task)) for task in tasks] == ["read"] * 5


async def test_large_data_reaches_a_queued_run_a_follow_up_and_a_retry_unchanged(alice, gate):
    data = {"data": [{"n": number, "half": 0.5} for number in range(6000)]}
    ahead = await alice.start(steps(["hold", gate]))
    sent = message([{"text": steps(["mirror"], ["ask", "?"])}, data], contextId=ahead["contextId"], metadata={"a": [1]})
    queued = (await alice.call("SendMessage", message=sent, configuration={"returnImmediately": True}))["task"]
    gate.touch()
    asking = await alice.wait(queued, "INPUT_REQUIRED")
    assert asking["history"][0] == sent | {"taskId": queued["id"]}
    assert asking["artifacts"] == [{"artifactId": "mirror", "parts": [data], "metadata": {"a": [1]}}]

    ended = await alice.send([{"text": steps(["mirror"], ["tell", "history"])}, data, data], taskId=queued["id"])
    assert (ended["artifacts"][0]["parts"], answer(ended)) == ([data, data], "2")
    assert (await alice.call("SendMessage", message=sent))["task"] == ended


async def test_a_history_of_too_many_values_is_refused_only_where_it_would_have_to_be_translated(server, alice):
    task = {"id": ""}
    for _ in range(2):
        task = await alice.send([{"text": steps(["ask", "?"])}, DATA], {"historyLength": 0}, taskId=task["id"])
    assert len((await alice.get(task))["history"]) == 4

    url, headers = f"{alice.url}/v1/tasks/{task['id']}", alice.headers | {"A2A-Version": "0.3"}
    async with server.http.get(url, headers=headers) as reply:
        assert reply.status == 413 and "lower historyLength" in await reply.text()
    async with server.http.get(f"{url}?historyLength=1", headers=headers) as reply:
        assert reply.status == 200
