"""A task outlives its process. Each step appends to a file, which shows that none ran twice or unapproved."""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.cluster.support import replicas
from tests.dsh.support import admin, completed, needs_jail, request_for, runtimes, subagent, word, workspace
from tests.support import postgres
from tests.support.model import INPUT_TOKENS, bash, call, calls, hold, once, say, script
from tests.support.server import PerPeerServer, Refused, answer, eventually, folded, peers, reason, state
from tests.support.timings import QUICK_SETTLING

pytestmark = needs_jail

AGENT = {"rateLimitPerMinute": 0, "card": {"skills": [{"id": "chat"}]}}
UNKNOWN = "Its outcome is unknown"
RESUMED = "Your work was interrupted"
# Stands for a replica whose clock is ahead, for as long as the workspace has the file `ahead`.
FAST_CLOCK = """
import { existsSync } from 'node:fs'
export function apply() {
  const { now } = Date
  Date.now = () => now() + (existsSync('/workspace/ahead') ? 60_000 : 0)
}
"""


@pytest.fixture(scope="module")
async def server(folder, model):
    (folder / "clock.mjs").write_text(FAST_CLOCK)
    (patch := folder / "clock.yml").write_text("- insert: [{id: clock, name: ./clock.mjs}]")
    agents = {
        "default": AGENT | {"patches": [str(patch)]},
        "delegating": AGENT | {"executor": "subagent"},
        "gated": AGENT | {"approvals": ["bash"], "provider": "local", "model": "scripted"},
    }
    config = {"agents": agents, "shutdownGraceMs": 60_000, "spareRuntimes": 0}
    config["providers"] = {"local": {"baseUrl": f"{model.url}/v1", "contextWindow": 200_000}}
    async with PerPeerServer(folder, config, env=model.env, timings=QUICK_SETTLING) as server:
        yield server


class Journal:
    """A file in a workspace, with the commands that append to it."""

    def __init__(self, server, agent="default", peer="alice"):
        self.name = word()
        self.path = workspace(server, peer, agent) / self.name

    @property
    def lines(self):
        return self.path.read_text().split() if self.path.exists() else []

    def add(self, line, text=()):
        return bash(f"echo {line} >> {self.name}", text)

    def slow(self, line, text=()):
        """Runs until `release`."""
        wait = f"until [ -e {self.name}.go ]; do sleep 0.05; done"
        return bash(f"echo {line} >> {self.name}; {wait}; echo {line}-ended >> {self.name}", text)

    def release(self):
        self.path.with_suffix(".go").touch()

    async def has(self, line):
        await eventually(lambda: line in self.lines)


def together(*steps):
    return calls(*(step["tools"][0] for step in steps))


def steps_of(task):
    return [message["parts"][0]["text"] for message in task["history"][1:]]


def kill_runtimes(server):
    for pid in runtimes(server):
        os.kill(pid, signal.SIGKILL)


async def finished(peer, task):
    task = await peer.wait(task)
    assert state(task) == "COMPLETED", reason(task)
    return task


async def approval_of(server, task):
    return (await admin(server, f"tasks/{task['id']}"))["approval"]


async def test_sigterm_pauses_each_task_at_its_next_step_and_the_restart_carries_it_on(server, model, monkeypatch):
    monkeypatch.setattr("tests.support.model._call_id", lambda: "call_0")  # as some providers have it
    alice, writing, calling, (gate, marker) = server.peer(), Journal(server), Journal(server), (word(), word())
    dropped = once(say("Half an ", hold(gate)), then=say("The ", "answer."))
    first = script(writing.add("1", ["One."]), call("present", {"files": [{"path": writing.name}]}), dropped)
    stream = await alice.stream(f"{marker} {first}")
    code, meta = f"return agent('{script(say(hold(in_workflow := word())))}')", {"name": "sorting", "description": "d"}
    workflow = call("workflow", {"script": code, "meta": meta, "run_in_background": True})
    child = subagent(bash("sleep 618", run_in_background=True), once(say(hold(in_child := word())), then=say("ok")))
    parent = await alice.start(script(child, say("Waiting."), say("Done.")))
    second = script(workflow, together(calling.slow("1"), calling.add("2")), calling.add("3"), say("Done."))
    blocking = asyncio.create_task(alice.send(second, messageId=marker))
    await stream.until(lambda seen: folded(seen) == "Half an ")
    await asyncio.gather(calling.has("1"), model.reached(in_workflow), model.reached(in_child))

    server.process.send_signal(signal.SIGTERM)
    await model.left(gate)
    await stream.until(lambda seen: "Paused" in str(seen[-1]))
    calling.release()
    for unanswered in (stream.rest(), blocking):
        with pytest.raises(Refused, match="restarting") as refused:
            await unanswered
    assert await server.process.wait() == 0
    assert calling.lines == ["1", "1-ended"]

    await server.restart()
    again = await alice.send(second, messageId=marker)
    assert (answer(again), calling.lines) == ("Done.", ["1", "1-ended", "2", "3"])
    assert again["id"] in refused.value.message
    told = model.calls(calling.name)[-1].text
    assert "sorting" in told.partition("were lost")[2] and "status: completed" not in told
    await finished(alice, parent)
    assert any("sleep 618" in request.text.partition("were lost")[2] for request in model.requests)
    task = await finished(alice, stream.task)
    assert (answer(task), steps_of(task), writing.lines) == ("The answer.", ["One."], ["1"])
    assert [artifact["name"] for artifact in task["artifacts"]] == ["result", writing.name]
    assert task["metadata"]["dsh"]["resumed"] is True
    assert task["metadata"]["dsh"]["usage"] == {"inputTokens": 4 * INPUT_TOKENS, "outputTokens": 7}  # one was dropped
    last = model.calls(marker)[-1].text
    assert RESUMED in last and "Half an" not in last and last.count(marker) == 1


