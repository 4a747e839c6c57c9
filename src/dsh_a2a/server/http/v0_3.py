"""Serves a call of A2A 0.3: it is translated, handed to the same engine, and answered in its caller's dialect.

The frameworks that speak 0.3 each look for the answer in another place, and no one reply suits them all. So a request's
shape decides the `Style` of its reply. A style changes where the text stands, never what it says.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

from aiohttp import hdrs, web
from msgspec.structs import asdict

from dsh_a2a import fairness
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.operations import Result
from dsh_a2a.engine.sending import PendingReply, SendByContext
from dsh_a2a.engine.subscribers import ENDS_A_SEND, Stream
from dsh_a2a.executor import RESULT
from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError, Fault, invalid
from dsh_a2a.protocol.frames import merged, read_frames
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED, SUBMITTED, WORKING
from dsh_a2a.protocol.operations import Operation
from dsh_a2a.protocol.types import (
    Artifact,
    ListPushConfigsRequest,
    Message,
    Part,
    PushConfigRequest,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskPushNotificationConfig,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    text_of,
)
from dsh_a2a.store.webhooks import Webhook

from .exchange import Exchange

_EXTENSIONS = "X-A2A-Extensions"
_BREAK = "\n\n"  # a client that adds up cannot take text back, so what follows is set apart from it


class Style(Enum):
    PLAIN = auto()  # the frames of 1.0
    # CrewAI and Strands, on the official SDK, take the answer from the status that ends a stream.
    ANSWER_IN_STATUS = auto()
    # LiteLLM adds up every text in a stream, so nothing may be repeated and no progress shown.
    TEXT_ONCE = auto()
    # Agno adds up too. It stops at the first Task, and takes the answer from that Task's history.
    ANSWER_IN_HISTORY = auto()


def is_served(exchange: Exchange, caller_version: str) -> bool:
    """Whether this request may be one of 0.3. With no version it is, by A2A §3.6.2."""
    return v0_3.VERSION in exchange.snapshot.settings.protocol_versions and (
        not caller_version or caller_version.strip().split(".")[:2] == ["0", "3"]
    )


def rest_dialect(request: web.BaseRequest, path: str) -> v0_3.Dialect:
    """Neither sign alone means the Python SDK: other SDKs take the same URL, and many programs call through httpx."""
    is_httpx = request.headers.get(hdrs.USER_AGENT, "").startswith("python-httpx/")
    return v0_3.PYTHON_HTTP_JSON if is_httpx and path.startswith(v0_3.PYTHON_SDK_PATH) else v0_3.HTTP_JSON


def recognise(envelope: v0_3.Json) -> tuple[v0_3.Dialect, Style]:
    """How to answer a JSON-RPC request that has one of 0.3's method names."""
    params = envelope.get("params")
    if not (isinstance(params, dict) and isinstance(message := params.get("message"), dict)):
        is_fasta2a = envelope["method"] == "tasks/get" and envelope.get("id", "") is None
        return (v0_3.FASTA2A, Style.PLAIN) if is_fasta2a else (v0_3.JSON_RPC, Style.ANSWER_IN_STATUS)
    if "kind" not in message:
        parts = message.get("parts")
        if isinstance(parts, list) and not any(
            isinstance(p, dict) and {"kind", "type", "file"} & set(p) for p in parts
        ):
            return v0_3.FASTA2A, Style.PLAIN
        if "configuration" not in params and envelope.get("id") == message.get("messageId"):
            return v0_3.JSON_RPC, Style.ANSWER_IN_HISTORY
    return v0_3.JSON_RPC, Style.ANSWER_IN_STATUS if "configuration" in params else Style.TEXT_ONCE


