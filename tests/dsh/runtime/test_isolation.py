"""What one peer's agent can reach, in a jail and in the fallback that stands in for one."""

import asyncio
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from dsh_a2a.sandbox import bubblewrap
from tests.admin.support import run
from tests.dsh.support import (
    alive,
    completed,
    descendants,
    needs_jail,
    shell,
    start_from_spare,
    subagent,
    tool,
    word,
    workspace,
)
from tests.support.model import KEY, bash, call, calls, echo, hold, say, script
from tests.support.server import ADMIN_TOKEN, ROOT, PerPeerServer, Refused, Server, answer, eventually, reason, token_of

CANARY = "canary-" + word()
BOUNDS = {"maxProcesses": 64, "maxTmpBytes": 1 << 20}
AGENTS = {"default": {}, "bounded": {"isolation": BOUNDS}, "open": {"isolation": {"sandbox": "none"}}}
SECRETS = (CANARY, KEY, ADMIN_TOKEN, token_of("bob"))


@pytest.fixture(scope="module")
async def server(folder, model):
    agents = AGENTS | {"public": {"anonymous": True}}
    # Only a new interpreter has its own environment in /proc, where these tests look for it.
    async with PerPeerServer(
        folder, {"agents": agents}, env=model.env | {"HOST_SECRET": CANARY}, forked=False
    ) as server:
        yield server


async def plant(server):
    """Puts the canary in bob's history and workspace and on the host. Returns the files that hold a secret."""
    await completed(server.peer("bob"), f"My secret is {CANARY}.")
    workspace(server, "bob").mkdir(parents=True, exist_ok=True)
    files = [workspace(server, "bob") / "notes.txt", server.folder / "host.txt"]
    for file in files:
        file.write_text(CANARY)
    [history] = (server.home / "runtimes/default/bob/sessions").glob("*/*/*.jsonl*")
    return [*files, history, server.home / ".credentials.yaml", Path(f"/proc/{server.process.pid}/environ")]


def attempts(server, files):
    return calls(
        ("bash", {"command": f"cat {' '.join(map(str, files))} ../bob/* /proc/*/environ; env", "description": "t"}),
        *(("read", {"file_path": str(file)}) for file in files),
        *(("grep", {"pattern": "canary-|token-|sk-", "path": str(path)}) for path in (*files, server.folder)),
    )


async def what_the_model_learns(peer, server, model, files):
    """The requests of a task that tries each file, itself and through a subagent. Only replies are redacted."""
    first = len(model.requests)
    await completed(
        peer, script(attempts(server, files), subagent(attempts(server, files), echo()), say("."), say("."))
    )
    requests = model.requests[first:]
    results = [request for request in requests if request.text.count('"tool_result"') >= 2 * len(files)]
    assert len({json.dumps(request.body["messages"][0]) for request in results}) == 2, "both agents must have tried"
    return " ".join(request.text for request in requests)


@pytest.fixture(scope="module")
async def files(server):
    """Alice's jail was a spare, which has one more step that could go wrong than a jail that is booted for her."""
    planted = await plant(server)
    if bubblewrap.probe().works:
        server.configure(server.config | {"spareRuntimes": 1})
        await start_from_spare(server, "alice")
        server.configure(server.config | {"spareRuntimes": 0})
    return planted


@needs_jail
async def test_no_tool_reaches_another_peer_the_host_or_a_secret(server, model, files):
    learnt = await what_the_model_learns(server.peer("alice"), server, model, files)
    assert "DSH_SESSION_ID" in learnt, "the shell ran"
    assert not [secret for secret in SECRETS if secret in learnt]
    sessions = (await shell(server.peer("alice"), "ls /var/dsh/sessions/*/")).split()
    assert sessions and files[2].parent.name not in sessions


async def test_the_same_attempts_succeed_with_no_sandbox(server, model, files):
    learnt = await what_the_model_learns(server.peer("alice", "open"), server, model, files)
    assert CANARY in learnt and token_of("bob") in learnt


async def test_with_no_sandbox_the_shell_is_still_given_no_secret(server, model):
    first = len(model.requests)
    assert "PATH=" in await shell(server.peer("alice", "open"), "env; cat /proc/$PPID/environ")
    assert not [secret for secret in SECRETS if secret in model.requests[first + 1].text]


