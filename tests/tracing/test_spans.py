"""The spans that a server on the real DSH sends to an OTLP receiver, and the trace ids in its log."""

import json
import os
import time

import pytest

from dsh_a2a import tracing
from dsh_a2a.protocol.time_and_ids import new_id
from tests.admin.support import Api
from tests.dsh.support import needs_jail, subagent
from tests.support.model import INPUT_TOKENS, KEY, bash, call, cut, echo, fail, hold, say, script
from tests.support.otlp import OtlpReceiver
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.remote import Gate, MockRemote
from tests.support.server import Server, answer, eventually, state, token_of

CALLERS_SPAN = "b7ad6b7169203331"
LOGGER = """
import logging

async def run(run):
    logging.getLogger("their.code").warning("A line of the executor's own")
    yield "done"
"""


@pytest.fixture(scope="module")
async def receiver():
    async with OtlpReceiver() as running:
        yield running


@pytest.fixture(scope="module")
async def remotes():
    async with MockRemote() as quick, MockRemote(gate := Gate()) as slow:
        yield quick, slow, gate


@pytest.fixture(scope="module")
async def server(model, receiver, remotes, tmp_path_factory):
    agent = {"remotes": ["far", "slow"], "approvals": ["write"]}
    logger = {"executor": "logger:run", "push": {"allowHosts": ["127.0.0.1"], "maxAttempts": 1}}
    config = {
        "remotes": {"far": {"url": remotes[0].url}, "slow": {"url": remotes[1].url}},
        "repositories": {"gone": {"url": f"{remotes[0].url}/gone.git"}},
        "agents": {
            "default": agent,
            "puppet": {"executor": PUPPET},
            "logger": logger,
            "cloner": {"repositories": ["gone"]},
        },
    }
    env = model.env | receiver.env | {"OTEL_BSP_SCHEDULE_DELAY": "20"}
    server = Server(tmp_path_factory.mktemp("traced"), config, env=env)
    (server.home / "logger.py").write_text(LOGGER)
    async with server:
        yield server
        assert "ended span" not in server.log


def traced(server, agent="default", flags="01"):
    """A peer whose calls are in a new trace, and that trace's id."""
    peer, trace = server.peer("alice", agent), os.urandom(16).hex()
    peer.headers |= {"traceparent": f"00-{trace}-{CALLERS_SPAN}-{flags}", "tracestate": "team=blue"}
    return peer, trace


async def messages_in(server, trace):
    """What the log says under a trace, once its task has settled."""

    def found():
        lines = [json.loads(line) for line in server.log.splitlines() if trace in line]
        return (
            (messages := [line["message"] for line in lines if line["traceId"] == trace])
            and "A task settled" in messages
            and messages
        )

    return await eventually(found)


async def logged(server, trace, message):
    async def is_there():
        return message in await messages_in(server, trace)

    await eventually(is_there)


def outline(spans):
    return [(span.name, span.attributes.get("error.type")) for span in spans]


async def test_a_task_is_one_tree_under_its_callers_span_with_no_content(server, receiver, remotes, model):
    alice, trace = traced(server)
    asking = call("a2a__far__ask", {"prompt": "canary-prompt"}, text=["canary-words"])
    task = await alice.send(
        f"canary-message {script(call('todo_write', {'todos': []}), asking, echo())}", contextId=token_of("bob")
    )
    assert "echo: canary-prompt" in answer(task)

    [run] = await receiver.runs_of(task)
    assert (run.name, run.trace, run.parent, run.has_failed) == ("invoke_agent default", trace, CALLERS_SPAN, False)
    assert run.resource["service.name"] == "dsh-a2a"
    name = model.requests[-1].body["model"]
    assert run.attributes.pop("gen_ai.conversation.id") != task["contextId"]
    assert run.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "default",
        "gen_ai.provider.name": "deepseek",
        "gen_ai.request.model": name,
        "a2a.task.id": task["id"],
        "a2a.task.state": "TASK_STATE_COMPLETED",
        "dsh_a2a.peer": "alice",
        "dsh_a2a.resumed": False,
    }
    children, chat = receiver.children(run), f"chat {name}"
    names = ["queue", "prepare", chat, "execute_tool todo_write", chat, "execute_tool a2a__far__ask", chat]
    assert outline(children) == [(each, None) for each in names]
    assert all(run.start <= span.start < span.end <= run.end and span.trace == trace for span in children)
    queue, preparation, first, *_, tool, last = children
    assert queue.start == run.start and queue.end < preparation.start < preparation.end < first.start
    assert tool.end < last.end
    assert first.kind == "CLIENT" and first.attributes["gen_ai.usage.input_tokens"] == INPUT_TOKENS
    assert f"http://{first.attributes['server.address']}:{first.attributes['server.port']}" == model.url
    used = sum(span.attributes.get("gen_ai.usage.output_tokens", 0) for span in children)
    assert used == task["metadata"]["dsh"]["usage"]["outputTokens"] > 0

    [remote], [sent] = receiver.children(tool), remotes[0].sends
    assert (remote.name, remote.kind) == ("invoke_agent far", "CLIENT")
    assert (remote.attributes["a2a.task.id"], remote.attributes["a2a.task.state"]) == (
        *remotes[0].tasks,
        "TASK_STATE_COMPLETED",
    )
    assert (sent.headers["traceparent"], sent.headers["tracestate"]) == (f"00-{trace}-{remote.id}-01", "team=blue")
    assert [word for word in ("canary", "@@", KEY, token_of("bob")) if word.encode() in receiver.received] == []
    assert await messages_in(server, trace) == ["A task settled"]