async def test_after_a_crash_no_call_runs_again_and_the_model_is_told_what_was_lost(server, model):
    alice, journal, marker = server.peer(), Journal(server), word()
    context = (await completed(alice, script(bash("touch ahead"), say("Earlier."))))["contextId"]
    (workspace(server) / "ahead").unlink()
    job = bash("sleep 617", run_in_background=True)
    steps = script(job, journal.slow("1", ["One."]), journal.add("2"), journal.slow("3", ["Three."]), say("Done."))
    stream = await alice.stream(f"{marker} {steps}", contextId=context)
    await journal.has("1")
    kill_runtimes(server)
    await stream.until(lambda seen: "was resumed" in str(seen[-1]))
    await journal.has("3")
    told = model.calls(marker)[-1].text
    assert told.count(UNKNOWN) == 1 and "sleep 617" in told.partition(RESUMED)[2]

    await server.restart(kill=True)
    task = await finished(alice, stream.task)
    assert (answer(task), steps_of(task), journal.lines) == ("Done.", ["One.", "Three."], ["1", "2", "3"])
    assert task["metadata"]["dsh"]["usage"]["inputTokens"] == 5 * INPUT_TOKENS
    told = model.calls(marker)[-1].text
    assert told.count(UNKNOWN) == 2 and "sleep 617" not in told.rpartition(RESUMED)[2]


@pytest.mark.thorough
async def test_subagents_goals_and_delegated_tasks_carry_on(server, model):
    alice, delegating = server.peer(), server.peer(agent="delegating")
    child, delegated, (marker, gate) = Journal(server), Journal(server, "delegating"), (word(), word())
    context = (await completed(delegating, f"remember {marker}"))["contextId"]
    report = say(f"The child's report {marker}.")
    parent = await alice.start(script(subagent(child.slow("1"), child.add("2"), report), say("Waiting."), say("Done.")))
    task = await delegating.start(
        script(delegated.add("1", ["One."]), delegated.slow("2"), delegated.add("3"), say("Done.")), contextId=context
    )
    goal = call("create_goal", {"objective": "test", "max_goal_rounds": 2})
    rounds = [say("Set."), once(say(hold(gate)), then=say("First round.")), say("Second round.")]
    pursuing = await alice.start(script(goal, *rounds))
    await asyncio.gather(child.has("1"), delegated.has("2"), model.reached(gate))

    await server.restart(kill=True)
    parent, task = await finished(alice, parent), await finished(delegating, task)
    assert (answer(parent), steps_of(parent), child.lines) == ("Done.", ["Waiting."], ["1", "2"])
    assert [request for request in model.calls(f"report {marker}") if "Waiting." in request.text]
    assert (answer(task), steps_of(task), delegated.lines) == ("Done.", ["One."], ["1", "2", "3"])
    pursuing = await finished(alice, pursuing)
    assert [*steps_of(pursuing), answer(pursuing)] == ["Set.", "First round.", "Second round."]
    await completed(delegating, later := word(), contextId=context)
    assert model.calls(later)[0].text.count("Done.") == 1


