"""The checks' calls to one interface. A message may cost the server a model's time, so checks share their tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from yarl import URL

from dsh_a2a.client import ClientError, user_message
from dsh_a2a.client.bindings import HttpJson, JsonRpc
from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import INTERRUPTED, TERMINAL
from dsh_a2a.protocol.operations import OPERATIONS, VERSION
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import AgentInterface, Message, SendMessageConfiguration, StreamResponse, Task

from .checks import Mismatch, Skip, expect, need
from .reply import Envelope, Reply
from .target import Target
from .webhook import Receiver

T = TypeVar("T")
Headers = Mapping[str, str | None]  # None leaves a header out

JSONRPC, HTTP_JSON = "JSONRPC", "HTTP+JSON"
TOO_QUICK = "The task ended too soon. Give --slow-text a message that keeps the agent busy for a few seconds."

_POLL_S = 0.1


class Interface:
    def __init__(self, target: Target, interface: AgentInterface, url: URL, receiver: Receiver | None) -> None:
        self.target, self.options, self.url, self.receiver = target, target.options, url, receiver
        self.binding = interface.protocol_binding
        self.strays: set[str] = set()  # fields in replies that A2A 1.0 does not have
        self.blocked = ""  # why no further check can be made
        self.writer = (JsonRpc if self.binding == JSONRPC else HttpJson)(url, interface.tenant)
        self.extensions = [extension.uri for extension in target.capabilities.extensions if extension.required]
        self._shared: dict[object, Any] = {}
        self._unfinished: dict[str, str | None] = {}  # each task's id, and the token that made it

    async def raw(
        self,
        http_method: str,
        url: URL,
        body: bytes | None,
        envelope: Envelope | None = None,
        *,
        token: str | None = None,
        headers: Headers | None = None,
    ) -> Reply:
        """`token` is the first peer's unless given, and none if empty."""
        usual = {
            "A2A-Version": VERSION,
            "A2A-Extensions": ", ".join(uri for uri in self.extensions if uri.isascii() and uri.isprintable()),
            "Accept": "application/json, application/a2a+json, text/event-stream",
            "Content-Type": "application/json",
        }
        sent = {name: value for name, value in {**usual, **(headers or {})}.items() if value}
        token = self.options.token if token is None else token
        return await self.target.request(
            http_method, url, sent, body, token=token, envelope=envelope, strays=self.strays
        )

    async def call(
        self,
        name: str,
        request: types.Wire,
        *,
        token: str | None = None,
        headers: Headers | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Reply:
        http_method, url, body = self.writer.write(OPERATIONS[name], request)
        envelope = Envelope(codec.parse(body)["id"]) if body and self.binding == JSONRPC else None
        reply = await self.raw(http_method, url.extend_query(query or {}), body, envelope, token=token, headers=headers)
        if isinstance(request, types.SendMessageRequest):
            with suppress(Mismatch):
                if (task := reply.result(StreamResponse).task) and task.status.state not in TERMINAL:
                    self._unfinished[task.id] = token
        return reply

    async def send(self, message: Any, *, token: str | None = None, **configuration: Any) -> Reply:
        """`message` is a `Message`, or JSON that no `Message` could be."""
        request = types.SendMessageRequest(message, SendMessageConfiguration(**configuration))
        return await self.call("SendMessage", request, token=token)

    async def stream(self, message: Message, *, token: str | None = None) -> Reply:
        return await self.call("SendStreamingMessage", types.SendMessageRequest(message), token=token)

    async def get(self, task_id: str, history_length: int | None = None) -> Task:
        return (await self.call("GetTask", types.GetTaskRequest(task_id, history_length))).result(Task)

    async def get_missing(self, **options: Any) -> Reply:
        """The cheapest call there is, and one with a known answer."""
        return await self.call("GetTask", types.GetTaskRequest(new_id()), **options)

    async def cancel(self, task_id: str, *, token: str | None = None) -> Reply:
        return await self.call("CancelTask", types.CancelTaskRequest(task_id), token=token)

    async def subscribe(self, task_id: str, *, token: str | None = None) -> Reply:
        return await self.call("SubscribeToTask", types.SubscribeToTaskRequest(task_id), token=token)

    def message(self, **fields: Any) -> Message:
        return user_message(self.options.text, **fields)

    async def shared(self, make: Callable[["Interface"], Awaitable[T]]) -> T:
        """The result of `make`, made once. If that fails, it fails the first check that asks, and skips the others."""
        if make not in self._shared:
            self._shared[make] = Skip("It builds on a step that failed above.")
            try:
                self._shared[make] = await make(self)
            except Skip as skip:
                self._shared[make] = skip
        if isinstance(found := self._shared[make], Skip):
            raise found
        made: T = found
        return made

    async def first_reply(self) -> tuple[Message, StreamResponse]:
        """A plain message, and the answer to its blocking send."""
        return await self.shared(Interface._send_first)

    async def _send_first(self) -> tuple[Message, StreamResponse]:
        message = self.message()
        return message, answer_in(await self.send(message))

    async def first_task(self) -> Task:
        return task_in((await self.first_reply())[1])

    async def ended_task(self) -> Task:
        return await self.shared(Interface._end_first)

    async def _end_first(self) -> Task:
        task = await self.first_task()
        return task if task.status.state in TERMINAL else await self.end(task.id)

    async def start_slow(self) -> Task:
        """A new task that has not ended. The caller ends it, or `tidy` does."""
        task = task_in(answer_in(await self.send(user_message(self.options.slow_text), return_immediately=True)))
        need(task.status.state not in TERMINAL, TOO_QUICK)
        return task

    async def end(self, task_id: str) -> Task:
        """Cancels the task, and waits until it has ended in one way or another."""
        if (await self.cancel(task_id)).is_refusal:
            state = (await self.get(task_id)).status.state
            need(state not in INTERRUPTED, "The task waits for input and cannot be canceled, so it will not end.")
        return await self.wait_for_end(task_id)

    async def wait_for_end(self, task_id: str) -> Task:
        pause = _POLL_S
        while (task := await self.get(task_id)).status.state not in TERMINAL:
            await asyncio.sleep(pause := min(pause * 1.5, 2))
        self._unfinished.pop(task_id, None)
        return task

    async def tidy(self) -> None:
        """Asks the server to stop whatever the probe has left running."""
        with suppress(ClientError, Mismatch, Skip, TimeoutError):
            async with asyncio.timeout(self.options.patience):
                while self._unfinished:
                    task_id, token = self._unfinished.popitem()
                    await self.cancel(task_id, token=token)

    def need_streaming(self) -> None:
        need(self.target.capabilities.streaming, "The card does not declare streaming.")


def answer_in(reply: Reply) -> StreamResponse:
    answer = reply.result(StreamResponse)
    expect(answer.task or answer.message, f"The result is neither a task nor a message: {reply}")
    return answer


def task_in(answer: StreamResponse) -> Task:
    if not answer.task:
        raise Skip("The agent answers with a message, and makes no task.")
    return answer.task


def context_of(answer: StreamResponse) -> str:
    holder = answer.task or answer.message
    return holder.context_id if holder else ""


def expect_invalid(reply: Reply) -> None:
    """The spec does not say which of the two a bad parameter gets."""
    reply.expect_fault(Fault.INVALID_PARAMS, Fault.INVALID_REQUEST)
