"""One message and what comes of it. The message is sent once; after a cut we go back to its task.

A call ends only on a state or a final Message that the remote reported, never because a connection ended.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Self

from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, COMPLETED, INPUT_REQUIRED, INTERRUPTED, TERMINAL, Artifacts
from dsh_a2a.protocol.types import Artifact, Message, Part, StreamResponse, Task, TaskState, TaskStatus, text_of

from .answer import answer_of, is_text, latest_turn, supersedes
from .errors import BadReply, ClientError, Refused, Unreachable, too_large
from .operations import Operations

MAX_ID_LENGTH = 1024

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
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
        self._artifacts = Artifacts()
        self._said: list[Message] = []
        self._sizes: dict[str | None, int] = {}  # by artifact id; None for everything else
        self._size = 0

    @property
    def state(self) -> TaskState:
        return COMPLETED if self.message else self.status.state

    @property
    def artifacts(self) -> list[Artifact]:
        return self._artifacts.folded()

    @property
    def task(self) -> Task:
        return Task(self.task_id, self.status, self.context_id, self.artifacts, metadata=self.metadata)

    @property
    def answer(self) -> list[list[Part]]:
        """What the agent delivered and said, each thing once, wherever it put it."""
        return answer_of(self.artifacts, self.message or self.status.message, self._said)

    @property
    def text(self) -> str:
        texts = [text_of([part for part in parts if is_text(part)]) for parts in self.answer]
        return "\n\n".join(filter(None, texts))

    async def finish(self) -> Self:
        """Returns once the task has ended or needs something from you, whatever its state. Raises `ClientError`."""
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
            async with aclosing(self._resume()) as frames:
                async for frame in frames:
                    yield frame
        elif self.status.state is COMPLETED and not (self._sizes.keys() - {None} or self.status.message):
            with suppress(ClientError):  # the stream had progress at most, but the stored task may hold the answer
                task = await self.client.get_task(self.task_id, headers=self._headers)
                if task.status.state is COMPLETED:  # a store can lag behind its stream
                    yield self._fold(StreamResponse(task))

    async def _send(self, message: Message) -> Frames:
        if not self.client.streams:
            # An answer is awaited, since an early reply could still show the question. Its task is known already.
            request = types.SendMessageRequest(message, None if message.task_id else _AT_ONCE)
            yield self._fold(await self.client.send_message(request, headers=self._headers))
            return
        stream = self.client.stream("SendStreamingMessage", types.SendMessageRequest(message), headers=self._headers)
        frame = StreamResponse()
        async with aclosing(stream):
            async for frame in stream:
                opening = not self.acknowledged.is_set()
                yield self._fold(frame)
                if opening and message.task_id and frame.task and self.state in INTERRUPTED:
                    self.status, self._said = TaskStatus(), []  # the task as it was before our answer
                elif self.state in _STOPS:
                    return
        if self.client.binding.ends_on_message:
            self.message = frame.message

    def _raise_unless_recoverable(self, error: ClientError) -> None:
        if isinstance(error, Unreachable) and error.sent and not self.task_id:
            raise Unreachable(f"{error} The work may have started, so the message was not sent again.") from None
        if self.acknowledged.is_set():
            recoverable = error.passing or (isinstance(error, BadReply) and self._size <= self._limit)
        else:
            recoverable = isinstance(error, Unreachable) and error.sent
        if not recoverable or not self.task_id:
            raise error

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
        """The stored task is read again afterwards: not every server joins its snapshot to its feed without a gap."""
        request = types.SubscribeToTaskRequest(self.task_id)
        async with aclosing(self.client.stream("SubscribeToTask", request, headers=self._headers)) as stream:
            async for frame in stream:
                yield self._fold(frame)
                if self.state in _STOPS:
                    return

    async def _poll(self) -> StreamResponse:
        task = await self.client.get_task(self.task_id, 0, headers=self._headers)
        if task.status.state is COMPLETED and not (task.artifacts or task.status.message):
            task = await self.client.get_task(self.task_id, headers=self._headers)
        return self._fold(StreamResponse(task))

    def _fold(self, frame: StreamResponse) -> StreamResponse:
        if update := frame.artifact_update:
            self._adopt(update.task_id, update.context_id)
            self._keep(update.artifact, update.append)
        elif change := frame.status_update:
            self._adopt(change.task_id, change.context_id)
            self.status = change.status
            if change.metadata:
                self._count(None, len(codec.encode(change.metadata)), append=True)
                self.metadata = self.metadata or {}
                self.metadata.update(change.metadata)
            # What a queued task says is why it waits, which is no part of an answer.
            if change.status.message and change.status.state is not TaskState.SUBMITTED:
                self._hear(change.status.message)
        elif task := frame.task:
            self._adopt(task.id, task.context_id)
            self.status, self.metadata = task.status, task.metadata and dict(task.metadata)
            for artifact in task.artifacts:
                self._keep(artifact, append=False)
            if turn := latest_turn(task.history):
                self._said = turn
        elif frame.message and self.acknowledged.is_set():
            self._hear(frame.message)
        elif frame.message:
            self._adopt(frame.message.task_id, frame.message.context_id)
            self.message = frame.message
        self.acknowledged.set()
        return frame

    def _adopt(self, task_id: str, context_id: str) -> None:
        if max(len(task_id), len(context_id)) > MAX_ID_LENGTH:
            raise BadReply(f"An id is longer than {MAX_ID_LENGTH} characters.")
        if not self.acknowledged.is_set():
            self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id

    def _keep(self, artifact: Artifact, append: bool) -> None:
        self._count(artifact.artifact_id, len(codec.encode(artifact)), append)
        self._artifacts.apply(artifact, append=append)

    def _hear(self, message: Message) -> None:
        size = len(codec.encode(message))
        if self._said and supersedes(message, self._said[-1]):
            size -= len(codec.encode(self._said.pop()))
        self._count(None, size, append=True)
        self._said.append(message)

    @property
    def _limit(self) -> int:
        return self.client.transport.max_reply_bytes

    def _count(self, key: str | None, size: int, append: bool) -> None:
        """The limit is on what we hold, so a stream that keeps replacing one artifact never reaches it."""
        earlier = self._sizes.get(key, 0)
        self._sizes[key] = size + earlier if append else size
        self._size += self._sizes[key] - earlier
        if self._size > self._limit:
            raise too_large(self._limit)
