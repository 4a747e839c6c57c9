"""The model behind `--demo`: a few fixed rules, in DeepSeek's dialect. Every reply says that it is scripted."""

import asyncio
import json
import re
import secrets
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aiohttp import web

from .model.provider import Upstream
from .model.relay import MAX_BODY_BYTES
from .model.vendors import MESSAGES
from .turn import prompt

_MARK = "(Scripted demo reply.) "
_HELP = 'Try "run: ls -a" for a shell command, or "count" for a slow answer that you can cancel.'
_WORD_SECONDS = 0.015
_COUNT_SECONDS = 0.5
_COUNT_TO = 120
_QUOTE_CHARS = 200

_Json = dict[str, Any]


class DemoModel:
    async def start(self) -> None:
        self._path = f"/{secrets.token_urlsafe()}{MESSAGES}"
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post(self._path, _answer)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    async def close(self) -> None:
        await self._runner.cleanup()

    def upstream(self) -> Upstream:
        return Upstream(f"http://127.0.0.1:{self._runner.addresses[0][1]}{self._path}", "", {})


async def _answer(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    has_shell = any(tool["name"] == "bash" for tool in body.get("tools", []))
    text, command, pause = _reply(body["messages"], has_shell)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for event in _events(_MARK + text, command, input_tokens=(request.content_length or 0) // 4):
            await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
            if event["type"] == "content_block_delta":
                await asyncio.sleep(pause)
    return response


def _reply(messages: list[_Json], has_shell: bool) -> tuple[str, str, float]:
    """The text, a command to run, and the pause after each word."""
    blocks = [block for message in messages if message["role"] == "user" for block in _blocks(message["content"])]
    starts = [at for at, block in enumerate(blocks) if prompt.NOT_THE_OPERATOR in block.get("text", "")]
    *earlier, said = [blocks[at]["text"].partition("\n")[2].strip() for at in starts] or [""]
    if results := [block for block in blocks[starts[-1] if starts else 0 :] if block["type"] == "tool_result"]:
        output = "".join(block.get("text", "") for block in _blocks(results[-1].get("content", "")))
        return f"The command printed:\n{output}", "", 0
    if said.lower().startswith("run:"):
        if not has_shell:
            return "I have no shell here. `dsh-a2a doctor` says why.", "", _WORD_SECONDS
        return "Running it.", said[4:].strip() or "true", _WORD_SECONDS
    if said.lower().startswith("count"):
        return " ".join(str(number + 1) for number in range(_COUNT_TO)), "", _COUNT_SECONDS
    memory = f'This is message {len(starts)} here, and your first was "{earlier[0][:_QUOTE_CHARS]}".' if earlier else ""
    return f'You said "{said[:_QUOTE_CHARS]}". {memory or _HELP}', "", _WORD_SECONDS


def _blocks(content: str | list[_Json]) -> list[_Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _events(text: str, command: str, input_tokens: int) -> Iterator[_Json]:
    words = re.findall(r"\S+\s*", text)
    usage = {"input_tokens": input_tokens, "output_tokens": 0}
    yield {"type": "message_start", "message": {"id": "demo", "role": "assistant", "content": [], "usage": usage}}
    yield from _block(0, {"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in words])
    if command:
        call = {"type": "tool_use", "id": f"call_{uuid.uuid4().hex}", "name": "bash", "input": {}}
        arguments = json.dumps({"command": command, "description": "Run the caller's command"})
        yield from _block(1, call, [{"type": "input_json_delta", "partial_json": arguments}])
    stop = {"stop_reason": "tool_use" if command else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": len(words)}}
    yield {"type": "message_stop"}


def _block(index: int, start: _Json, deltas: list[_Json]) -> Iterator[_Json]:
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
