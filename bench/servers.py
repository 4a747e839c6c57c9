"""Starts one server on loopback with an empty store, and reads what its process has used."""

import asyncio
import ctypes
import os
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dsh_a2a.config.settings import Settings
from tests.support.postgres import Cluster
from tests.support.server import ROOT, Server, token_of

from . import load, peers

OURS, SDK, SDK_SQL, JS, FASTA2A = "ours", "sdk", "sdk-sql", "js", "fasta2a"
NAMES = {OURS: "dsh-a2a", SDK: "a2a-sdk, memory", SDK_SQL: "a2a-sdk, SQL", JS: "JS SDK", FASTA2A: "fasta2a"}

TOKEN = token_of("alice")
SCRIPTED = "bench.agents.ours:scripted"
# Every limit is still counted and checked.
LIMITS = {
    "rateLimitPerMinute": 10_000_000,
    "maxConcurrentTasks": 10_000,
    "maxOpenRequests": 10_000,
    "maxContextTurns": 1_000_000,
}
SPARES = {"spareRuntimes": Settings().spare_runtimes}  # the default, which the tests' servers turn off


@dataclass
class Target:
    kind: str
    url: str  # the agent's endpoint
    pid: int
    folder: Path
    server: Server | None = None  # only ours

    def cpu(self):
        """Seconds used by all the process's threads."""
        return _cpu(self.pid)

    def children_cpu(self):
        """The same for the processes under it that are alive: for ours, the runtimes and their jails."""
        return cpu_of(descendants(self.pid))

    def warm_up_seconds(self, seconds):
        return seconds * (3 if self.kind == JS else 0.4)  # Node's compiler needs longer

    async def cpu_per_call(self, callers, operation, seconds):
        return await load.cpu_per_call(self.cpu, callers, operation, seconds, self.warm_up_seconds(seconds))

    def memory(self):
        """Resident bytes."""
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _cpu(pid):
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, f"Process {pid} has exited")
    return time.clock_gettime(clock.value)


def cpu_of(pids):
    """Seconds used by those of the processes that are alive."""
    total = 0
    for pid in pids:
        with suppress(ProcessLookupError):
            total += _cpu(pid)
    return total


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return children + [each for child in children for each in descendants(child)]


@contextmanager
def scratch():
    """Not under /tmp, which is often in memory, where a commit would cost nothing."""
    os.sync()  # an earlier row's writes must not be flushed on this one's time
    peers.FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=peers.FOLDER, ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def postgres():
    """The URL of an empty database. The tests' cluster is tuned for speed; these are PostgreSQL's own defaults."""
    with Cluster(fsync="on", shared_buffers="128MB") as cluster:
        yield cluster.fresh_database()


def start(kind, executor=SCRIPTED, *, grpc=False, database=""):
    """`executor` is for our server; the others have the same agent built in. `database` is a PostgreSQL URL."""
    if kind != OURS:
        return _peer(kind, grpc, database)
    settings = ({"grpcListen": "127.0.0.1:0"} if grpc else {}) | ({"store": database} if database else {})
    return ours({"executor": executor}, settings)


@asynccontextmanager
async def ours(agent, settings=None, **options):
    with scratch() as folder:
        config = {"agents": {"default": LIMITS | agent}} | SPARES | (settings or {})
        async with Server(folder, config, forked=False, **options) as server:
            yield Target(OURS, server.peer().url, server.process.pid, folder, server)


@asynccontextmanager
async def _peer(kind, grpc, database):
    with scratch() as folder, (folder / "log").open("wb") as log:
        env = {"BENCH_TOKEN": TOKEN, "BENCH_GRPC": "1" * grpc, "NODE_ENV": "production"}
        if kind == SDK_SQL:
            on_postgres = database.replace("postgresql://", "postgresql+asyncpg://")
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
