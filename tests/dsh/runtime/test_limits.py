"""What a model, a caller and the operator learn when a jail meets its limits. Every hog here has a cap of its own."""

import pytest

from tests.dsh.support import completed, needs_jail, running, runtimes, shell, word
from tests.support.model import bash, call, hold, say, script
from tests.support.server import Server, answer, eventually, reason, state
from tests.support.timings import QUICK_LEFTOVERS

pytestmark = needs_jail

MIB = 1 << 20
HOG = "perl -e 'push @all, q(x) x 1e7 for 1..60; sleep 20; print q(survived)'"


@pytest.fixture(scope="module")
async def server(folder, model):
    agents = {"default": {"isolation": {"maxMemoryBytes": 300 * MIB}}, "minimal": {"preset": "minimal"}}
    agents["tiny"] = {"isolation": {"maxMemoryBytes": 5 * MIB}}
    async with Server(folder, {"agents": agents}, env=model.env, timings=QUICK_LEFTOVERS) as server:
        yield server


async def test_the_model_is_told_why_its_command_was_killed_and_the_runtime_stays(server, model):
    alice = server.peer("alice")
    await shell(alice, "echo kept > /tmp/file")
    before = runtimes(server)
    task = await completed(alice, (marker := word()) + script(bash(HOG), bash("cat /tmp/file")))
    first, second, third = model.calls(marker)
    assert "The host killed" not in first.text
    assert "The host killed a command (perl)" in second.text and "over its limit of 300 MiB" in second.text
    assert third.text.count("The host killed") == 1
    assert answer(task) == "kept\n" and runtimes(server) == before


async def test_the_caller_is_told_when_the_runtime_itself_does_not_fit(server):
    task = await server.peer("alice", "tiny").send(script(say(hold(word()))))
    assert state(task) == "FAILED" and "too much memory (isolation.maxMemoryBytes" in reason(task)


async def test_what_is_left_is_killed_only_once_the_peer_has_no_task(server, model):
    alice, gate, context, seconds = server.peer("alice"), word(), word(), "61.5"
    held = await alice.start(script(say(hold(gate), "done")))
    await model.reached(gate)
    await shell(alice, f"setsid sleep {seconds} &>/dev/null &", contextId=context)
    left, before = await eventually(lambda: running(server, seconds)), runtimes(server)
    # Bob's process is the clock: it was left later, and his last task has ended.
    await shell(server.peer("bob"), "nohup sleep 62.5 &>/dev/null &")
    await eventually(lambda: not running(server, "62.5"))
    assert running(server, seconds) == left
    model.release(gate)
    await alice.wait(held)
    await eventually(lambda: not running(server, seconds))
    await completed(alice, marker := word(), contextId=context)
    assert "after your last task had ended" in model.calls(marker)[0].text
    assert runtimes(server) >= before


@pytest.mark.thorough
async def test_a_persistent_shell_outlasts_what_it_has_left(server):
    bob, context = server.peer("bob", "minimal"), word()
    await completed(bob, script(call("bash", {"command": "kept=yes; sleep 63.5 &"})), contextId=context)
    await eventually(lambda: not running(server, "63.5"))
    task = await completed(bob, script(call("bash", {"command": "echo $kept"})), contextId=context)
    assert answer(task).startswith("yes\n")
