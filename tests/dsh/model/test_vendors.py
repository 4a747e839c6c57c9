"""The contract with each vendor, through the real DSH, against stand-ins that refuse what the real services refuse."""

import json
import re

import pytest

from tests.dsh.support import admin, completed, needs_jail, png, raw, word
from tests.support.model import KEY, bash, calls, fail, once, say, script
from tests.support.server import PerPeerServer, answer
from tests.support.vendors import SIGNATURE, SUMMARY, VENDORS, VendorModel

pytestmark = needs_jail

MODELS = {"anthropic": "claude-opus-4-7"}
# What a request holds for `reasoningEffort: high`, and the field that names the peer.
EXPECTED = {
    "openai": ({"reasoning_effort": "high", "max_completion_tokens": 16_384}, "safety_identifier"),
    "responses": ({"reasoning": {"effort": "high", "summary": "auto"}, "store": False}, "safety_identifier"),
    "azure": ({"reasoning_effort": "high", "max_completion_tokens": 16_384}, "user"),
    "anthropic": ({"output_config": {"effort": "high"}, "max_tokens": 32_000}, "metadata"),
    "gemini": ({"reasoning_effort": "high"}, None),
    "openrouter": ({"reasoning": {"effort": "high"}}, "user"),
    "qwen": ({"enable_thinking": True}, None),
    "deepseek": ({"max_tokens": 32_000}, "user_id"),
    "vllm": ({"reasoning_effort": "high", "max_tokens": 4096}, "cache_salt"),
    "llama.cpp": ({"max_tokens": 4096}, None),
    "ollama": ({"max_tokens": 4096}, None),
}


def agent_of(name):
    return name.replace(".", "-")


@pytest.fixture(scope="module")
async def model():
    async with VendorModel() as running:
        yield running


@pytest.fixture(scope="module")
async def server(folder, model):
    providers, agents = {}, {}
    for name in VENDORS:
        key = agent_of(name)
        effort = "auto" if name == "deepseek" else "high"  # which thinks unasked
        providers[key] = model.provider(name, reasoningEffort=effort, images=True, headers={"X-Team": "ours"})
        agents[key] = {"provider": key, "model": MODELS.get(name, "m"), "preset": "minimal"}
    config = {"providers": providers, "agents": agents}
    async with PerPeerServer(folder, config, env=model.env, credentials={"KEY": KEY}) as server:
        yield server


@pytest.mark.parametrize("name", VENDORS)
@pytest.mark.thorough("azure", "openrouter", "qwen", "deepseek", "vllm", "llama.cpp", "ollama")
async def test_text_an_image_tools_thinking_usage_a_rate_limit_and_an_overflow(server, model, name):
    alice, (fields, user_field) = server.peer("alice", agent_of(name)), EXPECTED[name]
    model.requests.clear()
    both = calls(*(bash(f"echo $((6*{number}))")["tools"][0] for number in (7, 8)))
    both["thinking"] = None if name == "deepseek" else "Two sums."  # which wants the field back even so
    last = fail(429, retry_after=0.3, times=1, then=say("Hel", "lo", thinking="Done."))
    parts = [{"text": script(both, last)}, raw(png(), "red.png", mediaType="image/png")]
    task = await completed(alice, parts, contextId=(context := word()))
    first, refused, second = model.requests
    assert answer(task) == "Hello" and refused.body == second.body and not model.faults
    assert '"42' in second.text and '"48' in second.text
    assert re.search(r'"(data:image/png;base64,|data": ")iVBOR', first.text)
    # Unless it is told otherwise, the Responses API makes the model fill in every optional argument.
    assert name != "responses" or {tool.get("strict") for tool in first.body["tools"]} == {False}
    assert name != "deepseek" or "thinking" not in first.body
    assert first.body | fields == first.body and first.headers["x-team"] == "ours"
    assert (SIGNATURE in second.text) == (name in ("anthropic", "gemini", "responses"))
    if user_field:
        assert first.body[user_field] == second.body[user_field] and "alice" not in json.dumps(first.body[user_field])

    sent = sum(int(each.headers["content-length"]) // 4 for each in (first, second))
    used = task["metadata"]["dsh"]["usage"]
    assert (used["inputTokens"], used["outputTokens"]) == (sent, 4)
    [charged] = (await admin(server, f"usage?agent={alice.agent}"))["usage"]
    assert (charged["inputTokens"], charged["outputTokens"]) == (sent, 4)

    if name in ("anthropic", "responses", "openrouter"):  # one for each API
        failure = fail(200, message="overloaded_error" if name == "anthropic" else "server_error")
        task = await completed(alice, script(once(failure, say("better"))))
        assert answer(task) == "better" and "It went wrong here" in json.dumps(
            await admin(server, f"tasks/{task['id']}")
        )

    if VENDORS[name].too_long:
        # The real window turns out to be smaller than the settings say.
        await completed(alice, script(say("word " * 40, repeat=40)), contextId=context)
        model.windows[name] = 4000
        message = script(say("still here")) + "more " * 1600
        assert answer(await completed(alice, message, contextId=context)) == "still here"
        assert SUMMARY in model.requests[-1].text and not model.faults
