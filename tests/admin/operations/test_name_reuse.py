"""A new agent or peer never gets an old one's data unasked, whether or not the server runs."""

import pytest

from tests.admin.support import Denied, run, succeed
from tests.support import postgres
from tests.support.puppet import PUPPET, steps
from tests.support.server import Peer, Server, peers

CONFIG = {"agents": {"default": {"executor": PUPPET}}, "peers": peers("alice", "bob", "carol")}


def leave_a_file(server, *path):
    file = server.home.joinpath(*path, "notes.txt")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("private")
    return file


async def tasks_of(server, reply):
    return (await Peer(server, "default", reply["token"]).list())["tasks"]


async def test_a_peers_data_is_refused_adopted_or_purged(server, api, tmp_path):
    task, _ = await server.peer("alice").send(steps()), await server.peer("bob").send(steps())
    files = [leave_a_file(server, kind, "default", "alice") for kind in ("workspaces", "runtimes")]
    bobs, outside = leave_a_file(server, "workspaces", "default", "bob"), tmp_path / "kept.txt"
    outside.write_text("kept")
    (files[0].parent / "link").symlink_to(tmp_path)
    files[0].parent.chmod(0o500)

    with pytest.raises(Denied, match="409 exists"):
        await api.post("peers", name="alice", stored="purge")
    await api.call("DELETE", "peers/alice")
    with pytest.raises(Denied, match=r"(?s)409 stored-data.*--adopt.*--purge"):
        await api.post("peers", name="alice")
    with pytest.raises(Denied, match="404"):
        await api.post("peers", name="alice", stored="purge", agents=["misspelt"])
    assert [each["id"] for each in await tasks_of(server, await api.post("peers", name="alice", stored="adopt"))] == [
        task["id"]
    ]
    assert all(file.exists() for file in files)

    await api.call("DELETE", "peers/alice")
    assert await tasks_of(server, await api.post("peers", name="alice", stored="purge")) == []
    assert not any(file.exists() for file in files) and bobs.exists() and outside.exists()
    assert len((await server.peer("bob").list())["tasks"]) == 1


async def test_a_purge_stops_the_old_agents_work_and_waits_for_a_valid_entry(server, api):
    await api.post("agents", name="old", settings={"executor": PUPPET, "trustedPeers": ["carol"], "maxHops": 2})
    await server.peer("carol", "old").start(steps(["sleep", 600]))
    file = leave_a_file(server, "workspaces", "old", "carol")
    await api.call("DELETE", "agents/old")
    with pytest.raises(Denied, match="stored-data"):
        await api.post("agents", name="old")
    with pytest.raises(Denied, match="maxHop"):
        await api.post("agents", name="old", settings={"maxHop": 2}, stored="purge")
    assert file.exists() and (await api.get("tasks", agent="old"))["total"] == 1
    assert (await api.post("agents", name="old", settings={"executor": "echo"}, stored="purge"))["peers"] == []
    assert not file.exists() and (await api.get("tasks", agent="old"))["total"] == 0


@pytest.mark.parametrize("name", ["..", "*", "", "default/bob", "-operator-"])
async def test_a_name_cannot_choose_what_is_purged(server, api, name):
    file = leave_a_file(server, "runtimes", "default", "bob")
    for kind in ("agents", "peers"):
        with pytest.raises(Denied, match="400 invalid"):
            await api.post(kind, name=name, stored="purge")
    assert file.exists()


async def test_a_workspace_in_use_is_never_purged(tmp_path):
    isolation = {"peerWorkspaces": {"bob": "workspaces/old/alice"}}
    server = Server(tmp_path, {"agents": {"default": {"isolation": isolation}}})
    file = leave_a_file(server, "workspaces", "old", "alice")
    outcome = await run(server, "agent", "add", "old", "--executor", "echo", "--purge")
    assert "holds a workspace of the agent default" in outcome.err and file.exists()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_with_the_server_killed_the_same_names_are_refused(tmp_path, store):
    server = Server(
        tmp_path / "a #?%20 b", CONFIG | ({"store": postgres.fresh_database()} if store == "postgres" else {})
    )
    await succeed(server, "peer", "add", "first")
    async with server:
        await server.peer("alice").start(steps(["sleep", 600]))
    await succeed(server, "peer", "remove", "alice")
    assert "stored data" in (await run(server, "peer", "add", "alice")).err
    assert "Only a running server can delete" in (await run(server, "peer", "add", "alice", "--purge")).err
    await succeed(server, "peer", "add", "dave")

    file = leave_a_file(server, "workspaces", "default", "erin")
    assert str(file.parent) in (await run(server, "peer", "add", "erin")).err
    declined = await run(server, "peer", "add", "erin", "--purge", stdin=b"n\n", terminal=True)
    assert declined.status == 1 and str(file.parent) in declined.err and file.exists()
    purged = await run(server, "peer", "add", "erin", "--purge")
    assert purged.status == 0 and str(file.parent) in purged.err and not file.exists()

    for file in server.home.glob("store.sqlite3*"):
        file.write_bytes(b"damaged" * 1000)
    if store == "postgres":
        config = server.home / "config.yaml"
        config.write_text(config.read_text().replace(server.config["store"], server.config["store"] + "_absent"))
    assert "The store cannot be asked" in (await run(server, "peer", "add", "alice")).err
    await succeed(server, "peer", "add", "alice", "--adopt")
