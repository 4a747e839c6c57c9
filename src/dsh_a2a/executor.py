"""The executor interface: an async generator that is given a `Run` and yields `Update`s.

    async def shout(run: Run) -> AsyncIterator[Update]:
        yield run.text.upper()

Returning completes the task. Raising `TaskFailed` or `TaskRejected` ends it with that reason; any other exception
fails it, and only the operator sees why. To stop a run the engine cancels or closes the generator, and stores the
final state only after its `finally` blocks have finished.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, BinaryIO, Literal, Protocol

from msgspec import UNSET, Struct

from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.protocol.types import Artifact, Message, Part, TaskStatus, text_of

RESULT = "result"  # the id and name of the artifact that text goes into


class Restart(Struct):
    """Discards the text so far: the next text replaces the `result` artifact."""


class EndStep(Struct):
    """Moves the text so far out of the `result` artifact and into the task's history, as a message of the agent's."""


class Output(Struct):
    """An artifact of your own, or with `append` more parts for it."""

    artifact: Artifact
    append: bool = False
    last_chunk: bool = False


class File(Struct):
    """A file to deliver. The engine copies `content` before it asks for the next update; you close it."""

    name: str
    content: BinaryIO
    media_type: str = ""  # empty: guessed from the name
    metadata: dict[str, Any] | None = None  # of its artifact


class Progress(Struct):
    """A status message for the caller. The task stays WORKING."""

    text: str


class Facts(Struct):
    """Values to merge into `Task.metadata.dsh`."""

    values: dict[str, Any]


class Note(Struct):
    """An entry in the task's timeline, which only the operator sees."""

    kind: str
    detail: dict[str, Any]


class ToolNote(Note):
    """A note whose text `arguments` or `output` is shortened to fit. It does not count as the task's output."""

    omitted: int = 0  # characters that are already missing from the middle of that text


class Question(Struct):
    """Ends the run in INPUT_REQUIRED. The answer starts a new run, with the question in `Run.history`."""

    text: str
    data: Any = UNSET


class Done(Struct):
    """Completes the task with a status message."""

    text: str


class Reply(Struct):
    """Completes the task with a message, which a blocking caller gets bare, with no task around it."""

    parts: list[Part]


# A string is the next piece of the `result` artifact.
Update = str | Restart | EndStep | Output | File | Progress | Facts | Note | Question | Done | Reply


class TaskFailed(Exception):
    """Ends the task FAILED. The caller sees the message."""


class TaskRejected(Exception):
    """Ends the task REJECTED. The caller sees the message."""


class Host(Protocol):
    """What a run may ask of the engine. Each can be called from other asyncio tasks while the run lasts."""

    async def remember(self, key: str, value: Any) -> None:
        """Sets `Run.memory[key]` to a JSON value, or removes it for None, and waits until that is committed."""

    async def approve(self, tool: str, arguments: Any) -> bool:
        """Holds the task in AUTH_REQUIRED until the operator decides. No answer in time means no."""

    async def disk_refusal(self) -> str:
        """Why the peer may use no tool now, having kept on writing past its disk quota. Empty if it may."""

    def workspace_room(self, size: int) -> AbstractAsyncContextManager[str]:
        """Holds room in the peer's DSH workspace for what the block writes. It gives why there is none, or ""."""

    async def status_of(self, task_id: str) -> TaskStatus | None:
        """The stored status of a task of the run's context, or None if the context has no such task."""


class Interrupted(Exception):
    """From a run that has a `Resumption`: the task stays as it is, and is resumed. `crash` is empty after a pause."""

    def __init__(self, crash: str = "") -> None:
        super().__init__(crash)
        self.crash = crash


class Resumption(Protocol):
    """What a run gets whose kind of executor can carry it on in another process. Functions get none."""

    is_resumed: bool
    steps: int  # how many `EndStep`s of the run were stored before it was resumed
    state: Any  # the executor's own, as JSON. It is stored with each status, and every few seconds.
    is_interrupted: bool  # set this before cancelling `Host.approve`, and the approval goes on waiting

    @property
    def facts(self) -> dict[str, Any]:
        """The task's, with those of its earlier runs."""

    def pause_by(self, requested: asyncio.Event) -> None:
        """The engine sets this event when the run should pause, and raise `Interrupted`."""

    def note_model_call(self, is_under_way: bool) -> None:
        """While the run only waits for its model, the engine may put a pause off."""

    def progressed(self) -> None:
        """The run's crashes so far no longer count against it."""

    def save_facts(self, values: dict[str, Any]) -> None:
        """Like yielding `Facts`, which a run that is being stopped cannot do. They also outlast a crash."""

    async def save(self) -> None:
        """Waits until `state` is committed."""


Stop = Literal["canceled", "deadline", "shutdown"]


class Run(Struct, kw_only=True):
    """One message of one task, to be worked on."""

    agent: str
    peer: str
    task_id: str
    context_id: str
    message: Message
    settings: AgentSettings  # as they were when the run began
    host: Host
    history: Sequence[Message] = ()  # the task's earlier messages, steps and questions, oldest first
    memory: dict[str, Any] = {}  # what runs in this context have remembered
    skill: str = ""  # empty unless the caller chose one
    ref: str = ""  # the caller's `metadata.ref`
    hops: int = 0  # how many agents have passed this work on
    traceparent: str = ""  # W3C trace context for calls made on the task's behalf
    tracestate: str = ""
    extensions: list[str] = []  # the declared extensions that the caller asked for
    resumption: Resumption | None = None
    stopped: Stop | None = None  # set before the engine stops the run

    @property
    def text(self) -> str:
        return text_of(self.message.parts, "\n")

    @property
    def anonymous(self) -> bool:
        return self.peer == ANONYMOUS


Executor = Callable[[Run], AsyncIterator[Update]]
