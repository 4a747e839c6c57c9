"""Tasks as they are stored. Their JSON is spliced into replies, not decoded and encoded again."""

from collections.abc import Sequence
from typing import Any, overload

from msgspec import Struct

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Artifact, Message, Role, Task, TaskState

from .accounts import AccountId


class DecidedCall(Struct, array_like=True):
    call: str  # a digest of the tool and its arguments
    allow: bool


class Checkpoint(Struct, omit_defaults=True):
    """What a run needs to carry on in another process. It lasts from the run's start to its end."""

    executor: str = ""
    alive: int = 0  # when this was last stored
    is_working: bool = False  # if a claim finds this set, the run has crashed
    crashes: int = 0  # since it last made progress
    cause: Any = ""  # of the last crash, if the server saw it, as `i18n.to_data` gives it
    files: int = 0  # how many it has delivered
    decided: list[DecidedCall] = []
    facts: dict[str, Any] = {}  # the task's metadata is stored only with a status, so it may lack these
    state: Any = None  # the executor's own


class RunParameters(Struct, omit_defaults=True):
    """What a task's next run needs to know about the request, and about the runs before it."""

    base_url: str = ""  # the agent's endpoint as the caller reaches it
    skill: str = ""
    ref: str = ""
    hops: int = 0
    traceparent: str = ""
    tracestate: str = ""
    extensions: list[str] = []
    ran_ms: int = 0
    replied: bool = False  # the executor answered with a bare message
    checkpoint: Checkpoint | None = None  # only while a run that can be resumed is under way


class _Sender(Struct):
    role: Role = Role.UNSPECIFIED


class StoredMessages(Sequence[Message]):
    """Each is decoded when it is asked for, since a history of data would take thirty times its size."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines

    def __len__(self) -> int:
        return len(self.lines)

    @overload
    def __getitem__(self, at: int) -> Message: ...
    @overload
    def __getitem__(self, at: slice) -> list[Message]: ...
    def __getitem__(self, at: int | slice) -> Message | list[Message]:
        if isinstance(at, slice):
            return [codec.load(line, Message) for line in self.lines[at]]
        return codec.load(self.lines[at], Message)


NO_MESSAGES = StoredMessages([])


def role_of(line: bytes) -> Role:
    return codec.load(line, _Sender).role


class Record(Struct):
    n: int
    id: str
    account: int
    context_id: str
    state: TaskState
    created: int
    seq: int  # the last event that this record includes
    parameters: bytes
    head: bytes
    messages: bytes
    artifacts: bytes | None

    def json(self, history_length: int | None = None, *, with_artifacts: bool = True) -> bytes:
        return splice(self.head, self.messages, self.artifacts if with_artifacts else None, history_length)

    def size(self) -> int:
        return len(self.parameters) + len(self.head) + len(self.messages) + len(self.artifacts or b"")

    def load_head(self) -> Task:
        return codec.load(self.head, Task)

    def load_parameters(self) -> RunParameters:
        return codec.load(self.parameters, RunParameters)

    def load_artifacts(self) -> list[Artifact]:
        return codec.load(self.artifacts, list[Artifact]) if self.artifacts else []


def splice(head: bytes, messages: bytes, artifacts: bytes | None, history_length: int | None) -> bytes:
    pieces = [head[:-1]]
    if artifacts:
        pieces += (b',"artifacts":', artifacts)
    if history_length is None:
        pieces += (b',"history":[', messages.replace(b"\n", b","), b"]")
    elif history_length:
        pieces += (b',"history":[', b",".join(messages.split(b"\n")[-history_length:]), b"]")
    pieces.append(b"}")
    return b"".join(pieces)


class Change(Struct):
    """One committed event of a task, as this replica's subscribers and watchers learn of it."""

    account_id: AccountId
    task_id: str
    context_id: str
    created: int
    seq: int
    state: TaskState | None  # None: chunks only
    frames: bytes | None  # None: nobody needed them, so they were never made
    record: Record | None = None  # the whole task, where the writer had it at hand


class Approval(Struct):
    id: str
    tool: str
    arguments: Any
    asked: int = 0


class ClaimedTask(Struct):
    """The right to run a task once, or to carry on with its interrupted run."""

    record: Record
    parameters: RunParameters
    message: Message | bytes  # a large one is decoded only when its run starts, outside any transaction
    history: StoredMessages
    memory: dict[str, Any]
    epoch: int
    steps: StoredMessages = NO_MESSAGES  # what the interrupted run added to the history
    approval: Approval | None = None  # what it waited for


class ApprovalDecision(Struct):
    approval_id: str
    allow: bool
