"""The rows that are one request and one reply."""

import asyncio
import itertools
import random

from msgspec.json import decode

from . import load, servers
from .servers import FASTA2A
from .wire import connections, message, require, require_answer, text_of

CONNECTIONS = 32
MEGABYTE = 1_000_000

_numbers = itertools.count()


def word():
    """One word, so that `echo` makes one chunk of it, as the other agents do."""
    return f"hello-{next(_numbers)}"


async def send(kind, connection, text, **fields):
    task = await connection.send(text, **fields)
    if kind == FASTA2A:  # it answers before the work is done
        require(task["history"][0]["parts"][0]["text"] == text, "a task that holds the message", task)
    else:
        require_answer(task, text)
    return task


async def sends(target, count, seconds, make_text=word):
    async with connections(target.url, count) as callers:
        figure = await target.cpu_per_call(callers, lambda to: send(target.kind, to, make_text()), seconds)
        text = make_text()
        task = await send(target.kind, callers[0], text)
        await asyncio.sleep(0.1)
        require_answer(await callers[0].call("GetTask", id=task["id"]), text)
    return figure


async def _follow_ups(target, count, seconds):
    """Each caller stays in one context."""

    async def call(connection):
        task = await send(target.kind, connection, word(), contextId=contexts[connection])
        require(task["contextId"] == contexts[connection], "a task in the same context", task)

    async with connections(target.url, count) as callers:
        contexts = {caller: (await send(target.kind, caller, word()))["contextId"] for caller in callers}
        return await target.cpu_per_call(callers, call, seconds)


async def _both_sends(kind, count, seconds):
    async with servers.start(kind, "echo") as target:
        first = await sends(target, count, seconds)
        return {f"send{count}": first, f"follow-up{count}": await _follow_ups(target, count, seconds)}


async def send32(kind, options):
    return await _both_sends(kind, CONNECTIONS, options.seconds)


async def send1(kind, options):
    return await _both_sends(kind, 1, options.seconds)


async def large(kind, options):
    text = load.prose(MEGABYTE)
    async with servers.start(kind) as target:
        return {"large": await sends(target, 1, options.seconds / 2, lambda: text)}


async def get(kind, options):
    async def store(connection, _):
        text = word()
        return (await send(kind, connection, text))["id"], text

    async def read(connection):
        task_id, text = choose(tasks)
        require_answer(await connection.call("GetTask", id=task_id), text)

    choose = random.Random(0).choice
    async with servers.start(kind, "echo") as target, connections(target.url, CONNECTIONS) as callers:
        tasks = await load.repeat(callers, store, 300)
        return {"get": await target.cpu_per_call(callers, read, options.seconds)}


async def rest(kind, options):
    async def call(connection):
        text = word()
        require_answer(decode(await connection.fetch("/message:send", {"message": message(text)}))["task"], text)

    async with servers.start(kind, "echo") as target, connections(target.url, CONNECTIONS) as callers:
        return {"rest": await target.cpu_per_call(callers, call, options.seconds)}


async def send_0_3(kind, options):
    async def call(connection):
        text = word()
        sent = message(text, kind="message", role="user", parts=[{"kind": "text", "text": text}])
        task = await connection.call("message/send", message=sent, configuration={"blocking": True})
        is_right = task["status"]["state"] == "completed" and text_of(task["artifacts"]) == text
        require(is_right, "a completed task with the right text", task)

    async with servers.start(kind, "echo") as target, connections(target.url, CONNECTIONS, version="0.3") as callers:
        return {"send-0.3": await target.cpu_per_call(callers, call, options.seconds)}


async def grpc(kind, options):
    from a2a import types
    from a2a.types.a2a_pb2_grpc import A2AServiceStub
    from grpc.aio import insecure_channel

    async def call(stub):
        text = word()
        request = types.SendMessageRequest(tenant=interface.get("tenant"))
        request.message.message_id, request.message.role = text, types.Role.ROLE_USER
        request.message.parts.add(text=text)
        task = (await stub.SendMessage(request, metadata=metadata)).task
        is_right = task.status.state == types.TaskState.TASK_STATE_COMPLETED and task.artifacts[0].parts[0].text == text
        require(is_right, "a completed task with the right text", task)

    metadata = (("authorization", f"Bearer {servers.TOKEN}"), ("a2a-version", "1.0"))
    async with servers.start(kind, "echo", grpc=True) as target, connections(target.url, 1) as [connection]:
        card = decode(await connection.fetch("/.well-known/agent-card.json"))
        [interface] = [entry for entry in card["supportedInterfaces"] if entry["protocolBinding"] == "GRPC"]
        async with insecure_channel(interface["url"], [("grpc.enable_http_proxy", 0)]) as channel:
            return {"grpc": await target.cpu_per_call([A2AServiceStub(channel)] * CONNECTIONS, call, options.seconds)}


async def postgres(kind, options):
    with servers.postgres() as database:
        async with servers.start(kind, "echo", database=database) as target:
            return {"postgres": await sends(target, CONNECTIONS, options.seconds)}
