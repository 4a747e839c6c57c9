"""The rows about ListTasks: a page of 50, from stores of two sizes."""

import asyncio

from . import bulk, calls, load, servers
from .servers import SDK_SQL
from .wire import connections, require

TASKS = 10_000
PAGE = 50
FAILED = "TASK_STATE_FAILED"
MIXED = {"executor": "bench.agents.ours:sometimes_failing"}
RARE = 100  # one task in this many fails, and as many share one context

_CONNECTIONS = 4


async def _pages(target, options, total, **filters):
    async def read(connection):
        page = await connection.call("ListTasks", pageSize=PAGE, **filters)
        tasks = page["tasks"]
        require(len(tasks) == PAGE and page["totalSize"] == total, f"{PAGE} tasks of {total}", page | {"tasks": "…"})
        for task in tasks:
            matches = filters.get("contextId", task["contextId"]) == task["contextId"]
            require(matches and filters.get("status") in (None, task["status"]["state"]), "a task that matches", task)

    async with connections(target.url, _CONNECTIONS) as callers:
        return [await target.cpu_per_call(callers, read, options.seconds / 2) for _ in range(options.runs)]


async def small(kind, options):
    factor = 100 if kind == SDK_SQL else 1  # sending them all would take it over a minute
    async with servers.start(kind, "echo") as target, connections(target.url, calls.CONNECTIONS) as callers:
        await load.repeat(callers, lambda connection, _: calls.send(kind, connection, calls.word()), TASKS // factor)
        if factor > 1:
            bulk.multiply_sdk(target.folder / "store.sqlite3", factor)
        return {"list": await _pages(target, options, TASKS)}


async def fill(target, count):
    """Real sends to a `MIXED` agent. Returns the id of the context that has many tasks."""

    async def send(connection, index):
        if index % RARE == 0:
            task = await connection.send("fail")
            require(task["status"]["state"] == FAILED, "a failed task", task)
        elif index % RARE == 1 and index > 1:
            await connection.send(calls.word(), contextId=context)
        elif index > 1:
            await calls.send(target.kind, connection, calls.word())

    async with connections(target.url, calls.CONNECTIONS) as callers:
        context = (await callers[0].send(calls.word()))["contextId"]
        await load.repeat(callers, send, count)
    return context


async def multiply(target, factor):
    server = target.server
    await server.stop()
    await asyncio.to_thread(bulk.multiply_ours, server.home / "store.sqlite3", factor)
    await server.start()
    target.pid = server.process.pid


async def large(kind, options):
    factor = 100
    async with servers.ours(MIXED) as target:
        context = await fill(target, TASKS)
        await multiply(target, factor)
        return {
            "list-1m": await _pages(target, options, TASKS * factor),
            "list-1m-context": await _pages(target, options, TASKS // RARE, contextId=context),
            "list-1m-state": await _pages(target, options, TASKS * factor // RARE, status=FAILED),
        }