async def test_failures_and_the_wait_for_an_approval_show_without_their_words(server, receiver):
    (alice, trace), api = traced(server), Api(server)
    writing = call("write", {"file_path": "a.txt", "content": "canary-content"})
    reading = fail(500, message="canary-error", times=1, then=call("read", {"file_path": "canary-missing"}))
    task = await alice.start(script(reading, writing, say("Done", cut())))
    await alice.wait(task, "AUTH_REQUIRED")
    waiting = time.time_ns()
    assert (await server.cli("task", "deny", task["id"]))[0] == 0

    [run] = await receiver.runs_of(task)
    steps_taken = receiver.children(run)[2:]
    failures = [(span.name.split()[0], span.attributes.get("error.type")) for span in steps_taken]
    assert failures == [
        *[("chat", "500"), ("chat", None), ("execute_tool", "tool_error")],
        *[("chat", None), ("execute_tool", "denied"), ("chat", "cut"), ("chat", None)],
    ]
    assert [span.has_failed for span in steps_taken] == [bool(failure) for _, failure in failures]
    [approval] = receiver.children(steps_taken[4])
    assert approval.name == "approval" and approval.start < waiting < approval.end
    assert not run.has_failed and b"canary" not in receiver.received
    assert await messages_in(server, trace) == ["The model provider refused a call.", "A task settled"]
    assert trace in (await api.get(f"tasks/{task['id']}"))["traceparent"]


async def test_two_tasks_on_one_runtime_keep_their_own_spans_and_a_cancel_ends_them(server, receiver, remotes, model):
    (first, _), (second, _) = traced(server), traced(server)
    speaking = await first.start(script(say("a", hold("traced"), "b")))
    await model.reached("traced")
    calling = await second.start(script(call("a2a__slow__ask", {"prompt": "wait"})))
    await eventually(lambda: remotes[1].sends)
    await second.cancel(calling)
    model.release("traced")

    [spoke], [called] = await receiver.runs_of(speaking), await receiver.runs_of(calling)
    assert [span.name.split()[0] for span in receiver.children(spoke)] == ["queue", "prepare", "chat"]
    *_, tool = spans = receiver.children(called)
    assert [span.name.split()[0] for span in spans] == ["queue", "prepare", "chat", "execute_tool"]
    assert (called.attributes["a2a.task.state"], called.has_failed) == ("TASK_STATE_CANCELED", False)
    [remote] = await receiver.until(lambda: receiver.children(tool))
    assert remote.name == "invoke_agent slow"


async def test_the_queue_covers_the_wait_behind_an_earlier_task(server, receiver, tmp_path):
    alice, _ = traced(server, "puppet")
    await alice.start(steps(["hold", tmp_path / "gate"]), contextId="shared")
    later = await alice.start(steps(["crash", "canary-crash"]), contextId="shared")
    queued = time.time_ns()
    (tmp_path / "gate").touch()
    [run] = await receiver.runs_of(later)
    [queue] = receiver.children(run)
    assert queue.start < queued < queue.end
    assert outline([run]) == [("invoke_agent puppet", "failed")] and b"canary" not in receiver.received
    assert "An executor failed" in await messages_in(server, run.trace)


