"""An agent's mounts, variables and instructions, in a runtime that was booted for its peer and in a spare."""

import re
import shutil
import sys
import venv
from pathlib import Path

import pytest

from tests.dsh.support import alive, completed, needs_jail, pid_of, request_for, shell, start_from_spare, word
from tests.support.model import bash, call, hold, say, script
from tests.support.server import ROOT, Server, eventually, folded
from tests.support.timings import QUICK_SPARES

pytestmark = needs_jail

RULE = "Answer in {{verse}} and ${rhyme}, 请 🙂."


@pytest.fixture(scope="module")
async def server(folder, model):
    venv.create(folder / "venv-1", symlinks=True)
    (folder / "venv").symlink_to("venv-1")
    (folder / "rules.md").write_text("The first rule.")
    manual = (ROOT / "docs/how-to/shape-an-agent.md").read_text()
    (folder / "reviewer.yml").write_text(re.search(r"# reviewer.yml\n(.*?)```", manual, re.DOTALL)[1])
    # DSH would not start with the second, nor pass on the third.
    env = {"PATH": f"{folder}/venv/bin:$PATH", "NODE_OPTIONS": "--require=/missing", "TOKENIZERS": "a 'b' $c"}
    isolation = {"mounts": ["../venv", sys.base_prefix, str(Path(sys._base_executable).parent)], "env": env}
    shaped = {"isolation": isolation, "instructions": RULE, "instructionsFile": "../rules.md"}
    agents = {
        "default": shaped,
        "minimal": {"preset": "minimal", "instructions": RULE, "isolation": {"env": {"PATH": "/nowhere"}}},
        "reviewer": {"preset": "reviewer", "patches": ["../reviewer.yml"]},
    }
    async with Server(folder, {"agents": agents, "spareRuntimes": 1}, env=model.env, timings=QUICK_SPARES) as server:
        yield server


async def test_a_toolchain_and_instructions_are_there_from_a_boot_and_from_a_spare(server, model, folder):
    command = 'python -c "import sys; print(sys.prefix)"; echo "$TOKENIZERS"; touch $(which python).x 2>&- || echo ro'
    for name in ("alice", "bob"):
        if name == "bob":
            await start_from_spare(server, name)
        assert await shell(server.peer(name), command) == f"{folder}/venv\na 'b' $c\nro\n"
        request = await request_for(model, server.peer(name), "hi")
        assert f"The first rule.\n\n{RULE}" in system_of(request) and "coding agent" in system_of(request)
    server.config["spareRuntimes"] = 0
    server.configure()


def system_of(request):
    system = request.body["system"]
    return system if isinstance(system, str) else "".join(block["text"] for block in system)


@pytest.mark.skipif(not all(map(shutil.which, ("git", "java", "mvn"))), reason="needs git, java and mvn")
@pytest.mark.thorough
async def test_git_java_and_maven_work(server):
    command = "git init -q . 2>&-; git commit -q --allow-empty -m x && git log --format=%an; mvn -o -B validate"
    printed = await shell(server.peer(), command)
    assert printed.startswith("A2A agent\n") and "there is no POM in this directory" in printed


async def test_a_jail_ends_when_an_edit_puts_a_secret_in_its_mount(server, model):
    """The interrupted task waits, as any does whose agent has a mistake, and then carries on in a new jail."""
    frames = await server.peer().stream(script(bash("echo"), say(hold(gate := word()), "Done.")))
    await model.reached(gate)
    pid = await pid_of(server, "alice")
    key = server.folder / "venv/key"
    key.touch()
    server.config["repositories"] = {"app": {"url": "git@example.invalid:app", "sshKeyFile": str(key)}}
    server.configure()
    await eventually(lambda: not alive([pid]))
    await frames.until(lambda seen: "correct this agent's settings" in str(seen[-1]))
    key.unlink()
    del server.config["repositories"]
    server.configure()
    model.release(gate)
    assert folded(await frames.until("COMPLETED")) == "Done."


async def test_a_preset_with_its_own_whole_prompt_and_shell_gets_them_too(server, model):
    alice = server.peer("alice", "minimal")
    assert "/nowhere" in await shell(alice, "echo $PATH")
    assert system_of(await request_for(model, alice, "hi")).endswith(f"assistant.\n\n{RULE}")


async def test_the_manuals_reviewer_delivers_a_file_and_obeys_agents_md(server, model):
    alice = server.peer("alice", "reviewer")
    steps = bash("echo 'Rhyme.' > AGENTS.md"), call("present", {"files": [{"path": "AGENTS.md"}]}), say(".")
    task = await completed(alice, script(*steps))
    assert "AGENTS.md" in [artifact["name"] for artifact in task["artifacts"]]
    assert "Rhyme." in (await request_for(model, alice, "hi", contextId=task["contextId"])).text
