"""Tasks, contexts and figures, through a real server on each database."""

import asyncio
import json

import pytest

from tests.admin.support import Api, Denied, run
from tests.support import postgres
from tests.support.puppet import PUPPET, steps
from tests.support.server import Server, eventually, folded, last_state, state

AGENTS = {
    "default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"], "retryDelayMs": 60_000}},
    "listed": {"executor": PUPPET},
    "closed": {"executor": "echo", "trustedPeers": [], "card": {"extensions": [{"uri": "urn:x", "required": True}]}},
}
FOREVER = steps(["sleep", 600])


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
async def server(request, tmp_path_factory):
    store = {"store": postgres.fresh_database()} if request.param == "postgres" else {}
    async with Server(tmp_path_factory.mktemp("tasks"), {"agents": AGENTS} | store) as running:
        yield running


async def test_tasks_are_filtered_paged_and_charted(server, api):
    alice, bob = server.peer("alice", "listed"), server.peer("bob", "listed")
    done = [await alice.send(steps(["say", "x"]), contextId="shared") for _ in range(4)]
    failed = await bob.send(steps(["sleep", 0.02], ["fail", "no luck"]))

    async def ids(**filters):
        return [task["id"] for task in (await api.get("tasks", agent="listed", **filters))["tasks"]]

    newest_first = [task["id"] for task in (failed, *done[::-1])]
    assert await ids() == newest_first
    assert await ids(peer="bob") == await ids(state="failed,TASK_STATE_REJECTED") == [failed["id"]]
    assert await ids(since=failed["status"]["timestamp"]) == [failed["id"]]
    assert await ids(context="shared") == await ids(until=done[-1]["status"]["timestamp"]) == newest_first[1:]
    assert await ids(context="shared", state="failed") == await ids(peer="nobody") == []

    seen, cursor = [], ""
    while cursor is not None:
        page = await api.get("tasks", agent="listed", limit=2, cursor=cursor)
        seen, cursor = seen + [task["id"] for task in page["tasks"]], page["next"]
        assert page["total"] == 5
    assert seen == newest_first

    first = await api.get("contexts", agent="listed", limit=1)
    second = await api.get("contexts", agent="listed", limit=1, cursor=first["next"])
    assert [each["id"] for each in first["contexts"] + second["contexts"]] == [failed["contextId"], "shared"]
    assert second["next"] is None and second["contexts"][0]["lastTask"] == done[-1]["id"]

    overview = await api.get("overview", hours=1, agent="listed")
    total = overview["total"]
    assert (total["tasks"], total["completed"], total["failed"]) == (5, 4, 1) and total["p95Ms"] >= 20
    assert len(overview["buckets"]) == 61 and sum(bucket["tasks"] for bucket in overview["buckets"]) == 5
    peer = next(each for each in (await api.get("peers"))["peers"] if each["name"] == "bob")
    assert peer["lastSeen"] >= done[0]["status"]["timestamp"]


@pytest.mark.parametrize(
    "query",
    [{"state": "done"}, {"since": "today"}, {"limit": 0}, {"cursor": "é"}, {"cursor": "WzFlOTksMV0="}, {"peer": "a\0"}],
    ids=ascii,
)
async def test_a_bad_filter_is_named(api, query):
    with pytest.raises(Denied, match="400 invalid"):
        await api.get("tasks", **query)


async def test_a_task_shows_its_timeline_cause_and_session(server, api):
    script = steps(
        ["remember", "session", "s-1"], ["note", "tool", {"tool": "bash"}], ["flood", 100_001, 1], ["fail", "why"]
    )
    task = await server.peer().send([{"text": script}, {"raw": "AAEC", "filename": "a.bin"}])
    shown = await api.get(f"tasks/{task['id']}")
    assert (shown["cause"], shown["session"], shown["peer"], shown["clipped"]) == ("why", "s-1", "alice", True)
    entries = [entry["detail"].get("state") or entry["detail"]["tool"] for entry in shown["timeline"]]
    assert (entries[0], *entries[-2:]) == ("TASK_STATE_SUBMITTED", "bash", "TASK_STATE_FAILED")
    assert shown["task"]["history"][0]["parts"][1] == {"filename": "a.bin", "size": 3}


async def test_cancel_stops_the_work_and_owns_up_when_it_is_too_late(server, api):
    alice = server.peer()
    running, ended = await alice.start(FOREVER), await alice.send(steps())
    assert (await api.post(f"tasks/{running['id']}/cancel"))["state"] == "TASK_STATE_CANCELED"
    assert state(await alice.get(running)) == "CANCELED"
    with pytest.raises(Denied, match=r"409 conflict.*COMPLETED"):
        await api.post(f"tasks/{ended['id']}/cancel")
    with pytest.raises(Denied, match="404"):
        await api.post("tasks/none/cancel")


