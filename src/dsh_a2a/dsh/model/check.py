"""Tries a provider with one small streamed call that offers a tool, and reads its list of models."""

import re
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from dsh_a2a.config.settings import ProviderSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.i18n import Phrase, phrase_of

from . import ollama, provider, replies
from .provider import Upstream
from .vendors import Endpoint, endpoint_of

_TOOL = "report_ready"
_PROMPT = f"This is a test. Call the tool {_TOOL}, and say nothing."
_REPLY_TOKENS = 1024  # room for some thinking
_MAX_BYTES = 16 << 20
_TIMEOUT = aiohttp.ClientTimeout(50, sock_connect=15)
_CALL = re.compile(rb'(?m)^data:(?=.*"(tool_calls|tool_use|function_call)").*"name"\s*:\s*"%b"' % _TOOL.encode())
_ENDING = re.compile(rb'"finish_reason"\s*:\s*"|"message_stop"|"response\.(completed|incomplete)"')
_USAGE = re.compile(rb'"(prompt|input)_tokens"\s*:\s*[1-9]')

_CALLED = Phrase("provider.called", "It called the tool.")
_NOT_CALLED = Phrase(
    "provider.notCalled",
    "The model did not call the tool. Turn tool calling on in its server, or choose another model.",
)
_COUNTED = Phrase("provider.counted", "It reports tokens.")
_NOT_COUNTED = Phrase("provider.notCounted", "It reports no tokens, so budgets and costs use an estimate.")


class _Meta(msgspec.Struct):
    n_ctx: int = 0


class _Model(msgspec.Struct):
    """Anthropic, OpenRouter, vLLM and llama.cpp each give the window under a name of their own."""

    id: str
    max_input_tokens: int | None = None
    context_length: int | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None

    @property
    def window(self) -> int | None:
        return self.max_input_tokens or self.context_length or self.max_model_len or (self.meta or _Meta()).n_ctx


class _Models(msgspec.Struct):
    data: list[_Model]


async def check(snapshot: Snapshot, settings: ProviderSettings | None, model: str) -> tuple[list[Finding], list[str]]:
    """What works, and the models that it lists. With no `model`, no call is made."""
    if key := provider.missing_key(snapshot, settings):
        return [
            Finding("key", "fail", Phrase("provider.noKey", "{key} is not set, or is withheld from this URL.", key=key))
        ], []
    upstream = provider.upstream(snapshot, settings)
    assert upstream
    endpoint = endpoint_of(settings or ProviderSettings(upstream.url))
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), timeout=_TIMEOUT) as session:
        try:
            findings, reply = await _call(session, upstream, endpoint, model)
            models = await _models(session, upstream, endpoint)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = provider.why_unreachable(upstream, error)
            return [
                Finding("call", "fail", Phrase("provider.unreachable", "It cannot be reached: {cause}", cause=cause))
            ], []
        # A server of one model, such as llama.cpp, answers to any name.
        window = next((each.window for each in models if each.id == model or len(models) == 1), None)
        if ollama.FINGERPRINT in reply and (window := await ollama.loaded_window(session, upstream, model)):
            findings.append(_window(window, endpoint, phrase_of(ollama.too_small(window, endpoint))))
        elif settings and model:
            findings.append(_window(window, endpoint))
    return findings, sorted(each.id for each in models)


def _window(window: int | None, endpoint: Endpoint, if_smaller: str = "") -> Finding:
    taken = f"{endpoint.context_window:,}"
    if not window:
        said = Phrase(
            "provider.windowUnknown",
            "The server does not say. It is taken to be {taken} tokens (contextWindow).",
            taken=taken,
        )
        return Finding("window", "skip", said)
    held = f"{window:,}"
    if window < endpoint.context_window:
        said = Phrase("provider.windowSmaller", "It holds only {held} tokens. Set contextWindow to that.", held=held)
        return Finding("window", "fail", if_smaller or said)
    said = Phrase(
        "provider.window", "It holds {held} tokens, and {taken} are used (contextWindow).", held=held, taken=taken
    )
    return Finding("window", "ok", said)


async def _call(
    session: aiohttp.ClientSession, upstream: Upstream, endpoint: Endpoint, model: str
) -> tuple[list[Finding], bytes]:
    if not model:
        said = Phrase("provider.noModel", "No agent uses this provider, so name a model to try.")
        return [Finding("call", "skip", said)], b""
    async with _request(session, upstream, "POST", upstream.url, _completion(endpoint, model)) as reply:
        if not replies.is_completion(reply):
            words = replies.words_of(upstream.redact(await replies.refusal_body(reply)))
            said = Phrase(
                "provider.refused",
                "{model} at {url} answers HTTP {status}: {words}",
                model=model,
                url=upstream.url,
                status=reply.status,
                words=words,
            )
            return [Finding("call", "fail", said)], b""
        body = await _read(reply)
    if not (reply.content_type == "text/event-stream" and _ENDING.search(body)):
        words = replies.words_of(upstream.redact(body))
        said = Phrase(
            "provider.brokenStream", "Its reply is not a whole stream of {api}: {words}", api=endpoint.api, words=words
        )
        return [Finding("call", "fail", said)], body
    said = Phrase("provider.streams", "{model} streams a reply, over {api}.", model=model, api=endpoint.api)
    return [
        Finding("call", "ok", said),
        Finding("tools", "ok", _CALLED) if _CALL.search(body) else Finding("tools", "warn", _NOT_CALLED),
        Finding("usage", "ok", _COUNTED) if _USAGE.search(body) else Finding("usage", "warn", _NOT_COUNTED),
    ], body


def _completion(endpoint: Endpoint, model: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {"note": {"type": "string"}}}
    tool = {"name": _TOOL, "description": "Says that you are ready."}
    messages, limit = [{"role": "user", "content": _PROMPT}], min(_REPLY_TOKENS, endpoint.max_tokens)
    fields: dict[str, Any]
    match endpoint.api:
        case "anthropic-messages":
            fields = {"messages": messages, "max_tokens": limit, "tools": [tool | {"input_schema": schema}]}
        case "openai-responses":
            tools = [{"type": "function", **tool, "parameters": schema}]
            fields = {"input": messages, "max_output_tokens": limit, "tools": tools, "store": False}
        case "openai-completions":
            fields = {
                "messages": messages,
                str(endpoint.vendor.compat.get("maxTokensField", "max_tokens")): limit,
                "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
                "stream_options": {"include_usage": True},
            }
    return {"model": model, "stream": True} | fields


async def _models(session: aiohttp.ClientSession, upstream: Upstream, endpoint: Endpoint) -> list[_Model]:
    url = URL(endpoint.url_of("/models"))
    if endpoint.api == "anthropic-messages":
        url = url.update_query(limit=1000)  # its pages are short by default
    async with _request(session, upstream, "GET", str(url)) as reply:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(await _read(reply), type=_Models).data
    return []


def _request(session: aiohttp.ClientSession, upstream: Upstream, method: str, url: str, body: object = None) -> Any:
    options: dict[str, Any] = {"allow_redirects": False, "proxy": provider.proxy_for(upstream.url)}
    return session.request(method, url, json=body, headers=upstream.headers, **options)


async def _read(reply: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) < _MAX_BYTES and (chunk := await reply.content.readany()):
        body += chunk
    return bytes(body)
