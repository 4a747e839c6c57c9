"""The operator's two interfaces: the admin API, and the commands, run in this process."""

import asyncio
import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from dsh_a2a import cli
from tests.support.server import ADMIN_TOKEN

BEARER = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


class Denied(Exception):
    def __init__(self, status, error):
        super().__init__(f"{status} {error['code']}: {error['message']}")
        self.status, self.code = status, error["code"]


class Api:
    def __init__(self, server, token=ADMIN_TOKEN):
        self.server, self._bearer = server, {"Authorization": f"Bearer {token}"}

    def request(self, method, path, headers=None, **options):
        headers = self._bearer if headers is None else headers
        return self.server.http.request(method, self.server.addresses["adminUrl"] + path, headers=headers, **options)

    async def call(self, method, path, /, **fields):
        where = "params" if method in ("GET", "DELETE") else "json"
        async with self.request(method, f"/api/{path}", **{where: fields}) as response:
            reply = await response.json()
        if response.status != 200:
            raise Denied(response.status, reply["error"])
        return reply

    async def get(self, path, **fields):
        return await self.call("GET", path, **fields)

    async def post(self, path, **fields):
        return await self.call("POST", path, **fields)

    async def metrics(self):
        async with self.request("GET", "/metrics") as response:
            return await response.text()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


async def run(server, *words, stdin=b"", env=None, terminal=False):
    """A command on the server's home, whether or not the server runs."""
    typed = io.TextIOWrapper(io.BytesIO(stdin))
    typed.isatty = lambda: terminal
    return await asyncio.to_thread(_run, [*words, "--home", str(server.home)], typed, server.env | (env or {}))


async def succeed(server, *words, **options):
    outcome = await run(server, *words, **options)
    assert outcome.status == 0, outcome.err
    return outcome.out


def _run(words, stdin, env):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["dsh-a2a", *words]),
        mock.patch("sys.stdin", stdin),
        mock.patch("sys.excepthook"),
        mock.patch.dict(os.environ, env, clear=True),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            if isinstance(ending.code, str):
                return Outcome(1, out.getvalue(), err.getvalue() + ending.code)
            return Outcome(ending.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("The command did not exit.")
