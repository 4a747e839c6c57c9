"""Runtimes that are booted before their peer is known."""

import json
import os
import re
import signal

import pytest

from tests.dsh.support import (
    admin,
    alive,
    completed,
    descendants,
    needs_jail,
    pid_of,
    png,
    raw,
    remembers,
    request_for,
    shell,
    spare_of,
    word,
    workspace,
)
from tests.support.server import PerPeerServer, eventually, peers
from tests.support.timings import QUICK_SPARES

pytestmark = needs_jail

# What a command can find out about its jail, less the names that are new for each process.
SURVEY = (
    "cut -d' ' -f5,6 /proc/self/mountinfo | sort; env | grep -v 'SESSION\\|KEY' | sort; find /tmp -type f | wc -l;"
    "grep 'Cap\\|Priv\\|Uid\\|Gid' /proc/self/status; ls /run/a2a /workspace/..; ulimit -a; cat /proc/*/comm;"
    "ls /var/dsh/sessions/*/ | wc -l"
)


@pytest.fixture(scope="module")
async def server(folder, model):
    config = {"agents": {"default": {}}, "peers": peers("alice", "bob", "carol", "dave"), "spareRuntimes": 1}
    async with PerPeerServer(folder, config, env=model.env, timings=QUICK_SPARES) as server:
        yield server


async def test_a_peer_cannot_tell_a_spare_from_a_boot(server, model):
    async def survey(name):
        workspace(server, name).mkdir(parents=True)
        (workspace(server, name) / "AGENTS.md").write_text("The house rule is brevity.")
        first = len(model.requests)
        found = await shell(server.peer(name), SURVEY)
        its_own = rf'@@.*?@@|{name}|\d\d:\d\d:\d\d|"user_id": "[^"]*"'
        request = re.sub(its_own, "", json.dumps(model.requests[first].body))
        return found, request

    assert (await admin(server, "status"))["spares"] == [], "an agent that is not in use has none"
    booted = await survey("alice")
    calls, spare = len(model.requests), await spare_of(server)
    assert len(model.requests) == calls, "warming calls no provider"
    assert await survey("bob") == booted
    assert await pid_of(server, "bob") == spare
    assert "house rule" in booted[1] and "/workspace rw,nosuid,nodev" in booted[0]
    assert "MALLOC" not in booted[0], "the runtime's memory settings are its own"


async def test_a_conversation_carries_on_in_a_spare_with_its_files(server, model):
    alice, context = server.peer("alice"), word()
    await completed(
        alice, [{"text": f"remember {context}"}, raw(png(), "a.png", mediaType="image/png")], contextId=context
    )
    await shell(alice, "echo kept > note")
    spare = await spare_of(server)
    os.kill(await pid_of(server, "alice"), signal.SIGKILL)
    await eventually(lambda: "A DSH runtime failed" in server.log)
    assert await remembers(alice, model, context)
    await completed(alice, [raw(png() + b"another", "b.png", mediaType="image/png")], contextId=context)
    assert model.requests[-1].text.count('"type": "image"') == 2
    assert await shell(alice, "cat note; echo more >> note") == "kept\n"
    assert (workspace(server) / "note").read_text() == "kept\nmore\n"
    assert await pid_of(server, "alice") == spare


async def test_a_spare_that_cannot_be_given_folders_is_replaced_by_a_boot(server):
    await completed(server.peer("alice"), "hello")
    spare = await spare_of(server)
    [program] = [pid for pid, argv in descendants(server).items() if "remount_program" in " ".join(argv)]
    os.kill(program, signal.SIGKILL)
    assert await shell(server.peer("carol"), "touch mine; ls") == "mine\n"
    assert (workspace(server, "carol") / "mine").exists() and not alive([spare])
    assert "has no spare runtime" in server.log


def write_skill(folder, description):
    folder.mkdir(exist_ok=True)
    (folder / "tidy.md").write_text(f"---\nname: tidy\ndescription: {description}\n---\nTidy up.")


@pytest.mark.thorough
async def test_spares_follow_the_config_and_the_folders_that_it_names(server, model):
    await completed(server.peer("alice"), "hello")
    for release in ("old", "new"):
        write_skill(server.folder / release, f"{release} words")
    (skills := server.folder / "skills").symlink_to("old")
    card = {"skills": [{"id": "tidy", "name": "tidy", "description": "Tidies."}]}
    server.config["providers"] = {"local": {"baseUrl": model.url + "/v1"}}
    server.config["agents"]["default"] = {
        "provider": "local",
        "model": "small",
        "skillDirs": [str(skills)],
        "card": card,
    }
    server.configure()
    outdated = await spare_of(server)
    skills.unlink()
    skills.symlink_to("new")
    await eventually(lambda: not alive([outdated]))
    spare = await spare_of(server)
    write_skill(server.folder / "new", "newest words")
    request = await request_for(model, server.peer("dave"), "hello")
    assert request.body["model"] == "small" and "newest words" in request.text
    assert await pid_of(server, "dave") == spare


@pytest.mark.thorough
async def test_a_spare_is_the_first_to_go_when_room_is_short(server):
    await completed(server.peer("dave"), "hello")
    runtime, spare = await pid_of(server, "dave"), await spare_of(server)
    assert re.search(r"Spares:? +default", (await server.cli("status"))[1])
    server.configure(server.config | {"maxRuntimes": 1})
    await eventually(lambda: not alive([spare]))
    assert await pid_of(server, "dave") == runtime


async def test_an_agent_with_a_plugin_of_the_operators_has_no_spare(server):
    await completed(server.peer("dave"), "hello")
    (server.folder / "own.mjs").write_text("export function apply() {}")
    (patch := server.folder / "own.yml").write_text("- insert: [{id: own, name: ./own.mjs}]")
    server.configure(server.config | {"maxRuntimes": 0, "agents": {"default": {"patches": [str(patch)]}}})
    await eventually(lambda: "own.mjs may need the peer's workspace" in server.log)
