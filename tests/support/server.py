"""A real `dsh-a2a serve` process, and peers that call it over HTTP.

    async with Server(tmp_path, {"agents": {"default": {"executor": "echo"}}}) as server:
        alice = server.peer("alice")                    # or server.peer("bob", "another-agent")
        task = await alice.send("hello")                # a dict, as on the wire; an error raises Refused
        assert answer(task) == "hello" and state(task) == "COMPLETED"
        frames = await alice.stream("hello")            # `async for`, `await frames.until(...)`, `await frames.rest()`
        await server.restart(kill=True)                 # the same home and port

The peers alice and bob exist unless the config has `peers`. A peer's token is `token_of(name)`. No runtime
is booted ahead unless the config has `spareRuntimes`.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys
import time
import uuid
from pathlib import Path
from tempfile import TemporaryFile

import aiohttp

from tests.support.forkserver import PYTHONPATH, can_fork, fork
from tests.support.model import CACHE

ROOT = Path(__file__).parents[2]
ADMIN_TOKEN = "Z9-admin-token-0123456789abcdef"
TERMINAL = {"COMPLETED", "FAILED", "CANCELED", "REJECTED"}


def token_of(peer):
    return f"Z9-token-of-{peer}-0123456789abcdef"


def peers(*names):
    return {name: {"tokenEnv": f"A2A_PEER_{name.upper().replace('-', '_')}"} for name in names}


def message(content, **fields):
    """`content` is text, or a list of parts."""
    parts = [{"text": content}] if isinstance(content, str) else content
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}


def state(task):
    """The short state of a task or a status update."""
    return task["status"]["state"].removeprefix("TASK_STATE_")


def reason(task):
    return "".join(part.get("text", "") for part in task["status"].get("message", {}).get("parts", []))


def answer(task):
    results = [artifact for artifact in task.get("artifacts", []) if artifact["artifactId"] == "result"]
    return "".join(part["text"] for artifact in results for part in artifact["parts"])


def folded(frames):
    """The text of `result`, as a client that obeys the append flags has it."""
    pieces = []
    for frame in frames:
        if "task" in frame:
            pieces = [answer(frame["task"])]
        elif (update := frame.get("artifactUpdate")) and update["artifact"]["artifactId"] == "result":
            if not update.get("append"):
                pieces = []
            pieces.append(answer({"artifacts": [update["artifact"]]}))
    return "".join(pieces)


def last_state(frames):
    return state(next(found for frame in frames[::-1] if (found := frame.get("statusUpdate") or frame.get("task"))))


async def eventually(probe, seconds=30):
    """For what gives no signal: asks until `probe` (plain or async) returns something true.

    A slow probe is asked less often, or it would take the CPU from what it waits for.
    """
    async with asyncio.timeout(seconds):
        while True:
            began = time.monotonic()
            if found := await result if asyncio.iscoroutine(result := probe()) else result:
                return found
            await asyncio.sleep(min(0.02 + 10 * (time.monotonic() - began), 0.1))


class Refused(Exception):
    def __init__(self, error, response):
        super().__init__(error["message"])
        self.error, self.status, self.headers = error, response.status, response.headers
        self.code, self.message, self.reason = error["code"], error["message"], error["data"][0]["reason"]


class Frames:
    """An open stream. `seen` holds every frame read so far, and `lines` every raw line."""

    def __init__(self, response):
        self.response, self.seen, self.lines = response, [], []

    def __aiter__(self):
        return self

    async def __anext__(self):
        while line := await self.response.content.readline(max_line_length=1 << 26):
            self.lines.append(line)
            if line.startswith(b"data:"):
                envelope = json.loads(line[5:].decode())
                if "error" in envelope:
                    raise Refused(envelope["error"], self.response)
                self.seen.append(envelope["result"])
                return envelope["result"]
        raise StopAsyncIteration

    @property
    def task(self):
        return self.seen[0]["task"]

    async def until(self, wanted):
        """Reads until the task is in the state `wanted`, or until `wanted(seen)` is true."""
        while not (wanted(self.seen) if callable(wanted) else last_state(self.seen) == wanted):
            assert await anext(self, None), f"the stream ended early, after {self.seen[-1:]}"
        return self.seen

    async def rest(self):
        async for _ in self:
            pass
        return self.seen

    def close(self):
        self.response.close()


class Peer:
    """Calls one agent over JSON-RPC."""

    def __init__(self, server, agent, token):
        self.server, self.agent, self.token = server, agent, token
        self.headers = {"A2A-Version": "1.0"} | ({"Authorization": f"Bearer {token}"} if token else {})

    @property
    def url(self):
        return f"{self.server.url}{self.server.config.get('basePath', '/a2a')}/{self.agent}"

    async def call(self, method, **params):
        """The result, or `Frames` with the first frame read."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = await self.server.http.post(self.url, json=body, headers=self.headers)
        if response.content_type == "text/event-stream":
            frames = Frames(response)
            await anext(frames)
            return frames
        envelope = json.loads((await response.read()).decode())
        if "error" in envelope:
            raise Refused(envelope["error"], response)
        return envelope["result"]

    async def send(self, content, configuration=None, **fields):
        params = {"message": message(content, **fields), "configuration": configuration}
        return (await self.call("SendMessage", **params))["task"]

    async def start(self, content, **fields):
        return await self.send(content, {"returnImmediately": True}, **fields)

    async def stream(self, content, **fields):
        return await self.call("SendStreamingMessage", message=message(content, **fields))

    async def get(self, task, **params):
        return await self.call("GetTask", id=task["id"], **params)

    async def cancel(self, task):
        return await self.call("CancelTask", id=task["id"])

    async def subscribe(self, task):
        return await self.call("SubscribeToTask", id=task["id"])

    async def list(self, **params):
        return await self.call("ListTasks", **params)

    async def wait(self, task, wanted=None):
        """The task once it has ended, or once it is in the state `wanted`."""
        try:
            frames = await self.subscribe(task)
        except Refused as refusal:
            assert refusal.reason == "UNSUPPORTED_OPERATION", refusal
        else:
            await (frames.until(wanted) if wanted else frames.rest())
            frames.close()
        return await self.get(task)


