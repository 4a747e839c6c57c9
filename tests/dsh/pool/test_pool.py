"""Bounds on runtimes and resident sessions, and conversations that outlast them."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from dsh_a2a.sandbox import machine
from tests.dsh.support import (
    admin,
    alive,
    completed,
    descendants,
    metric,
    needs_jail,
    remembers,
    running,
    runtimes,
    shell,
    word,
)
from tests.support.model import bash, call, hold, say, script
from tests.support.server import PerPeerServer, answer, eventually, peers, state, token_of

pytestmark = needs_jail

AGENTS = {
    "default": {},
    "narrow": {"maxResidentContexts": 1},
    "guarded": {"approvals": ["bash"]},
    "brief": {"contextIdleTtlMs": 300},
}


@pytest.fixture(scope="module")
async def server(folder, model):
    config = {"maxRuntimes": 1, "agents": dict(AGENTS), "peers": peers("alice", "bob", "ring")}
    async with PerPeerServer(folder, config, env=model.env) as server:
        yield server


def resident(server):
    """The sessions that a process has open, which are those that it has locked."""
    folders = (folder for pid in runtimes(server) for folder in Path(f"/proc/{pid}/fd").iterdir())
    return {link for folder in folders if (link := os.path.realpath(folder)).endswith("session.lock")}


async def waiting_runs(server):
    return (await admin(server, "status"))["waiting"]


async def approval_of(server, task):
    return (await admin(server, f"tasks/{task['id']}"))["approval"]


async def test_a_long_task_is_paused_for_a_peer_with_nothing_running_and_repeats_no_step(server, model):
    alice, bob, gate, context = server.peer("alice"), server.peer("bob"), word(), word()
    steps = script(bash("echo once >> steps"), say(hold(gate), "done"))
    long = await alice.start(f"remember {context} {steps}", contextId=context)
    await model.reached(gate)
    evicted, pauses = runtimes(server), await metric(server, "task_pauses_total")
    frames = await (await bob.stream("hello")).rest()
    assert "Waiting for capacity" in str(frames) and "TASK_STATE_COMPLETED" in str(frames[-1])
    assert not alive(evicted) and state(await alice.get(long)) == "WORKING"
    capacity = (await admin(server, "status"))["capacity"]
    assert (capacity["maxRuntimes"], capacity["maxMemoryBytes"]) == (1, machine.memory_bytes() // 2)
    assert await metric(server, "runtime_memory_limit_bytes") == capacity["maxMemoryBytes"]
    assert await metric(server, "runtime_memory_bytes") >= 64 << 20
    assert await metric(server, "task_pauses_total") == pauses + 1

    model.release(gate)
    long = await alice.wait(long)
    assert (state(long), answer(long), len(runtimes(server))) == ("COMPLETED", "done", 1)
    assert (await shell(alice, "cat steps")).strip() == "once" and await remembers(alice, model, context)


async def test_a_waiting_approval_gives_up_the_only_runtime(server):
    alice = server.peer("alice", "guarded")
    task = await alice.start(script(bash("echo approved")))
    approval = await eventually(lambda: approval_of(server, task))
    await completed(server.peer("bob"), "hello")
    assert state(await alice.get(task)) == "AUTH_REQUIRED" and not await waiting_runs(server)
    await admin(server, f"tasks/{task['id']}/approve", {"approvalId": approval["id"]})
    assert answer(await alice.wait(task)).strip() == "approved"


async def test_a_task_that_waits_for_a_runtime_can_be_cancelled(server, model):
    alice, bob, gate = server.peer("alice"), server.peer("bob"), word()
    held = await alice.start(script(say(hold(gate), "done")))
    await model.reached(gate)
    assert state(await bob.cancel(await bob.start(his := word()))) == "CANCELED"
    await completed(alice, "the runtime is no longer reserved")
    model.release(gate)
    assert state(await alice.wait(held)) == "COMPLETED" and not model.calls(his)


@pytest.mark.thorough
async def test_resident_contexts_are_bounded_and_the_rest_wait(server, model):
    alice, gate, contexts = server.peer("alice", "narrow"), word(), [word(), word()]
    first = await alice.start(f"remember {contexts[0]} " + script(say(hold(gate), "done")), contextId=contexts[0])
    await model.reached(gate)
    second = await alice.start(f"remember {contexts[1]}", contextId=contexts[1])
    await eventually(lambda: waiting_runs(server))
    assert [await metric(server, name) for name in ("runtimes", "sessions", "runtime_waiters")] == [1, 1, 1]
    model.release(gate)
    assert [state(await alice.wait(task)) for task in (first, second)] == ["COMPLETED"] * 2
    for context in contexts * 2:
        assert await remembers(alice, model, context)
        await eventually(lambda: len(resident(server)) == 1)


async def test_an_idle_runtime_ends_with_its_detached_processes(server, model):
    alice, context = server.peer("alice", "brief"), word()
    command = f": remember {context}; setsid sleep 609 >/dev/null 2>&1 &"
    await shell(alice, command, contextId=context)
    await eventually(lambda: not descendants(server))
    assert await remembers(alice, model, context)


async def test_a_ring_is_refused_and_does_not_stall_on_the_runtime_cap(server):
    server.credentials["RING_TOKEN"] = token_of("ring")
    server.config["remotes"] = {"self": {"url": f"{server.url}/a2a/default", "tokenEnv": "RING_TOKEN"}}
    server.config["agents"]["caller"] = {"remotes": ["self"]}
    server.configure()
    task = await completed(server.peer("alice", "caller"), script(call("a2a__self__chat", {"prompt": "hello"})))
    assert "capacity that its own callers hold" in answer(task)


async def test_dsh_exits_when_its_host_is_frozen(tmp_path, model):
    agents = {"default": {}, "open": {"isolation": {"sandbox": "none"}}}
    async with PerPeerServer(tmp_path, {"agents": agents}, env=model.env) as server:
        context = word()
        await completed(server.peer("alice"), f"remember {context}", contextId=context)
        await server.peer("alice", "open").start(script(bash("sleep 610")))
        processes = await eventually(lambda: running(server, "610")) | runtimes(server)
        server.process.send_signal(signal.SIGSTOP)
        await eventually(lambda: not alive(processes), 60)
        server.process.send_signal(signal.SIGCONT)
        await eventually(lambda: server.log.count("A DSH runtime failed") == 2)
        assert await remembers(server.peer("alice"), model, context)


@pytest.mark.thorough
async def test_an_idle_runtime_outlasts_a_half_written_config_but_not_a_settled_one(server):
    await shell(server.peer("bob"), "true")
    processes, file = runtimes(server), server.home / "config.yaml"
    whole = file.read_text()
    file.write_text(json.dumps({key: value for key, value in server.config.items() if key != "peers"}))
    try:
        await asyncio.sleep(2)  # nothing is to happen, so there is no signal
        assert processes and runtimes(server) == processes
        await eventually(lambda: not runtimes(server))
    finally:
        file.write_text(whole)
