"""What a checkout gives back, with real git and no DSH. The jail's commands run on the host here."""

import os
import random
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.interfaces import WorkingFolder
from dsh_a2a.sandbox.workspace import Workspace
from dsh_a2a.tools.repositories import checkout
from dsh_a2a.tools.repositories.git import Origin, RepositoryError
from dsh_a2a.tools.repositories.mirror import Mirror
from dsh_a2a.tools.repositories.work_trees import Start, WorkTrees
from tests.support.git_server import ENV, Repository, git
from tests.tools.repositories.support import configured


async def run_here(argv, cwd):
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout.strip()


@pytest.mark.parametrize("volume", [None, "/dev/shm"])
async def test_a_checkout_on_any_volume_gives_bounded_and_checked_results(tmp_path, monkeypatch, volume):
    app = Repository(tmp_path / "app.git")
    app.commit({"a.txt": "a\n", "bin/run": ("100755", "true\n"), "link": ("120000", "a.txt")})
    config, background = configured(tmp_path, {"url": str(app.path)}), BackgroundTasks()
    settings = config.current().settings.repositories["app"]
    mirror, origin = Mirror(config.home.mirror("app", settings), background), Origin(config, "app", settings)
    trees, _ = WorkTrees(mirror, background), await mirror.fetch(origin, default_branch=True)
    trees.prepare(app.git("rev-parse", "main"))
    commit = app.commit({"a.txt": None, "a.txt/b": "now a folder\n"})
    refs = await mirror.fetch(origin, default_branch=True)
    with tempfile.TemporaryDirectory(dir=volume or tmp_path) as name:
        workspace, tree = Workspace(Path(name)), Path(name, "app")
        await trees.place(Start(commit, refs, "a2a/alice/one", "default", str(mirror.path)), workspace, "app")
        await background.cancel()
        assert git(tree, "status", "--short") == "" and git(tree, "rev-parse", "origin/main") == commit
        assert not any(path.stat().st_nlink > 1 for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
        assert git(tree, "count-objects").startswith("0 objects")

        work = checkout.Checkout(WorkingFolder(workspace, {"app": str(mirror.path)}, run_here), "app", commit)
        (tree / "large").write_bytes(os.urandom(200_000))
        async with work.pack("default", "Add it") as (pack, made, _):
            content = pack.read()
        for damaged in (content[:-30], content[:100] + b"\0" * 9 + content[109:], b""):
            (tmp_path / "pack").write_bytes(damaged)
            with pytest.raises(RepositoryError), (tmp_path / "pack").open("rb") as pack:
                await mirror.push(origin, pack, made, "a2a/alice/one", [])
        assert app.git("branch") == "* main"

        monkeypatch.setattr(checkout, "MAX_BYTES", 200_000)
        for result in (work.patch(), work.pack("default", "Add it")):
            with pytest.raises(RepositoryError, match="more than the limit"):
                await result.__aenter__()
        assert os.listdir(name) == ["app"]


@pytest.mark.parametrize("seed", [0, 1, 7])
async def test_a_patch_rebuilds_any_changes_and_none_of_the_set_ups(tmp_path, seed):
    seeded, names = random.Random(seed), ["a", "b c", "[x]", "*", "!n", "#h", "é ", "-f", 'q"', "back\\slash", "x"]
    contents = [b"", b"line\n" * 30, b"\0\xff", b"dos\r\n", b"no end", b"caf\xe9\n"]

    def scatter(root, count):
        for _ in range(count):
            path = root.joinpath(*seeded.choices(names, k=seeded.randint(1, 2)))
            for obstacle in {path, path.parent} - {root}:
                if obstacle.is_symlink() or obstacle.is_file():
                    obstacle.unlink()
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(exist_ok=True)
            if (kind := seeded.randrange(5)) == 0:
                path.symlink_to(seeded.choice(["../outside", "nowhere"]))
            elif kind > 1:
                path.write_bytes(seeded.choice(contents))
                path.chmod(seeded.choice([0o644, 0o755]))

    mirror, tree, clone = Repository(tmp_path / "mirror"), tmp_path / "app", tmp_path / "clone"
    git(tmp_path, "init", "--quiet", tree)
    scatter(tree, 20)
    git(tree, "add", "--all")
    git(tree, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "Begin")
    git(tree, "push", mirror.path, "HEAD:refs/heads/main")
    git(tmp_path, "clone", mirror.path, clone)
    folder = WorkingFolder(Workspace(tmp_path), {"app": str(mirror.path)}, run_here)
    work = checkout.Checkout(folder, "app", mirror.git("rev-parse", "main"))
    await work.set_up("touch " + " ".join(shlex.quote(f"./{name}.made ") for name in [*names, "new\nline"]))
    scatter(tree, 20)
    async with work.patch() as (file, _):
        git(clone, "apply", "--index", stdin=(patch := file.read()))
    git(tree, "add", "--all")
    assert git(clone, "write-tree") == git(tree, "write-tree") and b".made" not in patch


FILES = {"one": "1\n", "two": "2\n", "lock": "a\n", "dos.txt": "a\r\nb\r\n", "good.cmd": "a\nb\n"}
FILES |= {".gitattributes": "*.bat text eol=crlf\n*.cmd text eol=crlf\n"}
SETUP = "echo b >>lock; mkdir built; touch built/x"
NEST = "git init in; git -C in -c user.name=a -c user.email=a@b commit --allow-empty -m 1"


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("origin") / "app.git")
    repository.commit(FILES)
    # Its line endings are not what the attributes would store, as is common with build scripts.
    repository.commit({"old é.bat": "a\r\nb\r\n"}, branch="windows")
    repository.commit({"theirs": "t\n"}, branch="other")
    return repository