@contextlib.asynccontextmanager
async def _pipe():
    """A stream to read, and the socket that writes to it. uvloop, which bench/ runs on, would close a pipe twice."""
    source, sink = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=source)
    with sink, contextlib.closing(writer):
        yield reader, sink


class Server:
    usual_timings = {}  # noqa: RUF012 - unless not `forked`. Only the tests set them, and not the benchmark.

    def __init__(
        self, folder, config=None, *, env=None, arguments=(), credentials=None, wrapper=(), timings=None, forked=True
    ):
        """With no `config`, the server makes its own first start. `wrapper` is a command to run it under.

        `timings` shortens fixed waits: see `timings.py`. Unless `forked`, each process is a new interpreter.
        """
        self.folder, self.home = Path(folder), Path(folder) / "home"
        self.arguments, self.wrapper = list(arguments), list(wrapper)
        self.timings, self.forked = timings, forked
        self._open = contextlib.AsyncExitStack()  # what lasts as long as the server's process
        self.config = {}
        self.credentials = {"A2A_ADMIN_TOKEN": ADMIN_TOKEN} | (credentials or {})
        self.env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("DEEPSEEK_", "DSH_", "A2A_", "OTEL_"))
        }
        self.env |= {
            "DSH_HOME": str(self.folder / "user-dsh"),
            "DSH_A2A_CACHE": str(CACHE),
            "PYTHONPATH": PYTHONPATH,
        } | (env or {})
        self.log_file = self.folder / f"server-{uuid.uuid4().hex[:6]}.log"
        self.process = self.http = self.url = None
        self.output, self.addresses = "", {}
        self.folder.mkdir(parents=True, exist_ok=True)
        if config is not None:
            self.configure({"adminListen": "127.0.0.1:0", "peers": peers("alice", "bob"), "spareRuntimes": 0} | config)

    def configure(self, config=None):
        """Writes `self.config`, or a new one, with a token for each peer that has none."""
        self.config = config or self.config
        for name, peer in self.config.get("peers", {}).items():
            if "tokenEnv" in peer:
                self.credentials.setdefault(peer["tokenEnv"], token_of(name))
        self.home.mkdir(exist_ok=True)
        # JSON is YAML.
        for name, content in (
            (".credentials.yaml", {"version": 1, "refs": self.credentials}),
            ("config.yaml", self.config),
        ):
            scratch = self.home / f"{name}.new"
            scratch.touch(0o600)
            scratch.write_text(json.dumps(content, indent=1, ensure_ascii=False))
            scratch.replace(self.home / name)

    def peer(self, name="alice", agent="default"):
        """A name of None sends no credential."""
        return Peer(self, agent, name and token_of(name))

    @property
    def log(self):
        return self.log_file.read_text()

    def command(self, *arguments):
        return [sys.executable, "-m", "dsh_a2a", *arguments, "--home", str(self.home)]

    async def cli(self, *arguments, stdin=b""):
        """Runs a command on this home, and returns its exit status, output and errors."""
        with TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            async with _pipe() as (output, output_end), _pipe() as (errors, errors_end):
                with output_end, errors_end:
                    process = await self._spawn(arguments, given, output_end, errors_end)
                printed = await asyncio.gather(output.read(), errors.read())
        return await process.wait(), *(text.decode() for text in printed)

    async def _spawn(self, arguments, stdin, stdout, stderr, wrapper=()):
        options = {"env": self.env, "cwd": self.folder}
        options |= {"stdin": stdin.fileno(), "stdout": stdout.fileno(), "stderr": stderr.fileno()}
        timings = self.usual_timings | (self.timings or {})
        if self.forked and not wrapper and can_fork(self.env):
            return await fork([*arguments, "--home", self.home], timings=timings, **options)
        command = self.command(*arguments)
        if timings and self.forked:
            command[1:3] = ["-m", "tests.support.with_timings", json.dumps(timings)]
        assert self.forked or not self.timings, "a server that is not `forked` runs exactly as a user's does"
        return await asyncio.create_subprocess_exec(*wrapper, *command, **options)

    async def start(self):
        """Raises RuntimeError, with the log, if it does not come up."""
        listen = self.url.partition("://")[2] if self.url else "127.0.0.1:0"
        arguments = ["serve", "--listen", listen, *self.arguments]
        output, output_end = await self._open.enter_async_context(_pipe())
        with open(os.devnull) as nothing, output_end, self.log_file.open("ab") as log:
            self.process = await self._spawn(arguments, nothing, output_end, log, self.wrapper)
        self.output = ""
        while line := (await output.readline()).decode():
            self.output += line
            if line.startswith("Listening on "):
                self.url = line.split()[-1]
                self.addresses = json.loads((self.home / "addresses.json").read_text())
                self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
                self._open.push_async_callback(self.http.close)
                return self
        await self._open.aclose()
        raise RuntimeError(f"The server exited with status {await self.process.wait()}:\n{self.log}")

    async def stop(self, *, kill=False):
        """Returns the exit status."""
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
        status = await self.process.wait()
        await self._open.aclose()
        return status

    async def restart(self, *, kill=False):
        await self.stop(kill=kill)
        await self.start()

    def rss(self):
        """Resident memory in bytes."""
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, kind, error, traceback):
        await self.stop(kill=True)
        if error:
            print(
                *[line for line in self.log.split("\n") if "A task settled" not in line][-40:],
                sep="\n",
                file=sys.stderr,
            )


class PerPeerServer(Server):
    """For tests that pass files from one conversation to another, or look for them in the workspace itself."""

    def configure(self, config=None):
        config = config or self.config
        for name, agent in config["agents"].items():
            isolation = {"workspaceMode": "per-peer"} | agent.get("isolation", {})
            config["agents"][name] = agent | {"isolation": isolation}
        super().configure(config)
