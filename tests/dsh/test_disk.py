"""Commands that fill a peer's quota, or the disk. Each ends by itself at a cap, if nothing kills it."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from dsh_a2a.sandbox.disk_usage import written_bytes
from tests.dsh.support import completed, needs_jail, shell, word
from tests.support.git_server import Repository
from tests.support.model import bash, call, say, script
from tests.support.server import PerPeerServer, Refused, Server, answer, eventually, reason, state
from tests.support.timings import QUICK_DISK_WATCH

pytestmark = needs_jail

MB = 10**6
KILLED = "It wrote more than your caller has room for on disk"
WRITE = "for i in $(seq 100); do head -c 2M /dev/zero; sleep 0.02; done"
PRESENT = [call("present", {"files": [{"path": "f"}]}), say("Here")]
# Each file has no name and no descriptor once it has been sent, so only the process's counter shows it.
HIDE = """python3 -SIc 'import os, socket, time
near, far = socket.socketpair()
for _ in range(150):
    os.write(file := os.open(".", os.O_TMPFILE | os.O_RDWR), bytes(1 << 20))
    socket.send_fds(near, [b"x"], [file]); os.close(file); time.sleep(0.02)'"""


@pytest.fixture
def counted_writes(tmp_path):
    before = written_bytes([os.getpid()])
    (tmp_path / "probe").write_bytes(bytes(MB))
    if written_bytes([os.getpid()]) == before:
        pytest.skip("It needs a temporary folder on a file system that counts writes by process, such as ext4.")


async def is_killed(peer, model, command, **fields):
    """Whether the command did not reach its end, and the model was told why."""
    text = script(bash(f"{command}; sleep 20; touch survived"), say("done"))
    await completed(peer, text, **fields)
    return KILLED in model.calls(text)[-1].text


async def is_told_of_quota(peer):
    return "of your disk quota" in reason(await completed(peer, "hello"))


async def waiting_command(peer, folder):
    """Starts a command that waits. Returns a function that lets it go on, and checks that it does."""
    task = await peer.start(script(bash("mkfifo .go; read <.go; date >>.log; echo went on")))
    await eventually((folder / ".go").exists)

    async def finish():
        with open(folder / ".go", "r+b", buffering=0) as pipe:
            pipe.write(b"\n")
            assert answer(await peer.wait(task)) == "went on\n"

    return finish


async def test_a_command_is_killed_at_the_quota_and_its_peer_can_delete_files(tmp_path, model, counted_writes):
    (folder := tmp_path / "project").mkdir()
    (folder / "the operator's").write_bytes(bytes(3 * MB))
    isolation = {"maxDiskBytes": 5 * MB, "workspaceMode": "shared"}
    isolation["peerWorkspaces"] = dict.fromkeys(["alice", "bob"], str(folder))
    config = {"agents": {"default": {"isolation": isolation}}}
    async with Server(tmp_path, config, env=model.env, timings=QUICK_DISK_WATCH) as server:
        alice = server.peer()
        finish = await waiting_command(server.peer("bob"), folder)
        sparse = await alice.send(script(bash("truncate -s 64M f"), *PRESENT))
        assert state(sparse) == "FAILED" and "The file 'f' does not fit" in reason(sparse)
        assert "3.0 MB in the workspace" in reason(sparse) and not list(server.home.glob("artifacts/*/*"))

        assert await is_killed(alice, model, f"exec 3>unlinked; rm unlinked; {WRITE} >&3")
        await finish()  # Bob works in the same folder, but he was not writing
        for command in (
            "fallocate --posix -l 30M reserved",
            "mkdir empty; cd empty; seq 2000 | xargs touch",
            f"{WRITE} >/var/dsh/images/hidden",
        ):
            assert await is_killed(alice, model, command), command
            assert not list(folder.rglob("survived"))
            assert "of your disk quota of 5.0 MB" in reason(await completed(alice, "hello"))
            with pytest.raises(Refused, match="disk quota"):
                await alice.send("x" * MB)
            cleaned = await completed(alice, script(bash("rm -rf ./* /var/dsh/images/hidden; echo deleted")))
            assert (answer(cleaned).strip(), reason(cleaned)) == ("deleted", "")

        # What each try adds before it is killed must not add up.
        for number in range(4):
            assert await is_killed(alice, model, f"fallocate --posix -l 8M {number}")
        assert "no tool runs for" in await shell(alice, "touch more")
        assert sorted(each.name for each in folder.glob("[!.]*")) == list("0123")


async def test_what_a_peer_wrote_while_it_had_room_does_not_get_its_commands_killed(tmp_path, model):
    config = {"agents": {"default": {"isolation": {"maxDiskBytes": 10 * MB}}}}
    async with PerPeerServer(tmp_path, config, env=model.env, timings=QUICK_DISK_WATCH) as server:
        alice, folder = server.peer(), server.home / "workspaces/default/alice"
        finish = await waiting_command(alice, folder)
        (tmp_path / "large").write_bytes(bytes(10 * MB))
        (tmp_path / "large").rename(folder / "large")
        await eventually(lambda: is_told_of_quota(alice))
        assert await shell(alice, "echo ok") == "ok\n"
        await finish()


