"""The frameworks' model: the tests' scripted one, behind a front that also answers without streaming.

It also plays the model of a CrewAI agent that delegates, which has to read CrewAI's prompt and so cannot be a script.
"""

import base64
import contextlib
import json
import re
import uuid
from collections import defaultdict

import aiohttp
from aiohttp import web

from interop.wire import serving

_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
_DELEGATION = re.compile(r"DELEGATE:([\w=-]+)")
_CONVERSATION = re.compile(r"<PREVIOUS_A2A_CONVERSATION>(.*?)</PREVIOUS_A2A_CONVERSATION>", re.S)


def delegation(endpoint, prompts):
    """A task for a CrewAI agent: to send each prompt in turn, then to report the replies as a JSON list."""
    return "DELEGATE:" + base64.urlsafe_b64encode(json.dumps([uuid.uuid4().hex, endpoint, prompts]).encode()).decode()


@contextlib.asynccontextmanager
async def framework_model(scripted):
    """Gives the variables that point an OpenAI client at it."""
    replies = defaultdict(dict)

    def delegate(prompt):
        key, endpoint, prompts = json.loads(base64.urlsafe_b64decode(_DELEGATION.findall(prompt)[-1]))
        if turn := int([0, *re.findall(r'\sturn="(\d+)"', prompt)][-1]):
            replies[key][turn] = _last_reply(_CONVERSATION.findall(prompt)[-1])
        if turn < len(prompts) and "<A2A_AGENTS_STATUS>" not in prompt:
            return {"is_a2a": True, "a2a_ids": [endpoint], "message": prompts[turn]}
        return {"is_a2a": False, "a2a_ids": [], "message": json.dumps(list(replies[key].values()))}

    async def answer(request):
        body = await request.json()
        prompt = "\n".join(_text(each.get("content")) for each in body["messages"])
        if _DELEGATION.search(prompt):
            return _completion([{"content": json.dumps(delegate(prompt))}])
        async with aiohttp.request("POST", scripted.url + request.path, json=body) as reply:
            content = await reply.read()
        if not reply.ok:
            return web.Response(body=content, status=reply.status, content_type=reply.content_type)
        frames = [json.loads(line[5:]) for line in content.splitlines() if line.startswith(b"data: {")]
        if body.get("stream"):
            return _stream(frames)
        return _completion([choice["delta"] for frame in frames for choice in frame["choices"]])

    async with serving(answer) as url:
        yield {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "scripted"}


def _text(content):
    return "\n".join(block.get("text", "") for block in content) if isinstance(content, list) else content or ""


def _stream(frames):
    """With the fields that OpenAI always sends, which some frameworks need and DSH does not."""
    whole = [frame | {"created": 1} | ({"usage": _USAGE} if "usage" in frame else {}) for frame in frames]
    events = [*map(json.dumps, whole), "[DONE]"]
    return web.Response(text="".join(f"data: {event}\n\n" for event in events), content_type="text/event-stream")


def _last_reply(conversation):
    """The text of the agent's last message, among those that CrewAI shows its model."""
    messages = [json.loads(each) for each in re.findall(r"^\{$.*?^\}$", conversation, re.S | re.M)]
    parts = [[], *(message["parts"] for message in messages if message["role"] == "agent")][-1]
    return "".join(part.get("text", "") for part in parts)


def _completion(deltas):
    message = {"role": "assistant"}
    for field in ("content", "reasoning_content"):
        message[field] = "".join(delta.get(field, "") for delta in deltas) or None
    if calls := [call for delta in deltas for call in delta.get("tool_calls", [])]:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return web.json_response(
        {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "my-model",
            "choices": [choice],
            "usage": _USAGE,
        }
    )
