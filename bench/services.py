"""A download by curl in a jail, through a service, beside the same download by curl on the host.

The server is nginx, with TLS and a password. Loopback has no rate of its own, so one row gives it that of a network.
"""

import asyncio
import random
import socket
from contextlib import asynccontextmanager, suppress

from tests.support import certificates
from tests.support.model import ScriptedModel, bash, script
from tests.support.server import answer, eventually

from . import servers
from .results import Figure
from .wire import require

SIZE = 200_000_000
_PASSWORD = "Z9-mirror-password-0123456789abcdef"
_PATHS = {"service-1g": "gigabit", "service": "unlimited"}
_CURL = "curl -sf -o /dev/null -w '%{size_download} %{time_total}'"
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:%d ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    auth_basic mirror; auth_basic_user_file users; default_type application/octet-stream;
    location /unlimited { alias file; }
    location /gigabit { alias file; limit_rate 125000000; }
  }
}
"""


@asynccontextmanager
async def _mirror(folder):
    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    certificates.issue(folder)
    (folder / "file").write_bytes(random.Random(0).randbytes(SIZE // 10) * 10)
    (folder / "users").write_text(f"bot:{{PLAIN}}{_PASSWORD}\n")
    (folder / "nginx.conf").write_text(_NGINX % port)
    process = await asyncio.create_subprocess_exec("nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf")
    try:
        await eventually(is_listening)
        yield f"https://127.0.0.1:{port}/"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _ms(printed):
    require(printed.split()[:1] == [str(SIZE)], "the whole file", printed)
    return float(printed.split()[1]) * 1000


async def download(kind, options):
    figures = {key: [] for key in _PATHS}
    with servers.scratch() as folder:
        async with ScriptedModel() as model, _mirror(folder) as url:
            settings = {"services": {"mirror": {"url": url, "username": "bot", "tokenEnv": "MIRROR"}}}
            env, credentials = model.env | {"SSL_CERT_FILE": str(folder / "cert.pem")}, {"MIRROR": _PASSWORD}
            settings["spareRuntimes"] = 0  # one that boots would compete for the processor
            async with servers.ours({"services": ["mirror"]}, settings, env=env, credentials=credentials) as target:
                peer = target.server.peer()
                await peer.send("hello")
                for key, path in [*_PATHS.items()] * options.runs:
                    command = f"{_CURL} --noproxy '*' --cacert {folder}/cert.pem -u bot:{_PASSWORD} {url}{path}"
                    direct = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE)
                    base = _ms((await direct.communicate())[0].decode())
                    task = await peer.send(script(bash(f"{_CURL} http://mirror.a2a/{path}")))
                    figures[key].append(Figure(_ms(answer(task)), base=base))
    return figures
