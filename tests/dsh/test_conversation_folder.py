"""Each conversation's own folder: what follows it, and what removes it."""

import base64

import pytest

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import IsolationSettings
from dsh_a2a.dsh import conversation_folder
from dsh_a2a.dsh.runtime.session_files import note_workspace
from dsh_a2a.interfaces import ContextRef
from tests.dsh.support import admin, completed, needs_jail, raw, request_for, shell, subagent, word, workspace
from tests.support.model import bash, call, say, script
from tests.support.server import Refused, Server, eventually


@pytest.fixture(scope="module")
async def server(folder, model):
    async with Server(folder, {"agents": {"default": {}}}, env=model.env) as server:
        yield server


async def folder_of(server, context):
    found = await admin(server, f"context?agent=default&peer=alice&id={context}")
    return workspace(server) / found["folder"]


@needs_jail
async def test_files_and_agents_md_stay_with_their_conversation(server, model):
    alice, context = server.peer(), "../../bob"
    steps = (
        bash("cp inbox/in.txt out.txt; echo 'Rhyme.' > AGENTS.md"),
        call("present", {"files": [{"path": "out.txt"}]}),
    )
    task = await completed(alice, [{"text": script(*steps, say("."))}, raw(b"mine", "in.txt")], contextId=context)
    [file] = [each["parts"][0] for each in task["artifacts"] if each["name"] == "out.txt"]
    assert base64.b64decode(file["raw"]) == b"mine"
    folder = await folder_of(server, context)
    assert folder.parent == workspace(server) / "conversations" and (folder / "inbox/in.txt").exists()
    assert "Rhyme." in (await request_for(model, alice, "hi", contextId=context)).text
    assert "Rhyme." not in (await request_for(model, alice, "hi")).text
    assert await shell(alice, "ls -A | wc -l") == "0\n"


@needs_jail
async def test_a_folder_that_is_removed_or_made_a_link_is_made_again(server, tmp_path):
    alice, context = server.peer(), word()
    steps = bash("rm -r $PWD"), subagent(bash("touch child"), say(".")), bash("touch file"), say("."), say(".")
    await completed(alice, script(*steps), contextId=context)
    assert sorted(path.name for path in (await folder_of(server, context)).iterdir()) == ["child", "file"]
    # Opening a session costs DSH a look at each group of sessions.
    assert len(list(server.home.glob("runtimes/default/alice/sessions/*"))) == 1
    (workspace(server) / "conversations").rename(workspace(server) / "moved")
    (workspace(server) / "conversations").symlink_to(tmp_path)
    await completed(alice, [raw(b"x", "file")], contextId=context)
    assert await shell(alice, "ls inbox", contextId=context) == "file\n" and not list(tmp_path.iterdir())


@needs_jail
async def test_the_operator_deletes_one_conversation_with_its_folder(server):
    alice, names = server.peer(), (word(), word())
    gone, kept = [await completed(alice, script(bash("mkdir a; chmod 0 a")), contextId=name) for name in names]
    folders = [await folder_of(server, name) for name in names]
    assert (await server.cli("context", "delete", names[0]))[0] == 0
    assert [folder.exists() for folder in folders] == [False, True] and await alice.get(kept)
    with pytest.raises(Refused):
        await alice.get(gone)
    assert await shell(alice, "ls -A | wc -l", contextId=names[0]) == "0\n"


@needs_jail
async def test_a_conversation_keeps_its_folder_when_the_mode_changes_and_retention_takes_only_its_own(server):
    alice, old, new = server.peer(), word(), word()
    folder = await shell(alice, "pwd", contextId=new)
    server.configure(server.config | {"agents": {"default": {"isolation": {"workspaceMode": "per-peer"}}}})
    await shell(
        alice, "echo kept > file; mkdir -p .git/objects .git/refs; echo 'ref: refs/x' > .git/HEAD", contextId=old
    )
    assert await shell(alice, "pwd", contextId=new) == folder
    server.configure(server.config | {"agents": {"default": {}}})
    assert await shell(alice, "pwd; cat file", contextId=old) == "/workspace\nkept\n"
    assert await shell(alice, "git rev-parse --git-dir 2>/dev/null; pwd", contextId=new) == folder
    server.configure(server.config | {"retentionDays": 1e-6})
    await server.restart()
    await eventually(lambda: not any((workspace(server) / "conversations").iterdir()))
    assert (workspace(server) / "file").exists()


@pytest.mark.parametrize("linked", ["conversations", "conversations/abc", "conversations/abc/sub", None])
def test_erasing_follows_no_link_and_finds_an_earlier_root(tmp_path, linked):
    home, root = Home.locate(tmp_path / "home"), tmp_path / "earlier/a/alice"
    home.runtime_data("a", "alice").mkdir(parents=True)
    note_workspace(home.runtime_data("a", "alice"), IsolationSettings(workspace_root="../earlier"), "alice")
    (root / "conversations/abc/sub").mkdir(parents=True)
    (root / "conversations/abc/sub/file").touch()
    if linked:
        (root / linked).rename(tmp_path / "outside")
        (root / linked).symlink_to(tmp_path / "outside")
    for _ in range(2):  # as after a crash
        conversation_folder.erase(home, None, ContextRef("a", "alice", "id", {"folder": "abc"}))
    assert len(list(tmp_path.rglob("file"))) == bool(linked)
    assert (root / "conversations/abc").exists() == (linked == "conversations")
