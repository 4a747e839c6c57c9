"""The real DSH, as a published agent, calls real MCP servers."""

import asyncio
import os
import signal

import pytest

from tests.dsh.support import admin, alive, descendants, needs_jail, pid_of, spare_of, word
from tests.support.model import bash, call, calls, script
from tests.support.server import Refused, Server, answer, eventually, reason, state
from tests.support.timings import QUICK_SPARES
from tests.tools.mcp_servers.support import CREDENTIALS, STDIO, http_server, words

pytestmark = needs_jail


@pytest.fixture(scope="module")
async def tickets():
    async with http_server() as running:
        yield running


@pytest.fixture(scope="module")
async def server(tmp_path_factory, model, tickets):
    late = tickets.entry | {"tokenEnv": "LATE_TOKEN"}
    config = {
        "spareRuntimes": 1,
        "mcpServers": {"notes": STDIO, "tickets": tickets.entry, "late": late},
        "agents": {
            "default": {"mcpServers": ["notes", "tickets", "late"], "approvals": ["mcp__tickets__record"]},
            "typo": {"mcpServers": ["late"], "approvals": ["mcp__late__ecko"]},
        },
    }
    folder = tmp_path_factory.mktemp("mcp")
    async with Server(folder, config, env=model.env, credentials=CREDENTIALS, timings=QUICK_SPARES) as running:
        yield running


async def test_the_first_task_of_a_new_and_of_a_spare_runtime_has_the_tools_and_no_credential(server, model):
    for peer in ("alice", "bob"):
        spare = await spare_of(server) if peer == "bob" else None
        leaks = calls(("mcp__notes__leak", {}), ("mcp__tickets__leak", {}), ("mcp__notes__process", {}))
        steps = leaks, bash("env; grep -r . mcp-files"), call("mcp__notes__notes_add", {"note": {"title": peer}})
        task = await server.peer(peer).send((marker := word()) + script(*steps))
        assert words(answer(task)) == peer, reason(task)
        assert {"mcp__notes__echo", "mcp__tickets__echo"} <= set(model.calls(marker)[0].tools)
        assert "[REDACTED] [REDACTED]" in model.calls(marker)[-1].text
        assert spare in (None, await pid_of(server, peer))
    server.configure(server.config | {"spareRuntimes": 0})
    assert not any(model.calls(secret) or secret in server.log for secret in CREDENTIALS.values())


async def test_a_gated_call_waits_for_approval_and_a_crash_does_not_repeat_it(server, model, tmp_path):
    alice, file = server.peer(), tmp_path / "calls"
    task = await alice.start(script(call("mcp__tickets__record", {"path": str(file)})))
    await alice.wait(task, "AUTH_REQUIRED")
    assert not file.exists()
    await admin(server, f"tasks/{task['id']}/approve", {})
    await eventually(file.exists)
    os.kill(await pid_of(server, "alice"), signal.SIGKILL)
    task = await alice.wait(task, "COMPLETED")
    assert task["metadata"]["dsh"]["resumed"] and "unknown" in answer(task) and file.read_text() == "called\n"


async def test_only_the_operator_is_told_why_a_call_got_no_reply(server):
    task = await server.peer().send(script(call("mcp__notes__die", {})))
    timeline = (await admin(server, f"tasks/{task['id']}"))["timeline"]
    [error] = [entry["detail"] for entry in timeline if entry["kind"] == "tool-error"]
    assert (error["tool"], error["message"]) == ("mcp__notes__die", "Its program has ended.")
    assert error["message"] not in answer(task)


async def test_doctor_names_a_server_that_is_down_and_a_misspelt_approval_stops_its_agent_once_it_is_up(server):
    status, output, _ = await server.cli("doctor")
    output = " ".join(output.split())
    assert status and "The MCP server late cannot be reached. The credential LATE_TOKEN is not set." in output
    assert "The MCP server tickets offers mcp__tickets__echo" in output

    assert not (await admin(server, "status"))["problems"]

    server.credentials["LATE_TOKEN"] = CREDENTIALS["TICKETS_TOKEN"]
    server.configure()

    async def problems():
        return (await admin(server, "status"))["problems"]

    assert "Did you mean mcp__late__echo?" in (await eventually(problems))[0]["detail"]
    with pytest.raises(Refused, match="approvals name a tool"):
        await server.peer("alice", "typo").send("hello")


@pytest.mark.thorough
async def test_a_pause_for_a_restart_lets_a_call_end_and_every_program_is_ended(server, tmp_path):
    alice, file = server.peer(), tmp_path / "calls"
    task = await alice.start(script(call("mcp__notes__record", {"path": str(file)})))
    await eventually(file.exists)
    before, restarting = descendants(server), asyncio.create_task(server.restart())

    async def is_draining():
        return not (await admin(server, "status"))["ready"]

    await eventually(is_draining)
    (tmp_path / "go").touch()
    await restarting
    assert not alive(before)
    task = await server.peer().wait(task)
    assert state(task) == "COMPLETED" and task["metadata"]["dsh"]["resumed"]
    assert words(answer(task)) == "recorded" and file.read_text() == "called\n"
