"""A scripted model on loopback, in the Anthropic Messages dialect (DeepSeek's) and the OpenAI one.

The script travels in the message, so one model serves any number of agents, peers and tests at once:

    async with ScriptedModel() as model:           # or `await model.start()` and `await model.close()`
        env = model.env                            # for the server: the model's key and URL, and a shared cache
        provider = {"baseUrl": model.url + "/v1"}  # or an entry of `providers`

        send(script(say("Hel", "lo")))                           # two chunks
        send(script(bash("ls"), echo()))                         # a tool step, then what the tool returned
        send(script(say("a", hold("gate"), "b")))                # stops after "a" ...
        await model.reached("gate"); model.release("gate")       # ... until it is released
        send(script(fail(500, times=1, then=say("better"))))     # an HTTP error on the first try only
        model.refuse(lambda call: "word" in call.text, 400)      # refuses every request that matches, script or not
        model.calls("some word")                                 # the requests that hold this text

Each step answers one model call: the first step the message itself, the next the first step's tool result, and so on.
Past the last step the model echoes the newest tool result. A message with no script gets "ok", but the answer to a
question gets the next step of the script that asked it. A script may hold another, as a subagent's prompt.
"""

import asyncio
import base64
import json
import re
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from aiohttp import web

KEY = "sk-scripted-0123456789abcdef"
CACHE = Path(__file__).parents[2] / ".pytest_cache/dsh"  # shared, so that DSH is unpacked only once
INPUT_TOKENS = 11  # reported for every call; each chunk counts as one output token
PROBE = "only a test of the connection"  # in a request by which the server finds out what a provider refuses

_NEW_MESSAGE = "[A message, from "  # how a peer's message begins, unless it answers a question
_HELD_UP = "This call was held up."  # the server then repeats the call in a message that is no step of the script
_SCRIPT = re.compile(r"@@([A-Za-z0-9_=-]+)@@")


def script(*steps):
    """Text to put anywhere in a message. It is encoded, so a reply's words are in a request only as history."""
    return "@@" + base64.urlsafe_b64encode(json.dumps([uuid.uuid4().hex, steps]).encode()).decode() + "@@"


def say(*chunks, repeat=1, delay=0, stop=None, thinking=None):
    """Text chunks, with any `hold` and `cut` among them. `stop="max_tokens"` ends at the token limit."""
    return {"chunks": chunks, "repeat": repeat, "delay": delay, "stop": stop, "thinking": thinking}


def call(tool, arguments, text=()):
    """A tool call, after the chunks in `text`."""
    return calls((tool, arguments), text=text)


def calls(*tools, text=()):
    """Several (tool, arguments) calls in one step."""
    return {**say(*text), "tools": tools}


def bash(command, text=(), **arguments):
    return call("bash", {"command": command, "description": "test", **arguments}, text)


def echo():
    """Replies with the newest tool results."""
    return {"echo": True}


def fail(status, *, message="scripted failure", times=None, then=None, retry_after=None):
    """An HTTP error: always, or `times` times and then the step `then`."""
    return {"status": status, "message": message, "times": times, "then": then, "retry_after": retry_after}


def once(step, then):
    """`step` on the first try, and `then` on a retry."""
    return {"once": step, "then": then}


def hold(name):
    """Among chunks: waits here until `model.release(name)`."""
    return {"hold": name}


def stall(name):
    """A step that sends nothing, not even headers. `model.reached(name)` tells when it has begun."""
    return {**say(), "stall": name}


def keep_alives():
    """A step whose reply is only comments, after which the stream ends in good order."""
    return {**say(), "keep_alives": True}


def cut(times=1):
    """Among chunks: drops the connection here, on the first `times` tries."""
    return {"cut": times}