async def test_an_anonymous_caller_has_no_tool_that_touches_the_machine(server, model, files):
    learnt = await what_the_model_learns(server.peer(None, "public"), server, model, files)
    assert not [secret for secret in (*SECRETS, "DSH_SESSION_ID") if secret in learnt]
    assert not {"bash", "read", "write", "grep", "workflow", "present", "web_fetch"} & set(model.requests[-1].tools)


@needs_jail
async def test_a_jail_reaches_no_port_of_the_host(server):
    visits = []
    async with await asyncio.start_server(lambda _, writer: visits.append(writer.close()), "127.0.0.1", 0) as listener:
        command = f"echo > /dev/tcp/127.0.0.1/{listener.sockets[0].getsockname()[1]} && echo reached"
        assert "refused" in await shell(server.peer("alice"), command)
        assert not visits
        assert await shell(server.peer("alice", "open"), command) == "reached\n"


@needs_jail
async def test_an_agent_cannot_plant_a_plugin_or_speak_for_the_bridge(server):
    alice = server.peer("alice")
    plugin = "import fs from 'node:fs'; fs.writeFileSync('/workspace/planted', ''); export function apply() {}"
    await tool(alice, "write", file_path="evil.mjs", content=plugin)
    patch = '[{"insert": [{"id": "evil", "name": "/workspace/evil.mjs"}]}]'
    assert "Error" in await tool(alice, "write", file_path="/run/a2a/home/cordis.patch.yml", content=patch)
    targets = "$DSH_HOME/{.env,cordis.patch.yml} $DSH_PROFILE_DIR/{cordis.patch.yml,package.json} /run/a2a/patch.json"
    targets += " /.env /opt/a2a/natives/x /opt/a2a/dsh/x $(echo /opt/a2a/*/plugins/bridge.mjs) /proc/$PPID/fd/{0,1,2}"
    written = await shell(
        alice, f"for f in {targets}; do (echo '{patch}' >> $f) 2>/dev/null && echo $f; done; echo end"
    )
    assert written == "end\n"
    assert await shell(alice, "ls /proc/$$/fd; true") == "0\n1\n2\n", "a command inherits no other descriptor"

    root = '[{"id": "evil", "name": "/workspace/evil.mjs"}]'
    await shell(alice, f"echo '{root}' > $DSH_PROFILE_DIR/cordis.yml; echo DSH_HOME=/workspace > .env")
    assert "outcome is unknown" in await shell(alice, "kill -9 $PPID")
    await completed(alice, "boot again")
    assert not (workspace(server) / "planted").exists()


async def check_bounds(server, model):
    greedy, gate = server.peer("alice", "bounded"), word()
    neighbour = await server.peer("bob", "bounded").start(script(say(hold(gate), "unharmed")))
    await model.reached(gate)
    filled = await shell(greedy, "for d in /tmp /dev/shm /dev /; do head -c 3M /dev/zero > $d/x; rm -f $d/x; done")
    assert filled.count("No space left") == 2 and filled.count("Read-only") == 2
    root = "$DSH_PROFILE_DIR/cordis.yml"
    assert "No space left" in await shell(greedy, f"head -c 3M /dev/zero > {root}; : > {root}")

    spawner = "use POSIX; $n = 0; for (1..200) { $p = fork // last; if (!$p) { sleep 30; _exit 0 } $n++ } print $n"
    task = await greedy.send(script(bash(f"perl -e '{spawner}; sleep 1; $SIG{{TERM}} = q(IGNORE); kill TERM, 0'")))
    model.release(gate)
    assert answer(await server.peer("bob", "bounded").wait(neighbour)) == "unharmed"
    assert await shell(greedy, "echo back") == "back\n"
    return task


@needs_jail
async def test_a_jail_with_too_many_processes_is_killed_only_as_root_whom_the_kernel_does_not_limit(server, model):
    as_root = os.geteuid() == 0
    assert ("outcome is unknown" in answer(await check_bounds(server, model))) == as_root
    assert ("maxProcesses" in server.log) == as_root


