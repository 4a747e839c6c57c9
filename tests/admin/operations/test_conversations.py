"""The stream, files and bounds behind the page of a conversation."""

import base64
import json
import random
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from tests.admin.support import Api, Denied
from tests.support import postgres
from tests.support.model import bash, call, say, script
from tests.support.puppet import PUPPET, steps
from tests.support.server import ADMIN_TOKEN, Server, answer, state, token_of

AGENTS = {
    "default": {"executor": PUPPET, "rateLimitPerMinute": 0, "maxContextTurns": 0},
    "small": {"executor": PUPPET, "maxOutputBytes": 1000, "isolation": {"maxDiskBytes": 100_000}},
    "broken": {"executor": "nonesuch:run"},
    "hasty": {"executor": PUPPET, "approvalTimeoutMs": 1},
}
CONFIG = {"agents": AGENTS}


class Page:
    """What the frames of a conversation's stream add up to."""

    def __init__(self, response):
        self.response, self.conversation, self.tasks, self.error = response, None, {}, None

    async def until(self, wanted):
        while not (self.conversation and wanted(self)):
            line = await self.response.content.readline(max_line_length=1 << 26)
            assert line, self.error
            frame = json.loads(line[5:]) if line.startswith(b"data:") else {}
            self.conversation, self.error = frame.get("conversation", self.conversation), frame.get("error", self.error)
            for task in frame.get("tasks", ()):
                earlier = self.tasks.get(task["id"], {"entries": []})
                artifacts = earlier["artifacts"] if task["artifacts"] is None else task["artifacts"]
                self.tasks[task["id"]] = task | {
                    "entries": earlier["entries"] + task["entries"],
                    "artifacts": artifacts,
                }
        return self

    async def ended(self, task):
        await self.until(lambda _: self.tasks.get(task["id"], {}).get("durationMs") is not None)
        return self.tasks[task["id"]]


@asynccontextmanager
async def following(server, task):
    async with Api(server).request("GET", "/api/conversation", params={"id": task["id"]}) as response:
        yield await Page(response).until(lambda _: True)


async def shown(server, task):
    async with following(server, task) as page:
        return page.tasks[task["id"]]


def story(task):
    return [
        entry["detail"].get("call", entry["kind"]) if "kind" in entry else entry["parts"][0]["text"]
        for entry in task["entries"]
    ]


def details(task, kind):
    return [entry["detail"] for entry in task["entries"] if entry.get("kind") == kind]


async def tell_a_random_story(working, watching):
    """Steps, calls and questions within one millisecond and across many, read while they happen and afterwards."""
    chance, runs, expected = random.Random(3), [], []
    for run in range(3):
        lines, told = [], []
        for number in range(40):
            name = f"{run}.{number}"
            if chance.random() < 0.5:
                lines, told = [*lines, ["say", name], ["end-step"]], [*told, name]
            else:
                lines, told = [*lines, ["tool", name, "out", 1]], [*told, name, name]
            if chance.random() < 0.3:
                lines.append(["sleep", 0.01])
        runs.append(steps(*lines, ["ask", f"Question {run}"] if run < 2 else ["say", "The end."]))
        expected += [runs[-1], *told, *([f"Question {run}"] if run < 2 else [])]
    alice = working.peer()
    task = await alice.send(runs[0])
    async with following(watching, task) as page:
        for lines in runs[1:]:
            await alice.send(lines, taskId=task["id"])
        live = await page.ended(task)
        following_task = await alice.send(steps(["say", "Again."]), contextId=task["contextId"])
        assert (await page.ended(following_task))["artifacts"][0]["parts"][0]["text"] == "Again."
        assert page.conversation["tasks"] == [task["id"], following_task["id"]]
    assert story(live) == expected and live == await shown(watching, task)
    assert [entry["parts"][0]["text"] for entry in live["entries"] if entry.get("isQuestion")] == [
        "Question 0",
        "Question 1",
    ]


async def test_everything_comes_once_and_in_order(server):
    await tell_a_random_story(server, server)


async def test_any_replica_streams_anothers_conversation(tmp_path):
    config = {"store": postgres.fresh_database(), "agents": AGENTS}
    async with Server(tmp_path / "one", config) as one, Server(tmp_path / "two", config) as two:
        await tell_a_random_story(one, two)