async def test_a_full_peer_that_deletes_files_may_not_write_as_much_again(tmp_path, model, counted_writes):
    (folder := tmp_path / "project").mkdir()
    (folder / "large").write_bytes(bytes(20 * MB))
    isolation = {"maxDiskBytes": 5 * MB, "workspaceMode": "per-peer", "peerWorkspaces": {"alice": str(folder)}}
    timings = QUICK_DISK_WATCH | {"dsh_a2a.engine.disk.watcher._EARLY_PAUSES": 10**9}  # no walk follows the deletion
    config = {"agents": {"default": {"isolation": isolation}}}
    async with Server(tmp_path, config, env=model.env, timings=timings) as server:
        text = script(bash("rm large"), bash("head -c 15M /dev/zero >again; sleep 20"), say("done"))
        await completed(server.peer(), text)
        assert KILLED in model.calls(text)[-1].text


async def test_a_peer_that_has_made_room_in_a_large_workspace_is_not_told_that_it_is_full(tmp_path, model):
    (folder := tmp_path / "project").mkdir()
    with open(folder / "large", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 310 * MB)  # so much that other tests' writes do not hide its deletion
    isolation = {"maxDiskBytes": 300 * MB, "workspaceMode": "per-peer", "peerWorkspaces": {"alice": str(folder)}}
    # Every folder counts as large, and the watcher walks each only once.
    timings = {f"dsh_a2a.engine.disk.watcher._{kind}_PAUSES": 10**9 for kind in ("URGENT", "EARLY", "ROUTINE")}
    timings["dsh_a2a.engine.disk.folders.QUICK_SECONDS"] = 0
    config = {"agents": {"default": {"isolation": isolation}}}
    async with Server(tmp_path, config, env=model.env, timings=timings) as server:
        alice = server.peer()
        assert reason(await completed(alice, script(bash("rm large; echo deleted")))) == ""
        delivered = await completed(alice, script(bash("truncate -s 4M f"), *PRESENT))
        assert "f" in [artifact.get("name") for artifact in delivered["artifacts"]]


async def test_checkouts_stop_at_the_quota_and_their_peer_can_still_delete_them(tmp_path, model):
    Repository(tmp_path / "app.git").commit({"large": "x" * 4 * MB})
    config = {"repositories": {"app": {"url": str(tmp_path / "app.git")}}}
    config["agents"] = {"default": {"repositories": ["app"], "isolation": {"maxDiskBytes": 10 * MB}}}
    async with Server(tmp_path, config, env=model.env, timings=QUICK_DISK_WATCH) as server:
        alice = server.peer()
        tasks = sorted(await asyncio.gather(*(alice.send("hello") for _ in range(4))), key=state)
        assert list(map(state, tasks)) == ["COMPLETED"] * 2 + ["FAILED"] * 2
        assert "of 4.0 MB, cannot be checked out" in reason(tasks[3]) and "disk quota of 10.0 MB" in reason(tasks[3])
        assert len(list(server.home.glob("workspaces/default/alice/conversations/*/app"))) == 2

        cleaned = await completed(alice, script(bash("rm -r ../*/app && echo deleted")))
        assert answer(cleaned) == "deleted\n" and "app was not checked out" in reason(cleaned)
        assert await shell(alice, "ls app", contextId=tasks[3]["contextId"]) == "large\n"


async def test_files_that_no_walk_can_find_count_on_a_volume_that_is_low(tmp_path, model, counted_writes):
    """The whole volume is the reserve, and a peer's share of it is 8 MB."""
    reserve = {"RESERVE_BYTES": 1 << 60, "RESERVE_PARTS": 1, "SHARES": shutil.disk_usage(tmp_path).free // (8 * MB)}
    timings = QUICK_DISK_WATCH | {f"dsh_a2a.engine.disk.volumes.{name}": value for name, value in reserve.items()}
    async with Server(tmp_path, {"agents": {"default": {}}}, env=model.env, timings=timings) as server:
        assert await is_killed(server.peer(), model, HIDE, contextId=(context := word()))
        assert await shell(server.peer(), "echo ok", contextId=context) == "ok\n"


async def test_a_peer_that_fills_the_disk_is_killed_and_the_others_go_on(tmp_path, model):
    """The home is a volume of 100 MB, in a mount namespace of the server's own."""
    mount = 'cp -a home old && mount -t tmpfs -o size=100M,nr_inodes=16000 tmpfs home && cp -a old/. home && exec "$@"'
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    server = PerPeerServer(tmp_path, {"agents": {"default": {}}}, env=model.env, wrapper=wrapper)
    (server.home / "addresses.json").write_text(json.dumps({}))  # the real one is out of sight
    async with server:
        alice, bob = server.peer(), server.peer("bob")
        assert await shell(bob, "head -c 20M /dev/zero >kept; echo kept") == "kept\n"
        finish = await waiting_command(
            bob, Path(f"/proc/{server.process.pid}/root{server.home}/workspaces/default/bob")
        )

        # One call would fill the volume before anyone could look.
        assert "Operation not supported" in await shell(alice, "fallocate -l 70M reserved")
        for command in (
            "for i in $(seq 50); do fallocate --posix -l 4M $i || break; done",
            "head -c 200M /dev/zero >written",
            "seq 14200 | xargs touch; for i in $(seq 30); do touch $i-{1..50}; sleep 0.1; done",
        ):
            assert await is_killed(alice, model, command), command
            assert state(await bob.send("hello")) == "COMPLETED"
            assert await shell(alice, "rm -f ./*; echo deleted") == "deleted\n"

        # A sparse file takes no room until it is delivered.
        sent = [await alice.send(script(bash("truncate -s 40M f"), *PRESENT)) for _ in range(2)]
        assert list(map(state, sent)) == ["COMPLETED", "FAILED"] and "disk is nearly full" in reason(sent[1])
        await finish()
