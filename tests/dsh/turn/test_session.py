"""Sessions on disk: damaged, locked and erased."""

import asyncio
import fcntl
import os
import shutil

import pytest

from dsh_a2a.dsh.runtime import session_files
from tests.dsh.support import admin, completed, needs_jail, remembers, shell, subagent, word, workspace
from tests.support.model import say, script
from tests.support.server import PerPeerServer, eventually, reason, state
from tests.support.timings import SHORT_SESSION_LOCK

DAMAGE = {
    "swapped": lambda log: shutil.copy(min(set(log.parents[1].glob(f"*/{log.name}")) - {log}), log),
    "overwritten": lambda log: log.write_bytes(b"not a session\n" * 100),
    "emptied": lambda log: os.truncate(log, 0),
    "cut-in-its-header": lambda log: os.truncate(log, 20),
    "cut-in-half": lambda log: os.truncate(log, log.stat().st_size // 2),
    "made-a-folder": lambda log: (log.unlink(), log.mkdir()),
    "made-a-loop": lambda log: (log.unlink(), log.symlink_to(log.name)),
    "folder-made-a-file": lambda log: (shutil.rmtree(log.parent), log.parent.touch()),
    "outranked": lambda log: log.with_name("session.v99.jsonl.zstd").write_bytes(b"garbage"),
    "copied": lambda log: shutil.copytree(log.parent, log.parents[2] / "--copy--" / log.parent.name),
    "deleted": lambda log: shutil.rmtree(log.parent),
}


@pytest.fixture(scope="module")
async def server(folder, model):
    async with PerPeerServer(folder, {"agents": {"default": {}}}, env=model.env, timings=SHORT_SESSION_LOCK) as server:
        yield server


def sessions(server):
    return set((server.home / "runtimes/default/alice/sessions").glob("--*/*"))


async def close(server, context):
    await admin(server, "context/close", {"agent": "default", "peer": "alice", "id": context})


async def closed_session(server, context):
    """The folder of a new session that no process has open."""
    before = sessions(server)
    await completed(server.peer("alice"), f"remember {context}", contextId=context)
    await close(server, context)
    [session] = sessions(server) - before
    return session


@needs_jail
@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_history_is_reported_and_the_conversation_goes_on(server, model, damage):
    alice = server.peer("alice")
    if damage == "swapped":
        await closed_session(server, "another")
    [log] = (await closed_session(server, damage)).glob("*.jsonl*")
    DAMAGE[damage](log)
    task = await completed(alice, f"remember {damage} anew", contextId=damage)
    assert "history was damaged" in reason(task) and task["metadata"]["dsh"]["historyLost"]
    await close(server, damage)
    assert await remembers(alice, model, damage)
    assert os.path.lexists(log) or damage in ("deleted", "folder-made-a-file"), "it is kept for the operator"


@needs_jail
async def test_stray_files_and_changed_modes_cost_no_history(server, model):
    session = await closed_session(server, context := word())

    def plant():
        shutil.copytree(session, session.parents[1] / "backup" / session.name)
        for path in (session / "session.jsonl", session.parent / "notes.jsonl", session.with_suffix(".jsonl.zstd")):
            path.write_text("garbage")

    plant()
    assert await remembers(server.peer("alice"), model, context)
    plant()
    for path in (*session.iterdir(), *sessions(server), session.parent, session.parent.parent):
        path.chmod(0)
    await server.restart()
    assert await remembers(server.peer("alice"), model, context)
    assert len(list((session.parents[2] / "strays").iterdir())) == 8


@needs_jail
async def test_a_locked_session_is_waited_for_and_never_taken_for_damaged(server, model):
    alice, context = server.peer("alice"), word()
    with open(await closed_session(server, context) / "session.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        task = await alice.send("hello", contextId=context)
        assert state(task) == "FAILED" and "locked" in reason(task)
        waiting = asyncio.create_task(remembers(alice, model, context))
        await completed(alice, "another context is served meanwhile")
        assert not waiting.done()
    assert await waiting


@needs_jail
async def test_retention_erases_sessions_with_their_subagents_and_leaves_the_workspace(server):
    alice, before = server.peer("alice"), sessions(server)
    await shell(alice, "echo kept > file")
    await completed(alice, script(subagent(say("child")), say("."), say(".")))
    assert len(sessions(server) - before) == 3
    server.configure(server.config | {"retentionDays": 1e-6})
    await server.restart()
    await eventually(lambda: not sessions(server) and not any(server.home.glob("runtimes/default/alice/strays/*")))
    assert (workspace(server) / "file").exists()


@pytest.mark.timeout(30)
def test_erasing_follows_no_link_and_is_stopped_by_nothing_that_a_jail_can_make(tmp_path):
    data, outside = tmp_path / "data", tmp_path / "outside"
    for folder in (data / "sessions/a/doomed", data / "sessions/b", data / "images", outside / "doomed"):
        folder.mkdir(parents=True)
    for name in ("sessions/link", "sessions/a/doomed/link", "images/link"):
        (data / name).symlink_to(outside)
    for name in ("sessions/pipe", "sessions/b/doomed", "images/pipe"):
        os.mkfifo(data / name)
    deep = data / "sessions/a/doomed"
    for _ in range(1200):
        (deep := deep / "d").mkdir()
    (data / "sessions").chmod(0)

    session_files.erase(data, "doomed")
    left = {str(path.relative_to(data)) for path in data.glob("*/*")}
    assert left == {"sessions/a", "sessions/b", "sessions/link", "sessions/pipe"}
    assert not [*(data / "sessions/a").iterdir(), *(data / "sessions/b").iterdir()]
    assert (outside / "doomed").exists()
