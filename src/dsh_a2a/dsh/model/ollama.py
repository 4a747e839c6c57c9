"""Ollama cuts a request down to the window that it runs with, which is 4,096 tokens by default, and says nothing.

It drops the oldest messages, and cuts the rest if that is not enough. Its counts are those of what was left.
Its OpenAI-style API has no field for another window, so all that can be done is to notice, and not trust the answer.
The counts cannot show that a short message is missing, so it is also asked for the prompt that it makes of a request.
"""

import re
import string
from contextlib import suppress
from typing import TypeVar

import aiohttp
import msgspec
from msgspec import Raw
from yarl import URL

from dsh_a2a import fairness
from dsh_a2a.i18n import Phrase

from . import blocks
from .completion import IMAGE_TOKENS, Completion
from .provider import Upstream, proxy_for
from .vendors import COMPLETIONS, Endpoint
from .window import Overflow, TooSmall

FINGERPRINT = b'"fp_ollama"'  # in each frame of its replies

T = TypeVar("T")

_ASK_SECONDS = 30
_SMALLEST_WINDOW = 1024
_DEFAULT_WINDOW = 4096
_FEWEST_BYTES_PER_TOKEN = 3  # as in code
_TOKEN = re.compile(r"[A-Za-z]+|[0-9]{1,3}|[^\x00-\x7f]{6}")  # each of these is at least one


class _Prompt(msgspec.Struct):
    rendered_template: str


class _Rendered(msgspec.Struct):
    prompt: _Prompt = msgspec.field(name="_debug_info")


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


async def _ask(session: aiohttp.ClientSession, upstream: Upstream, url: URL, kind: type[T], body: object) -> T | None:
    """A GET if there is no `body`. None if the server does not answer with a `kind`."""
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with session.request(
            "POST" if body else "GET",
            url,
            data=msgspec.json.encode(body) if body else None,
            headers=upstream.headers | {"content-type": "application/json"},
            allow_redirects=False,
            proxy=proxy_for(upstream.url),
            timeout=aiohttp.ClientTimeout(_ASK_SECONDS),
        ) as reply:
            return msgspec.json.decode(await reply.read(), type=kind)
    return None


async def loaded_window(session: aiohttp.ClientSession, upstream: Upstream, model: str) -> int | None:
    """None if the model is not loaded, or the server does not say."""
    url = URL(upstream.url)
    url = url.with_path(url.path.removesuffix(COMPLETIONS).removesuffix("/v1") + "/api/ps")
    running = await _ask(session, upstream, url, _Running, None)
    names = (model.lower(), f"{model.lower()}:latest")
    return (
        next((each.context_length for each in running.models if each.name.lower() in names), None) if running else None
    )


async def drops_oldest(session: aiohttp.ClientSession, upstream: Upstream, request: Completion) -> bool:
    """Whether it makes the same prompt without the oldest message that it may drop. The model does not run for this."""

    async def render(messages: list[Raw]) -> _Rendered | None:
        body = {"model": request.model, "messages": messages, "tools": request.tools or None, "max_tokens": 1}
        body |= {"reasoning_effort": request.reasoning_effort or None, "_debug_render_only": True}
        return await _ask(session, upstream, URL(upstream.url), _Rendered, body)

    messages = msgspec.json.decode(request.messages, type=list[Raw])
    for at, message in enumerate(messages[:-1]):
        if msgspec.json.decode(message, type=blocks.Block).role != "system":
            whole = await render(messages)
            return whole is not None and whole == await render(messages[:at] + messages[at + 1 :])
    return False


def too_small(loaded: int, endpoint: Endpoint) -> TooSmall:
    return TooSmall(
        Phrase(
            "provider.ollamaWindow",
            "Ollama runs the model with a window of {shown} tokens, and drops what does not fit. Start it with "
            "OLLAMA_CONTEXT_LENGTH={wanted}, or, if the model holds no more, set the provider's "
            "contextWindow to {loaded}.",
            shown=f"{loaded:,}",
            wanted=str(endpoint.context_window),
            loaded=str(loaded),
        )
    )


class TruncationCheck:
    """For one reply. At its last frame, before DSH acts on any of it, it raises `TooSmall` or `Overflow`."""

    def __init__(
        self, session: aiohttp.ClientSession, upstream: Upstream, endpoint: Endpoint, request: Completion
    ) -> None:
        self._session, self._upstream, self._endpoint, self._request = session, upstream, endpoint, request

    async def __call__(self, data: bytes) -> bytes:
        if b'"prompt_tokens"' not in data:
            return data
        request = self._request
        size = len(request.messages) + len(request.tools)  # no token is shorter than a byte
        try:
            counts = msgspec.json.decode(data, type=_LastFrame).usage
            fewest, most = await fairness.compute(size, token_range, request)
        except ValueError:
            return data
        if size < _SMALLEST_WINDOW:
            return data
        counted, wanted = counts.prompt_tokens, self._endpoint.context_window
        loaded = await loaded_window(self._session, self._upstream, request.model)
        if loaded is None:
            # Behind a proxy it may not say. Then only a count that proves a cut tells of a smaller window.
            is_smaller = counted < fewest or counted == _DEFAULT_WINDOW < most
            loaded = max(_DEFAULT_WINDOW, 1 << (counted - 1).bit_length()) if is_smaller else wanted
        # A model's template may leave a little out too, so a low count is a cut only if there was too much.
        is_cut = counted + counts.completion_tokens > loaded or (counted < fewest and loaded < size)
        is_cut = is_cut or (loaded < size and await drops_oldest(self._session, self._upstream, request))
        if loaded < wanted and (is_cut or loaded < most):
            raise too_small(loaded, self._endpoint)
        if is_cut:
            raise Overflow
        return data


def token_range(request: Completion) -> tuple[int, int]:
    """The fewest tokens that any model makes of a request's messages, and the most that a usual one makes of it all."""
    fewest = digits = images = 0
    size = len(request.messages) + len(request.tools)
    for block in blocks.walk(blocks.read(request.messages)):
        size, images = size - block.image_bytes, images + bool(block.image_bytes)
        if isinstance(block.content, str):
            fewest += _TOKEN.subn("", block.content)[1]
            digits += sum(map(block.content.count, string.digits))  # many models take them one by one
    return fewest, digits + (size - digits) // _FEWEST_BYTES_PER_TOKEN + images * IMAGE_TOKENS
