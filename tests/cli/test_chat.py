import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import dsh_a2a
from dsh_a2a.dsh.profile.user_profile import patch_file
from tests.admin.support import run, succeed
from tests.support.model import ScriptedModel
from tests.support.own_dsh import OWN_DSH_ENV, web_command
from tests.support.puppet import PUPPET, steps
from tests.support.remote import MockRemote, skill
from tests.support.server import folded

CONFIG = {"agents": {"default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}}}}
THEIRS = "theirs"


async def chat(server, line):
    return await run(server, "chat", stdin=line.encode())


async def test_nothing_that_a_peer_or_a_remote_wrote_is_printed(server, api):
    alice = server.peer()
    script = steps(
        ["remember", "session", THEIRS],
        ["say", THEIRS],
        ["facts", {THEIRS: THEIRS}],
        ["note", THEIRS, {THEIRS: THEIRS, "state": THEIRS}],
        ["note", "tool", {"tool": THEIRS, "arguments": THEIRS}],
        ["tool", "call", THEIRS, 1],
        ["fail", THEIRS],
    )
    hook = {"taskPushNotificationConfig": {"id": THEIRS, "url": f"{server.url}/{THEIRS}"}}
    failed = await alice.send(script, hook, contextId=THEIRS)
    waiting = await alice.stream(steps(["approve", THEIRS, {THEIRS: THEIRS}]), contextId=THEIRS)
    await waiting.until("AUTH_REQUIRED")
    await alice.send(steps())

    async with MockRemote(card={"name": THEIRS, "skills": [skill(THEIRS)]}) as remote:
        added = await chat(server, f"remote add far {remote.url}")
        assert "Added the remote far" in added.out
        remote.card["supportedInterfaces"] = [{"url": remote.url, "protocolBinding": THEIRS, "protocolVersion": "1.0"}]
        printed = [added, refreshed := await chat(server, "remote refresh far")]
        assert refreshed.status == 1
        revealing = ["task list", f"task get {failed['id']}", f"task get {waiting.task['id']}", "context list"]
        for line in [*revealing, f"context show {failed['id']}", "remote list --json"]:
            assert THEIRS in await succeed(server, *line.split()), line
        for line in [*revealing, f"context show {failed['id']}", "remote list", "status", "agent list"]:
            printed += [await chat(server, line), await chat(server, f"{line} --json")]
            assert printed[-2].status == printed[-1].status == 0, printed[-2:]
        await chat(server, "remote remove far")
    assert (await chat(server, "context list --limit 2 --json")).json["next"] is None
    printed += [
        await chat(server, f"task approve {waiting.task['id']}"),
        await chat(server, f"context close {failed['id']}"),
    ]

    assert [outcome for outcome in printed if THEIRS in outcome.out + outcome.err] == []
    assert f"{failed['id']}  failed" in " ".join((await chat(server, "task list --state failed")).out.splitlines())
    assert folded(await waiting.rest()) == "approved=True "
    assert (await api.get("audit", action="task.approve"))["entries"][0]["detail"]["via"] == "chat"


async def test_it_edits_with_quoted_words(server, api):
    assert (await chat(server, 'agent add helper --executor echo --description "Two words"')).status == 0
    assert (await chat(server, "agent card helper")).json["description"] == "Two words"


@pytest.mark.parametrize(
    "line",
    [
        "remote edit far --token-stdin",
        "peer add eve",
        "peer rotate alice",
        "panel",
        "audit",
        "chat",
        "serve",
        "status --home .",
        "task get 'x",
        "x" * 70_000,
    ],
    ids=lambda line: line[:30],
)
async def test_anything_else_is_refused(server, line):
    outcome = await chat(server, line)
    assert (outcome.status, outcome.out) == (1, "")


def released_rows(server):
    """What `dsh install` of the first release wrote. They are in people's profiles, so they must never be updated."""
    place = ["--home", str(server.home), "--config", str(server.home / "config.yaml")]
    launch = {"command": sys.executable, "env": {"DSH_HOME": server.env["DSH_HOME"]}}
    return [
        {
            "id": "a2a-mcp",
            "name": "@deepseek-ai/dsh-mcp-client",
            "config": {
                "serverName": "a2a",
                "transport": "stdio",
                "toolCallTimeoutMs": 86_400_000,
                "args": ["-P", "-m", "dsh_a2a", "mcp", *place],
                **launch,
            },
        },
        {
            "id": "a2a-command",
            "name": str(Path(dsh_a2a.__file__).parent / "dsh" / "plugins" / "command.mjs"),
            "config": {"args": ["-P", "-m", "dsh_a2a", "chat", *place], **launch},
        },
    ]


async def test_the_mcp_row_of_the_first_release_still_lists_tools(server):
    row = released_rows(server)[0]["config"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    async with MockRemote(card={"skills": [skill("translate")]}) as remote:
        await succeed(server, "remote", "add", "old", remote.url)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        mcp = await asyncio.create_subprocess_exec(row["command"], *row["args"], env=server.env | row["env"], **pipes)

        def send(**message):
            mcp.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        try:
            send(id=1, method="initialize", params=hello)
            await mcp.stdout.readline()
            send(method="notifications/initialized")
            send(id=2, method="tools/list")
            reply = await anext(each async for line in mcp.stdout if (each := json.loads(line)).get("id") == 2)
        finally:
            mcp.stdin.close()
            await mcp.wait()
            await succeed(server, "remote", "remove", "old")
    assert "old__translate" in [tool["name"] for tool in reply["result"]["tools"]]


@pytest.mark.parametrize("rows", ["installed now", "of the first release"])
@pytest.mark.thorough("installed now")
async def test_it_runs_inside_dshs_web_profile(server, tmp_path, rows):
    server.env["DSH_HOME"] = str(tmp_path / "dsh")  # DSH keeps the typist's session
    task = await server.peer().start(steps(["sleep", 600]))
    await succeed(server, "dsh", "install")
    if rows == "of the first release":
        patch_file(Path(server.env["DSH_HOME"]), "web").write_text(json.dumps([{"insert": released_rows(server)}]))
    typed = {"lines": [f"/a2a task cancel {task['id']}", "/a2a peer add eve"], "cwd": str(tmp_path)}
    typist = {"id": "typist", "name": str(Path(__file__).with_name("typist.mjs")), "config": typed}
    command = [*web_command(tmp_path, {"insert": [typist]}), "--no-open", "--port", "0"]
    async with ScriptedModel() as model:
        env = server.env | model.env | OWN_DSH_ENV | {"DEEPSEEK_SEARCH_BASE_URL": model.url}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        dsh = await asyncio.create_subprocess_exec(*command, env=env, cwd=tmp_path, **pipes)
        try:
            printed = await anext(line async for line in dsh.stdout if line.startswith(b"typed "))
        finally:
            dsh.terminate()
            await dsh.wait()
    results = json.loads(printed.removeprefix(b"typed "))
    assert results[0] == {"kind": "success", "text": f"Canceled the task {task['id']}.\n"}, results
    assert results[1]["kind"] == "error" and not model.requests


async def test_no_words_get_help(server):
    assert "/a2a context" in (await chat(server, " \n")).out
