"""The real pip, uv, npm and git, in a jail, against servers behind passwords."""

import base64
import hashlib
import io
import json
import os
import shutil
import ssl
import tarfile
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from uv import find_uv_bin

from tests.dsh.support import completed, needs_jail, shell, start_from_spare
from tests.support import certificates, git_server, package_index
from tests.support.server import Server

pytestmark = needs_jail
NPM_TOKEN = "Z9-npm-token-0123456789abcdef"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path="/usr/local/bin:/usr/bin"), reason=f"needs {program}")


@asynccontextmanager
async def npm_registry(tls):
    """Serves one package, whose metadata links to its tarball by an absolute URL, as the registry API prescribes."""
    about, packed = {"name": "@team/greeting", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(about), "index.js": "console.log('from npm')"}.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    tarball = "/npm/@team/greeting/-/greeting-1.0.0.tgz"

    async def serve(request):
        if request.headers.get("Authorization") != f"Bearer {NPM_TOKEN}":
            return web.Response(status=401)
        if request.path == tarball:
            return web.Response(body=packed.getvalue())
        if request.raw_path.lower() != "/npm/@team%2fgreeting":
            return web.Response(status=404)
        version = about | {"dist": {"tarball": f"{request.url.origin()}{tarball}", "integrity": integrity}}
        reply = web.json_response(about | {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
        reply.enable_compression()
        return reply

    await (registry := RawTestServer(serve)).start_server(ssl=tls)
    try:
        yield f"https://localhost:{registry.port}/npm/"
    finally:
        await registry.close()


@pytest.fixture(scope="module")
async def server(folder, model):
    certificates.issue(folder, names=["localhost"])
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    async with (
        package_index.PackageIndex(folder / "index", tls) as index,
        git_server.GitServer(folder / "git", tls) as git,
        npm_registry(tls) as npm,
    ):
        index.add("greeting", "print('from the index')")
        services = {
            "pypi": index.settings,
            "simple": index.settings | {"url": f"{index.url}/simple/"},
            "packages": index.settings | {"url": f"{index.url}/packages/"},
            "npm": {"url": npm, "tokenEnv": "NPM_TOKEN"},
            "app": git.create("app", {"a.txt": "from git"}).settings,
        }
        # The servers here are on loopback, which commands otherwise take to be the jail's own.
        env = {"NO_PROXY": "", "no_proxy": "", "PATH": f"{os.path.dirname(find_uv_bin())}:$PATH"}
        isolation = {"mounts": [find_uv_bin()], "env": env}
        agent = {"services": ["packages", "simple", "pypi", "npm", "app"], "isolation": isolation}
        config = {"services": services, "agents": {"default": agent}, "spareRuntimes": 1}
        credentials = package_index.CREDENTIALS | git_server.CREDENTIALS | {"NPM_TOKEN": NPM_TOKEN}
        env = model.env | {"SSL_CERT_FILE": str(folder / "cert.pem")}
        async with Server(folder, config, env=env, credentials=credentials) as server:
            await completed(server.peer("bob"), "hello")
            await start_from_spare(server, "alice")
            server.configure(server.config | {"spareRuntimes": 0})
            server.index, server.urls = index, {name: each["url"] for name, each in services.items()}
            yield server


@needs("pip3")
async def test_pip_installs_from_an_index_whose_files_are_a_second_service(server):
    pip = "pip3 install -q --disable-pip-version-check"
    command = f"{pip} -i http://simple.a2a/ -t /tmp/pip greeting && python3 /tmp/pip/greeting.py"
    assert "from the index" in await shell(server.peer(), command)


@needs("python3")
@pytest.mark.thorough
async def test_uv_installs_from_an_index_that_holds_its_files(server):
    uv = "uv pip install -q --no-python-downloads --default-index http://pypi.a2a/simple/"
    assert "from the index" in await shell(server.peer(), f"{uv} -t /tmp/uv greeting && python3 /tmp/uv/greeting.py")


@needs("python3")
async def test_a_lock_file_with_the_mirrors_own_urls_is_written_and_followed(server):
    index = server.urls["simple"]
    lock = f"uv init -q --bare --name app && uv add -q --no-sync --default-index {index} greeting"
    command = f"{lock} && uv sync -q --no-cache --locked && .venv/bin/python -m greeting && cat uv.lock pyproject.toml"
    printed = await shell(server.peer(), command)
    assert "from the index" in printed and server.urls["packages"] in printed and ".a2a" not in printed


@needs("npm")
@pytest.mark.thorough
async def test_npm_follows_its_absolute_links(server):
    npm, run = "npm --no-update-notifier --fetch-retries 0 --cache ./cache", "node node_modules/@team/greeting/index.js"
    command = f"{npm} install --registry http://npm.a2a/ @team/greeting && {run} && rm -r cache node_modules"
    as_committed = f"sed -i 's|http://npm.a2a/|{server.urls['npm']}|' package-lock.json"
    printed = await shell(server.peer(), f"{command} && {as_committed} && {npm} ci --no-audit && {run}")
    assert printed.count("from npm") == 2, printed


@needs("git")
async def test_git_clones_over_tls_and_cannot_push(server):
    for url in ("http://app.a2a/", server.urls["app"]):
        printed = await shell(server.peer(), f"git clone -q {url} . && cat a.txt && git push origin main:other 2>&1")
        assert "from git" in printed and "403" in printed


@needs("curl")
async def test_services_open_nothing_else(server, model):
    printed = await shell(server.peer("bob"), f"curl -s {model.url} {server.urls['npm'].removesuffix('npm/')}; env")
    assert "only what lies beneath" in printed
    assert "allowHosts does not name" in printed and package_index.PASSWORD not in printed
    assert not [tool for tool in model.calls("hello")[0].body["tools"] if tool["name"].startswith("web_")]
