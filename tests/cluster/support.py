"""Replicas that share a home and a database, and nginx in front of them."""

import re
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp

from tests.support.network import free_port, nginx_program
from tests.support.server import ROOT, Peer, Server, eventually, token_of


@asynccontextmanager
async def replicas(folder, config, count, **options):
    """They start one after another, because each writes its addresses to the same file."""
    async with AsyncExitStack() as running:
        servers = [Server(folder, config, **options) for _ in range(count)]
        yield [await running.enter_async_context(server) for server in servers]


async def is_ready(server):
    async with server.http.get(f"{server.url}/readyz") as response:
        return response.status == 200


async def all_ready(servers):
    for server in servers:
        await eventually(lambda server=server: is_ready(server))


class Nginx:
    """Runs the manual's own configuration, with our addresses and without TLS."""

    def __init__(self, folder, servers):
        self.program = nginx_program()
        self.folder, self.config, port = folder / "nginx", {}, free_port()
        self.url = f"http://127.0.0.1:{port}"
        site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/how-to/deployment.md").read_text(), re.DOTALL)[1]
        upstreams = "".join(rf"server {server.url.partition('://')[2]}\1" for server in servers)
        site = re.sub(r"(?:server 10\.0\.0\.\d+:9900(.*;\s*))+", upstreams, site)
        site = re.sub(r"ssl_\w+ .*", "", site.replace("443 ssl", f"127.0.0.1:{port}"))
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        self.folder.mkdir()
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch} {site} }}"
        )

    def peer(self, name="alice"):
        return Peer(self, "default", token_of(name))

    async def __aenter__(self):
        self.process = subprocess.Popen([self.program, "-p", self.folder, "-e", "log", "-c", "nginx.conf"])
        # A stream has a keep-alive every few seconds, so a caller may give up on one that falls silent.
        self.http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=5))
        await eventually(self._answers)
        return self

    async def __aexit__(self, *_):
        await self.http.close()
        self.process.terminate()
        self.process.wait()

    async def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(aiohttp.ClientError):
            return await is_ready(self)
