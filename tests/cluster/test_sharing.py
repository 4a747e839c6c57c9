"""Any replica takes any request, and what one has stored or counted holds on all of them."""

import asyncio

import pytest

from tests.cluster.support import replicas
from tests.dsh.support import admin
from tests.support import postgres
from tests.support.puppet import PUPPET, marks, steps
from tests.support.receiver import Receiver
from tests.support.server import Refused, Server, answer, eventually, folded, last_state, reason, state

AGENTS = {
    "default": {"executor": PUPPET, "rateLimitPerMinute": 0, "push": {"allowHosts": ["127.0.0.1"], "retryDelayMs": 10}},
    "rated": {"executor": "echo", "rateLimitPerMinute": 5},
    "narrow": {"executor": PUPPET, "maxConcurrentTasks": 2},
    "listed": {"executor": "echo"},
}


@pytest.fixture(scope="module")
async def servers(tmp_path_factory):
    config = {"agents": AGENTS, "store": postgres.fresh_database(), "publicUrl": "https://agents.example.com"}
    async with replicas(tmp_path_factory.mktemp("cluster"), config, 3) as running:
        yield running


@pytest.fixture
def alices(servers):
    return [server.peer() for server in servers]


def counted(last):
    return "".join(f"{number} " for number in range(1, last + 1))