async def test_a_long_conversation_opens_around_the_task_and_names_the_rest(server):
    tasks = [await server.peer().send(steps(), contextId="long") for _ in range(203)]
    ids = [task["id"] for task in tasks]
    async with following(server, {"id": "long"}) as page:
        assert page.conversation["tasks"] == ids[3:] and page.conversation["later"] is None
        assert page.conversation["earlier"] == {"count": 3, "nearest": ids[2]}
    async with following(server, tasks[2]) as page:
        assert page.conversation["tasks"] == ids[:200] and page.conversation["earlier"] is None
        assert page.conversation["later"] == {"count": 3, "nearest": ids[200]}


async def test_tool_output_is_bounded_with_a_mark_and_holds_no_part_of_a_secret(server):
    secret = token_of("bob")
    straddling = "a" * 7990 + secret + "b" * 20_000 + "END"
    task = await server.peer().send(
        steps(["tool", "0", straddling, 1], *(["tool", "n", "x", 16_000] for _ in range(270)))
    )
    first, *others = details(await shown(server, task), "tool-result")
    assert first["output"] == "a" * 7990 + "[REDACTED]"
    assert first["cut"] == {"chars": 12_003, "end": "b" * 7997 + "END"}
    assert others[0] == {"call": "n", "tool": "bash", "output": "x" * 16_000}
    assert (others[-1]["output"], others[-1]["cut"]) == ("x" * 200, {"chars": 15_600, "end": "x" * 200})
    assert sum(len(each["output"]) for each in others) < (4 << 20) + 270 * 200


async def test_tool_output_counts_against_the_disk_quota_fails_no_task_and_goes_with_its_task(server, api):
    async def used():
        return next(each["diskBytes"] for each in (await api.get("status"))["resources"] if each["peer"] == "bob")

    task = await server.peer("bob", "small").send(
        steps(*(["tool", "n", "x", 16_000] for _ in range(10)), ["say", "Done."])
    )
    assert (state(task), answer(task)) == ("COMPLETED", "Done.") and "xxx" not in json.dumps(task)
    assert [len(each["output"]) for each in details(await shown(server, task), "tool-result")] == [16_000] * 6 + [
        200
    ] * 4
    assert 96_000 < await used() < 110_000
    async with following(server, task) as page:
        await api.post("tasks/delete", agent="small", peer="bob", until="2100-01-01T00:00:00Z")
        assert (await page.until(lambda _: page.error)).error["code"] == "not-found"
    assert await used() == 0


async def test_a_part_is_downloaded_whole_and_never_as_a_page(server, api, tmp_path):
    (large := tmp_path / "large").write_bytes(b"+line\n" * 700_000)
    page = {"raw": base64.b64encode(b"<script>1</script>").decode(), "filename": "a.html", "mediaType": "text/html"}
    elsewhere = ["parts", "../..", [{"url": "file:///etc/passwd", "filename": "a.patch"}], False]
    sent = steps(["flood", 100_001, 1], ["file", "large.patch", large], elsewhere)
    task = await server.peer().send([{"text": sent}, page, {"data": {"n": 1}}])
    told = await shown(server, task)
    _, file, data = told["entries"][0]["parts"]
    [text], [patch], [url] = (artifact["parts"] for artifact in told["artifacts"])
    assert [(each["kind"], len(each["text"]), each["isCut"]) for each in (text, patch)] == [
        ("text", 100_000, True),
        ("patch", 100_000, True),
    ]
    wholes = [b"<script>1</script>", b'{\n  "n": 1\n}', b"x" * 100_001, large.read_bytes(), b"file:///etc/passwd"]
    for part, whole in zip((file, data, text, patch, url), wholes, strict=True):
        async with api.request("GET", f"/api/tasks/{task['id']}/part", params={"place": part["place"]}) as response:
            assert await response.read() == whole
            assert (response.content_type, response.content_disposition.type) == (
                "application/octet-stream",
                "attachment",
            )
            assert response.headers["Content-Security-Policy"].startswith("sandbox")
    for place in ("history/0/3", "history/-1/0", "status/0/0", "artifacts/9/0", "../x"):
        with pytest.raises(Denied, match="404"):
            await api.get(f"tasks/{task['id']}/part", place=place)


async def test_an_approval_that_nobody_gave_says_whether_it_ran_out_or_was_stopped(server):
    sent = steps(["approve", "bash", {"command": "ls"}])
    expired, canceled = await server.peer("alice", "hasty").start(sent), await server.peer().send(sent)
    await server.peer("alice", "hasty").wait(expired)
    await server.peer().cancel(canceled)
    asked = {"tool": "bash", "arguments": '{"command":"ls"}', "allowed": False, "answered": False}
    assert details(await shown(server, expired), "approval") == [asked | {"withdrawn": False}]
    assert details(await shown(server, canceled), "approval") == [asked | {"withdrawn": True}]


