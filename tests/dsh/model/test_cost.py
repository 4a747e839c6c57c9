"""What model calls are charged, through the real DSH and a provider that sends exactly the frames it is given."""

import asyncio
import csv
import json
import random
import re
import time

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.support import Api, run, succeed
from tests.dsh.support import png, raw
from tests.support.server import Refused, Server, eventually, reason, state

KEEP_ALIVES = [": keep-alive\n\n"] * 3
MODEL = "@team/model-4.5:8b"
CACHED = {"input_tokens": 1000, "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 200, "output_tokens": 0}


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
    agents = {"default": agent, "priced": agent | {"model": MODEL}, "echo": {"executor": "echo"}}
    env = model.env | {"DEEPSEEK_BASE_URL": provider.url}
    async with Server(folder, {"agents": agents}, env=env) as server:
        yield server


async def input_tokens(server):
    return sum(row["inputTokens"] for row in (await Api(server).get("usage"))["usage"])


async def test_a_stream_that_the_provider_closes_after_keep_alives_costs_nothing(server, provider):
    before = await input_tokens(server)
    provider.replies.append(KEEP_ALIVES)
    assert state(await server.peer().send("hello")) == "COMPLETED"  # at the second try
    assert await input_tokens(server) - before == 1000


async def test_an_error_in_place_of_a_reply_costs_nothing_and_is_logged(server, provider):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Too busy today."}}
    provider.replies.append([f"event: error\ndata: {json.dumps(error)}\n\n", None])
    task = await server.peer().send("hello")
    assert state(task) == "COMPLETED" and task["metadata"]["dsh"]["usage"]["inputTokens"] == 1000
    assert "Too busy today." in server.log and "Too busy" not in json.dumps(task)


async def test_a_cancelled_call_counts_for_its_own_task_and_not_by_the_bytes_of_its_image(server, provider):
    before, alice = await input_tokens(server), server.peer()
    provider.replies.append([*KEEP_ALIVES, None])
    task = await alice.start([raw(png(700, random.Random(1).randbytes), "noise.png")])
    await eventually(lambda: not provider.replies)
    other = await alice.send("a call beside it")
    task = await alice.cancel(task)
    assert state(task) == "CANCELED" and provider.request_sizes[-2] > 200_000
    cancelled, beside = (each["metadata"]["dsh"]["usage"]["inputTokens"] for each in (task, other))
    assert 1600 < cancelled < 4000 and beside == 1000 and await input_tokens(server) - before == cancelled + beside


async def test_a_call_costs_what_its_model_did_when_it_was_made(server, provider):
    api, bob = Api(server), server.peer("bob", "priced")

    async def set_price(price):
        await api.call("PATCH", "settings", settings={"prices": {MODEL: price}})

    async def send():
        provider.replies.append(reply(**CACHED))
        task = await bob.send("hello")
        return task["id"], task["metadata"]["dsh"]["usage"]

    tokens = {"inputTokens": 9200, "outputTokens": 50, "cachedInputTokens": 8000, "cacheWriteTokens": 200}
    unpriced, counted = await send()
    assert counted == tokens
    await set_price({"input": 0.1, "cachedInput": 0.003625, "cacheWrite": 0.125, "output": 0.7})
    priced, counted = await send()
    assert counted == tokens | {"cost": "0.000189"}
    await set_price({"output": 2.7})
    assert (await send())[1]["cost"] == "0.000289"
    await set_price(None)

    assert [(await api.get(f"tasks/{each}"))["cost"] for each in (unpriced, priced)] == [None, "0.000189"]
    assert "0.000189" in await succeed(server, "task", "get", priced)
    [day] = (await api.get("usage", agent="priced"))["usage"]
    assert (day["inputTokens"], day["cost"]) == (3 * 9200, None)
    assert "0.000478 + unknown" in await succeed(server, "usage", "--peer", "bob")

    month = time.strftime("%Y-%m", time.gmtime())
    printed = await succeed(server, "usage", "--agent", "priced", "--month", month, "--csv")
    assert list(csv.reader(printed.splitlines()))[1:] == [
        [day["day"], "priced", "bob", f"'{MODEL}", "9200", "8000", "200", "50", ""],
        [day["day"], "priced", "bob", f"'{MODEL}", "18400", "16000", "400", "100", "0.000478"],
    ]
    assert (await api.get("usage", month="2020-02"))["usage"] == []
    assert "Write a month as" in (await run(server, "usage", "--month", "2027-13")).err

    assert {
        sample.name: sample.value
        for family in text_string_to_metric_families(await api.metrics())
        for sample in family.samples
        if sample.labels.get("model") == MODEL
    } == {
        "dsh_a2a_model_cached_tokens_total": 24_000,
        "dsh_a2a_model_cost_total": 0.000478,
        "dsh_a2a_model_unpriced_tokens_total": 9250,
    }


async def test_one_peers_budget_holds_over_all_agents_and_needs_a_price(server, provider):
    api, bob = Api(server), server.peer("bob", "priced")

    async def refusal(agent):
        with pytest.raises(Refused) as refused:
            await server.peer("bob", agent).send("hello")
        return refused.value.reason

    async def set_price(model, price):
        await api.call("PATCH", "settings", settings={"prices": {model: price}})

    assert "Expected a number" in (await run(server, "peer", "edit", "bob", "--cost-per-month", "nan")).err
    assert f"Add the model {MODEL}" in await succeed(server, "peer", "edit", "bob", "--cost-per-month", "1.5")
    assert any(MODEL in warning for warning in (await api.get("status"))["config"]["warnings"])
    assert await refusal("priced") == "AGENT_MISCONFIGURED"

    for model in (MODEL, "deepseek-flash"):
        await set_price(model, {"input": 1000, "output": 0})
    assert state(await bob.send("costs 1")) == "COMPLETED"
    provider.replies.append(reply(input_tokens=1000, output_tokens=0)[:3])  # cut short, so DSH calls again
    calls, task = len(provider.request_sizes), await bob.send("costs 1 more")
    assert state(task) == "FAILED" and "1.5 a month for all agents is spent" in reason(task)
    assert len(provider.request_sizes) == calls + 1
    assert await refusal("priced") == await refusal("default") == "BUDGET_EXCEEDED"
    refused, stopped = (await api.get("audit", kind="budget", peer="bob", agent="priced"))["entries"]
    assert stopped["detail"] == {"task": task["id"], "agent": "priced", "budget": "costPerMonth", "limit": 1.5}
    assert (refused["action"], refused["detail"]["budget"], stopped["action"]) == (
        "refused",
        "costPerMonth",
        "budget.stop",
    )
    assert state(await server.peer("bob", "echo").send("free")) == state(await server.peer().send("hi")) == "COMPLETED"

    await succeed(server, "peer", "edit", "bob", "--cost-per-month", "0", "--tokens-per-day", "2000")
    assert await refusal("default") == "BUDGET_EXCEEDED"
    assert re.search(r"bob +[0-9,]+ of 2,000", await succeed(server, "usage"))
    await succeed(server, "peer", "edit", "bob", "--unset", "budget")
    assert state(await bob.send("again")) == "COMPLETED"
