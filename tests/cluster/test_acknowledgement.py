"""A connection that breaks around a commit, so that the replica cannot know whether the commit happened."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.postgres import fresh_database
from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, Server, answer, folded, reason, state


class Breaker:
    """A proxy that loses some commits, and the replies to some others."""

    def __init__(self, port):
        self.odds, self.losses = 0, Counter()
        self._port, self._random = port, random.Random(1)

    async def serve(self, client, to_client):
        server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        deaf = asyncio.Event()

        async def requests():
            while data := await client.read(1 << 16):
                if data.endswith(b"COMMIT\0") and self._random.random() < self.odds:
                    self.losses[loss := "reply" if self.losses.total() % 3 else "commit"] += 1
                    if loss == "commit":
                        return
                    deaf.set()
                to_server.write(data)

        async def replies():
            while (data := await server.read(1 << 16)) and not deaf.is_set():
                to_client.write(data)

        async def until_either_ends(direction):
            with suppress(ConnectionError):
                await direction
            to_client.close()
            to_server.close()

        await asyncio.gather(until_either_ends(requests()), until_either_ends(replies()))


async def insist(call):
    while True:
        try:
            return await call()
        except Refused as refusal:
            assert refusal.status == 503
            await asyncio.sleep(0.01)


async def converse(peer, name, trace):
    """A first task, one queued behind it, and the answer to its question."""
    script = steps(["mark", trace, f"{name}-first"], ["count", 1, 5, 0.01])
    frames = await insist(lambda: peer.stream(script, messageId=name, contextId=name))
    question = steps(["mark", trace, f"{name}-second"], ["ask", "Which?"])
    asking = await insist(lambda: peer.send(question, messageId=name, contextId=name))
    assert folded(await frames.rest()) == "1 2 3 4 5 "
    assert state(asking) == "INPUT_REQUIRED", reason(asking)
    reply = steps(["mark", trace, f"{name}-third"], ["say", "done"])
    done = await insist(lambda: peer.send(reply, messageId=name, taskId=asking["id"]))
    assert (state(done), answer(done), len(done["history"])) == ("COMPLETED", "done", 3)


async def test_every_message_runs_exactly_once(tmp_path):
    url, trace = fresh_database(), tmp_path / "trace"
    breaker = Breaker(urlsplit(url).port)
    proxy = await asyncio.start_server(breaker.serve, "127.0.0.1", 0)
    store = url.replace(f":{urlsplit(url).port}/", f":{proxy.sockets[0].getsockname()[1]}/")
    agent = {"executor": PUPPET, "rateLimitPerMinute": 0, "maxConcurrentTasks": 0}
    async with proxy, Server(tmp_path, {"agents": {"default": agent}, "store": store}) as server:
        breaker.odds = 0.2
        async with asyncio.TaskGroup() as group:
            for n in range(30):
                group.create_task(converse(server.peer(), f"talk{n}", trace))
                await asyncio.sleep(0.02)
        assert (await server.peer().list(status="TASK_STATE_COMPLETED"))["totalSize"] == 60
    assert Counter(Counter(marks(trace)).values()) == {1: 90}
    assert breaker.losses.keys() == {"reply", "commit"}