async def test_a_task_of_the_first_release_marks_what_that_did_not_keep(server):
    cut = json.dumps({"command": "x" * 3000})[:2000]
    task = await server.peer().send(steps(["note", "tool", {"tool": "bash", "arguments": cut}], ["crash", "why"]))
    with closing(sqlite3.connect(server.home / "store.sqlite3")) as db, db:
        db.execute("DELETE FROM notes WHERE kind != 'tool' AND task = (SELECT n FROM tasks WHERE id = ?)", [task["id"]])
    told = await shown(server, task)
    assert details(told, "tool") == [{"tool": "bash", "arguments": cut, "cut": {"chars": None, "end": ""}}]
    assert told["cause"] == (
        "The agent's executor failed with RuntimeError. The release that ran this task did not record the error."
    )


async def test_the_console_takes_large_files_and_refuses_a_larger_message(api):
    file = {"filename": "a.bin", "raw": base64.b64encode(bytes(10 << 20)).decode()}
    async with api.request("POST", "/api/agents/default/console", json={"text": steps(), "files": [file]}) as response:
        task = json.loads((await response.content.readline(max_line_length=1 << 26))[5:])["task"]
    assert (await shown(api.server, task))["entries"][0]["parts"][1]["size"] == 10 << 20
    with pytest.raises(Denied, match=r"413 too-large.* 16 MiB"):
        await api.post("agents/default/console", files=[file, file])
    with pytest.raises(Denied, match=r"413 too-large.* 1 MiB"):
        await api.post("context/close", id=file["raw"][: 2 << 20])


async def test_the_console_names_the_mistake_that_a_peer_is_not_told(api):
    with pytest.raises(Denied, match=r"503.*nonesuch"):
        await api.post("agents/broken/console", text="hello")


async def test_a_stream_ends_when_its_credential_does(server):
    task = await server.peer().send(steps())
    async with following(server, task) as page:
        server.credentials["A2A_ADMIN_TOKEN"] = f"{ADMIN_TOKEN}-new"
        server.configure()
        try:
            assert (await page.until(lambda _: page.error)).error["code"] == "unauthenticated"
        finally:
            server.credentials["A2A_ADMIN_TOKEN"] = ADMIN_TOKEN
            server.configure()


async def test_task_get_says_what_it_leaves_out(server):
    task = await server.peer().send(steps(*(["tool", "n", "x", 1] for _ in range(3002)), ["flood", 100_001, 1]))
    detail = await Api(server).get(f"tasks/{task['id']}")
    assert (detail["timelineOmitted"], len(detail["timeline"])) == (4, 6002)  # with its first and last states
    output = " ".join((await server.cli("task", "get", task["id"]))[1].split())
    assert "only the start is shown" in output and "Entries left out here: 4." in output


@pytest.mark.thorough
async def test_a_subagents_calls_a_signal_and_the_limit_on_notes_are_recorded(tmp_path, model):
    few_notes = {"dsh_a2a.dsh.turn.turn.MAX_NOTES": 4}
    delegation = {"description": "look", "prompt": script(bash("echo inner"), say("Seen."))}
    stories = script(call("subagent", delegation), say("Done.")), script(bash("kill -9 $$"), *[bash("true")] * 2)
    async with Server(tmp_path, {"agents": {"default": {}}}, env=model.env, timings=few_notes) as server:
        delegated, cut = [await shown(server, await server.peer().send(each)) for each in stories]
    made = [(each["tool"], each["subagent"]) for each in details(delegated, "tool")]
    assert made == [("subagent", False), ("bash", True)]
    assert "inner\n" in [each["output"] for each in details(delegated, "tool-result")]
    assert [(each["exitCode"], each["signal"]) for each in details(cut, "tool-result")] == [
        (None, "SIGKILL"),
        (0, None),
    ]
    assert cut["state"] == "TASK_STATE_COMPLETED" and details(cut, "notes-cut") == [{"limit": 4}]


@pytest.mark.thorough
async def test_a_cancel_after_a_restart_withdraws_the_approval_that_still_waited(tmp_path, model):
    async with Server(tmp_path, {"agents": {"default": {"approvals": ["bash"]}}}, env=model.env) as server:
        task = await server.peer().send(script(bash("true")))
        await server.restart(kill=True)
        assert state(await server.peer().cancel(task)) == "CANCELED"
        assert [each["withdrawn"] for each in details(await shown(server, task), "approval")] == [True]
