"""A real git server on loopback: `git http-backend` behind a password.

async with GitServer(tmp_path / "git") as server:
    app = server.create("app", {"README.md": "Hello"})      # a bare repository, with one commit on main
    app.commit({"a.txt": "new", "README.md": None})          # None deletes; `branch=` for another branch
    config = {"repositories": {"app": app.settings}}         # with `credentials=CREDENTIALS` for the `Server`
    app.git("rev-parse", "main")                             # `app.path` also serves as a local repository
"""

import asyncio
import os
import subprocess
from pathlib import Path

from aiohttp import encode_basic_auth, web

USERNAME, PASSWORD = "bot", "Z9-git-password-0123456789abcdef"
CREDENTIALS = {"GIT_TOKEN": PASSWORD}
AUTHORIZATION = encode_basic_auth(USERNAME, PASSWORD)
ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments, stdin=b""):
    done = subprocess.run(["git", "-C", folder, *arguments], input=stdin, env=ENV, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout.decode().strip()


def _data(content):
    content = content.encode() if isinstance(content, str) else content
    return b"data %d\n%s\n" % (len(content), content)


class Repository:
    def __init__(self, path, url=""):
        self.path, self.url = Path(path), url
        self.settings = {"url": url, "username": USERNAME, "tokenEnv": "GIT_TOKEN"}
        self.path.mkdir(parents=True)
        self.git("init", "--bare", "--template=", "--initial-branch=main")

    def git(self, *arguments, stdin=b""):
        return git(self.path, *arguments, stdin=stdin)

    def commit(self, *changes, branch="main"):
        """A commit for each of `changes`, and returns the last one's id. A new branch begins at main.

        A file is given as text, bytes, None, or (mode, content).
        """
        branches = self.git("branch", "--format=%(refname:short)").split()
        parent = next((f"from refs/heads/{each}^0\n" for each in (branch, "main") if each in branches), "")
        stream = []
        for files in changes:
            stream += [f"commit refs/heads/{branch}\ncommitter Team <team@example.com> 1700000000 +0000\n".encode()]
            stream += [_data("Change files"), parent.encode()]
            parent = ""
            for name, file in files.items():
                mode, content = file if isinstance(file, tuple) else ("100644", file)
                if content is None:
                    stream.append(f"D {name}\n".encode())
                elif mode == "160000":
                    stream.append(f"M {mode} {content} {name}\n".encode())
                else:
                    stream += [f"M {mode} inline {name}\n".encode(), _data(content)]
        self.git("fast-import", "--quiet", stdin=b"".join(stream))
        return self.git("rev-parse", branch)


class GitServer:
    def __init__(self, folder, ssl=None):
        self.folder, self.ssl = Path(folder), ssl

    def create(self, name, files):
        repository = Repository(self.folder / f"{name}.git", f"{self.url}/{name}.git")
        repository.commit(files)
        return repository

    async def _serve(self, request):
        if request.headers.get("Authorization") != AUTHORIZATION:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = ENV | {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": USERNAME,
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        body, pipe = await request.read(), asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec("git", "http-backend", env=env, stdin=pipe, stdout=pipe)
        process.stdin.write(body)
        process.stdin.close()
        heading = (await process.stdout.readuntil(b"\r\n\r\n")).decode().strip()
        headers = dict(line.split(": ", 1) for line in heading.splitlines())
        response = web.StreamResponse(status=int(headers.pop("Status", "200")[:3]), headers=headers)
        try:
            await response.prepare(request)
            while block := await process.stdout.read(1 << 16):
                await response.write(block)
        finally:
            await process.communicate()
        return response

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.ssl).start()
        self.url = f"{'https' if self.ssl else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()
