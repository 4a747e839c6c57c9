"""Ollama cuts a request down to the window that it runs with, which is 4,096 tokens by default, and says nothing.

It drops the oldest messages, and cuts the rest if that is not enough. Its counts are those of what was left.
Its OpenAI-style API has no field for another window, so all that can be done is to notice, and not trust the answer.
"""

import re
from contextlib import suppress

import aiohttp
import msgspec
from yarl import URL

from dsh_a2a import fairness

from .provider import Upstream, proxy_for
from .vendors import COMPLETIONS, Endpoint
from .window import Overflow, TooSmall

FINGERPRINT = b'"fp_ollama"'  # in each frame of its replies

_SMALLEST_WINDOW = 1024
_DEFAULT_WINDOW = 4096
_FEWEST_BYTES_PER_TOKEN = 3  # as in code
_IMAGE = re.compile(rb";base64,[\w+/=]*")
_TOKEN = re.compile(r"[A-Za-z]+|[0-9]{1,3}|[^\x00-\x7f]{6}")  # each of these is at least one


class _Message(msgspec.Struct):
    content: object = None


class _Request(msgspec.Struct):
    messages: list[_Message]


class _Counts(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int = 0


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
        f"OLLAMA_CONTEXT_LENGTH={endpoint.context_window}, or, if the model holds no more, set the provider's "
        f"contextWindow to {loaded}."
    )


class TruncationCheck:
    """For one reply. At its last frame, before DSH acts on any of it, it raises `TooSmall` or `Overflow`."""

    def __init__(
        self, session: aiohttp.ClientSession, upstream: Upstream, endpoint: Endpoint, model: str, request: bytes
    ) -> None:
        self._session, self._upstream, self._endpoint, self._model = session, upstream, endpoint, model
        self._request = request

    async def __call__(self, data: bytes) -> bytes:
        if b'"prompt_tokens"' not in data:
            return data
        try:
            counts = msgspec.json.decode(data, type=_LastFrame).usage
            fewest, most = await fairness.compute(len(self._request), token_range, self._request)
        except ValueError:
            return data
        if most < _SMALLEST_WINDOW:
            return data
        counted, wanted = counts.prompt_tokens, self._endpoint.context_window
        loaded = await loaded_window(self._session, self._upstream, self._model)
        if loaded is None:
            # Behind a proxy it may not say. Then only a count that proves a cut tells of a smaller window.
            is_smaller = counted < fewest or counted == _DEFAULT_WINDOW < most
            loaded = max(_DEFAULT_WINDOW, 1 << (counted - 1).bit_length()) if is_smaller else wanted
        # A model's template may leave a little out too, so a low count is a cut only if there was too much.
        is_cut = counted + counts.completion_tokens > loaded or (counted < fewest and loaded < len(self._request))
        if loaded < wanted and (is_cut or loaded < most):
            raise too_small(loaded, self._endpoint)
        if is_cut:
            raise Overflow
        return data


def token_range(request: bytes) -> tuple[int, int]:
    """The fewest tokens that any model makes of a request's messages, and the most that a usual one makes of it all."""
    text = _IMAGE.sub(b"", request)
    contents = (message.content for message in msgspec.json.decode(text, type=_Request).messages)
    fewest = sum(_TOKEN.subn("", content)[1] for content in contents if isinstance(content, str))
    digits = len(text) - len(text.translate(None, b"0123456789"))  # many models take them one by one
    return fewest, digits + (len(text) - digits) // _FEWEST_BYTES_PER_TOKEN
