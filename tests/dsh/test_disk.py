"""Commands that fill a peer's quota, or the disk. Each ends by itself at a cap, if nothing kills it."""

import json
import os
from pathlib import Path

import pytest

from tests.dsh.support import completed, needs_jail, shell, workspace
from tests.support.model import bash, call, say, script
from tests.support.server import PerPeerServer, Refused, answer, eventually, reason, state

pytestmark = needs_jail

MB = 10**6
KILLED = "It wrote more than your caller has room for on disk"
WRITE = "for i in $(seq 200); do head -c 1M /dev/zero; sleep 0.02; done"


async def is_killed(peer, model, command):
    """Whether the command did not reach its end, and the model was told why."""
    text = script(bash(f"{command}; sleep 20; touch survived"), say("done"))
    await completed(peer, text)
    return KILLED in model.calls(text)[-1].text


async def test_a_command_is_killed_at_the_quota_and_its_peer_can_delete_files(tmp_path, model):
    config = {"agents": {"default": {"isolation": {"maxDiskBytes": 10 * MB}}}}
    async with PerPeerServer(tmp_path, config, env=model.env) as server:
        alice, folder = server.peer(), workspace(server)
        sparse = await alice.send(
            script(bash("truncate -s 64M f"), call("present", {"files": [{"path": "f"}]}), say("Here"))
        )
        assert state(sparse) == "FAILED" and "The file 'f' does not fit" in reason(sparse)
        assert not list(server.home.glob("artifacts/*/*"))

        for command in (
            f"exec 3>unlinked; rm unlinked; {WRITE} >&3",
            "fallocate -l 30M reserved",
            "mkdir empty; cd empty; seq 4000 | xargs touch",
            f"{WRITE} >/var/dsh/images/hidden",
        ):
            assert await is_killed(alice, model, command), command
            assert not list(folder.rglob("survived"))
            if "unlinked" not in command:
                assert "of your disk quota of 10.0 MB" in reason(await completed(alice, "hello"))
                with pytest.raises(Refused, match="disk quota"):
                    await alice.send("x" * MB)
            cleaned = await completed(alice, script(bash("rm -rf ./* /var/dsh/images/hidden; echo deleted")))
            assert (answer(cleaned).strip(), reason(cleaned)) == ("deleted", "")

        # What each try adds before it is killed must not add up.
        for number in range(4):
            assert await is_killed(alice, model, f"fallocate -l 11M {number}")
        assert "no tool runs for" in await shell(alice, "touch more")
        assert sorted(os.listdir(folder)) == list("0123")


async def test_a_peer_that_fills_the_disk_is_killed_and_the_others_go_on(tmp_path, model):
    """The home is a volume of 100 MB, in a mount namespace of the server's own."""
    mount = (
        'cp -a home copy && mount -t tmpfs -o size=100M,nr_inodes=30000 tmpfs home && cp -a copy/. home && exec "$@"'
    )
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    server = PerPeerServer(tmp_path, {"agents": {"default": {}}}, env=model.env, wrapper=wrapper)
    (server.home / "addresses.json").write_text(json.dumps({}))  # the real one is out of sight
    async with server:
        alice, bob = server.peer(), server.peer("bob")
        home = Path(f"/proc/{server.process.pid}/root{server.home}")
        assert await shell(bob, "head -c 20M /dev/zero >kept; echo kept") == "kept\n"
        waiting = await bob.start(
            script(bash("touch began; until [ -e go ]; do sleep 0.05; done; date >>log; echo went on"))
        )
        await eventually((home / "workspaces/default/bob/began").exists)

        for command in (
            "for i in $(seq 200); do fallocate -l 1M $i || break; done",
            "head -c 200M /dev/zero >written",
            "seq 26500 | xargs touch; for i in $(seq 60); do touch $i-{1..50}; sleep 0.1; done",
        ):
            assert await is_killed(alice, model, command), command
            assert state(await bob.send("hello")) == "COMPLETED"
            assert await shell(alice, "rm -f ./*; echo deleted") == "deleted\n"
        (home / "workspaces/default/bob/go").touch()
        assert answer(await bob.wait(waiting)) == "went on\n"
