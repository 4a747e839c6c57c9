"""Real DSH works on repositories that a real git server keeps behind a password."""

import asyncio
import base64

import pytest

from dsh_a2a.tools.repositories.mirror import COLLECT
from tests.dsh.support import completed, needs_jail, running, shell, word, workspace
from tests.support.git_server import CREDENTIALS, GitServer, git
from tests.support.model import bash, call, hold, say, script
from tests.support.server import Server, answer, eventually, reason, state

pytestmark = needs_jail

FILES = {"AGENTS.md": "Indent with four tildes.", ".gitignore": "*.log\n", "a.txt": "a\n", "gone.txt": "gone\n"}
FILES |= {"old.txt": "a line that moves\n" * 20}
# It counts its runs outside the checkout, and a ref can hold it up or make it fail.
SETUP = """echo ran >>../runs; mkdir once; echo made >'built [1].txt'; test "$TOOLCHAIN" = here
if [ -e fails ]; then cat fails; exit 3; fi
while [ -e waits ] && [ ! -e ../go ]; do sleep 0.05; done"""


@pytest.fixture(scope="module")
async def app(tmp_path_factory):
    async with GitServer(tmp_path_factory.mktemp("git")) as origin:
        yield origin.create("app", FILES)


@pytest.fixture(scope="module")
async def server(tmp_path_factory, model, app):
    repositories = {"app": app.settings | {"setup": SETUP, "publish": True}, "local": {"url": str(app.path)}}
    agents = {
        "default": {"repositories": ["app"], "isolation": {"env": {"TOOLCHAIN": "here"}}},
        "gated": {"repositories": ["local", "app"], "approvals": ["bash", "publish"]},
    }
    agents["gated"]["isolation"] = {"workspaceMode": "per-peer", "env": {"TOOLCHAIN": "here"}}
    config = {"repositories": repositories, "agents": agents}
    async with Server(tmp_path_factory.mktemp("repos"), config, env=model.env, credentials=CREDENTIALS) as started:
        yield started


def patches(task):
    found = [each for each in task["artifacts"] if each["name"].endswith(".patch")]
    return {each["name"]: (base64.b64decode(each["parts"][0]["raw"]), each["metadata"]) for each in found}


def applied(app, task, folder):
    """The tree that the caller gets from the patch."""
    patch, metadata = patches(task)["app.patch"]
    git(folder.parent, "clone", "--quiet", app.path, folder)
    git(folder, "checkout", "--quiet", metadata["baseCommit"])
    git(folder, "apply", "--index", stdin=patch)
    return git(folder, "write-tree")


def folder_with(server, name, **who):
    return next((path.parents[1] for path in workspace(server, **who).glob(f"conversations/*/*/{name}")), None)


def publish(**arguments):
    return call("publish", {"repository": "app", **arguments})


async def test_every_kind_of_change_comes_back_in_one_patch(server, model, app, tmp_path):
    alice, marker, base = server.peer(), word(), app.commit({"fresh.txt": "pushed just now\n"})
    work = """cd app; git status --short; git log --format=%s | wc -l; cat fresh.txt
        echo b >>a.txt; git mv old.txt 'néw name.txt'; echo forced >kept.log; git add -f kept.log; git commit -qam one
        git log -1 --format=%an; rm gone.txt; printf '\\0\\1\\377' >blob.bin; printf 'crlf\\r\\nno end' >dos.txt
        ln -s a.txt link; chmod +x a.txt; echo noise >ignored.log"""
    frames = await (await alice.stream(marker + script(bash(work)))).rest()
    task = await alice.get(frames[0]["task"])
    assert answer(task).split("\n")[:3] == [app.git("rev-list", "--count", "main"), "pushed just now", "default"]
    statuses = [reason(frame["statusUpdate"]) for frame in frames if "statusUpdate" in frame]
    assert {"Fetching app", f"Checking out app at {base[:12]}", "Setting up app"} <= set(statuses)
    assert FILES["AGENTS.md"] in model.calls(marker)[0].text
    patch, metadata = patches(task)["app.patch"]
    assert metadata == {"repository": "app", "baseCommit": base} and patch.startswith(f"base-commit: {base}".encode())
    assert b"rename from old.txt" in patch and b"built" not in patch and b"ignored.log" not in patch

    app.commit({"later.txt": "not this conversation's\n"})
    more = "cd app; echo c >>a.txt; git add -A; git write-tree; cat ../runs; git gc -q; git fsck --no-dangling 2>&1"
    task = await completed(alice, script(bash(more)), contextId=task["contextId"])
    assert answer(task).split() == [applied(app, task, tmp_path / "clone"), "ran"]


