"""Takes a new DSH through a conversation, so that it has loaded and compiled what its first real turn needs.

The model's replies are fixed and come from here. No provider is called, and no budget hears of it.
"""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, Inbox
from dsh_a2a.dsh.model.vendors import COMPLETIONS, MESSAGES, RESPONSES

from . import launch
from .instance import Instance

_SECONDS = 30
# The second opening resumes the session, as happens for a peer who has been here before.
_OPENINGS = 2
_TEXT = "Ready."

_USAGE = {"input_tokens": 1, "output_tokens": 1}
_MESSAGE = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": _TEXT}]}
_REPLIES: dict[str, list[dict[str, Any]]] = {
    MESSAGES: [
        {"type": "message_start", "message": {"id": "1", "role": "assistant", "content": [], "usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": _TEXT}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE},
        {"type": "message_stop"},
    ],
    COMPLETIONS: [{"choices": [{"index": 0, "delta": {"content": _TEXT}, "finish_reason": "stop"}]}],
    RESPONSES: [
        {"type": "response.output_item.added", "output_index": 0, "item": _MESSAGE | {"content": []}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": _TEXT},
        {"type": "response.output_item.done", "output_index": 0, "item": _MESSAGE},
        {"type": "response.completed", "response": {"id": "1", "status": "completed", "usage": _USAGE}},
    ],
}


async def warm_up(instance: Instance) -> None:
    """The session is left on disk, closed. Raises `TimeoutError`, or as `Bridge.call` does."""
    bridge, session = instance.process.bridge, str(uuid.uuid4())
    async with asyncio.timeout(_SECONDS), _model(instance):
        for _ in range(_OPENINGS):
            await bridge.call("open", session=session, **launch.session_options(instance.spec))
            await _turn(bridge, session)
            await bridge.call("close", session=session)


async def _turn(bridge: Bridge, session: str) -> None:
    inbox = Inbox[messages.Event]()
    with bridge.run(inbox) as run:
        content = [{"type": "text", "text": _TEXT}]
        await bridge.call(
            "start", session=session, run=run, task=str(run), request=str(run), content=content, skills=[]
        )
        while not isinstance(event := await inbox.get(), messages.End):
            if isinstance(event, messages.Request):
                bridge.answer(event, "{}", error=not isinstance(event, messages.Unsettled))
    if cause := event.error or event.failure:
        raise BridgeLost(f"The warm-up turn failed: {cause.message}")


@asynccontextmanager
async def _model(instance: Instance) -> AsyncIterator[None]:
    http = web.Server(_reply, access_log=None)
    server = await asyncio.get_running_loop().create_server(http, sock=instance.relay_listener.dup())
    try:
        yield
    finally:
        server.close()
        http.pre_shutdown()
        await http.shutdown(0.1)


async def _reply(request: web.BaseRequest) -> web.Response:
    await request.release()
    if not (events := _REPLIES.get(request.path.removeprefix("/v1"))):
        return web.Response(status=404)
    stream = "".join(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=stream, content_type="text/event-stream")
