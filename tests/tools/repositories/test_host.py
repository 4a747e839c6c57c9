"""The host's side, with real git and no DSH: each way to reach a server, and what comes back from a jail."""

import asyncio
import getpass
import json
import os
import random
import shlex
import shutil
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.validation import validate
from dsh_a2a.interfaces import WorkingFolder
from dsh_a2a.sandbox.workspace import Workspace
from dsh_a2a.tools.repositories import checkout
from dsh_a2a.tools.repositories.check import check
from dsh_a2a.tools.repositories.git import Origin, RepositoryError
from dsh_a2a.tools.repositories.mirror import Mirror
from dsh_a2a.tools.repositories.work_trees import Start, WorkTrees
from tests.support.certificates import issue
from tests.support.git_server import AUTHORIZATION, PASSWORD, USERNAME, GitServer, Repository, git

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def configured(folder, repository, token=PASSWORD):
    (home := Home.locate(folder / "home")).root.mkdir(exist_ok=True)
    home.config_file.write_text(json.dumps({"repositories": {"app": repository}}))
    home.credentials_file.touch(0o600)
    home.credentials_file.write_text(json.dumps({"version": 1, "refs": {"GIT_TOKEN": token}}))
    return Config(home)


async def failure(config):
    with pytest.raises(RepositoryError) as raised:
        await check(config, "app")
    return str(raised.value)


@pytest.fixture
def app(tmp_path):
    repository = Repository(tmp_path / "app.git")
    repository.commit({"a.txt": "a\n", "bin/run": ("100755", "true\n"), "link": ("120000", "a.txt")})
    return repository


@pytest.mark.parametrize(
    ("url", "transport"),
    [
        *[("https://git.test/a.git", "https"), ("ssh://git@git.test:22/a", "ssh"), ("git@git.test:team/a.git", "ssh")],
        *[("/srv/a:b.git", "file"), ("../a", "file"), ("file:///srv/a", "file")],
        *[(url, None) for url in ("https://bot:pw@git.test/a", "ssh://bot:pw@git.test/a", "bot:pw@git.test:a", "")],
        *[
            (url, None)
            for url in ("ext::sh -c id", "--upload-pack=id", "ssh://-oProxyCommand=id/a", "git://git.test/a")
        ],
    ],
)
def test_urls(tmp_path, url, transport):
    data, home = {"repositories": {"app": {"url": url}}}, Home.locate(tmp_path)
    if transport:
        assert validate(data, home).repositories["app"].transport == transport
    else:
        with pytest.raises(ConfigError, match=r"repositories\.app\.url"):
            validate(data, home)


async def test_https_and_each_way_that_it_fails(tmp_path, monkeypatch):
    issue(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with GitServer(tmp_path / "git", context) as server:
        app = server.create("app", {"a": "a"})
        assert "certificate" in await failure(configured(tmp_path, app.settings))
        monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        assert "refused the credential" in await failure(configured(tmp_path, app.settings, "a-wrong-password"))
        assert "has no value" in await failure(configured(tmp_path, app.settings | {"tokenEnv": "NOT_SET"}))
        assert app.git("rev-parse", "main")[:12] in await check(configured(tmp_path, app.settings), "app")
        app.git("-c", "user.name=a", "-c", "user.email=a@b", "tag", "-am", "one", "v1", "main")
        tagged = app.git("rev-parse", "main")
        app.commit({".gitattributes": "a filter=lfs"})
        assert tagged[:12] in await check(configured(tmp_path, app.settings | {"ref": "v1"}), "app")
        assert "Git LFS (a)" in await failure(configured(tmp_path, app.settings))
    assert "connect" in await failure(configured(tmp_path, app.settings))


async def test_a_credential_follows_no_redirect_and_is_in_no_error(tmp_path):
    asked = []

    async def serve(request):
        asked.append(request.path)
        if request.path.startswith("/moved"):
            raise web.HTTPFound("/elsewhere/info/refs?service=git-upload-pack")
        return web.Response(status=403, text=f"You sent {request.headers['Authorization']}, or {PASSWORD}.")

    (site := web.Application()).router.add_get("/{path:.*}", serve)
    async with HttpServer(site) as server:
        moved, echoing = (
            {"url": str(server.make_url(path)), "username": USERNAME, "tokenEnv": "GIT_TOKEN"}
            for path in ("/moved", "/a")
        )
        assert "redirects" in await failure(configured(tmp_path, moved)) and asked == ["/moved/info/refs"]
        said = await failure(configured(tmp_path, echoing))
    assert "You sent" in said and PASSWORD not in said and AUTHORIZATION.split()[1] not in said


@pytest.mark.skipif(not SSHD, reason="needs sshd, of the package openssh-server")
@pytest.mark.skipif(os.geteuid() == 0 and not os.path.isdir("/run/sshd"), reason="as root, sshd needs /run/sshd")
async def test_ssh(tmp_path, app):
    for name in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    options = [f"-oAuthorizedKeysFile={tmp_path}/client.pub", "-oStrictModes=no", "-oUsePAM=no"]

    async def serve():
        while True:
            with (await asyncio.get_running_loop().sock_accept(listener))[0] as connection:
                connection.setblocking(True)
                argv = [SSHD, "-i", "-f", os.devnull, "-h", tmp_path / "host", *options]
                process = await asyncio.create_subprocess_exec(*argv, stdin=connection, stdout=connection)
            await process.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        (serving := BackgroundTasks()).start(serve())
        port, known = listener.getsockname()[1], tmp_path / "known hosts"
        settings = {"url": f"ssh://{getpass.getuser()}@127.0.0.1:{port}{app.path}"}
        settings |= {"sshKeyFile": str(tmp_path / "client"), "sshKnownHostsFile": str(known)}
        known.touch()
        assert "Host key verification failed" in await failure(configured(tmp_path, settings))
        known.write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
        assert app.git("rev-parse", "main")[:12] in await check(configured(tmp_path, settings), "app")
        await serving.cancel()


async def test_a_local_repository_that_a_jail_can_write_is_refused(tmp_path):
    inside = Repository(tmp_path / "home/workspaces/default/alice/app.git")
    assert "in a workspace" in await failure(configured(tmp_path, {"url": str(inside.path)}))


async def run_here(argv, cwd):
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout.strip()


@pytest.mark.parametrize("volume", [None, "/dev/shm"])
async def test_a_checkout_on_any_volume_gives_bounded_and_checked_results(tmp_path, app, monkeypatch, volume):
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

        monkeypatch.setattr(checkout, "MAX_BYTES", 1000)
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