async def test_conversations_at_once_get_their_own_checkouts_and_refs(server, app):
    alice, commit = server.peer(), app.commit({"a.txt": "feature\n"}, branch="feature")
    edits = [("one", {}), ("two", {"ref": "feature"}), ("three", {"ref": commit[:9]})]
    work = [completed(alice, script(bash(f"cat app/a.txt; touch app/{name}")), metadata=ref) for name, ref in edits]
    tasks = await asyncio.gather(*work)
    assert [answer(task) for task in tasks] == ["a\n", "feature\n", "feature\n"]
    for (name, _), task in zip(edits, tasks, strict=True):
        assert patches(task)["app.patch"][0].count(b"diff --git") == 1
        assert f"a/{name} ".encode() in patches(task)["app.patch"][0]
    other = await alice.send("hi", contextId=tasks[0]["contextId"], metadata={"ref": "feature"})
    assert state(other) == "FAILED" and "began from another ref" in reason(other)


@pytest.mark.parametrize(
    ("files", "cause", "keeps_ref"),
    [
        (None, "no branch, tag or commit", False),
        ({"no server": ""}, "not found", True),
        ({"fails": "no such package"}, "set-up command failed with status 3: no such package", True),
        ({"vendor/lib": ("160000", "1" * 40)}, "submodules (vendor/lib)", False),
        ({"art/.gitattributes": "*.psd filter=lfs", "art/a.psd": "a pointer"}, "Git LFS (art/a.psd)", False),
    ],
)
async def test_a_checkout_that_cannot_be_made_fails_with_its_cause(server, model, app, files, cause, keeps_ref):
    alice, ref = server.peer(), word()
    if files:
        app.commit(files, branch=ref)
    moved = app.path.rename(app.path.with_name("away")) if "no server" in (files or ()) else app.path
    task = await alice.send(ref, metadata={"ref": ref})
    moved.rename(app.path)
    assert state(task) == "FAILED" and cause in reason(task) and not model.calls(ref)
    app.git("branch", "--force", ref, "main")
    app.commit({"a.txt": "mended\n"}, branch=ref)
    task = await completed(alice, script(bash("ls -d app*; cat app/a.txt")), contextId=task["contextId"])
    assert answer(task).split() == ["app", "mended" if keeps_ref else "a"] and not patches(task)


async def test_a_patch_that_is_not_whole_is_never_a_silent_success(server):
    alice = server.peer()
    task = await completed(alice, script(bash("cd app; rm -rf .git; echo b >a.txt; git init -q inner")))
    assert b"+b\n" in patches(task)["app.patch"][0] and "nested git repositories inner" in reason(task)
    context = {"contextId": task["contextId"]}
    for work in ("mkdir app/locked; touch app/locked/x; chmod 0 app/locked", "chmod 700 app/locked; rm -rf app"):
        task = await alice.send(script(bash(work)), **context)
        assert state(task) == "FAILED" and "app.patch could not be made" in reason(task)
    task = await completed(alice, script(bash("cat app/a.txt")), **context)
    assert answer(task) == "a\n" and "made again" in reason(task) and "apply no earlier app.patch" in reason(task)


async def test_publishing_reaches_one_branch_that_no_other_jail_sees(server, app):
    alice, context, before = server.peer(), word(), set(app.git("for-each-ref").split("\n"))
    branch = f"a2a/alice/{context}"

    async def published(*steps):
        return await completed(alice, script(*steps, publish(message="Add it", branch="main")), contextId=context)

    assert "Nothing has changed" in answer(await published())
    await published(bash("echo first >app/private.txt"))
    task = await published(bash("cd app; echo second >private.txt; git add .; git commit -qm Rewritten"))
    commit = app.git("rev-parse", branch)
    assert set(app.git("for-each-ref").split("\n")) - before == {f"{commit} commit\trefs/heads/{branch}"}
    assert app.git("log", "--format=%s", f"main..{branch}") == "Rewritten"
    assert task["metadata"]["dsh"]["repositories"]["app"]["branch"] == branch

    look = f"""cd app; git for-each-ref | grep -c alice; git cat-file -e {commit} || echo absent
        touch /var/git/app/objects/x 2>/dev/null || echo read-only"""
    assert (await shell(server.peer("bob"), look)).split() == ["0", "absent", "read-only"]
    for ref in (branch, commit, "--upload-pack=id", "--all", "main~0", "main\0"):
        assert "no branch, tag or commit" in reason(await server.peer("bob").send("hi", metadata={"ref": ref}))

    await published(bash("rm -rf app/.git; echo third >app/private.txt"))
    assert app.git("show", f"{branch}:private.txt") == "third"


