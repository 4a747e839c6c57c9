"""Conversations with a real model, through the official client. They are left out unless pytest is given this file.

They need llama.cpp or Ollama at REAL_MODEL_URL, with a window of 4,096 tokens: see CONTRIBUTING.md.
"""

import json
import os

import aiohttp
import msgspec
import pytest

from dsh_a2a.dsh.model import ollama
from dsh_a2a.dsh.model.completion import Completion
from dsh_a2a.dsh.model.provider import Upstream
from dsh_a2a.dsh.turn.outcome import TOKEN_LIMIT
from tests.dsh.support import frames_of, official
from tests.support.model import CACHE
from tests.support.server import Server, folded, last_state, reason, state, token_of

pytestmark = pytest.mark.timeout(3600)

URL = os.environ.get("REAL_MODEL_URL", "http://127.0.0.1:8080/v1")
MODEL = os.environ.get("REAL_MODEL", "smol")
WINDOW = 4096
COUNTRIES = ("France", "Italy", "Spain", "Japan", "Egypt", "Peru", "Canada", "Kenya", "China")


@pytest.fixture(scope="module")
async def server(folder):
    sizes = {"right": {"contextWindow": WINDOW, "maxTokens": 512}, "larger": {"maxTokens": 512}}
    config = {
        "providers": {name: {"baseUrl": URL} | size for name, size in sizes.items()},
        "agents": {
            agent: {"provider": name, "model": MODEL, "preset": "minimal"}
            for agent, name in (("default", "right"), ("larger", "larger"))
        },
    }
    async with Server(folder, config, env={"DSH_A2A_CACHE": str(CACHE)}) as running:
        yield running


def question(country, crates=30):
    """Each crate takes about 16 tokens."""
    filler = " ".join(f"Crate {number} for {country} holds apples, pears and plums." for number in range(crates))
    return f"{filler}\n\nIn one short sentence: what is the capital of {country}?"


async def test_the_providers_test_finds_the_window(server):
    status, said, _ = await server.cli("provider", "test", "right")
    assert status == 0 and "It holds 4,096 tokens" in said and "It reports tokens" in said, said
    status, said, _ = await server.cli("provider", "test", "larger")
    assert status == 1 and "4,096 tokens" in said, said


async def test_a_conversation_goes_past_its_window_with_whole_answers(server):
    async with official(server, token_of("alice")) as client:
        for country in COUNTRIES:
            frames = await frames_of(client, question(country), contextId="capitals")
            last = frames[-1]["statusUpdate"]
            print(f"\n> {country}: {folded(frames)[:200]} {reason(last)} {last['metadata']['dsh']['usage']}")
            assert last_state(frames) == "COMPLETED" and len(folded(frames).split()) > 2
            assert TOKEN_LIMIT not in reason(last) and sum("artifactUpdate" in frame for frame in frames) > 1


async def test_ollama_tells_whether_it_drops_the_oldest_message():
    async with aiohttp.ClientSession() as session:
        upstream, drops = Upstream(f"{URL}/chat/completions", "", {}), []
        if not await ollama.loaded_window(session, upstream, MODEL):
            pytest.skip("needs Ollama, with the model loaded")
        for crates in (200, 400):
            said = [
                ("system", "Be brief."),
                ("user", "Hello."),
                ("assistant", "Hi."),
                ("user", question("Peru", crates)),
            ]
            messages = msgspec.Raw(json.dumps([{"role": role, "content": content} for role, content in said]))
            drops.append(await ollama.drops_oldest(session, upstream, Completion(MODEL, messages)))
        assert drops == [False, True]


async def test_a_window_that_is_smaller_than_the_settings_say_is_noticed(server):
    alice = server.peer("alice", "larger")
    for country in COUNTRIES[:2]:
        task = await alice.send(question(country, crates=135), contextId="crowded")
    print(f"\n{state(task)}: {reason(task)}")
    if "OLLAMA_CONTEXT_LENGTH" in server.log:
        assert state(task) == "FAILED" and "WINDOW_TOO_SMALL" in reason(task)
    else:
        assert state(task) == "COMPLETED" and TOKEN_LIMIT not in reason(task), json.dumps(task)
        # Its second request does not fit, and is made again after a summary.
        assert task["metadata"]["dsh"]["usage"]["inputTokens"] > WINDOW
