"""A conversation with a real model, through the official client. It is left out unless pytest is given this file.

It needs an OpenAI-compatible server at REAL_MODEL_URL: see CONTRIBUTING.md.
"""

import os

from tests.dsh.support import admin, frames_of, official
from tests.support.model import CACHE
from tests.support.server import Server, folded, last_state, token_of

URL = os.environ.get("REAL_MODEL_URL", "http://127.0.0.1:8000/v1")
MODEL = os.environ.get("REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


async def test_a_real_model_streams_a_conversation(tmp_path):
    config = {
        "providers": {"local": {"baseUrl": URL, "contextWindow": 8192, "maxTokens": 48}},
        "agents": {"default": {"provider": "local", "model": MODEL, "preset": "minimal"}},
    }
    server = Server(tmp_path, config, env={"DSH_A2A_CACHE": str(CACHE)})
    async with server, official(server, token_of("alice")) as client:
        usages = []
        for text in ("What is the capital of France?", "And of Italy?"):
            frames = await frames_of(client, text, contextId="capitals")
            chunks = sum("artifactUpdate" in frame for frame in frames)
            usages.append(frames[-1]["statusUpdate"]["metadata"]["dsh"]["usage"])
            print(f"\n> {text}\n{folded(frames)}\n({chunks} chunks, {usages[-1]})")
            assert last_state(frames) == "COMPLETED" and folded(frames).strip() and chunks > 2
        assert usages[1]["inputTokens"] > usages[0]["inputTokens"] > 0, "the second request holds the first turn"
        print(await admin(server, "usage"))
