"""What model calls are charged, through the real DSH and a provider that sends exactly the frames it is given."""

import asyncio
import json
import random

import pytest
from aiohttp import web

from tests.admin.support import Api
from tests.dsh.support import png, raw
from tests.support.server import Server, eventually, state

KEEP_ALIVES = [": keep-alive\n\n"] * 3


def reply(**usage):
    frames = [
        {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "ok"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]
    return [f"event: {frame['type']}\ndata: {json.dumps(frame)}\n\n" for frame in frames]


class Provider:
    """Each call gets the next of `replies`, and then the usual one. At a None among its frames, it falls silent."""

    def __init__(self):
        self.replies, self.request_sizes = [], []

    async def answer(self, request):
        self.request_sizes.append(len(await request.read()))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for frame in self.replies.pop(0) if self.replies else reply(input_tokens=1000, output_tokens=0):
            await (response.write(frame.encode()) if frame else asyncio.Event().wait())
        return response


@pytest.fixture(scope="module")
async def provider():
    provider, app = Provider(), web.Application(client_max_size=8 << 20)
    app.router.add_post("/v1/messages", provider.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield provider
    await runner.cleanup()


@pytest.fixture(scope="module")
async def server(folder, model, provider):
    agent = {"preset": "minimal", "card": {"skills": [{"id": "chat"}]}}
    env = model.env | {"DEEPSEEK_BASE_URL": provider.url}
    async with Server(folder, {"agents": {"default": agent}}, env=env) as server:
        yield server


async def input_tokens(server):
    return sum(row["inputTokens"] for row in (await Api(server).get("usage"))["usage"])


async def test_a_stream_that_the_provider_closes_after_keep_alives_costs_nothing(server, provider):
    before = await input_tokens(server)
    provider.replies.append(KEEP_ALIVES)
    assert state(await server.peer().send("hello")) == "COMPLETED"  # at the second try
    assert await input_tokens(server) - before == 1000


async def test_a_cancelled_call_is_not_charged_for_the_bytes_of_its_image(server, provider):
    before, alice = await input_tokens(server), server.peer()
    provider.replies.append([*KEEP_ALIVES, None])
    task = await alice.start([raw(png(700, random.Random(1).randbytes), "noise.png")])
    await eventually(lambda: not provider.replies)
    assert state(await alice.cancel(task)) == "CANCELED"
    assert provider.request_sizes[-1] > 200_000
    assert 1600 < await input_tokens(server) - before < 4000
