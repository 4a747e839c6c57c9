"""Starts `dsh-a2a` commands by forking a process that has imported the product, which is most of a start's cost.

    process = await fork(["status"], env=env, cwd=folder, stdin=0, stdout=1, stderr=2)
    status = await process.wait()

A command is a real process, with its own environment, signals and exit status. But what Python reads as it starts
comes from the tests' own process: `can_fork` says whether an environment differs there. So do the hash seed and
/proc/PID/environ.
"""

import asyncio
import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support import with_timings

ROOT = Path(__file__).parents[2]
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

_PRELOADED = ("dsh_a2a.app", "dsh_a2a.store.backends.postgres", "uvloop", "rich.table", "platformdirs")
_PRELOADED_PACKAGES = ("dsh_a2a.cli", "dsh_a2a.admin.operations", "dsh_a2a.config.edit")
_READ_AT_START = ("PYTHON", "SSL_", "LANG", "LC_", "TZ")  # aiohttp loads the trusted certificates on import
_ENV = os.environ | {"PYTHONPATH": PYTHONPATH}


def can_fork(env):
    return all(env.get(name) == _ENV.get(name) for name in env | _ENV if name.startswith(_READ_AT_START))


class ForkedProcess:
    """Has the methods of asyncio's `Process` that tests use."""

    def __init__(self, pid, reader, writer):
        self.pid, self.returncode = pid, None
        self._exited = asyncio.create_task(self._read_status(reader, writer))

    async def _read_status(self, reader, writer):
        self.returncode = int(await reader.readline())
        writer.close()

    async def wait(self):
        await asyncio.shield(self._exited)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


async def fork(arguments, *, env, cwd, stdin, stdout, stderr, timings=None):
    """The three streams are descriptors. `timings` gives new values to constants, by their dotted names."""
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(_fork_server(), [b"."], [theirs.fileno(), stdin, stdout, stderr])
    reader, writer = await asyncio.open_connection(sock=ours)
    request = {"arguments": arguments, "env": env, "cwd": cwd, "timings": timings or {}}
    writer.write(json.dumps(request, default=os.fspath).encode() + b"\n")
    pid = await reader.readline()
    assert pid, "The fork server has ended. Run `python -m dsh_a2a serve --help` to see whether the product imports."
    return ForkedProcess(int(pid), reader, writer)


@cache
def _fork_server():
    """The socket of this process's fork server, which ends when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([sys.executable, "-m", __name__], env=_ENV, cwd=ROOT, stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Returns only in a command's process, with its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                return _supervise(*descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def _supervise(connection, *streams):
    """Only a parent learns an exit status, so each command has one that reports it. Returns in the command."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(connection, "rb") as lines:
        request = json.loads(lines.readline())
        pid = os.fork()
        for number, stream in enumerate(streams):
            if not pid:
                os.dup2(stream, number)
            os.close(stream)
        if not pid:
            return request
        try:
            os.write(connection, b"%d\n" % pid)
            os.write(connection, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)


def _run(arguments, env, cwd, timings):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    # Python's streams remember what kind of file they were opened on.
    text = {"encoding": sys.stdin.encoding, "closefd": False}
    sys.stdin = open(0, errors=sys.stdin.errors, newline="\n", **text)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, **text)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors=sys.stderr.errors, **text)  # noqa: SIM115
    with_timings.run(timings, arguments)


def _preload():
    """Does once what every command would. It must leave nothing that was read from the environment or from a home."""
    for name in _PRELOADED:
        importlib.import_module(name)
    for name in _PRELOADED_PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)

    import typer

    from dsh_a2a.cli.commands import serve
    from dsh_a2a.config.conversion import Problems, convert
    from dsh_a2a.config.settings import Settings

    # Typer imports pydantic only as it parses an option, and that is half of a server's start.
    (app := typer.Typer()).command()(serve.command)
    typer.main.get_command(app).make_context("serve", ["--home", "/"])
    convert({"agents": {"a": {"isolation": {}, "card": {}}}, "peers": {"a": {}}}, Settings, Problems())


if __name__ == "__main__":
    _preload()
    gc.freeze()  # a collection would touch, and so copy, every page
    _run(**_serve())
