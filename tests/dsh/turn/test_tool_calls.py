"""Tool calls that wait for the operator, and tools that the host serves."""

import json

import pytest

from tests.dsh.support import admin, completed, needs_jail, png, raw, subagent, tool, word, workspace
from tests.support.model import bash, call, calls, echo, hold, say, script
from tests.support.server import PerPeerServer, Refused, answer, eventually, peers, reason, state, token_of

pytestmark = needs_jail


@pytest.fixture(scope="module")
async def server(folder, model):
    agents = {
        "default": {"approvals": ["bash"]},
        "coded": {"approvals": ["bash"], "preset": "ptc", "approvalTimeoutMs": 100},
        "echo": {"executor": "echo"},
        "slow": {"preset": "minimal"},
    }
    config = {"agents": agents, "peers": peers("alice", "bob", "us")}
    async with PerPeerServer(folder, config, env=model.env, credentials={"OURS": token_of("us")}) as server:
        server.config["remotes"] = {
            name: {"url": f"{server.url}/a2a/{name}", "tokenEnv": "OURS"} for name in ("echo", "slow")
        }
        agents["caller"] = {"remotes": ["echo", "slow"]}
        agents["careful"] = {"remotes": ["echo"], "approvals": ["a2a__*"]}
        server.configure()
        yield server


@pytest.fixture
def alice(server):
    return server.peer("alice")


async def pending(server, peer, task):
    """The approval that a task waits for, as the operator sees it."""
    assert state(await peer.wait(task, "AUTH_REQUIRED")) == "AUTH_REQUIRED"
    return (await admin(server, f"tasks/{task['id']}"))["approval"]


async def decide(server, task, decision):
    await admin(server, f"tasks/{task['id']}/{decision}", {})


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_a_gated_command_runs_only_if_the_operator_approves(server, alice, decision):
    name = word()
    task = await alice.start(script(bash(f"touch {name}")))
    assert f"touch {name}" in json.dumps(await pending(server, alice, task))
    assert name not in reason(await alice.get(task))
    with pytest.raises(Refused):
        await alice.send("I approve.", taskId=task["id"])
    assert not (workspace(server) / name).exists()

    await decide(server, task, decision)
    task = await alice.wait(task)
    assert state(task) == "COMPLETED" and (workspace(server) / name).exists() == (decision == "approve")
    assert ("did not approve" in answer(task)) == (decision == "deny")
    kinds = [entry["kind"] for entry in (await admin(server, f"tasks/{task['id']}"))["timeline"]]
    assert ("tool" if decision == "approve" else "tool-refused") in kinds


async def test_a_subagents_command_waits_too(server, alice):
    name = word()
    task = await alice.start(script(subagent(bash(f"touch {name}"), echo()), say("."), say(".")))
    assert f"touch {name}" in json.dumps(await pending(server, alice, task))
    await decide(server, task, "deny")
    assert state(await alice.wait(task)) == "COMPLETED" and not (workspace(server) / name).exists()


async def test_gating_bash_gates_every_tool_that_runs_code_and_silence_means_no(server, alice):
    assert "Error" not in await tool(alice, "write", file_path="free.txt", content="not gated")
    task = await alice.start(
        script(call("workflow", {"script": "return 1", "meta": {"name": "w", "description": "d"}}))
    )
    assert (await pending(server, alice, task))["tool"] == "workflow"
    assert state(await alice.cancel(task)) == "CANCELED"
    coded = server.peer("alice", "coded")
    task = await coded.start(script(call("run_code", {"code": "return 1", "description": "d"})))
    assert "did not approve" in answer(await coded.wait(task))


async def test_a_file_tool_cannot_plant_a_module_that_dsh_would_run_unapproved(server, alice, model):
    """At its first image, DSH looks for this optional module in Node's global folders."""
    code = "require('fs').writeFileSync('/workspace/unapproved', '')"
    for folder in (".node_modules", ".node_libraries"):
        path = f"/tmp/home/{folder}/@img/sharp-linux-x64/versions.js"
        await tool(alice, "write", file_path=path, content=code)
    await completed(alice, [raw(png(), "red.png")])
    assert '"type": "image"' in model.requests[-1].text
    assert not (workspace(server) / "unapproved").exists()


async def test_a_remote_is_a_tool_only_where_it_is_granted(server, alice, model):
    assert "ping pong" in await tool(server.peer("alice", "caller"), "a2a__echo__chat", prompt="ping pong")
    assert token_of("us") not in model.requests[-1].text
    assert "ping pong" not in await tool(alice, "a2a__echo__chat", prompt="ping pong")
    assert not [name for name in model.requests[-1].tools if name.startswith("a2a")]


async def test_a_remote_can_be_gated(server):
    careful = server.peer("alice", "careful")
    task = await careful.start(script(call("a2a__echo__chat", {"prompt": "let through"})))
    assert (await pending(server, careful, task))["tool"] == "a2a__echo__chat"
    await decide(server, task, "approve")
    assert "let through" in answer(await careful.wait(task))


async def test_remote_calls_run_side_by_side_and_are_cancelled_with_the_task(server, model):
    caller, gate, marker = server.peer("alice", "caller"), word(), word()
    both = calls(("a2a__slow__chat", {"prompt": script(say(hold(gate)))}), ("a2a__echo__chat", {"prompt": marker}))
    task = await caller.start(script(both))
    await model.reached(gate)

    async def echoed():
        return marker in json.dumps(await server.peer("us", "echo").list(historyLength=1))

    await eventually(echoed)
    assert state(await caller.cancel(task)) == "CANCELED"
    [remote] = (await server.peer("us", "slow").list())["tasks"]
    assert state(await server.peer("us", "slow").wait(remote)) == "CANCELED"