async def outcomes(calls):
    """The reason for each refusal, or "ok"."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(result, dict | Refused) for result in results), results
    return sorted(result.reason if isinstance(result, Refused) else "ok" for result in results)


async def test_sent_on_one_streamed_from_another_and_answered_on_a_third(alices, tmp_path):
    a, b, c = alices
    task = await a.start(steps(["count", 1, 20, 0], ["hold", tmp_path / "go"], ["count", 21, 300, 0], ["ask", "More?"]))
    frames = await b.subscribe(task)
    (tmp_path / "go").touch()
    assert folded(await frames.until("INPUT_REQUIRED")) == counted(300)
    done = await c.send(steps(["count", 301, 400, 0]), taskId=task["id"])
    assert state(done) == "COMPLETED"
    assert last_state(await frames.rest()) == "COMPLETED"
    assert folded(frames.seen) == answer(done)
    assert answer(done).endswith("399 400 ")


@pytest.mark.parametrize(("action", "allowed"), [("approve", True), ("deny", False)])
async def test_an_approval_is_decided_on_a_third(servers, alices, action, allowed):
    task = await alices[0].start(steps(["approve", "bash", {"command": "ls"}]))
    frames = await alices[1].subscribe(task)
    await frames.until("AUTH_REQUIRED")
    assert (await admin(servers[2], f"tasks/{task['id']}/{action}", {}))["tool"] == "bash"
    assert folded(await frames.rest()) == f"approved={allowed} "


async def test_a_cancel_on_a_third_returns_once_the_work_has_stopped(alices, tmp_path):
    a, b, c = alices
    task = await a.start(steps(["on-exit", tmp_path / "trace", "stopped"], ["say", "x"], ["hold", tmp_path / "never"]))
    frames = await b.subscribe(task)
    await frames.until(folded)
    assert state(await c.cancel(task)) == "CANCELED"
    assert marks(tmp_path / "trace") == ["stopped"]
    assert last_state(await frames.rest()) == "CANCELED"


async def test_no_replica_resumes_a_task_from_an_old_copy(alices):
    a, b, _ = alices
    task = await a.send(steps(["artifact", "one", "1", False], ["ask", "Second?"]))
    await b.send(steps(["artifact", "two", "2", False], ["ask", "Third?"]), taskId=task["id"])
    await a.send(steps(["artifact", "three", "3", False]), taskId=task["id"])
    for alice in alices:
        found = await alice.get(task)
        assert state(found) == "COMPLETED"
        assert [artifact["artifactId"] for artifact in found["artifacts"]] == ["one", "two", "three"]
        assert [line["role"][5:] for line in found["history"]] == ["USER", "AGENT", "USER", "AGENT", "USER"]


async def test_a_second_server_on_sqlite_refuses_to_start(tmp_path):
    async with Server(tmp_path, {"agents": {"default": {"executor": "echo"}}}):
        with pytest.raises(RuntimeError, match=r"Another dsh-a2a server is using .* PostgreSQL"):
            await Server(tmp_path).start()


async def test_only_one_of_several_answers_is_taken(alices, tmp_path):
    task = await alices[0].send(steps(["ask", "Which?"]))
    script = steps(["mark", tmp_path / "trace", "ran"])
    assert (await outcomes(alice.send(script, taskId=task["id"]) for alice in alices * 2)).count("ok") == 1
    assert marks(tmp_path / "trace") == ["ran"]


async def test_a_context_runs_one_task_at_a_time_in_order(alices, tmp_path):
    trace, tasks = tmp_path / "trace", []
    for n, alice in enumerate(alices * 4):
        script = steps(
            ["mark", trace, f"in{n}"], ["hold", tmp_path / "go"], ["sleep", 0.01], ["mark", trace, f"out{n}"]
        )
        tasks.append(await alice.start(script, contextId="in-order"))
    assert state(await alices[1].cancel(tasks[5])) == "CANCELED"
    (tmp_path / "go").touch()
    await alices[2].wait(tasks[-1])
    assert marks(trace) == [f"{edge}{n}" for n in range(12) if n != 5 for edge in ("in", "out")]


async def test_a_message_sent_to_every_replica_at_once_runs_once(alices, tmp_path):
    for n in range(20):
        script = steps(["mark", tmp_path / "trace", n], ["say", "once"])
        tasks = await asyncio.gather(*(alice.send(script, messageId=f"same-{n}") for alice in alices * 2))
        assert len({task["id"] for task in tasks}) == 1
        assert {answer(task) for task in tasks} == {"once"}
    assert marks(tmp_path / "trace") == [str(n) for n in range(20)]


async def test_the_rate_limit_is_one_for_all_replicas(servers):
    results = await outcomes(server.peer("alice", "rated").send("hello") for server in servers * 4)
    assert results == ["RATE_LIMITED"] * 7 + ["ok"] * 5


async def test_reads_on_one_replica_count_on_another(servers):
    a, b, _ = (server.peer("bob", "rated") for server in servers)
    assert await outcomes(a.list() for _ in range(50)) == ["ok"] * 50
    for _ in range(40):  # fewer than it would allow by itself
        if await outcomes([b.list()]) == ["RATE_LIMITED"]:
            return
        await asyncio.sleep(0.25)
    pytest.fail("the reads were not shared")


async def test_the_limit_on_open_tasks_is_one_for_all_replicas(servers, tmp_path):
    script = steps(["hold", tmp_path / "go"])
    results = await outcomes(server.peer("alice", "narrow").start(script) for server in servers * 3)
    (tmp_path / "go").touch()
    assert results == ["TOO_MANY_TASKS"] * 7 + ["ok"] * 2


async def test_a_webhook_gets_each_event_once_and_in_order(alices, tmp_path):
    a, b, _ = alices
    async with Receiver() as receiver:
        receiver.scripts["hook"] = [500, 200, 500, 200]
        task = await a.start(steps(["hold", tmp_path / "go"], *(["progress", str(n)] for n in range(10)), ["say", "x"]))
        await b.call("CreateTaskPushNotificationConfig", taskId=task["id"], url=receiver.url("hook"))
        frames = await b.subscribe(task)
        (tmp_path / "go").touch()
        streamed = (await frames.rest())[1:]
        await receiver.until(lambda: streamed[-1] in receiver.accepted("hook"))
        posted = receiver.accepted("hook")
    assert [frame for frame in posted if "statusUpdate" in frame] == [f for f in streamed if "statusUpdate" in f]
    assert folded(posted) == "x"


async def test_a_page_token_is_good_on_every_replica(servers):
    peers = [server.peer("alice", "listed") for server in servers]
    sent = await asyncio.gather(*(peer.send("hello") for peer in peers * 4))
    listed, token = [], ""
    for peer in peers:
        page = await peer.list(pageSize=4, pageToken=token)
        listed, token = listed + page["tasks"], page["nextPageToken"]
        assert page["totalSize"] == 12
    assert not token
    assert sorted(task["id"] for task in listed) == sorted(task["id"] for task in sent)


async def test_every_replica_signs_with_the_same_keys(servers):
    async def key_ids(server):
        async with server.http.get(f"{server.url}/a2a/default/.well-known/jwks.json") as response:
            return [key["kid"] for key in (await response.json(content_type=None))["keys"]]

    [first], *others = await asyncio.gather(*map(key_ids, servers))
    assert others == [[first], [first]]
    second = (await admin(servers[1], "keys/rotate", {}))["keyId"]

    async def has_both(server):
        return await key_ids(server) == [second, first]

    for server in servers:
        await eventually(lambda server=server: has_both(server))


async def test_the_admin_views_show_every_replica(servers, alices):
    cursor = (await admin(servers[2], "changes"))["cursor"]
    change = asyncio.create_task(admin(servers[2], f"changes?cursor={cursor}"))
    task = await alices[0].send(steps(["fail", "on purpose"]), contextId="viewed")
    assert (await change)["cursor"] != cursor
    for server in servers:
        status = await admin(server, "status")
        assert sorted(replica["current"] for replica in status["replicas"]) == [False, False, True]
        assert (await admin(server, f"tasks/{task['id']}"))["cause"] == reason(task) == "on purpose"
        assert [row["id"] for row in (await admin(server, "tasks?context=viewed"))["tasks"]] == [task["id"]]
        assert (await admin(server, "context?id=viewed"))["lastTask"] == task["id"]
        assert (await admin(server, "overview"))["total"]["failed"] == 1
        for path in ("usage", "audit?action=key", "contexts", "peers", "agents", "tasks?push=failing"):
            await admin(server, path)