@pytest.mark.parametrize(("decision", "said"), [("approve", "approved=True "), ("deny", "approved=False ")])
async def test_a_verdict_settles_only_the_call_that_was_seen(server, api, decision, said):
    frames = await server.peer().stream(steps(["approve", "bash", {"command": "ls"}]))
    await frames.until("AUTH_REQUIRED")
    [row] = (await api.get("tasks", state="auth-required"))["tasks"]
    assert (row["approval"]["tool"], row["approval"]["arguments"]) == ("bash", {"command": "ls"})
    with pytest.raises(Denied, match="409"):
        await api.post(f"tasks/{row['id']}/{decision}", approvalId="another")
    await api.post(f"tasks/{row['id']}/{decision}", approvalId=row["approval"]["id"])
    assert folded(await frames.rest()) == said
    [entry] = (await api.get("audit", action=f"task.{decision}"))["entries"]
    assert entry["detail"] == {"task": row["id"], "agent": "default", "peer": "alice", "tool": "bash", "via": "api"}


async def test_a_context_goes_by_its_id_or_a_task_and_closes_alone(server, api):
    name = "a/b ?&#%中"
    ours = [await server.peer("alice").start(FOREVER, contextId=name) for _ in range(2)]
    theirs = await server.peer("bob").start(FOREVER, contextId=name)
    with pytest.raises(Denied, match=r"409.*--peer bob"):
        await api.post("context/close", id=name)
    assert (await api.get("context", id=name, peer="alice"))["openTasks"] == 2

    await server.peer("bob").send(steps(), contextId=ours[0]["id"])
    closed = await api.post("context/close", id=ours[0]["id"])
    assert {task["id"]: state({"status": task}) for task in closed["tasks"]} == {t["id"]: "CANCELED" for t in ours}
    assert [task["id"] for task in (await api.post("context/cancel", id=name, peer="bob"))["tasks"]] == [theirs["id"]]


async def test_a_failing_webhook_shows_without_its_secrets(server, api):
    hook = {
        "url": f"{server.url}/SECRET-path?key=SECRET-query",
        "token": "SECRET-token",
        "authentication": {"scheme": "Bearer", "credentials": "SECRET-credentials"},
    }
    task = await server.peer().send(steps(), {"taskPushNotificationConfig": hook})

    async def failing():
        return (await api.get("tasks", push="failing"))["tasks"]

    assert [row["id"] for row in await eventually(failing)] == [task["id"]]
    shown = await api.get(f"tasks/{task['id']}")
    [webhook] = shown["webhooks"]
    assert (webhook["origin"], webhook["status"]) == (server.url, "failing") and "404" in webhook["error"]
    assert (await api.get("status"))["push"]["failing"] == 1
    assert "SECRET" not in json.dumps([shown, await api.get("audit"), await api.metrics(), server.log])


async def test_the_console_streams_as_the_operator(server, api):
    async def talk(agent, **body):
        async with api.request("POST", f"/api/agents/{agent}/console", json=body) as response:
            return [json.loads(line[5:]) async for line in response.content if line.startswith(b"data:")]

    assert folded(await talk("closed", text="one two")) == "one two"
    asked = await talk("default", text=steps(["ask", "Which?"]))
    assert last_state(asked) == "INPUT_REQUIRED"
    answered = await talk("default", text=steps(["tell", "peer"]), taskId=asked[0]["task"]["id"])
    assert folded(answered) == '"-operator-"'
    assert (await server.peer().list(contextId=asked[0]["task"]["contextId"]))["tasks"] == []


async def test_a_waiting_page_hears_of_a_change(server, api):
    before = (await api.get("changes"))["cursor"]
    waiting = asyncio.create_task(api.get("changes", cursor=before))
    await server.peer().send(steps())
    assert (await waiting)["cursor"] != before


async def test_any_replica_shows_and_controls_anothers_tasks(tmp_path):
    config = {"store": postgres.fresh_database(), "agents": AGENTS}
    async with Server(tmp_path / "one", config) as one, Server(tmp_path / "two", config) as two:
        api = Api(two)
        frames = await one.peer().stream(steps(["approve", "bash", {}], ["sleep", 600]))
        await frames.until("AUTH_REQUIRED")
        await api.post(f"tasks/{frames.task['id']}/approve")
        await frames.until(lambda seen: folded(seen) == "approved=True ")
        await api.post(f"tasks/{frames.task['id']}/cancel")
        assert last_state(await frames.rest()) == "CANCELED"
        assert [each["current"] for each in (await api.get("status"))["replicas"]] == [False, True]

        async def actions():
            return len((await Api(one).get("audit", action="task"))["entries"]) == 2

        await eventually(actions)
    assert (await run(one, "peer", "add", "carol")).status == 0