async def test_approvals_gate_publishing_and_git_config_runs_nothing(server, model, app):
    alice, context, name = server.peer("alice", "gated"), "../any id " + word(), word()
    await completed(alice, "hi", contextId=context)
    [checkout] = workspace(server, agent="gated").glob("conversations/*/app")
    # A file tool could write all of this, with no approval.
    git(checkout, "init", "--quiet", inner := checkout / "inner")
    git(inner, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "Begin")
    git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{git(inner, 'rev-parse', 'HEAD')},inner")
    for repository in (checkout, inner):
        git(repository, "config", "core.fsmonitor", "touch /workspace/ran")
        git(repository, "config", "filter.x.clean", "touch /workspace/ran; cat")
    (checkout / ".gitattributes").write_text("* filter=x\n")
    (checkout / name).touch()
    task = await alice.wait(await alice.start(script(publish()), contextId=context), "AUTH_REQUIRED")
    assert (await server.cli("task", "deny", task["id"]))[0] == 0
    assert state(await alice.wait(task)) == "COMPLETED"
    task = await alice.wait(await alice.start(script(publish()), contextId=context), "AUTH_REQUIRED")
    assert "a2a/alice/_" not in app.git("branch")
    assert (await server.cli("task", "approve", task["id"]))[0] == 0
    task = await alice.wait(task)
    assert name in app.git("ls-tree", task["metadata"]["dsh"]["repositories"]["app"]["branch"])
    assert list(patches(task)) == ["app.patch"] and not (workspace(server, agent="gated") / "ran").exists()


async def test_cancelling_a_task_ends_its_set_up(server, app):
    app.commit({"waits": ""}, branch="endless")
    task = await server.peer("bob").start("hi", metadata={"ref": "endless"})
    await eventually(lambda: running(server, SETUP))
    assert state(await server.peer("bob").cancel(task)) == "CANCELED"
    await eventually(lambda: not running(server, SETUP))
    await completed(server.peer("bob"), "hi", contextId=task["contextId"], metadata={"ref": "main"})


@pytest.mark.thorough
async def test_checkouts_outlast_crashes_and_the_mirrors_garbage_collection(server, model, app):
    alice, gate = server.peer(), word()
    working, waiting = app.commit({gate: ""}, branch="working"), app.commit({"waits": ""}, branch="waiting")
    tasks = [await alice.start(script(bash("echo b >app/a.txt"), say(hold(gate), "done")), metadata={"ref": "working"})]
    await model.reached(gate)
    tasks.append(await alice.start(script(bash("echo c >app/a.txt")), metadata={"ref": "waiting"}))
    held = await eventually(lambda: folder_with(server, "waits"))
    await eventually((held / "runs").exists)
    await server.stop(kill=True)
    app.git("branch", "--delete", "--force", "working", "waiting")
    (held / "go").touch()
    model.release(gate)
    await server.start()
    await completed(alice, "This fetches.")
    [mirror] = server.home.glob("repositories/app-*/git")
    git(mirror, *(each for each in COLLECT if each != "--auto"))
    for task, base, line in zip(tasks, (working, waiting), (b"+b\n", b"+c\n"), strict=True):
        task = await alice.wait(task)
        assert state(task) == "COMPLETED", reason(task)
        patch, metadata = patches(await completed(alice, "again", contextId=task["contextId"]))["app.patch"]
        assert patches(task)["app.patch"][0] == patch and line in patch and metadata["baseCommit"] == base
    assert (folder_with(server, gate) / "runs").read_text() == "ran\n"
