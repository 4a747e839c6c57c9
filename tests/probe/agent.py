"""An agent with the three behaviours that the probe can use: it answers, works until cancelled, or asks."""

import asyncio

from dsh_a2a.executor import Question

EXECUTOR = "tests.probe.agent:perform"


async def perform(run):
    if run.text == "ask":
        yield Question("Which one?")
    yield "po"
    await asyncio.sleep(0)
    yield "ng"
    if run.text.startswith("Count"):
        await asyncio.Event().wait()
