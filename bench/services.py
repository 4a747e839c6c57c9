"""A download by curl in a jail, through a service, beside the same download by curl on the host.

The server is nginx, with TLS and a password. Loopback has no rate of its own, so for one row the kernel paces it as a
network would. nginx's own limit lets a second's worth through at once.
"""

import asyncio
import os
import random
import socket
from contextlib import asynccontextmanager, suppress

from tests.support import certificates
from tests.support.model import ScriptedModel, bash, script
from tests.support.server import answer

from . import servers
from .results import Figure
from .wire import require

SIZE = 200_000_000
_PASSWORD = "Z9-mirror-password-0123456789abcdef"
_BYTES_PER_SECOND = {"service-1g": 125_000_000, "service": None}
_SO_MAX_PACING_RATE = 47
_CURL = "curl -sf -o /dev/null -w '%{size_download} %{time_total}'"
_NGINX = """
daemon off; user %s; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:%d ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    auth_basic mirror; auth_basic_user_file users; default_type application/octet-stream;
    root .;
  }
}
"""


@asynccontextmanager
async def _mirror(folder, bytes_per_second):
    """nginx takes over the socket that `NGINX` names, and its connections inherit that socket's rate."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if bytes_per_second:
            listener.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, bytes_per_second)
        listener.setblocking(False)
        port, descriptor = listener.getsockname()[1], listener.fileno()
        (folder / "nginx.conf").write_text(_NGINX % (f"{folder.owner()} {folder.group()}", port))
        command, env = ("nginx", "-e", os.devnull, "-p", folder, "-c", "nginx.conf"), {"NGINX": f"{descriptor};"}
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | env, pass_fds=[descriptor])
    try:
        yield f"https://127.0.0.1:{port}/"
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


def _ms(printed):
    require(printed.split()[:1] == [str(SIZE)], "the whole file", printed)
    return float(printed.split()[1]) * 1000


async def download(kind, options):
    with servers.scratch() as folder:
        certificates.issue(folder)
        (folder / "file").write_bytes(random.Random(0).randbytes(SIZE // 10) * 10)
        (folder / "users").write_text(f"bot:{{PLAIN}}{_PASSWORD}\n")
        return {key: await _figures(folder, rate, options.runs) for key, rate in _BYTES_PER_SECOND.items()}


async def _figures(folder, bytes_per_second, runs):
    figures = []
    async with ScriptedModel() as model, _mirror(folder, bytes_per_second) as url:
        settings = {"services": {"mirror": {"url": url, "username": "bot", "tokenEnv": "MIRROR"}}}
        env, credentials = model.env | {"SSL_CERT_FILE": str(folder / "cert.pem")}, {"MIRROR": _PASSWORD}
        settings["spareRuntimes"] = 0  # one that boots would compete for the processor
        async with servers.ours({"services": ["mirror"]}, settings, env=env, credentials=credentials) as target:
            peer = target.server.peer()
            await peer.send("hello")
            for _ in range(runs):
                command = f"{_CURL} --noproxy '*' --cacert {folder}/cert.pem -u bot:{_PASSWORD} {url}file"
                direct = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE)
                base = _ms((await direct.communicate())[0].decode())
                task = await peer.send(script(bash(f"{_CURL} http://mirror.a2a/file")))
                figures.append(Figure(_ms(answer(task)), base=base))
    return figures
