"""Starts one server on loopback with an empty store, and reads what its process has used."""

import asyncio
import ctypes
import os
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.server import ROOT, Server, token_of

from . import peers

OURS, SDK, SDK_SQL, JS, FASTA2A = "ours", "sdk", "sdk-sql", "js", "fasta2a"
NAMES = {OURS: "dsh-a2a", SDK: "a2a-sdk, memory", SDK_SQL: "a2a-sdk, SQL", JS: "JS SDK", FASTA2A: "fasta2a"}

TOKEN = token_of("alice")
SCRIPTED = "bench.agents.ours:scripted"
# Every limit is still counted and checked.
LIMITS = {"rateLimitPerMinute": 10_000_000, "maxConcurrentTasks": 10_000, "maxOpenRequests": 10_000}


@dataclass
class Target:
    kind: str
    url: str  # the agent's endpoint
    pid: int
    folder: Path
    server: Server | None = None  # only ours

    def cpu(self):
        """Seconds used by all the process's threads."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, f"The {self.kind} server has exited")
        return time.clock_gettime(clock.value)

    def memory(self):
        """Resident bytes."""
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@contextmanager
def scratch():
    """Not under /tmp, which is often in memory, where a commit would cost nothing."""
    os.sync()  # an earlier row's writes must not be flushed on this one's time
    peers.FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=peers.FOLDER, ignore_cleanup_errors=True) as name:
        yield Path(name)


def start(kind, executor=SCRIPTED, *, grpc=False, postgres=""):
    """`executor` is for our server; the others have the same agent built in. `postgres` is a database's URL."""
    if kind != OURS:
        return _peer(kind, grpc, postgres)
    settings = ({"grpcListen": "127.0.0.1:0"} if grpc else {}) | ({"store": postgres} if postgres else {})
    return ours({"executor": executor}, settings)


@asynccontextmanager
async def ours(agent, settings=None, **options):
    with scratch() as folder:
        config = {"agents": {"default": LIMITS | agent}} | (settings or {})
        async with Server(folder, config, forked=False, **options) as server:
            yield Target(OURS, server.peer().url, server.process.pid, folder, server)


@asynccontextmanager
async def _peer(kind, grpc, postgres):
    with scratch() as folder, (folder / "log").open("wb") as log:
        env = {"BENCH_TOKEN": TOKEN, "BENCH_GRPC": "1" * grpc, "NODE_ENV": "production"}
        if kind == SDK_SQL:
            on_postgres = postgres.replace("postgresql://", "postgresql+asyncpg://")
            env["BENCH_STORE"] = on_postgres or f"sqlite+aiosqlite:///{folder}/store.sqlite3"
        module = "python_fasta2a" if kind == FASTA2A else "python_sdk"
        command = ["node", peers.JS_AGENT] if kind == JS else [peers.PYTHON, "-m", f"bench.agents.{module}"]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=ROOT, env=os.environ | env, stdout=asyncio.subprocess.PIPE, stderr=log
        )
        try:
            if not (url := (await process.stdout.readline()).decode().strip()):
                raise RuntimeError(f"The {kind} server did not start:\n{(folder / 'log').read_text()}")
            yield Target(kind, url, process.pid, folder)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
