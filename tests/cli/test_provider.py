"""`dsh-a2a provider`."""

import json
from types import SimpleNamespace

import pytest

from tests.admin.support import Api, run, succeed
from tests.support.model import KEY
from tests.support.server import Server
from tests.support.vendors import VENDORS, VendorModel

CONFIG = {"agents": {"default": {"executor": "echo"}}}
WINDOWS = {"anthropic": "ok", "openrouter": "ok", "vllm": "ok", "llama.cpp": "ok", "ollama": "ok"}


@pytest.fixture(scope="module")
async def vendors():
    async with VendorModel() as running:
        yield running


async def added(server, settings, key=KEY):
    """A function that tests the new provider, and gives each check's result and its details."""
    api, name = Api(server), f"p{len((await Api(server).get('providers'))['providers'])}"
    await api.post("providers", name=name, settings=settings | {"tokenEnv": None}, key=key)

    async def tested(model="m"):
        reply = SimpleNamespace(**await api.post(f"providers/{name}/test", model=model))
        return reply, {each["check"]: each["result"] for each in reply.checks}, json.dumps(reply.checks)

    return tested


async def test_a_provider_from_start_to_end_with_no_server(tmp_path, vendors):
    place, url = Server(tmp_path, {"agents": {"default": {}}}), vendors.provider("llama.cpp")["baseUrl"]
    said = await succeed(place, "provider", "add", "ours", url, "--token-stdin", stdin=KEY.encode())
    assert "Name the model" in (await run(place, "agent", "edit", "default", "--provider", "ours")).err
    await succeed(place, "agent", "edit", "default", "--provider", "ours", "--model", "m")
    said += await succeed(place, "provider", "test", "ours") + await succeed(place, "provider", "list")
    assert "It called the tool" in said and "m.gguf" in said and url in said
    assert KEY not in said + (place.home / "config.yaml").read_text()
    assert "default uses this provider" in (await run(place, "provider", "remove", "ours")).err

    assert "key was dropped" in await succeed(place, "provider", "edit", "ours", "--url", "http://127.0.0.1:1/v1")
    failed = await run(place, "provider", "test", "ours")
    assert failed.status == 1 and "is not set" in failed.out
    await succeed(place, "provider", "edit", "ours", "--token-stdin", stdin=b"second-key")
    assert "cannot be reached" in (await run(place, "provider", "test", "ours")).out
    await succeed(place, "agent", "edit", "default", "--unset", "provider")
    await succeed(place, "provider", "remove", "ours")
    assert "second-key" not in (place.home / ".credentials.yaml").read_text()


@pytest.mark.parametrize("name", VENDORS)
async def test_each_vendor_passes_its_test(server, vendors, name):
    reply, results, _ = await (await added(server, vendors.provider(name)))()
    assert results == {"call": "ok", "tools": "ok", "usage": "ok", "window": WINDOWS.get(name, "skip")}
    assert reply.ok and reply.models in (["m", "other"], ["m.gguf"]) and not vendors.faults


async def test_the_test_says_what_is_wrong(server, vendors):
    tested = await added(server, vendors.provider("responses"))
    assert (await tested("toolless"))[1]["tools"] == "warn"
    reply, _, said = await tested("unknown")
    assert not reply.ok and "HTTP 404" in said and "is not served here" in said and reply.models
    assert "Incorrect API key" in (await (await added(server, vendors.provider("openai"), "wrong-key"))())[2]
    for name, advice in (("ollama", "OLLAMA_CONTEXT_LENGTH=32768"), ("vllm", "only 4,096 tokens")):
        vendors.windows[name] = 4096
        reply, _, said = await (await added(server, vendors.provider(name)))()
        assert not reply.ok and advice in said