class Call:
    __slots__ = ("_dialect", "_operation", "style")

    def __init__(self, operation: Operation, dialect: v0_3.Dialect, style: Style) -> None:
        self._operation = operation
        self._dialect = dialect
        self.style = style

    async def start(self, exchange: Exchange, caller: Caller, params: Any, ids: dict[str, str]) -> Result:
        """The engine's result. `ids` are those in the path."""
        request = await fairness.compute(exchange.body_size, self._read, params, ids)
        caller.version = ""  # from here on the request is one of 1.0
        if extensions := exchange.request.headers.get(_EXTENSIONS):
            caller.extensions += f",{extensions}"
            if active := caller.active_extensions():
                exchange.headers[_EXTENSIONS] = ", ".join(active)
        call, name = exchange.engine.operations.call, self._operation.name
        if isinstance(request, SendMessageRequest):
            return await self._send(exchange, caller, request)
        if isinstance(request, TaskPushNotificationConfig):
            request = _as_webhook(request)
        elif isinstance(request, PushConfigRequest) and not request.id:
            if name.startswith("Delete"):
                raise invalid("pushNotificationConfigId", "is required")
            return await _first_webhook(exchange, caller, request.task_id)
        try:
            return await call(name, caller, request)
        except A2AError as error:
            if name == "GetExtendedAgentCard" and error.fault is Fault.UNSUPPORTED_OPERATION:
                error.fault = Fault.EXTENDED_AGENT_CARD_NOT_CONFIGURED
            raise

    async def reply(
        self,
        exchange: Exchange,
        result: Result,
        before: bytes,
        after: bytes,
        describe: Callable[[A2AError], bytes],
    ) -> web.StreamResponse:
        if isinstance(result, PendingReply):
            result = await result.wait()
        if not isinstance(result, bytes):
            return await exchange.stream(_Frames(result, self._dialect, self.style), before, after, describe)
        return await exchange.reply(await fairness.compute(len(result), self._write, result), before, after)

    def _read(self, params: Any, ids: dict[str, str]) -> Any:
        fields = self._dialect.read_request(self._operation.name, params)
        return codec.convert(fields | ids if ids and isinstance(fields, dict) else fields, self._operation.request)

    def _write(self, result: bytes) -> bytes:
        codec.check_translatable(result)
        name, value = self._operation.name, codec.load(result, v0_3.Json)
        if name == "SendMessage" and self._needs_arranging(value.get("task")):
            value = _plain(self._arranged(codec.load(result, StreamResponse)))
        written = v0_3.write_card(value) if name == "GetExtendedAgentCard" else self._dialect.write_result(name, value)
        return codec.encode(written)

    def _needs_arranging(self, task: v0_3.Json | None) -> bool:
        """Most replies are right as they are, and are spared a second decoding."""
        if self.style is Style.ANSWER_IN_HISTORY:
            return True
        if task is None or self.style is Style.PLAIN:
            return False
        return "message" in task["status"] or len(task.get("artifacts", ())) > 1

    def _arranged(self, reply: StreamResponse) -> StreamResponse:
        """LiteLLM reads only the status's message or, if there is none, only the first artifact."""
        if self.style is Style.ANSWER_IN_HISTORY:
            return StreamResponse(_with_answer_in_history(reply))
        if task := reply.task:
            task.artifacts.sort(key=lambda artifact: artifact.artifact_id != RESULT)
            if task.status.state is COMPLETED and task.status.message:
                _put_result_in_status(task.status, task.id, task.context_id, _result_text(task))
        return reply

    async def _send(self, exchange: Exchange, caller: Caller, request: SendMessageRequest) -> Result:
        message, configuration = request.message, request.configuration
        if configuration and configuration.task_push_notification_config:
            configuration.task_push_notification_config = _as_webhook(configuration.task_push_notification_config)
        if self.style is Style.ANSWER_IN_HISTORY:
            request = SendByContext(**asdict(request))
        try:
            return await exchange.engine.operations.call(self._operation.name, caller, request)
        except A2AError as error:
            # To carry on a conversation, CrewAI names a finished task both as a reference and as the message's own.
            is_reference = message.context_id and message.task_id in message.reference_task_ids
            if not (is_reference and error.fault is Fault.UNSUPPORTED_OPERATION):
                raise
        message.task_id = ""
        return await exchange.engine.operations.call(self._operation.name, caller, request)


def _as_webhook(config: TaskPushNotificationConfig) -> Webhook:
    return Webhook(**asdict(config), protocol_version=v0_3.VERSION)


async def _first_webhook(exchange: Exchange, caller: Caller, task_id: str) -> bytes:
    """In 0.3 a get need not say which."""
    request = ListPushConfigsRequest(task_id, page_size=1)
    page = await exchange.engine.operations.call("ListTaskPushNotificationConfigs", caller, request)
    assert isinstance(page, bytes)
    if configs := codec.load(page, v0_3.Json)["configs"]:
        return codec.encode(configs[0])
    raise A2AError(Fault.TASK_NOT_FOUND, "The task has no push configuration.")


def _plain(frame: StreamResponse) -> v0_3.Json:
    return codec.load(codec.encode(frame), v0_3.Json)


def _result_text(task: Task) -> str:
    return "".join(text_of(artifact.parts) for artifact in task.artifacts if artifact.artifact_id == RESULT)


def _answer(task_id: str, context_id: str, text: str) -> Message:
    return Message(f"{task_id}-{RESULT}", Role.AGENT, [Part(text)], context_id, task_id)


def _put_result_in_status(status: TaskStatus, task_id: str, context_id: str, result: str) -> None:
    """A notice that the status has, such as that the answer was cut short, follows the result."""
    if result:
        parts = status.message.parts if status.message else []
        status.message = _answer(task_id, context_id, _BREAK.join(filter(None, [result, text_of(parts, "\n")])))
        status.message.parts += [part for part in parts if part.text is None]


