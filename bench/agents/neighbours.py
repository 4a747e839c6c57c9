"""The function executors that a greedy peer calls."""

import asyncio

from dsh_a2a.executor import Question


async def plain(run):
    yield "ok"


async def asks(run):
    yield Question("More?")


async def large(run):
    yield "word " * (int(run.text) // 5)
    yield Question("More?")


async def slow(run):
    await asyncio.sleep(2)
    yield "ok"
