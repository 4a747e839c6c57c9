"""The scripted model, as each vendor's service behaves by its own documentation and SDK.

    async with VendorModel() as model:
        provider = model.provider("azure")

Each has its own paths, key header, error shape and frames, and refuses what the real one refuses. Tokens are counted as
a quarter of the request's bytes, and a request over `model.windows[name]` is refused in the vendor's own words. Ollama
drops its oldest messages instead. A scripted `fail(200, message=kind)` is an error that comes inside a stream.
"""

import json
import uuid
from dataclasses import dataclass

from aiohttp import web

from .model import KEY, ScriptedModel, anthropic_frames, call, fail, openai_frames

SIGNATURE = "c2lnbmVk"
SUMMARY = "The summary of what came before."

_CHAT = {"model", "messages", "stream", "stream_options", "tools", "tool_choice", "temperature", "stop"}
_OPENAI = _CHAT | {"max_completion_tokens", "reasoning_effort", "user", "safety_identifier"}
_RESPONSES = {"model", "input", "stream", "tools", "max_output_tokens", "reasoning", "include", "store"}
_MESSAGES = {"model", "messages", "stream", "system", "tools", "max_tokens", "thinking", "output_config", "metadata"}
_TOO_LONG = "This model's maximum context length is {window} tokens. However, your messages resulted in {size} tokens."


@dataclass
class Vendor:
    base: str  # the URL's path and query, as its documentation gives them
    call: str  # the path of a call
    fields: set | None  # None if it ignores those that it does not know
    too_long: str = _TOO_LONG
    key_header: str = "authorization"
    thinking: str = "reasoning_content"  # the field of a delta that holds it


VENDORS = {
    "openai": Vendor("/v1", "/v1/chat/completions", _OPENAI, thinking=""),
    "responses": Vendor(
        "/v1/responses",
        "/v1/responses",
        _RESPONSES | {"safety_identifier"},
        "Your input exceeds the context window of this model. Please adjust your input and try again.",
    ),
    "azure": Vendor(
        "/openai/deployments/m?api-version=2024-10-21",
        "/openai/deployments/m/chat/completions",
        _OPENAI - {"safety_identifier"},
        key_header="api-key",
        thinking="",
    ),
    "anthropic": Vendor(
        "/v1/messages", "/v1/messages", _MESSAGES, "prompt is too long: {size} tokens > {window} maximum", "x-api-key"
    ),
    "gemini": Vendor(
        "/v1beta/openai/",
        "/v1beta/openai/chat/completions",
        _CHAT | {"max_tokens", "reasoning_effort"},
        "The input token count ({size}) exceeds the maximum number of tokens allowed ({window}).",
        thinking="",
    ),
    "openrouter": Vendor(
        "/api/v1",
        "/api/v1/chat/completions",
        None,
        "This endpoint's maximum context length is {window} tokens. However, you requested about {size} tokens.",
        thinking="reasoning",
    ),
    "qwen": Vendor(
        "/compatible-mode/v1",
        "/compatible-mode/v1/chat/completions",
        None,
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, {window}]",
    ),
    "deepseek": Vendor("", "/chat/completions", None),
    "vllm": Vendor("/v1", "/v1/chat/completions", None, thinking="reasoning"),
    "llama.cpp": Vendor(
        "/v1",
        "/v1/chat/completions",
        None,
        "request ({size} tokens) exceeds the available context size ({window} tokens), try increasing it",
    ),
    "ollama": Vendor("/v1", "/v1/chat/completions", None, "", thinking="reasoning"),
}