def _with_answer_in_history(reply: StreamResponse) -> Task:
    """Agno reads no state, so where there is no answer its user must be told why in the answer's place."""
    if message := reply.message:
        return Task(message.task_id, TaskStatus(COMPLETED), message.context_id, history=[message])
    assert reply.task
    task, state = reply.task, reply.task.status.state
    if state is COMPLETED:
        _put_result_in_status(task.status, task.id, task.context_id, _result_text(task))
    said = text_of(task.status.message.parts, "\n") if task.status.message else ""
    if state is COMPLETED:
        said = said or "\n".join(filter(None, [text_of(each.parts) for each in task.artifacts]))
    elif state is not INPUT_REQUIRED:
        said = f"There is no answer: the task's state is {state.name}. {said}".strip()
    task.history = [each for each in task.history if each.role is Role.USER] + [_answer(task.id, task.context_id, said)]
    return task


class _Frames:
    """A stream of the engine's, in a dialect and a style. It ends with the frame that is marked `final`."""

    __slots__ = ("_adds_up", "_dialect", "_has_shown_text", "_is_over", "_result", "_state", "_stream", "_style")

    def __init__(self, stream: Stream, dialect: v0_3.Dialect, style: Style) -> None:
        stream.rewrite = None  # the style says where the answer stands, and a second rule would repeat it
        self._stream = stream
        self._dialect = dialect
        self._style = style
        self._adds_up = style in (Style.TEXT_ONCE, Style.ANSWER_IN_HISTORY)
        self._result: list[str] = []  # the text of the result so far
        self._has_shown_text = False
        self._state = TaskState.UNSPECIFIED
        self._is_over = False

    async def next(self) -> bytes | None:
        while not self._is_over:
            if not (lines := await self._stream.next()):
                return lines
            if written := await fairness.compute(len(lines), self._write, lines):
                return written
        return None

    def close(self) -> None:
        self._stream.close()

    def _write(self, lines: bytes) -> bytes:
        codec.check_translatable(lines.partition(b"\n")[0])  # only a first frame holds a history
        frames, written = read_frames(lines), []
        for frame in merged(frames) if self._adds_up else frames:
            for styled in self._styled(frame):
                written.append(codec.encode(self._dialect.write_frame(_plain(styled), final=self._is_over)))
            if self._is_over:
                break
        return b"\n".join(written)

    def _styled(self, frame: StreamResponse) -> Iterator[StreamResponse]:
        if frame.task:
            yield from self._opening(frame.task)
        elif frame.status_update:
            yield from self._status(frame.status_update)
        elif frame.artifact_update and frame.artifact_update.artifact.artifact_id == RESULT:
            yield from self._text(frame.artifact_update)
        else:
            yield frame

    def _opening(self, task: Task) -> Iterator[StreamResponse]:
        self._result = [_result_text(task)]
        update = TaskStatusUpdateEvent(task.id, task.status, task.context_id, task.metadata)
        if self._style is Style.ANSWER_IN_HISTORY:
            yield from self._status(update)
            return
        if self._adds_up:
            task.status = TaskStatus(task.status.state, None, task.status.timestamp)
        self._state = task.status.state
        yield StreamResponse(task)
        # A repeated message finds its task settled. A subscription to a task that waits for input stays open.
        if self._stream.is_of_a_send and self._state in ENDS_A_SEND:
            yield from self._status(update)

    def _status(self, update: TaskStatusUpdateEvent) -> Iterator[StreamResponse]:
        status, earlier = update.status, self._state
        self._state, self._is_over = status.state, status.state in ENDS_A_SEND
        if self._adds_up and status.state in (SUBMITTED, WORKING):
            if status.state is earlier:
                return
            status.message = None
        elif self._is_over and self._style is Style.ANSWER_IN_HISTORY:
            artifacts = [Artifact(RESULT, [Part("".join(self._result))], RESULT)]
            task = Task(update.task_id, status, update.context_id, artifacts, metadata=update.metadata)
            yield StreamResponse(_with_answer_in_history(StreamResponse(task)))
            return
        elif status.state is COMPLETED and self._style is Style.ANSWER_IN_STATUS:
            _put_result_in_status(status, update.task_id, update.context_id, "".join(self._result))
        elif status.message and self._adds_up and self._has_shown_text and (first := status.message.parts[0]).text:
            first.text = _BREAK + first.text
        yield StreamResponse(status_update=update)

    def _text(self, update: TaskArtifactUpdateEvent) -> Iterator[StreamResponse]:
        artifact = update.artifact
        text = text_of(artifact.parts)
        if not update.append:
            earlier, self._result = "".join(self._result), []
            if self._adds_up and earlier and text.startswith(earlier) and all(p.is_plain_text for p in artifact.parts):
                update.append, artifact.parts = True, [Part(text[len(earlier) :])]
            elif self._adds_up and text and self._has_shown_text:
                gap = Artifact(RESULT, [Part(_BREAK)])  # a client that obeys `append` replaces it at once
                yield StreamResponse(artifact_update=TaskArtifactUpdateEvent(update.task_id, gap, update.context_id))
        self._result.append(text)
        self._has_shown_text |= bool(text)
        yield StreamResponse(artifact_update=update)
