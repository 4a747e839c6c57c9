"""Our other features through their real interfaces, each on a small input and on one a hundred times larger."""

import asyncio
import base64
import hashlib
import random

from aiohttp import web
from msgspec.json import decode

from . import load, servers
from .calls import word
from .results import Growth
from .servers import TOKEN
from .wire import COMPLETED, connections, message, require, require_answer, text_of

FACTOR = 100
SERVER_CPU, WALL = "server CPU", "wall"


async def grow(title, measure, unit, small, cost):
    """`cost(size)` gives milliseconds."""
    return Growth(title, measure, unit, small, small * FACTOR, await cost(small), await cost(small * FACTOR))


def _agent(name, **settings):
    return servers.ours({"executor": f"bench.agents.ours:{name}"} | settings)


async def burst():
    async def cost(count):
        async def stream():
            text = "".join([piece async for piece in connection.stream(f"burst {count}")])
            require(text == expected, f"{count} chunks in order", text)

        expected = "".join(f"word{index} " for index in range(count))
        return await load.median_ms(stream, 7, target.cpu)

    async with _agent("scripted") as target, connections(target.url, 1) as [connection]:
        return [await grow("A stream whose chunks come faster than commits", SERVER_CPU, "chunks", 200, cost)]


async def redaction():
    async def cost(size):
        async def call():
            task = await connection.send(text)
            answer = text_of(task.get("artifacts", ()))
            is_clean = TOKEN not in answer and answer.count(passage) == size
            require(task["status"]["state"] == COMPLETED and is_clean, "the text without the secret", answer)

        passage = load.prose(1000 - len(TOKEN) - 2)
        text = f"{passage} {TOKEN} " * size
        return await load.median_ms(call, 7, target.cpu)

    async with _agent("sliced", redactKeyShapes=True) as target, connections(target.url, 1) as [connection]:
        return [await grow("Redaction, of 4-character chunks with a secret in each kB", SERVER_CPU, "kB", 10, cost)]


async def files():
    async def cost_in(size):
        async def call():
            require_answer(await connection.send("", parts=parts), digest)

        content = random.Random(size).randbytes(size * 1000)
        parts = [{"raw": base64.b64encode(content).decode(), "filename": "data.bin"}]
        digest = hashlib.sha256(content).hexdigest()
        return await load.median_ms(call, 7, target.cpu)

    async def cost_out(size):
        async def call():
            [part] = (await connection.send(str(path)))["artifacts"][0]["parts"]
            received = await connection.fetch(part["url"].removeprefix(target.url))
            require(received == content, "the file's bytes", f"{len(received)} other bytes")

        path, content = target.folder / "data.bin", random.Random(size).randbytes(size * 1_000_000)
        path.write_bytes(content)
        return await load.median_ms(call, 3, target.cpu)

    async with _agent("digest") as target, connections(target.url, 1) as [connection]:
        inward = await grow("A file in, as a message's part", SERVER_CPU, "kB", 100, cost_in)
    # The low output limit keeps the smaller file from going inline.
    async with _agent("deliver", maxOutputBytes=100_000) as target, connections(target.url, 1) as [connection]:
        return [inward, await grow("A file out, stored and downloaded", SERVER_CPU, "MB", 1, cost_out)]


async def push():
    async def receive(request):
        frame = decode(await request.read())
        update = frame.get("statusUpdate") or frame.get("task")
        if update and update["status"]["state"] == COMPLETED:
            ended.put_nowait(update.get("taskId") or update["id"])
        return web.Response()

    async def send(connection, _):
        configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": f"http://{receiver}/"}}
        return (await connection.call("SendMessage", message=message(word()), configuration=configuration))["task"][
            "id"
        ]

    async def cost(count):
        async def deliver():
            owed = set(await load.repeat(callers, send, count))
            while owed:
                owed.discard(await ended.get())

        return await load.median_ms(deliver, 3, target.cpu)

    ended, runner = asyncio.Queue(), web.ServerRunner(web.Server(receive, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        receiver = f"127.0.0.1:{runner.addresses[0][1]}"
        agent = {"executor": "echo", "push": {"allowHosts": [receiver]}}
        async with servers.ours(agent) as target, connections(target.url, 10) as callers:
            return [await grow("Push, until every task's end is delivered", SERVER_CPU, "tasks", 10, cost)]
    finally:
        await runner.cleanup()


async def mcp():
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def cost(size):
        async def call():
            result = await session.call_tool(tool, {"prompt": text})
            require(not result.is_error and digest in result.content[0].text, "the prompt's digest", result)

        text = load.prose(size * 1000).strip()
        digest = hashlib.sha256(text.encode()).hexdigest()
        return await load.median_ms(call, 15)

    async with _agent("digest") as target:
        server = target.server
        server.configure(server.config | {"remotes": {"self": {"url": target.url, "tokenEnv": "A2A_PEER_ALICE"}}})
        program, *arguments = server.command("mcp")
        host = stdio_client(StdioServerParameters(command=program, args=arguments, env=server.env))
        async with host as pipes, ClientSession(*pipes) as session:
            await session.initialize()
            tool = (await session.list_tools()).tools[0].name
            return [await grow("An MCP tool call to a remote", WALL, "kB", 10, cost)]