@dataclass
class Call:
    path: str
    headers: dict
    body: dict

    @cached_property
    def text(self):
        """The whole request as JSON, with no escapes for non-ASCII text."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]


class ScriptedModel:
    def __init__(self):
        self.requests = []  # every `Call`, oldest first
        self.refusals = []  # (which calls, how, in what words)
        self._tries = Counter()
        self._reached = defaultdict(asyncio.Event)
        self._released = defaultdict(asyncio.Event)
        self._left = defaultdict(asyncio.Event)

    async def start(self):
        app = web.Application(client_max_size=256 << 20)
        app.add_routes(self._routes())
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.env = {"DEEPSEEK_API_KEY": KEY, "DEEPSEEK_BASE_URL": self.url, "DSH_A2A_CACHE": str(CACHE)}
        return self

    async def close(self):
        await self._runner.cleanup()

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.close()

    def calls(self, text):
        return [request for request in self.requests if text in request.text]

    def refuse(self, matches, how=400, message="scripted refusal"):
        """`how` is an HTTP status, or "filter" for a reply that the provider's content filter ends."""
        self.refusals.append((matches, how, message))

    async def reached(self, name):
        """Waits until a reply has got to `hold(name)`."""
        await asyncio.wait_for(self._reached[name].wait(), 60)

    async def left(self, name):
        """Waits until a reply has gone past `hold(name)`, or its caller has hung up there."""
        await asyncio.wait_for(self._left[name].wait(), 60)

    def release(self, name):
        self._released[name].set()

    def _routes(self):
        return [web.post("/v1/messages", self._answer), web.post("/v1/chat/completions", self._answer)]

    def _messages(self, body):
        return body["messages"]

    def _error(self, request, step):
        error = {"type": "error", "error": {"type": "api_error", "message": step["message"]}}
        headers = {"retry-after": str(step["retry_after"])} if step["retry_after"] else {}
        return web.json_response(error, status=step["status"], headers=headers)

    def _frames(self, request, body, step, chunks):
        return (anthropic_frames if request.path.endswith("/messages") else openai_frames)(step, chunks, body["model"])

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(Call(request.path, {k.lower(): v for k, v in request.headers.items()}, body))
        key, step = _step(messages := self._messages(body))
        if refusal := next((each for each in self.refusals if each[0](self.requests[-1])), None):
            key, step = None, say(stop="refusal") if refusal[1] == "filter" else fail(refusal[1], message=refusal[2])
        elif unpaired := _unpaired(messages):
            key, step = None, fail(400, message=f"These tool calls and results are not paired: {unpaired}")
        self._tries[key] += 1
        if "once" in step:
            step = step["once" if self._tries[key] == 1 else "then"]
        if "status" in step:
            if step["times"] is None or self._tries[key] <= step["times"]:
                return self._error(request, step)
            step = step["then"]
        if "stall" in step:
            self._reached[step["stall"]].set()
            await self._released[step["stall"]].wait()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        if "keep_alives" in step:
            await response.write(b": keep-alive\n\n" * 3)
            return response
        try:
            async for frame in self._frames(request, body, step, self._chunks(step, self._tries[key])):
                await response.write(frame.encode())
        except ConnectionError:
            if request.transport:
                request.transport.close()
        return response

    async def _chunks(self, step, attempt):
        for chunk in list(step["chunks"]) * step["repeat"]:
            if isinstance(chunk, str):
                yield chunk
                if step["delay"]:
                    await asyncio.sleep(step["delay"])
            elif "hold" in chunk:
                self._reached[chunk["hold"]].set()
                try:
                    await self._released[chunk["hold"]].wait()
                finally:
                    self._left[chunk["hold"]].set()
            elif attempt <= chunk["cut"]:
                raise ConnectionResetError


def _texts(content):
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or [] if block["type"] == "text"]


def _results(message):
    if message["role"] == "tool":
        return _texts(message["content"])
    blocks = message["content"] if isinstance(message["content"], list) else []
    return ["".join(_texts(block.get("content"))) for block in blocks if block["type"] == "tool_result"]