async def test_an_approval_outlives_its_runtime_and_permits_the_call_that_was_shown_once(server, model):
    alice, journal, marker = server.peer(agent="gated"), Journal(server, "gated"), word()
    first = together(call("glob", {"pattern": "*"}), journal.add("1")) | {"chunks": ["One."], "thinking": "Hm."}
    steps = script(first, journal.add("1"), say("Done."))
    task = await alice.send(f"{marker} {steps}")
    shown = await approval_of(server, task)
    kill_runtimes(server)
    await eventually(lambda: "runtime failed" in server.log and not runtimes(server))
    await server.restart(kill=True)
    await server.restart()
    assert (state(await alice.get(task)), await approval_of(server, task)) == ("AUTH_REQUIRED", shown)
    assert not runtimes(server) and not journal.lines

    await admin(server, f"tasks/{task['id']}/approve", {"approvalId": shown["id"]})
    second = await eventually(lambda: approval_of(server, task))
    assert second["id"] != shown["id"] and second["arguments"] == shown["arguments"]
    assert journal.lines == ["1"] and len(model.calls(marker)) == 2 and UNKNOWN not in model.calls(marker)[1].text
    replies = [each for each in model.calls(marker)[1].body["messages"] if each["role"] == "assistant"]
    assert [(len(each["tool_calls"]), each.get("reasoning_content")) for each in replies] == [(2, "Hm."), (1, "Hm.")]

    await server.stop()
    server.config["agents"]["gated"]["approvals"] = []  # the call that was shown still waits, and a denial holds
    server.configure()
    await server.start()
    await admin(server, f"tasks/{task['id']}/deny", {})
    task = await finished(alice, task)
    assert (answer(task), steps_of(task), journal.lines) == ("Done.", ["One."], ["1"])
    assert "did not approve" in model.calls(marker)[-1].text


async def test_three_crashes_with_no_progress_fail_the_task_and_the_model_is_told(server, model):
    alice, crash = server.peer(), bash("kill -9 $PPID")
    task = await alice.send(script(crash, bash("true"), crash, crash, crash, say("Never.")))
    assert state(task) == "FAILED" and "stopped unexpectedly. The task was given up after 3 crashes" in reason(task)
    assert task["metadata"]["dsh"]["usage"]["inputTokens"] == 5 * INPUT_TOKENS
    await completed(alice, marker := word(), contextId=task["contextId"])
    told = model.calls(marker)[0].text
    assert told.count(UNKNOWN) == 4 and "no longer wanted" in told


def rewrite(server, task, edit):
    """Changes the stored checkpoint of a stopped server's task, as an older release or a backup would have it."""
    with closing(sqlite3.connect(server.home / "store.sqlite3")) as db, db:
        [(stored,)] = db.execute("SELECT origin FROM tasks WHERE id = ?", [task["id"]])
        edit(parameters := json.loads(stored))
        db.execute("UPDATE tasks SET origin = ? WHERE id = ?", [json.dumps(parameters).encode(), task["id"]])


def session_of(server, task):
    with closing(sqlite3.connect(server.home / "store.sqlite3")) as db:
        [(memory,)] = db.execute("SELECT memory FROM contexts WHERE id = ?", [task["contextId"]])
    [folder] = server.home.glob(f"runtimes/default/alice/**/sessions/*/{json.loads(memory)['session']}")
    return folder


async def test_which_interrupted_tasks_do_not_carry_on(server, model):
    alice, marker, tasks = server.peer(), word(), {}
    for name in ("taskTimeoutMs)", "a crash or a restart", "another executor", "history", "deadline", "cancelled"):
        tasks[name] = await alice.start(f"{marker} {script(bash('true'), say(hold(gate := word())))}")
        await model.reached(gate)
    journal, early, late = Journal(server), word(), word()
    tasks["no longer ends"] = await alice.start(f"{marker} {script(journal.add('1', [hold(early)]), say(hold(late)))}")
    await model.reached(early)
    [shortened] = session_of(server, tasks["no longer ends"]).glob("*.zstd")
    before_the_call = shortened.read_bytes()
    model.release(early)
    await model.reached(late)
    revoked = await server.peer("bob").start(f"{marker} {script(say(hold(gate := word())))}")
    await model.reached(gate)
    await server.stop()
    asked = len(model.calls(marker))

    rewrite(server, tasks["taskTimeoutMs)"], lambda stored: stored["checkpoint"].update(alive=1))
    rewrite(server, tasks["a crash or a restart"], lambda stored: stored.pop("checkpoint"))
    rewrite(server, tasks["another executor"], lambda stored: stored["checkpoint"].update(executor="subagent"))
    rewrite(server, tasks["deadline"], lambda stored: stored.update(ran_ms=stored["ran_ms"] + 10**9))
    with closing(sqlite3.connect(server.home / "store.sqlite3")) as db, db:
        db.execute("UPDATE tasks SET canceling = 1 WHERE id = ?", [tasks["cancelled"]["id"]])
    shutil.rmtree(session_of(server, tasks["history"]))
    shortened.write_bytes(before_the_call)
    server.configure(server.config | {"peers": peers("alice")})
    await server.start()

    assert state(await alice.wait(tasks.pop("cancelled"))) == "CANCELED"
    for name, task in tasks.items():
        task = await alice.wait(task)
        assert state(task) == "FAILED" and name in reason(task)

    async def is_cancelled():
        return (await admin(server, f"tasks/{revoked['id']}"))["state"] == "TASK_STATE_CANCELED"

    await eventually(is_cancelled)
    assert len(model.calls(marker)) == asked and journal.lines == ["1"]


