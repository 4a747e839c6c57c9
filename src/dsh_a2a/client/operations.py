"""One remote agent's operations. Each is one request: `Call` is what follows a task through several."""

import re
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, TypeVar

from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import types
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.protocol.types import AgentCard, StreamResponse, Task

from .bindings import is_frame
from .discovery import choose_binding, read_card
from .errors import BadReply, Refused
from .sse import EventReader
from .transport import PATIENT, PROMPT, Transport, http_url, limit_silence, linger

T = TypeVar("T")
Headers = Mapping[str, str] | None

_SILENCE_S = 120  # a stream this quiet is taken for cut, because a dead connection looks the same
_KEEP_ALIVE = re.compile(
    rb"\s*(?:\{\s*\})?\s*|\s*\[DONE\]\s*"
    # The word opens the frame or a JSON string, and the frame has no field for content: an answer may mention ping.
    rb'|(?!.*"(?:text|parts|content|delta)"\s*:)(?:\W{0,4}|.{0,60}")(?:ping|pong|heartbeat|keep[-_]?alive)\b.{0,100}',
    re.I,
)


class Operations:
    def __init__(
        self, transport: Transport, card: AgentCard, card_url: str = "", *, binding: str = "", streaming: bool = True
    ) -> None:
        """For a card that you already have. `connect` finds one."""
        self.transport, self.card = transport, card
        self.card_url = http_url(card_url) if card_url else transport.url
        self.binding = choose_binding(transport, self.card_url, card, binding)
        self.ignored_fields: list[str] = []  # of the card, because they could not be read
        self.streams = streaming and bool(card.capabilities and card.capabilities.streaming)
        common = {"A2A-Version": self.binding.version, "Content-Type": "application/json"}
        self._plain = common | {"Accept": "application/json"}
        self._streaming = common | {"Accept": "text/event-stream, application/json"}

    async def send_message(self, request: types.SendMessageRequest, *, headers: Headers = None) -> StreamResponse:
        """Either `task` or `message` is set."""
        reply = await self.request("SendMessage", request, StreamResponse, headers=headers)
        if reply.task is None and reply.message is None:
            raise BadReply(Phrase("reply.noTask", "The reply holds neither a task nor a message."))
        return reply

    async def get_task(self, task_id: str, history_length: int | None = None, *, headers: Headers = None) -> Task:
        return await self.request("GetTask", types.GetTaskRequest(task_id, history_length), Task, headers=headers)

    async def cancel_task(self, task_id: str, *, headers: Headers = None) -> Task:
        return await self.request("CancelTask", types.CancelTaskRequest(task_id), Task, headers=headers)

    async def list_tasks(self, request: types.ListTasksRequest | None = None) -> types.ListTasksResponse:
        return await self.request("ListTasks", request or types.ListTasksRequest(), types.ListTasksResponse)

    async def extended_card(self) -> AgentCard:
        fields = await self.request("GetExtendedAgentCard", types.GetExtendedAgentCardRequest(), dict)
        card, ignored = read_card(fields)
        self.ignored_fields += [field for field in ignored if field not in self.ignored_fields]
        return card

    async def request(self, name: str, request: types.Wire, shape: type[T], *, headers: Headers = None) -> T:
        """Any operation that does not stream, by its name in the spec. With `object`, no result is needed."""
        verb, url, body = self.binding.write(OPERATIONS[name], request)
        headers = {**self._plain, **headers} if headers else self._plain
        try:
            response = await self.transport.open(verb, url, headers, body, PATIENT if name == "SendMessage" else PROMPT)
        except Refused as refusal:
            if name in ("GetTask", "CancelTask"):
                refusal.fault = refusal.fault or self.binding.task_faults.get(refusal.status)
            raise
        result = self.binding.read(name, await self.transport.read(response), Any if shape is object else shape)
        if result is None and shape is not object:
            raise BadReply(Phrase("reply.noResult", "The reply holds neither a result nor an error."))
        return result  # type: ignore[return-value]

    async def stream(
        self,
        name: str,
        request: types.Wire,
        *,
        headers: Headers = None,
        unreadable: Callable[[BadReply], None] | None = None,
    ) -> AsyncGenerator[StreamResponse, None]:
        """The frames of SendStreamingMessage or SubscribeToTask. That they end does not mean that the task has.

        A frame that cannot be read raises `BadReply`, or is reported to `unreadable` and passed over.
        """
        verb, url, body = self.binding.write(OPERATIONS[name], request)
        headers = {**self._streaming, **headers} if headers else self._streaming
        async with await self.transport.open(verb, url, headers, body, PATIENT) as response:
            if response.content_type != "text/event-stream":
                if frame := self._frame(name, await self.transport.read(response), None):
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
                        if frame := self._frame(name, data, unreadable):
                            if patient:
                                patient = False
                                limit_silence(response, _SILENCE_S)
                            yield frame
            except GeneratorExit:
                await linger(response)
                raise
            for data in reader.feed(b"\n\n"):  # some servers leave their last event open
                if frame := self._frame(name, data, unreadable):
                    yield frame

    def _frame(self, name: str, data: bytes, unreadable: Callable[[BadReply], None] | None) -> StreamResponse | None:
        """None for the pings and end markers that servers put between frames."""
        try:
            frame = self.binding.read(name, data, StreamResponse)
            if is_frame(frame):
                return frame
            raise BadReply(Phrase("reply.empty", "The reply is not valid A2A. It holds no task, message or update."))
        except BadReply as error:
            if not _KEEP_ALIVE.fullmatch(data):
                if unreadable is None:
                    raise
                unreadable(error)
        return None

    def download(self, url: str, limit: int = 0) -> AsyncGenerator[bytes, None]:
        """A file that the remote named by URL, in pieces."""
        return self.transport.download(http_url(url, self.binding.url), limit or self.transport.max_reply_bytes)