def _unpaired(messages):
    """Both dialects want every tool call answered at once, and no result without its call."""
    waiting = set()
    for message in messages:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        answered = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
        answered |= {message["tool_call_id"]} if message["role"] == "tool" else set()
        if answered - waiting or (message["role"] != "tool" and waiting - answered):
            return answered ^ waiting
        waiting -= answered
        waiting |= {block["id"] for block in blocks if block["type"] == "tool_use"}
        waiting |= {each["id"] for each in message.get("tool_calls") or []}
    return waiting


def _step(messages):
    """The step that answers these messages, with a key that is the same on a retry."""
    if any(PROBE in text for message in messages[-2:] for text in _texts(message.get("content"))):
        return None, say("OK")
    position, results, mid_turn = 0, [], False
    is_replayed = False
    for message in reversed(messages):
        if message["role"] == "assistant":
            position, is_replayed = position + (not is_replayed), False
            continue
        is_replayed = is_replayed or any(result.startswith(_HELD_UP) for result in _results(message))
        if position == 0 or not results:
            results = _results(message) + results
            mid_turn = mid_turn or (position == 0 and bool(results))
        text = " ".join(_texts(message["content"])) if message["role"] == "user" else ""
        _, is_new, text = text.rpartition(_NEW_MESSAGE)
        if found := _SCRIPT.findall(text):
            name, steps = json.loads(base64.urlsafe_b64decode(found[-1]))
            step = steps[position] if position < len(steps) else echo() if mid_turn else say("ok")
            return (name, position), say("\n".join(results) or "(no result)") if "echo" in step else step
        if is_new:
            break
    return None, say("ok")


def _call_id():
    return f"call_{uuid.uuid4().hex[:12]}"


async def anthropic_frames(step, chunks, model):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    def block(index, start, delta):
        yield event("content_block_start", index=index, content_block=start)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)

    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
    yield event(
        "message_start", message={"id": "m", "role": "assistant", "model": model, "content": [], "usage": usage}
    )
    index = count = 0
    if step["thinking"]:
        delta = {"type": "thinking_delta", "thinking": step["thinking"]}
        yield "".join(block(index, {"type": "thinking", "thinking": ""}, delta))
        index += 1
    async for chunk in chunks:
        if not count:
            yield event("content_block_start", index=index, content_block={"type": "text", "text": ""})
        count += 1
        yield event("content_block_delta", index=index, delta={"type": "text_delta", "text": chunk})
    if count:
        yield event("content_block_stop", index=index)
        index += 1
    tools = step.get("tools", [])
    for offset, (name, arguments) in enumerate(tools):
        start = {"type": "tool_use", "id": _call_id(), "name": name, "input": {}}
        yield "".join(block(index + offset, start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    stop = step["stop"] or ("tool_use" if tools else "end_turn")
    yield event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": count + len(tools)})
    yield event("message_stop")


async def openai_frames(step, chunks, model):
    def event(choices, **fields):
        frame = {"id": "c", "object": "chat.completion.chunk", "model": model, "choices": choices, **fields}
        return f"data: {json.dumps(frame)}\n\n"

    def delta(finish=None, **fields):
        return event([{"index": 0, "delta": fields, "finish_reason": finish}])

    yield delta(role="assistant")
    if step["thinking"]:
        yield delta(reasoning_content=step["thinking"])
    count = 0
    async for chunk in chunks:
        count += 1
        yield delta(content=chunk)
    tools = step.get("tools", [])
    for index, (name, arguments) in enumerate(tools):
        function = {"name": name, "arguments": json.dumps(arguments)}
        yield delta(tool_calls=[{"index": index, "id": _call_id(), "type": "function", "function": function}])
    yield delta(
        {"max_tokens": "length", "refusal": "content_filter"}.get(step["stop"], "tool_calls" if tools else "stop")
    )
    yield event([], usage={"prompt_tokens": INPUT_TOKENS, "completion_tokens": count + len(tools)})
    yield "data: [DONE]\n\n"
