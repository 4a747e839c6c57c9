"""Ordinary function executors, loaded by `dsh-a2a serve` as an operator's own would be."""

import hashlib

from dsh_a2a.executor import File, TaskFailed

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
