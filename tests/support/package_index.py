"""A real package index on loopback: pypiserver behind a password.

async with PackageIndex(tmp_path / "index") as index:
    index.add("greeting", "TEXT = 'hello'")                  # a wheel with one module
    config = {"services": {"pypi": index.settings}}          # with `credentials=CREDENTIALS` for the `Server`

In a jail, the index is then http://pypi.a2a/simple/. Its files lie beside that, under /packages/.
"""

import asyncio
import threading
import zipfile
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pypiserver

USERNAME, PASSWORD = "bot", "Z9-index-password-0123456789abcdef"
CREDENTIALS = {"INDEX_TOKEN": PASSWORD}


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


class PackageIndex:
    def __init__(self, folder, tls=None):
        self.folder, self._tls = Path(folder), tls

    def add(self, name, source, version="1.0"):
        about = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": source,
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    async def __aenter__(self):
        self.folder.mkdir(parents=True)
        app = pypiserver.app(
            roots=[self.folder],
            authenticate=["list", "download", "update"],
            auther=lambda *given: given == (USERNAME, PASSWORD),
            disable_fallback=True,  # or it would send clients to a public index
            backend_arg="simple-dir",
        )
        self._server = make_server("127.0.0.1", 0, app, _Server, _Quiet)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._server.server_port}"
        self.settings = {"url": f"{self.url}/", "username": USERNAME, "tokenEnv": "INDEX_TOKEN"}
        return self

    async def __aexit__(self, *error):
        await asyncio.to_thread(self._server.shutdown)
        self._server.server_close()
