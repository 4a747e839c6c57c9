"""One remote agent's operations. Each is one request: `Call` is what follows a task through several."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from dsh_a2a.protocol import types
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.protocol.types import AgentCard, StreamResponse, Task

from .discovery import choose_binding
from .errors import BadReply
from .sse import EventReader
from .transport import PATIENT, PROMPT, Transport, http_url, limit_silence, linger

T = TypeVar("T")
Headers = Mapping[str, str] | None

_SILENCE_S = 120  # a stream this quiet is taken for cut, because a dead connection looks the same


class Operations:
    def __init__(self, transport: Transport, card: AgentCard, card_url: str = "", *, binding: str = "") -> None:
        """For a card that you already have. `connect` finds one."""
        self.transport, self.card = transport, card
        self.card_url = http_url(card_url) if card_url else transport.url
        self.binding = choose_binding(transport, self.card_url, card, binding)
        self.streams = bool(card.capabilities and card.capabilities.streaming)
        common = {"A2A-Version": self.binding.version, "Content-Type": "application/json"}
        self._plain = common | {"Accept": "application/json"}
        self._streaming = common | {"Accept": "text/event-stream, application/json"}

    async def send_message(self, request: types.SendMessageRequest, *, headers: Headers = None) -> StreamResponse:
        """Either `task` or `message` is set."""
        reply = await self.request("SendMessage", request, StreamResponse, headers=headers)
        if reply.task is None and reply.message is None:
            raise BadReply("The reply holds neither a task nor a message.")
        return reply

    async def get_task(self, task_id: str, history_length: int | None = None, *, headers: Headers = None) -> Task:
        return await self.request("GetTask", types.GetTaskRequest(task_id, history_length), Task, headers=headers)

    async def cancel_task(self, task_id: str, *, headers: Headers = None) -> Task:
        return await self.request("CancelTask", types.CancelTaskRequest(task_id), Task, headers=headers)

    async def list_tasks(self, request: types.ListTasksRequest | None = None) -> types.ListTasksResponse:
        return await self.request("ListTasks", request or types.ListTasksRequest(), types.ListTasksResponse)

    async def extended_card(self) -> AgentCard:
        return await self.request("GetExtendedAgentCard", types.GetExtendedAgentCardRequest(), AgentCard)

    async def request(self, name: str, request: types.Wire, shape: type[T], *, headers: Headers = None) -> T:
        """Any operation that does not stream, by its name in the spec. With `object`, no result is needed."""
        verb, url, body = self.binding.write(OPERATIONS[name], request)
        headers = {**self._plain, **headers} if headers else self._plain
        response = await self.transport.open(verb, url, headers, body, PATIENT if name == "SendMessage" else PROMPT)
        result = self.binding.read(await self.transport.read(response), Any if shape is object else shape)
        if result is None and shape is not object:
            raise BadReply("The reply holds neither a result nor an error.")
        return result  # type: ignore[return-value]

    async def stream(
        self, name: str, request: types.Wire, *, headers: Headers = None
    ) -> AsyncGenerator[StreamResponse, None]:
        """The frames of SendStreamingMessage or SubscribeToTask. That they end does not mean that the task has."""
        verb, url, body = self.binding.write(OPERATIONS[name], request)
        headers = {**self._streaming, **headers} if headers else self._streaming
        async with await self.transport.open(verb, url, headers, body, PATIENT) as response:
            if response.content_type != "text/event-stream":
                if frame := self.binding.read(await self.transport.read(response), StreamResponse):
                    yield frame
                return
            reader = EventReader(self.transport.max_reply_bytes)
            # Before the first frame of a send there is no task to go back to, so we wait much longer for that.
            patient = name == "SendStreamingMessage"
            if not patient:
                limit_silence(response, _SILENCE_S)
            try:
                while chunk := await self.transport.chunk(response):
                    for data in reader.feed(chunk):
                        if frame := self._frame(data):
                            if patient:
                                patient = False
                                limit_silence(response, _SILENCE_S)
                            yield frame
            except GeneratorExit:
                await linger(response)
                raise
            for data in reader.feed(b"\n\n"):  # some servers leave their last event open
                with suppress(BadReply):
                    if frame := self._frame(data):
                        yield frame

    def _frame(self, data: bytes) -> StreamResponse | None:
        """None for the pings and end markers that servers put between frames."""
        frame = self.binding.read(data, StreamResponse) if data.lstrip().startswith(b"{") else None
        return (
            frame if frame and (frame.artifact_update or frame.status_update or frame.task or frame.message) else None
        )

    def download(self, url: str, limit: int = 0) -> AsyncGenerator[bytes, None]:
        """A file that the remote named by URL, in pieces."""
        return self.transport.download(http_url(url, self.binding.url), limit or self.transport.max_reply_bytes)
