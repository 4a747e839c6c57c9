"""Ollama cuts a request down to the window that it runs with, which is 4,096 tokens by default, and says nothing.

Its OpenAI-style API has no field for another window, so all that can be done is to notice, and not trust the answer.
"""

import re
from contextlib import suppress

import aiohttp
import msgspec
from yarl import URL

from .provider import Upstream, proxy_for
from .vendors import COMPLETIONS, Endpoint
from .window import BYTES_PER_TOKEN, TooSmall

FINGERPRINT = b'"fp_ollama"'  # in each frame of its replies

_SMALLEST_WINDOW = 1024
_FEWEST_BYTES_PER_TOKEN = 3  # as in code
_IMAGE = re.compile(rb";base64,[\w+/=]*")


class _Counts(msgspec.Struct):
    prompt_tokens: int


class _LastFrame(msgspec.Struct):
    usage: _Counts


class _Loaded(msgspec.Struct):
    name: str
    context_length: int


class _Running(msgspec.Struct):
    models: list[_Loaded]


async def loaded_window(session: aiohttp.ClientSession, upstream: Upstream, model: str) -> int | None:
    """None if the model is not loaded, or the server does not say."""
    url = URL(upstream.url)
    url = url.with_path(url.path.removesuffix(COMPLETIONS).removesuffix("/v1") + "/api/ps")
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with session.get(
            url,
            headers=upstream.headers,
            allow_redirects=False,
            proxy=proxy_for(upstream.url),
            timeout=aiohttp.ClientTimeout(5),
        ) as reply:
            for loaded in msgspec.json.decode(await reply.read(), type=_Running).models:
                if loaded.name.lower() in (model.lower(), f"{model.lower()}:latest"):
                    return loaded.context_length
    return None


def too_small(loaded: int, endpoint: Endpoint) -> TooSmall:
    return TooSmall(
        f"Ollama runs the model with a window of {loaded:,} tokens, and drops what does not fit. Start it with "
        f"OLLAMA_CONTEXT_LENGTH={endpoint.context_window}, or set the provider's contextWindow to {loaded}."
    )


class TruncationCheck:
    """For one reply. Raises `TooSmall` at its last frame, before DSH acts on any of it."""

    def __init__(
        self, session: aiohttp.ClientSession, upstream: Upstream, endpoint: Endpoint, model: str, request: bytes
    ) -> None:
        self._session, self._upstream, self._endpoint, self._model = session, upstream, endpoint, model
        self._text_bytes = len(_IMAGE.sub(b"", request))

    async def __call__(self, data: bytes) -> bytes:
        most_tokens = self._text_bytes // _FEWEST_BYTES_PER_TOKEN
        if b'"prompt_tokens"' not in data or most_tokens < _SMALLEST_WINDOW:
            return data
        try:
            counted = msgspec.json.decode(data, type=_LastFrame).usage.prompt_tokens
        except ValueError:
            return data
        loaded = await loaded_window(self._session, self._upstream, self._model)
        # Where it does not say, a count far below the request's size is about what its window holds.
        if loaded is None and _SMALLEST_WINDOW <= counted < self._text_bytes // BYTES_PER_TOKEN * 3 // 4:
            loaded = 1 << (counted - 1).bit_length()
        if loaded and loaded < min(most_tokens, self._endpoint.context_window):
            raise too_small(loaded, self._endpoint)
        return data
