"""The host's end of the bridge, against a far end that says anything."""

import asyncio
import json
import random
import socket
from contextlib import asynccontextmanager

import pytest

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, Inbox

LINES = [
    {"type": "Text", "run": 1, "text": "hello"},
    {"type": "Child", "run": 1, "session": "s"},
    {"type": "Child", "run": 1, "session": "abc"},
    {"type": "Permit", "run": 1, "id": 1, "tool": "bash", "arguments": "{}", "clipped": 0, "subagent": ""},
    {"type": "Reply", "id": 7, "error": {"kinds": ["Error"], "message": "no"}},
    {"type": "End", "run": 1, "questions": [{"id": "q"}], "reason": "completed"},
]


@asynccontextmanager
async def connected():
    near, far = socket.socketpair()
    bridge = Bridge(*await asyncio.open_connection(sock=near, limit=messages.MAX_LINE_BYTES))
    _, writer = await asyncio.open_connection(sock=far)
    reading = asyncio.create_task(bridge.read())
    try:
        with bridge.run(inbox := Inbox()):
            yield reading, inbox, writer
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
        bridge.close(BridgeLost())
        writer.transport.abort()


def line(**fields):
    return json.dumps(fields).encode() + b"\n"


@pytest.mark.parametrize(
    "data",
    [
        b"not JSON\n",
        b"\xff\n",
        line(type="Text", run=1, text="x" * 40_000),
        line(type="Child", run=1, session="../../escape"),
        line(type="End", run=1, historySize=-1),
        b'{"type": "Reply", "id": 1, "result": ' + b"[" * 100_000 + b"\n",
        b"x" * (messages.MAX_LINE_BYTES + 2),
    ],
    ids=["syntax", "bytes", "long text", "path", "negative", "deep", "endless"],
)
async def test_a_bad_line_ends_the_connection(data):
    async with connected() as (reading, _, writer):
        writer.write(data)
        with pytest.raises(BridgeLost, match="not valid"):
            await reading


async def test_no_mutation_of_a_line_raises_anything_else():
    generator, outcomes = random.Random(7), set()
    for _ in range(400):
        data = bytearray(line(**generator.choice(LINES)))
        for _ in range(generator.randint(1, 2)):
            data[generator.randrange(len(data) - 1)] = generator.choice(b'\0\xff"\\{}[]:,-09ez ')
        async with connected() as (reading, _, writer):
            writer.write(data)
            writer.write_eof()
            with pytest.raises(BridgeLost) as lost:
                await reading
            outcomes.add("exited" in str(lost.value))
    assert outcomes == {True, False}


async def test_a_full_inbox_stops_the_reading_and_loses_nothing():
    async with connected() as (_, inbox, writer):
        for number in range(2000):
            writer.write(line(type="Text", run=1, text=f"{number:16000}"))
        while inbox.has_room.is_set():
            await asyncio.sleep(0)
        for _ in range(1000):
            await asyncio.sleep(0)
        assert writer.transport.get_write_buffer_size() > 10 << 20
        assert [int((await inbox.get()).text) for _ in range(2000)] == list(range(2000))