class VendorModel(ScriptedModel):
    def __init__(self):
        super().__init__()
        self.windows = dict.fromkeys(VENDORS, 10**6)
        self.bytes_per_token = 4
        self.faults = []  # why it refused a request that the real service would refuse, too long ones aside

    def provider(self, name, **settings):
        """On loopback the host cannot tell the vendor, so it is named."""
        vendor = {"responses": "openai", "llama.cpp": "auto", "ollama": "auto", "azure": "auto"}.get(name, name)
        return {"baseUrl": f"{self.url}/{name}{VENDORS[name].base}", "vendor": vendor, "tokenEnv": "KEY"} | settings

    def _routes(self):
        return [
            *(web.post(f"/{name}{vendor.call}", self._checked) for name, vendor in VENDORS.items()),
            web.get("/ollama/api/ps", self._loaded),
            web.get("/{name}/{path:(.*/)?}models", self._models),
        ]

    async def _loaded(self, request):
        return web.json_response({"models": [{"name": "m:latest", "context_length": self.windows["ollama"]}]})

    async def _models(self, request):
        window = self.windows[name := _name(request)]
        details = {
            "anthropic": {"max_input_tokens": window},
            "openrouter": {"context_length": window},
            "vllm": {"max_model_len": window},
            "llama.cpp": {"meta": {"n_ctx": window, "n_ctx_train": 10**7}},
        }
        # llama.cpp runs one model, which it lists by its file, and answers to any name.
        listed = ["m.gguf"] if name == "llama.cpp" else ["m", "other"]
        return web.json_response({"data": [{"id": each, **details.get(name, {})} for each in listed]})

    async def _checked(self, request):
        body, vendor = await request.json(), VENDORS[name := _name(request)]
        if request.headers.get(vendor.key_header) != (f"Bearer {KEY}" if vendor.key_header == "authorization" else KEY):
            return self._error(request, fail(401, message="Incorrect API key provided."))
        if body["model"] == "unknown" or (name == "azure" and request.query.get("api-version") != "2024-10-21"):
            return self._error(request, fail(404, message="The model `unknown` is not served here."))
        if fault := _fault(name, request, body):
            self.faults.append(fault)
            return self._error(request, fail(400, message=fault))
        size, window = request.content_length // self.bytes_per_token, self.windows[name]
        if vendor.too_long and size > window:
            return self._error(request, fail(400, message=vendor.too_long.format(size=size, window=window)))
        if name == "ollama" and body.get("_debug_render_only"):
            kept, _ = _kept_by_ollama(body, window, self.bytes_per_token)
            return web.json_response({"choices": [], "_debug_info": {"rendered_template": json.dumps(kept)}})
        if "report_ready" in json.dumps(body.get("tools")) and body["model"] != "toolless":
            return await self._call_test_tool(request, body)
        return await self._answer(request)

    async def _call_test_tool(self, request, body):
        step = call("report_ready", {})
        frames = [frame async for frame in self._frames(request, body, step, self._chunks(step, 1))]
        return web.Response(text="".join(frames), content_type="text/event-stream")

    def _messages(self, body):
        messages = body["messages"] if "messages" in body else _as_chat(body["input"])
        return [{"role": "user", "content": "summarise"}] if is_summary_request(messages) else messages

    def _error(self, request, step):
        if step["status"] == 200:
            return web.Response(text=_error_frame(request.path, step["message"]), content_type="text/event-stream")
        if _name(request) != "gemini":
            return super()._error(request, step)
        error = {"code": step["status"], "message": step["message"]}
        if step["retry_after"]:
            error["message"] = "You exceeded your current quota, please check your plan and billing details."
            error["details"] = [{"retryDelay": f"{step['retry_after']}s"}]
        return web.json_response([{"error": error}], status=step["status"])

    def _frames(self, request, body, step, chunks):
        name = _name(request)
        if is_summary_request(body.get("messages") or body["input"]):
            chunks = _summary()
        tokens = request.content_length // self.bytes_per_token
        if name == "ollama" and tokens > self.windows[name]:
            _, tokens = _kept_by_ollama(body, self.windows[name], self.bytes_per_token)
        if name == "responses":
            return _responses_frames(step, chunks, body, tokens)
        if name == "anthropic":
            return _signed(anthropic_frames(step, chunks, body["model"]), tokens)
        return _chat_frames(name, openai_frames(step, chunks, body["model"]), tokens)


def is_summary_request(messages):
    return "acting as a compaction engine" in json.dumps(messages[-1])


async def _summary():
    yield SUMMARY


