"""Ordinary function executors, loaded by `dsh-a2a serve` as an operator's own would be."""

import asyncio
import hashlib
import json
import os
import time

from dsh_a2a.executor import EndStep, File, Progress, TaskFailed, ToolNote

from .script import chunks


def scripted(run):
    return chunks(run.text)


async def sometimes_failing(run):
    if run.text == "fail":
        raise TaskFailed("Failed on request.")
    yield run.text


async def digest(run):
    yield hashlib.sha256(run.message.parts[0].raw or run.text.encode()).hexdigest()


async def deliver(run):
    with open(run.text, "rb") as content:
        yield File("data.bin", content)


async def sliced(run):
    """The text in pieces of about a model's token."""
    text = run.text
    for at in range(0, len(text), 4):
        yield text[at : at + 4]


def _step(number):
    """What the DSH executor yields for a step whose command prints 4 kB."""
    call, arguments = {"call": str(number), "tool": "bash"}, json.dumps({"command": f"pytest tests/test_{number}.py"})
    yield EndStep()
    yield ToolNote("tool", call | {"arguments": arguments})
    yield Progress("Running bash")
    yield ToolNote("tool-result", call | {"output": "tests/test_module.py::test_one PASSED [1%]\n" * 95, "exitCode": 0})


async def long_work(run):
    """Takes some steps, and when a file appears streams more for 4 s. Each chunk is the time when it was made."""
    count, gate = json.loads(run.text)
    for number in range(count):
        yield f"**Step {number}.** " + "The change in `module.py` needs a test, so I run those that are there. " * 3
        for update in _step(number):
            yield update
    while not os.path.exists(gate):
        await asyncio.sleep(0.02)
    for number in range(1, 201):
        yield f"t{time.time() * 1000:.0f} "
        for update in _step(count + number) if number % 25 == 0 else ():
            yield update
        await asyncio.sleep(0.02)
