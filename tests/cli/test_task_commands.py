import base64
import json
import re

import pytest
import typer

from dsh_a2a import cli
from tests.admin.support import run, succeed
from tests.support.puppet import PUPPET, steps
from tests.support.server import ADMIN_TOKEN, Server, eventually, folded, state

CONFIG = {"agents": {"default": {"executor": PUPPET}}}
HOSTILE = "\x1b]0;title\x07\x1b[2J\u202e[bold]x\nState    completed\r\x9b"


async def test_a_peers_text_cannot_drive_the_terminal_or_forge_a_line(server):
    script = steps(["say", HOSTILE], ["note", HOSTILE, {"message": HOSTILE}], ["fail", HOSTILE])
    task = await server.peer().send([{"text": script}, {"text": HOSTILE}], contextId="\u202e[bold]x")
    for words in (["task", "list"], ["task", "get", task["id"]], ["context", "list"], ["context", "show", task["id"]]):
        shown = await succeed(server, *words)
        assert "[bold]x" in shown and shown.replace("\n", "").isprintable()
        assert not re.search("^State +completed", shown, re.MULTILINE)
    as_json = await succeed(server, "task", "get", task["id"], "--json")
    assert as_json.isascii() and json.loads(as_json)["cause"] == HOSTILE


async def test_tasks_are_listed_by_filter_and_page(server):
    bob = server.peer("bob")
    older, newer = await bob.send(steps(["reject", "no"])), await bob.send(steps())
    first = await run(server, "task", "list", "--peer", "bob", "--since", "1h", "--limit", "1")
    assert newer["id"] in first.out and older["id"] not in first.out
    assert older["id"] in await succeed(server, "task", "list", "--peer", "bob", "--cursor", first.err.split()[-1])
    assert (await run(server, "task", "list", "--state", "rejected", "--json")).json["total"] == 1
    assert await succeed(server, "task", "list", "--until", "2020-01-01") == "No task matches.\n"
    assert (await run(server, "task", "list", "--since", "lately")).status == 2


async def test_the_command_that_task_get_offers_approves_the_call(server):
    frames = await server.peer().stream(steps(["approve", "bash", {"command": "x" * 500 + "; the end"}]))
    await frames.until("AUTH_REQUIRED")
    assert "wait for your approval" in await succeed(server, "status")
    shown = await succeed(server, "task", "get", frames.task["id"])
    assert "; the end" in shown.partition("Waiting to call")[2]
    await succeed(server, *shown.partition("Allow it with: dsh-a2a")[2].split())
    assert folded(await frames.rest()) == "approved=True "
    assert (await run(server, "task", "deny", frames.task["id"])).status == 1
    assert "task.approve" in await succeed(server, "audit", "--action", "task")


@pytest.mark.parametrize("words", ["task cancel", "context cancel", "context close"])
async def test_work_is_stopped(server, words):
    task = await server.peer().start(steps(["sleep", 600]))
    assert task["id"] in await succeed(server, *words.split(), task["id"])
    assert state(await server.peer().get(task)) == "CANCELED"
    assert (await run(server, *words.split(), "no-such-id")).status == 1


async def test_a_rotated_key_is_published(server):
    async def published():
        async with server.http.get(f"{server.url}/.well-known/jwks.json") as response:
            return [key["kid"] for key in (await response.json(content_type=None))["keys"]]

    before = await published()
    assert [(await run(server, "key", "rotate", "--json")).json["keyId"], *before] == await published()
    assert json.loads((await succeed(server, "key", "rotate", "--revoke")).splitlines()[-1])["kid"] in await published()
    assert len(await published()) == 1
    signatures = (await run(server, "agent", "card", "default")).json["signatures"]
    headers = [json.loads(base64.urlsafe_b64decode(each["protected"] + "==")) for each in signatures]
    assert {header["kid"] for header in headers} == set(await published())


async def test_the_browser_gets_a_code_and_never_the_token(server, api, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$@" > {opened}\n')
    browser.chmod(0o700)
    server.env["BROWSER"] = str(browser)
    status, printed, _ = await server.cli("panel")
    url = (await eventually(lambda: opened.exists() and opened.read_text())).strip()
    assert (status, printed.strip()) == (0, url) and ADMIN_TOKEN not in url
    assert await api.post("session", code=url.partition("#code=")[2])


@pytest.mark.parametrize("words", ["status", "task list", "context list", "usage", "audit", "panel", "key rotate"])
async def test_without_a_server_it_says_so_and_leaves_the_store_alone(tmp_path, words):
    stopped = Server(tmp_path, CONFIG)
    outcome = await run(stopped, *words.split())
    assert (outcome.status, outcome.out) == (1, "") and "dsh-a2a serve" in outcome.err
    assert not list(stopped.home.glob("store*"))


def test_every_command_has_an_example():
    group = typer.main.get_group(cli.root)
    for name in (
        "status",
        "doctor",
        "panel",
        "presets",
        "usage",
        "audit",
        "agent",
        "peer",
        "remote",
        "task",
        "context",
        "key",
    ):
        command = group.resolve_command(typer.Context(group), [name])[1]
        for word, leaf in getattr(command, "commands", {"": command}).items():
            assert f"Example: dsh-a2a {name} {word}".strip() in leaf.help
