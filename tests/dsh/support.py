import base64
import json
import os
import re
import struct
import uuid
import zlib
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict

from dsh_a2a.sandbox import bubblewrap
from tests.support.model import bash, call, script
from tests.support.server import ADMIN_TOKEN, answer, eventually, message, reason, state

needs_jail = pytest.mark.skipif(not bubblewrap.probe().works, reason=bubblewrap.probe().reason)


def word():
    return uuid.uuid4().hex[:12]


def quick_retries(folder):
    """A patch file that shortens DSH's sixteen seconds of retries."""
    policy = {"mode": "normal", "maxRetries": 1, "backoff": {"initialDelayMs": 1}}
    path = folder / "retries.yml"
    path.write_text(json.dumps([{"id": "llm-deepseek", "config": {"retryPolicy": policy}}]))
    return str(path)


async def completed(peer, content, **fields):
    task = await peer.send(content, **fields)
    assert state(task) == "COMPLETED", reason(task)
    return task


async def shell(peer, command, **fields):
    """What a command printed."""
    return answer(await completed(peer, script(bash(command)), **fields))


async def tool(peer, name, **arguments):
    """What a tool returned."""
    return answer(await completed(peer, script(call(name, arguments))))


def subagent(*steps, **arguments):
    """A step that starts a subagent, which follows `steps`."""
    return call("subagent", {"description": "test", "prompt": script(*steps), **arguments})


def workspace(server, peer="alice", agent="default"):
    return server.home / "workspaces" / agent / peer


def _read(pid, name):
    """Empty if the process has gone."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read().decode(errors="replace")
    return ""


def _parent(pid):
    """None unless the process is alive."""
    fields = _read(pid, "stat").rpartition(")")[2].split(maxsplit=2)
    return int(fields[1]) if fields and fields[0] != "Z" else None


def descendants(server):
    """The command line of every process beneath a server, by its id."""
    parent_of = {int(name): _parent(name) for name in os.listdir("/proc") if name.isdigit()}
    found, generation = [], {server.process.pid}
    while generation := {pid for pid, parent in parent_of.items() if parent in generation}:
        found += generation
    return {pid: _read(pid, "cmdline").split("\0") for pid in found}


def runtimes(server):
    return {pid for pid, argv in descendants(server).items() if "deepseek-harness" in argv[0]}


def running(server, marker):
    return {pid for pid, argv in descendants(server).items() if marker in argv}


def alive(pids):
    return {pid for pid in pids if _parent(pid) is not None}


async def admin(server, path, body=None):
    """Reads from the admin API, or with a body posts to it."""
    url, headers = f"{server.addresses['adminUrl'].rstrip('/')}/api/{path}", {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    async with server.http.request("GET" if body is None else "POST", url, json=body, headers=headers) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def metric(server, name):
    url = f"{server.addresses['adminUrl'].rstrip('/')}/metrics"
    async with server.http.get(url, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}) as response:
        return int(float(re.search(rf"^dsh_a2a_{name} (\S+)", await response.text(), re.MULTILINE)[1]))


async def spare_of(server, agent="default"):
    """Waits until the agent has a spare runtime that is ready, and returns its process id."""

    async def ready():
        return [
            each["pid"]
            for each in (await admin(server, "status"))["spares"]
            if each["ready"] and each["agent"] == agent
        ]

    return (await eventually(ready))[0]


async def pid_of(server, peer, agent="default"):
    """The process id of the peer's runtime."""
    listed = (await admin(server, "status"))["runtimes"]
    return next(each["pid"] for each in listed if (each["agent"], each["peer"]) == (agent, peer))


async def start_from_spare(server, peer, agent="default"):
    """Gives the peer a runtime that was a spare. The agent must be in use, and `spareRuntimes` set."""
    spare = await spare_of(server, agent)
    await completed(server.peer(peer, agent), "hello")
    assert await pid_of(server, peer, agent) == spare


@asynccontextmanager
async def official(server, token):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=None) as http:
        yield await ClientFactory(ClientConfig(httpx_client=http)).create_from_url(server.url)


async def stream(client, content, **fields):
    request = ParseDict({"message": message(content, **fields)}, types.SendMessageRequest())
    async for frame in client.send_message(request):
        yield MessageToDict(frame)


async def frames_of(client, content, **fields):
    return [frame async for frame in stream(client, content, **fields)]


async def remembers(peer, model, context):
    task = await completed(peer, marker := word(), contextId=context)
    return f"remember {context}" in model.calls(marker)[0].text and not reason(task)


async def request_for(model, peer, text, **fields):
    await completed(peer, f"{text} {(marker := word())}", **fields)
    return model.calls(marker)[-1]


def raw(content, name, **fields):
    return {"raw": base64.b64encode(content).decode(), "filename": name, **fields}


def png(side=64, pixels=lambda size: b"\xff\0\0" * (size // 3)):
    """Red, unless `pixels` gives other bytes for a row."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    rows = b"".join(b"\0" + pixels(3 * side) for _ in range(side))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