async def checked_out(folder, origin, branch="main"):
    background, base = BackgroundTasks(), origin.git("rev-parse", branch)
    trees = WorkTrees(Mirror(origin.path, background), background)
    refs = {"refs/remotes/origin/other": origin.git("rev-parse", "other")}
    await trees.place(Start(base, refs, "a2a/alice/one", "default", str(origin.path)), Workspace(folder), "app")
    await background.cancel()
    return checkout.Checkout(WorkingFolder(Workspace(folder), {"app": str(origin.path)}, run_here), "app", base)


@pytest.mark.parametrize(
    ("branch", "setup", "work", "changed", "left_out"),
    [
        ("main", "", "touch -d 2020-01-01 one two; git add one two; mv one two", {"one", "two"}, ""),
        ("windows", "", "touch *", set(), ""),
        ("windows", "", r"printf 'c\r\n' | tee -a *.bat *.cmd *.txt", {"old é.bat", "good.cmd", "dos.txt"}, ""),
        ("main", "", "echo 3 >one; git commit -am 3; git rebase origin/other", {"one", "theirs"}, ""),
        ("main", "", f"{NEST}; git add in", set(), "nested git repositories in"),
        ("main", SETUP, "echo 3 >one; git commit -am 3", {"one"}, "set-up's edits to lock"),
        ("main", SETUP, "rm -rf .git; echo c >>lock", {"lock"}, ""),
    ],
    ids=["same size and time", "touched", "CRLF", "rebased", "nested", "set-up's edits", "no .git"],
)
async def test_a_patch_has_only_the_agents_changes(tmp_path, origin, branch, setup, work, changed, left_out):
    made, tree, clone = await checked_out(tmp_path, origin, branch), tmp_path / "app", tmp_path / "clone"
    if setup:
        await made.set_up(setup)
    subprocess.run(["bash", "-ec", work], cwd=tree, env=ENV, check=True)
    async with made.patch() as (file, omissions):
        patch = file.read() if file else b""
    git(tmp_path, "clone", "--branch", branch, origin.path, clone)
    before = contents(clone)
    git(clone, "apply", "--allow-empty", stdin=patch)
    after = contents(clone)
    assert {name for name in before | after if before.get(name) != after.get(name)} == changed
    assert all(after.get(name) == contents(tree).get(name) for name in changed)
    assert patch.count(b"diff --git") == len(changed)
    assert left_out in " ".join(omissions) and bool(left_out) == bool(omissions)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


async def test_a_huge_file_is_refused_by_name_and_not_read(tmp_path, origin):
    made = await checked_out(tmp_path, origin)
    with (tmp_path / "app/core dump").open("wb") as file:
        file.truncate(200 << 20)
    with pytest.raises(RepositoryError, match=r"limit.*core dump"):
        await made.patch().__aenter__()