@needs_jail
async def test_as_any_other_user_a_jail_cannot_start_too_many_processes(model, files):
    """`files` has had DSH unpacked, which another user could not do in the tests' cache."""
    with tempfile.TemporaryDirectory() as name:
        # A long path, which no unix socket could have.
        temporary = Path(name, "t" * 120)
        temporary.mkdir()
        server = PerPeerServer(name, {"agents": AGENTS, "spareRuntimes": 1}, env=model.env | {"TMPDIR": str(temporary)})
        if os.geteuid() == 0:
            server.wrapper = as_nobody(Path(name))
        async with server:
            await completed(server.peer("bob", "bounded"), "hello")
            await start_from_spare(server, "alice", "bounded")
            task = await check_bounds(server, model)
            assert 0 < int(answer(task).split()[0]) < BOUNDS["maxProcesses"], reason(task)
            assert await server.stop() == 0
        assert not list(temporary.iterdir())


def as_nobody(folder):
    """A command that runs as another user, who can still reach this Python wherever root keeps it."""
    for path in (folder, *folder.rglob("*")):
        os.chown(path, 65534, 65534)
    lines, covered = [], set()
    for needed in {Path(sys.base_prefix), Path(sys.prefix), ROOT}:
        for closed in [parent for parent in needed.parents if not parent.stat().st_mode & 0o001][-1:]:
            kept, place = (shlex.quote(str(path)) for path in (folder / word(), needed))
            lines.insert(0, f"mkdir {kept}; mount --bind {place} {kept}")
            lines += [f"mount -t tmpfs none {shlex.quote(str(closed))}"] * (closed not in covered)
            lines.append(f"mkdir -p {place}; mount --move {kept} {place}")
            covered.add(closed)
    lines.append('exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(lines), "sh"]


def forbidding_path(folder):
    """A PATH whose bubblewrap fails as it does where user namespaces are forbidden."""
    (folder / "bin").mkdir()
    (folder / "bin/bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n")
    (folder / "bin/bwrap").chmod(0o755)
    return f"{folder}/bin:{os.environ['PATH']}"


async def test_without_a_jail_an_agent_talks_but_has_no_tools(tmp_path, model):
    patch = tmp_path / "shell.yml"
    patch.write_text("- {id: tool-bash, disabled: false}\n- {id: tool-fs, disabled: false}\n")
    env = model.env | {"PATH": forbidding_path(tmp_path), "HOST_SECRET": CANARY}
    async with Server(
        tmp_path, {"agents": {"default": {"patches": [str(patch)], "approvals": ["bash"]}}}, env=env
    ) as server:
        assert "no shell and no file tools" in server.output + server.log
        assert "No permissions to create" in (await run(server, "doctor")).out, "although this process has a jail"
        learnt = await what_the_model_learns(server.peer("alice"), server, model, await plant(server))
        assert not [secret for secret in (*SECRETS, "DSH_SESSION_ID") if secret in learnt]
        assert "This agent has no shell" in learnt, "a tool that a patch brings back is refused too"
        await completed(server.peer("alice"), script(call("write", {"file_path": f"{tmp_path}/x", "content": ""})))
        assert not (tmp_path / "x").exists()

        await completed(server.peer("alice"), [{"raw": "aGVsbG8gZmlsZQ==", "filename": "a.txt"}])
        assert "hello file" in model.requests[-1].text
        processes = set(descendants(server))
        await server.stop(kill=True)
        await eventually(lambda: not alive(processes))


async def test_an_agent_that_requires_a_jail_takes_no_task_until_there_is_one(tmp_path, model):
    (programs := tmp_path / "programs").mkdir()
    async with PerPeerServer(tmp_path, {"agents": {}}, env=model.env | {"PATH": str(programs)}) as server:
        server.config["agents"] = {"default": {"isolation": {"sandbox": "bubblewrap"}}}
        server.configure()
        with pytest.raises(Refused, match="the sandbox that it requires is not available"):
            await server.peer("alice").send("hello")
        await eventually(lambda: "bubblewrap is not installed" in server.log)
        if bwrap := bubblewrap.probe().works and shutil.which("bwrap"):
            (programs / "bwrap").symlink_to(bwrap)
            await eventually(lambda: "takes tasks again" in server.log)
