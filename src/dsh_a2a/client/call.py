"""One message and what comes of it. The message is sent once; after a cut we go back to its task.

A call ends only on a state or a final Message that the remote reported, never because a connection ended. A task that
completes with no answer, or with one of which a part was lost, raises `NoAnswer`.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Self

from msgspec.structs import replace

from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, COMPLETED, INPUT_REQUIRED, INTERRUPTED, TERMINAL
from dsh_a2a.protocol.types import Artifact, Message, Part, StreamResponse, Task, TaskState, TaskStatus, text_of

from .answer import Answer, AnswerBuilder
from .errors import BadReply, ClientError, NoAnswer, Refused, Unreachable
from .operations import Operations
from .parts import is_text

MAX_ID_LENGTH = 1024

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
_LAST_TASK_WAIT_S = 1.0
_NEXT_MESSAGE_WAIT_S = 10.0
_ENDED_EARLY = "The stream ended early."
_STOCK_PHRASE = "Task completed successfully"  # LangGraph's store closes every task with it
_STOPS = TERMINAL | {INPUT_REQUIRED}
_AT_ONCE = types.SendMessageConfiguration(return_immediately=True)

Frames = AsyncGenerator[StreamResponse, None]


class Call:
    """Iterate over it for the frames as they come, or await `finish`. Its attributes hold their sum so far."""

    patience = 60.0  # seconds for which a remote may stay out of reach before the call gives up

    def __init__(self, client: Operations, subject: Message | str, *, headers: Mapping[str, str] | None = None) -> None:
        """`subject` is a message to send, or the id of a task to follow."""
        self.client = client
        self.task_id = subject if isinstance(subject, str) else subject.task_id
        self.context_id = "" if isinstance(subject, str) else subject.context_id
        self.status = TaskStatus()
        self.message: Message | None = None  # a reply that came in place of a task's end
        self.metadata: types.Metadata | None = None
        self.acknowledged = asyncio.Event()  # set by the first frame
        self._outgoing = None if isinstance(subject, str) else subject
        self._headers = headers
        self._begun = False
        self._builder = AnswerBuilder(client.transport.max_reply_bytes)
        self._answer: Answer | None = None  # until the next frame
        self._notes: list[str] = []
        self._messages = 0  # how many frames were Messages
        self._is_task = False  # whether any was not
        self._is_stored = False  # whether the newest frame was the whole task, with its history
        self._gap = ""  # why frames were missed, until the stored task makes up for them

    @property
    def state(self) -> TaskState:
        return COMPLETED if self.message else self.status.state

    @property
    def artifacts(self) -> list[Artifact]:
        return self._builder.artifacts

    @property
    def task(self) -> Task:
        """Its history holds what the agent said in this turn, if that is part of the answer."""
        history = self._builder.said if self._needs_history() else []
        return Task(self.task_id, self.status, self.context_id, self.artifacts, history, self.metadata)

    @property
    def answer(self) -> list[list[Part]]:
        """What the agent delivered and said, each thing once, wherever it put it."""
        return self._built().pieces

    @property
    def results(self) -> list[list[Part]]:
        """The part of the answer that is in artifacts."""
        return self._builder.results()

    @property
    def notes(self) -> list[str]:
        """Where `answer` is only the likelier of two readings. They may quote the agent."""
        return self._notes + self._built().notes

    @property
    def text(self) -> str:
        texts = [text_of([part for part in parts if is_text(part)]) for parts in self.answer]
        return "\n\n".join(filter(None, texts))

    async def finish(self) -> Self:
        """Returns once the task has ended or needs something from you, even if it failed. Raises `ClientError`."""
        async for _ in self:
            pass
        return self

    async def cancel(self) -> TaskState:
        """Asks the remote to stop the task, and gives its state afterwards: it may have ended first."""
        try:
            task = await self.client.cancel_task(self.task_id, headers=self._headers)
        except Refused as refusal:
            if refusal.fault is not Fault.TASK_NOT_CANCELABLE:
                raise
            task = await self.client.get_task(self.task_id, 0, headers=self._headers)
        return task.status.state

    async def __aiter__(self) -> Frames:
        if self._begun:
            raise RuntimeError("A call runs once. Use Client.follow to pick up its task again.")
        self._begun = True
        if self._outgoing:
            try:
                async with aclosing(self._send(self._outgoing)) as frames:
                    async for frame in frames:
                        yield frame
            except ClientError as error:
                self._raise_unless_recoverable(error)
            if not self.task_id and not self.message:
                raise Unreachable("The stream ended before its first frame. The work may have started.")
        if not self._settled():
            if self._outgoing and self.client.streams:
                self._gap = self._gap or _ENDED_EARLY
            async with aclosing(self._resume()) as frames:
                async for frame in frames:
                    yield frame
        elif self._gap or (not (self.message or self._is_stored) and self._needs_history()):
            with suppress(ClientError):
                task = await self.client.get_task(self.task_id, headers=self._headers)
                if task.status.state is self.state:  # a store can lag behind its stream
                    is_stock = task.status.message and text_of(task.status.message.parts) == _STOCK_PHRASE
                    is_news = not (self.status.message or (is_stock and self._builder.has_spoken))
                    status = task.status if is_news else self.status
                    yield self._apply(StreamResponse(replace(task, status=status)))
        if self.client.binding.file_note:
            crossed = [self._outgoing.parts if self._outgoing else [], *self.answer]
            if any(part.raw for parts in crossed for part in parts):
                self._notes.append(self.client.binding.file_note)
        if self.state is COMPLETED:
            self._check_answer()
        elif self._gap and self.state is INPUT_REQUIRED:
            self._notes.append(f"Part of what the agent said may be missing. {self._gap}")

    def _built(self) -> Answer:
        if self._answer is None:
            closing = self.status.message if self.status.state is not TaskState.SUBMITTED else None
            if self.message:
                closing = self.message if self._messages < 2 else None
            self._answer = self._builder.build(self.state, closing)
        return self._answer

    def _needs_history(self) -> bool:
        """Whether the stored task may hold more of the answer than its artifacts and its status do."""
        return self.state is INPUT_REQUIRED or (self.state is COMPLETED and not self._builder.has_result)

    def _check_answer(self) -> None:
        if self._gap:
            raise NoAnswer(
                f"The agent completed the task, but part of its answer was lost and is not stored. {self._gap}"
            )
        if self._built().is_empty:
            raise NoAnswer("The agent reported the task as completed, but gave no answer. It may have done the work.")

    async def _send(self, message: Message) -> Frames:
        if message.task_id and not message.context_id:
            with suppress(ClientError):  # without it, the official SDKs move the task to a new conversation
                task = await self.client.get_task(message.task_id, 0, headers=self._headers)
                message = replace(message, context_id=task.context_id)
        if not self.client.streams:
            # An answer is awaited, since an early reply could still show the question. Its task is known already.
            request = types.SendMessageRequest(message, None if message.task_id else _AT_ONCE)
            yield self._apply(await self.client.send_message(request, headers=self._headers))
            return
        request = types.SendMessageRequest(message)
        stream = self.client.stream("SendStreamingMessage", request, headers=self._headers, unreadable=self._skip)
        last = StreamResponse()
        async with aclosing(stream):
            while frame := await self._next(stream):
                opens_answer = message.task_id and not self.acknowledged.is_set()
                is_earlier = bool(opens_answer and frame.task and frame.task.status.state not in TERMINAL)
                last = self._apply(frame, is_earlier=is_earlier)
                yield frame
                if is_earlier and self.state in INTERRUPTED:
                    self.status = TaskStatus()  # that question is the one which we answer
                elif self.status.state in _STOPS and (frame.task or self._builder.has_result):
                    return
        if last.message and not self._settled() and (self.client.binding.ends_on_message or not self._is_task):
            self.message, self._answer = last.message, None
        if self.message and self._messages > 1:
            self.message = replace(self.message, parts=[part for parts in self.answer for part in parts])
        if not self._is_task and not self.message and self._gap:
            raise BadReply(self._gap)

    async def _next(self, stream: Frames) -> StreamResponse | None:
        """None at the end. After what should be the last frame, some agents still send their task, or more Messages."""
        if not (self.message or self.status.state in _STOPS):
            return await anext(stream, None)
        with suppress(TimeoutError, ClientError):
            async with asyncio.timeout(_NEXT_MESSAGE_WAIT_S if self.message else _LAST_TASK_WAIT_S):
                return await anext(stream, None)
        if self.message:
            self._notes.append("The agent did not end its stream after its message, so it may have had more to say.")
        return None

    def _skip(self, error: BadReply) -> None:
        """The stream goes on, since some agents stop work when their caller leaves. The task is read at its end."""
        self._gap = f"A frame could not be read. {error}"

    def _raise_unless_recoverable(self, error: ClientError) -> None:
        if isinstance(error, Unreachable) and error.sent and not self.task_id:
            raise Unreachable(f"{error} The work may have started, so the message was not sent again.") from None
        if self.acknowledged.is_set():
            recoverable = error.passing or (isinstance(error, BadReply) and not self._builder.is_over_limit)
        else:
            recoverable = isinstance(error, Unreachable) and error.sent
        if not recoverable or not self.task_id:
            raise error
        self._gap = str(error)

    def _settled(self) -> bool:
        # Authorization is given elsewhere and the task then goes on, which is what someone who follows it waits for.
        return self.state in _STOPS or (self.state is AUTH_REQUIRED and self._outgoing is not None)

    async def _resume(self) -> Frames:
        subscribes = self.client.streams and self.client.binding.resumes
        pause, reached = _FIRST_PAUSE_S, time.monotonic()
        while True:
            try:
                yield await self._poll()
                reached = time.monotonic()
                if self._settled():
                    return
                if subscribes:
                    try:
                        async with aclosing(self._watch()) as frames:
                            async for frame in frames:
                                yield frame
                    except ClientError as error:
                        subscribes = error.passing
                    if self._outgoing and not self._settled():
                        self._gap = self._gap or _ENDED_EARLY
                    reached = time.monotonic()
                wait = pause / 10 if self._settled() else pause
            except ClientError as error:
                if not error.passing or time.monotonic() - reached > self.patience:
                    if self._settled() and not isinstance(error, BadReply):
                        return  # a remote may forget a task as soon as it ends
                    raise
                wait = max(pause, min(error.retry_after, self.patience) if isinstance(error, Refused) else 0)
            await asyncio.sleep(wait)
            pause = min(pause * 1.5, _LONGEST_PAUSE_S)

    async def _watch(self) -> Frames:
        """The stored task is read again afterwards: not every server joins its snapshot to its events without a gap."""
        request = types.SubscribeToTaskRequest(self.task_id)
        async with aclosing(self.client.stream("SubscribeToTask", request, headers=self._headers)) as stream:
            async for frame in stream:
                self._apply(frame)
                if frame.task:
                    self._close_gap()
                yield frame
                if self.state in _STOPS:
                    return

    def _close_gap(self) -> None:
        if self._gap and self._builder.makes_up_for_gap(self.status.message):
            self._gap = ""

    async def _poll(self) -> StreamResponse:
        task = await self.client.get_task(self.task_id, 0, headers=self._headers)
        has_text = any(is_text(part) and part.text for artifact in task.artifacts for part in artifact.parts)
        if task.status.state is INPUT_REQUIRED or (task.status.state is COMPLETED and not has_text):
            task = await self.client.get_task(self.task_id, headers=self._headers)
        return self._apply(StreamResponse(task))

    def _apply(self, frame: StreamResponse, *, is_earlier: bool = False) -> StreamResponse:
        builder, self._answer, self.message = self._builder, None, None
        if update := frame.artifact_update:
            self._adopt(update.task_id, update.context_id)
            builder.add_update(update)
        elif change := frame.status_update:
            self._adopt(change.task_id, change.context_id)
            self.status = change.status
            if change.metadata:
                builder.count(len(codec.encode(change.metadata)))
                self.metadata = self.metadata or {}
                self.metadata.update(change.metadata)
            # What a queued task says is why it waits, which is no part of an answer.
            if change.status.message and change.status.state is not TaskState.SUBMITTED:
                builder.add_message(change.status.message, change.metadata)
        elif task := frame.task:
            self._adopt(task.id, task.context_id)
            repeats_state = task.status.state is self.status.state and task.status.state in _STOPS
            self.status = self.status if repeats_state and not task.status.message else task.status
            self.metadata = task.metadata and dict(task.metadata)
            builder.add_task(task, is_earlier=is_earlier)
            if task.status.state in _STOPS:
                self._close_gap()
        elif message := frame.message:
            self._adopt(message.task_id, message.context_id)
            builder.add_message(message)
            self._messages += 1
            if not self.acknowledged.is_set():
                self.message = message
        self._is_task = self._is_task or not frame.message
        self._is_stored = bool(frame.task and frame.task.history)
        self.acknowledged.set()
        return frame

    def _adopt(self, task_id: str, context_id: str) -> None:
        if max(len(task_id), len(context_id)) > MAX_ID_LENGTH:
            raise BadReply(f"An id is longer than {MAX_ID_LENGTH} characters.")
        if not (self.acknowledged.is_set() and self.task_id):
            self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id
