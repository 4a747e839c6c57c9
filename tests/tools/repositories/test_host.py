"""The host's side, with real git and no DSH: each way to reach a server, and each way that it fails."""

import asyncio
import getpass
import os
import shutil
import socket
import ssl
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.validation import validate
from dsh_a2a.tools.repositories.check import check
from dsh_a2a.tools.repositories.git import RepositoryError
from tests.support.certificates import issue
from tests.support.git_server import AUTHORIZATION, PASSWORD, USERNAME, GitServer, Repository, git
from tests.tools.repositories.support import configured

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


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


async def test_a_mirror_outlasts_a_fetch_that_was_killed(tmp_path, app):
    await check(config := configured(tmp_path, {"url": str(app.path)}), "app")
    [mirror] = config.home.repositories.glob("*/git")
    (mirror / "refs/remotes/origin/main.lock").touch()
    assert app.commit({"b.txt": "b"})[:12] in await check(config, "app")


async def test_a_repository_that_has_no_whole_history_to_give_says_so(tmp_path, app):
    app.commit({"b.txt": "b"})
    git(tmp_path, "clone", "--depth=1", f"file://{app.path}", "shallow")
    for ref in ("", "main"):
        assert "shallow clone" in await failure(configured(tmp_path, {"url": str(tmp_path / "shallow"), "ref": ref}))
    assert "no default branch" in await failure(configured(tmp_path, {"url": str(Repository(tmp_path / "new").path)}))