def _kept_by_ollama(body, window, bytes_per_token):
    """It keeps the system prompt and the last message, and cuts even those if they do not fit."""
    kept = body["messages"].copy()
    while (tokens := len(json.dumps([kept, body.get("tools")])) // bytes_per_token) > window and len(kept) > 2:
        del kept[1]
    return kept, min(tokens, window)


def _error_frame(path, kind):
    error = {"type": kind, "code": kind, "message": "It went wrong here."}
    if path.endswith("/responses"):
        return _event("response.failed", response={"status": "failed", "error": error})
    return _event("error", error=error) if path.endswith("/messages") else f"data: {json.dumps({'error': error})}\n\n"


def _name(request):
    return request.path.split("/")[1]


def _fault(name, request, body):
    if (fields := VENDORS[name].fields) and (unknown := set(body) - fields):
        return f"Unsupported parameter: {min(unknown)}"
    steps = [message for message in body.get("messages", ()) if message["role"] == "assistant"]
    calling = [step for step in steps if step.get("tool_calls")]
    if name == "gemini":
        if any("reasoning_details" in step for step in steps):
            return 'Invalid JSON payload received. Unknown name "reasoning_details"'
        signatures = [step["tool_calls"][0].get("extra_content", {}).get("google") for step in calling]
        if not all(signatures):
            return "Function call is missing a thought_signature in functionCall parts."
    if name == "deepseek" and any("reasoning_content" not in step for step in calling):
        return "The reasoning_content in the thinking mode must be passed back to the API."
    if name == "anthropic":
        return _anthropic_fault(request, body, steps)
    if name == "responses":
        items = [item for item in body["input"] if item.get("type") == "reasoning"]
        if body.get("store") is False and not all(item.get("encrypted_content") for item in items):
            return "Item not found. Items are not persisted when `store` is set to false."
        ids = [(item["type"], item[key]) for item in body["input"] for key in ("id", "call_id") if key in item]
        if len(set(ids)) < len(ids):
            return "Duplicate item found."
    return ""


def _anthropic_fault(request, body, steps):
    thinking = body.get("thinking", {})
    if "anthropic-version" not in request.headers:
        return "anthropic-version: header is required"
    if thinking.get("type") == "enabled" and not 1024 <= thinking.get("budget_tokens", 0) < body["max_tokens"]:
        return "thinking.enabled.budget_tokens: Field required"
    if thinking.get("type") == ("adaptive" if "4-5" in body["model"] else "enabled"):
        return f'"thinking.type.{thinking["type"]}" is not supported for this model.'
    blocks = [block for step in steps for block in step["content"] if block["type"] == "thinking"]
    return "" if all(block.get("signature") == SIGNATURE for block in blocks) else "Invalid `signature` in `thinking`"


def _as_chat(items):
    messages = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif kind == "message" and item["role"] != "assistant":
            content = item["content"]
            text = content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
            messages.append({"role": item["role"], "content": text})
        else:
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": "", "tool_calls": []})
            messages[-1]["tool_calls"] += [{"id": item["call_id"]}] if kind == "function_call" else []
    return messages


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


async def _signed(frames, tokens):
    async for frame in frames:
        if "message_start" in frame:
            event = json.loads(frame.partition("data: ")[2])
            event["message"]["usage"]["input_tokens"] = tokens
            frame = _event("message_start", message=event["message"])
        elif "thinking_delta" in frame:
            stop = "event: content_block_stop"
            signature = _event(
                "content_block_delta", index=0, delta={"type": "signature_delta", "signature": SIGNATURE}
            )
            frame = frame.replace(stop, signature + stop)
        yield frame


async def _chat_frames(name, frames, tokens):
    calls = 0
    if name in ("openrouter", "deepseek"):
        yield ": keep-alive\n\n"
    if name == "azure":
        yield 'data: {"choices": [], "id": "", "model": "", "prompt_filter_results": [{"prompt_index": 0}]}\n\n'
    async for text in frames:
        if "[DONE]" in text:
            yield text
            continue
        frame = json.loads(text.removeprefix("data: "))
        delta = frame["choices"][0]["delta"] if frame["choices"] else {}
        if (thinking := delta.pop("reasoning_content", None)) and VENDORS[name].thinking:
            delta[VENDORS[name].thinking] = thinking
        if "usage" in frame:
            frame["usage"]["prompt_tokens"] = tokens
        if name == "ollama":
            frame["system_fingerprint"] = "fp_ollama"
        if name == "gemini" and "tool_calls" in delta:
            signature = {} if calls else {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
            delta["tool_calls"][0] |= {"index": 0} | signature
            calls += 1
        yield f"data: {json.dumps(frame)}\n\n"


async def _responses_frames(step, chunks, body, tokens):
    items = []

    def item(kind, prefix, **fields):
        items.append({"type": kind, "id": f"{prefix}_{uuid.uuid4().hex}", **fields})
        return _event("response.output_item.added", output_index=len(items) - 1, item=items[-1])

    def done(**fields):
        items[-1] |= fields
        return _event("response.output_item.done", output_index=len(items) - 1, item=items[-1])

    yield _event("response.created", response={"id": "resp_1", "status": "in_progress"})
    if step["thinking"]:
        yield item("reasoning", "rs", summary=[])
        encrypted = SIGNATURE if "reasoning.encrypted_content" in body.get("include", ()) else None
        yield done(summary=[{"type": "summary_text", "text": step["thinking"]}], encrypted_content=encrypted)
    said = []
    async for chunk in chunks:
        if not said:
            yield item("message", "msg", role="assistant", content=[])
        said.append(chunk)
        yield _event("response.output_text.delta", output_index=len(items) - 1, content_index=0, delta=chunk)
    if said:
        yield done(status="completed", content=[{"type": "output_text", "text": "".join(said), "annotations": []}])
    for name, arguments in step.get("tools", ()):
        yield item("function_call", "fc", call_id=f"call_{uuid.uuid4().hex}", name=name, arguments="")
        yield done(arguments=json.dumps(arguments))
    output = len(said) + len(step.get("tools", ()))
    usage = {"input_tokens": tokens, "output_tokens": output, "total_tokens": tokens + output}
    yield _event(
        "response.completed", response={"id": "resp_1", "status": "completed", "output": items, "usage": usage}
    )
