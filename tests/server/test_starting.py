"""Between opening its ports and being ready, a server makes its callers wait."""

import asyncio
import socket

import aiohttp

from dsh_a2a import app
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.engine.engine import Engine
from dsh_a2a.logs import Log
from tests.support.bindings import BINDINGS, connect
from tests.support.server import Server, answer


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return f"127.0.0.1:{holder.getsockname()[1]}"


async def test_callers_of_a_starting_server_wait_and_are_served(tmp_path, monkeypatch):
    http, grpc = free_address(), free_address()
    server = Server(tmp_path, {"listen": http, "grpcListen": grpc, "agents": {"default": {"executor": "echo"}}})
    server.url, server.addresses = f"http://{http}", {"grpc": grpc}
    start, sends = Engine.start, []

    async def readiness():
        async with server.http.get(f"{server.url}/readyz") as response:
            return response.status

    async def slow_start(engine):
        sends.extend(asyncio.create_task(connect(server, binding).send(binding)) for binding in BINDINGS)
        assert await readiness() == 503
        answered, _ = await asyncio.wait(sends, timeout=0.5)
        assert not answered
        await start(engine)

    monkeypatch.setattr(Engine, "start", slow_start)
    monkeypatch.setattr(Log, "set_level", lambda self, level: None)
    async with aiohttp.ClientSession() as server.http, app.replica(Config(Home.locate(server.home)), Log(str)):
        assert [answer(task) for task in await asyncio.gather(*sends)] == list(BINDINGS)
        assert await readiness() == 200