async def test_a_task_with_no_callers_trace_has_one_of_its_own_for_all_its_runs(server, receiver):
    alice = server.peer("alice", "puppet")
    task = await alice.send(steps(["ask", "Which?"]))
    answered = time.time_ns() // 1_000_000 * 1_000_000
    task = await alice.send(steps(["tell", "traceparent"]), taskId=task["id"])
    asking, ending = await receiver.runs_of(task, 2)
    assert [run.attributes["a2a.task.state"][11:] for run in (asking, ending)] == ["INPUT_REQUIRED", "COMPLETED"]
    assert asking.trace == ending.trace and not (asking.parent or ending.parent) and ending.start >= answered
    assert json.loads(answer(task)) == f"00-{ending.trace}-{ending.id}-01"
    assert await messages_in(server, asking.trace)
    assert asking.trace in (await Api(server).get(f"tasks/{task['id']}"))["traceparent"]


async def test_a_caller_that_does_not_sample_gets_no_spans_but_its_trace_is_in_the_log(server, receiver):
    alice, trace = traced(server, "logger", flags="00")
    await alice.send("hello")
    assert await messages_in(server, trace) == ["A line of the executor's own", "A task settled"]
    await receiver.runs_of(await server.peer("alice", "logger").send("hello"))
    assert trace not in {span.trace for span in receiver.spans}


async def test_a_call_from_a_server_that_does_not_trace_is_traced(server, receiver):
    alice = server.peer("alice", "logger")
    alice.headers["traceparent"] = sent = tracing.own_traceparent(new_id())
    [run] = await receiver.runs_of(await alice.send("hello"))
    assert run.trace == sent.split("-")[1] and not run.parent


@pytest.mark.parametrize("is_callers", [True, False])
async def test_a_push_that_fails_after_its_task_has_ended_is_logged_in_its_trace(server, receiver, is_callers):
    alice = traced(server, "logger")[0] if is_callers else server.peer("alice", "logger")
    async with Receiver() as webhook:
        webhook.scripts["down"] = [500]
        webhook.answering.clear()
        task = await alice.send("hello", {"taskPushNotificationConfig": {"url": webhook.url("down")}})
        [run] = await receiver.runs_of(task)
        webhook.answering.set()
        await logged(server, run.trace, "A webhook was given up")


@pytest.mark.thorough
@needs_jail
async def test_a_repository_that_cannot_be_fetched_is_logged_in_the_tasks_trace(server):
    alice, trace = traced(server, "cloner")
    assert state(await alice.send("hello")) == "FAILED"
    await logged(server, trace, "A step on a repository failed.")


@pytest.mark.thorough
async def test_a_task_that_is_resumed_after_a_restart_stays_in_its_trace(server, receiver, model):
    alice, trace = traced(server)
    task = await alice.start(script(bash("true"), say("a", hold("restart"), "b")))
    await model.reached("restart")
    await server.stop()
    down = time.time_ns()
    model.release("restart")
    await server.start()
    assert state(await server.peer().wait(task)) == "COMPLETED"
    before, after = await receiver.runs_of(task, 2)
    assert [(run.trace, run.parent) for run in (before, after)] == [(trace, CALLERS_SPAN)] * 2
    assert [run.attributes["dsh_a2a.resumed"] for run in (before, after)] == [False, True]
    assert before.attributes["a2a.task.state"] == "TASK_STATE_WORKING" and not before.has_failed
    queue, *_ = receiver.children(after)
    assert queue.start < down < queue.end


@pytest.mark.thorough
@needs_jail
async def test_a_crash_fails_the_runs_span_and_a_subagents_calls_are_the_tasks(server, receiver):
    alice, trace = traced(server)
    task = await alice.send(script(bash("kill -9 $PPID"), say("It crashed.")))
    runs = await receiver.runs_of(task, 2)
    assert outline(runs) == [("invoke_agent default", "crashed"), ("invoke_agent default", None)]
    await logged(server, trace, "A task was interrupted by a crash")

    task = await alice.send(script(subagent(call("glob", {"pattern": "*"}), echo()), say("."), say(".")))
    [run] = await receiver.runs_of(task)
    assert {"execute_tool subagent", "execute_tool glob"} <= {span.name for span in receiver.children(run)}
    used = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in receiver.children(run))
    assert used == task["metadata"]["dsh"]["usage"]["inputTokens"] >= 4 * INPUT_TOKENS