@pytest.mark.thorough
async def test_a_store_that_is_behind_or_ahead_of_the_log_gives_the_same_task(server, model):
    alice, journal, marker, gate = server.peer(), Journal(server), word(), word()
    present = call("present", {"files": [{"path": journal.name}]}, ["Two."])
    ended = await alice.start(
        f"{marker} {script(journal.add('1', ['One.']), present, say('The ', hold(gate), 'end.'))}"
    )
    await model.reached(gate)
    with closing(sqlite3.connect(server.home / "store.sqlite3")) as db, closing(sqlite3.connect(":memory:")) as copy:
        db.backup(copy)
        model.release(gate)
        whole = await finished(alice, ended)
        await server.stop(kill=True)
        copy.backup(db)
    await server.start()
    again = await finished(alice, ended)
    assert (answer(again), steps_of(again), journal.lines) == ("The end.", ["One.", "Two."], ["1"])
    # For the store, the third call was under way at the crash, so it is not counted.
    assert whole["metadata"]["dsh"]["usage"] == {"inputTokens": 33, "outputTokens": 6}
    two_calls = {"inputTokens": 22, "outputTokens": 4}
    assert again["metadata"]["dsh"] == whole["metadata"]["dsh"] | {"resumed": True, "usage": two_calls}
    assert len(again["artifacts"]) == 2 and len(model.calls(marker)) == 3

    [pid] = runtimes(server)
    os.kill(pid, signal.SIGSTOP)  # so that the next request never reaches the log
    unheard = await alice.stream(script(journal.add("2"), say("Done.")), contextId=ended["contextId"])
    await unheard.until("WORKING")
    os.kill(pid, signal.SIGKILL)
    assert (folded(await unheard.rest()), journal.lines) == ("Done.", ["1", "2"])


@pytest.mark.thorough
async def test_a_stopping_replica_hands_over_each_conversation_without_waiting_for_the_others(tmp_path, model):
    config = {
        "store": postgres.fresh_database(),
        "shutdownGraceMs": 600_000,
        "spareRuntimes": 0,
        "agents": {"default": AGENT | {"isolation": {"workspaceMode": "per-peer"}}},
    }
    async with replicas(tmp_path, config, 2, env=model.env, timings={"dsh_a2a.engine.scheduler.MOVE_SECONDS": 600}) as (
        stopping,
        other,
    ):
        there, here, journal, gate = stopping.peer(), other.peer(), Journal(stopping), word()
        idle = (await completed(there, marker := word()))["contextId"]
        busy = await there.start(script(journal.slow("1"), say("Done.")))
        moving = await there.stream(script(once(say("Half", hold(gate)), then=say("Whole."))))
        await asyncio.gather(journal.has("1"), moving.until(folded))
        # The first peer's model call is dropped. The second's go on, until they would call a tool.
        bob, going_on, bobs = stopping.peer("bob"), word(), Journal(stopping, peer="bob")
        ending = await bob.stream(script(say("Said ", hold(going_on), "here.")))
        calling = await bob.stream(script(bobs.add("1", ["One", hold(going_on)]), say("Done.")))
        await asyncio.gather(ending.until(folded), calling.until(folded))

        stopping.process.send_signal(signal.SIGTERM)
        assert folded(await moving.rest()) == "Whole."
        model.release(going_on)
        assert folded(await ending.rest()) == "Said here." and "resumed" not in str(ending.seen)
        assert folded(await calling.rest()) == "Done." and "resumed" in str(calling.seen)
        assert (bobs.lines, len(model.calls(bobs.name))) == (["1"], 1)
        assert marker in (await request_for(model, here, "more", contextId=idle)).text
        assert journal.lines == ["1"]

        stopping.process.send_signal(signal.SIGTERM)  # the call has outlasted the grace period
        assert answer(await finished(here, busy)) == "Done."
        assert journal.lines == ["1"] and UNKNOWN in model.calls(journal.name)[-1].text

        await stopping.process.wait()
        unanswered = await here.stream(script(say("Half", hold(word()))))
        await unanswered.until(folded)
        assert await other.stop() == 0  # the last replica has nobody to wait for
