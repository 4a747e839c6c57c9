"""What the bridge plugin sends. All of it comes out of a jail, so every field has a type and a bound."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

MAX_LINE_BYTES = 8 << 20
SESSION_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z"

Short = Annotated[str, Meta(max_length=200)]
Detail = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=1 << 32)]


class Thrown(Struct):
    """A JavaScript error. `kinds` holds its name and code, and those of its causes."""

    kinds: Annotated[list[Short], Meta(max_length=16)]
    message: Detail


class Failure(Struct):
    """Why a model call or a turn failed. The message can hold paths and a provider's words."""

    code: Short
    message: Detail
    status: Count = 0  # the HTTP status, where DSH reports one


class Ready(Struct, tag=True):
    pass


class Reply(Struct, tag=True):
    id: int
    result: Any = None
    error: Thrown | None = None


class RunEvent(Struct, tag=True):
    run: int


class Text(RunEvent):
    text: Annotated[str, Meta(max_length=1 << 15)]


class Restart(RunEvent):
    pass


class EndStep(RunEvent):
    """The text so far is a whole message, and not the last."""


class Retry(RunEvent):
    failure: Failure


class Child(RunEvent):
    session: Annotated[str, Meta(pattern=SESSION_PATTERN)]


class Presented(RunEvent):
    paths: list[Detail]


class Request(RunEvent):
    """It is answered with `text` and `error`."""

    id: int


class Earlier(Struct):
    task: Annotated[str, Meta(pattern=r"\A[\w-]{0,64}\Z")]  # empty for requests that name no task
    latest: bool  # no other request follows it


class Unsettled(Request):
    """How did these requests end? The answer is a JSON object, with a note for each task that has ended."""

    requests: Annotated[list[Earlier], Meta(max_length=10_000)]


class CallFailed(Request):
    """A model call has failed. The answer is a `refused_content.Action`."""

    failure: Failure
    final: bool  # DSH has no remedy left
    summary: Failure | None = None  # of the call by which DSH tried to make room


class Resuming(Request):
    """A session takes up its interrupted work. The answer is a JSON object, with the words for its model."""

    jobs: Annotated[list[Short], Meta(max_length=20)]  # the background jobs that were lost
    subagents: Annotated[list[Short], Meta(max_length=20)]  # those that cannot be woken
    forgets: bool  # its log no longer has the last call that it was permitted


class ToolRequest(Request):
    """An error with no text defers the call, which is made when the run is resumed."""

    call: Short  # its key, which is the same then
    tool: Short
    arguments: str  # JSON, unless it was clipped
    clipped: Count  # the characters that are missing from its middle
    subagent: Short  # its session. Empty for the one that answers the caller.


class Permit(ToolRequest):
    """May DSH run this tool?"""


class ToolCall(ToolRequest):
    """Run a tool that the host serves."""


class CallEnded(RunEvent):
    call: Short


class CallResult(RunEvent):
    """What the model is given for a call that the host was asked about."""

    call: Short
    output: Annotated[str, Meta(max_length=1 << 16)]
    clipped: Count
    failed: bool
    exit_code: Annotated[int, Meta(ge=-(1 << 32), le=1 << 32)] | None = field(default=None, name="exitCode")
    signal: Short | None = None
    background: bool = False  # the command goes on as a job


class CallRejected(RunEvent):
    """DSH refused a call without asking the host, as it does one of a tool that does not exist."""

    tool: Short
    arguments: str
    clipped: Count
    subagent: Short
    reason: Detail


class SubagentSaid(RunEvent):
    """A whole message of a session that the caller does not hear."""

    subagent: Short
    text: Annotated[str, Meta(max_length=1 << 16)]
    clipped: Count


class SubagentFailed(RunEvent):
    subagent: Short
    failure: Failure


class Withdrawn(RunEvent):
    id: int


class End(RunEvent):
    questions: list[dict[str, Any]]
    history_size: Count = field(default=0, name="historySize")  # the messages that the session has on disk
    paused: bool = False
    reason: Short = ""  # how the last turn ended
    failure: Failure | None = None
    error: Thrown | None = None


Asked = Unsettled | CallFailed | Resuming | Permit | ToolCall
CallReport = CallEnded | CallResult | CallRejected
SubagentReport = Child | SubagentSaid | SubagentFailed
Event = Text | Restart | EndStep | Retry | SubagentReport | Presented | Asked | CallReport | Withdrawn | End
Line = Ready | Reply | Event


class Item(Struct):
    """A message that the model sees, and that can be withheld from it."""

    key: Short
    role: Literal["user", "assistant", "tool"]
    size: Count
    step: Short = ""  # for a tool's result, the key of the message that called the tool
    request: bool = False  # the run's own message, or a skill that it loads


class Skill(Struct):
    name: Short
    description: str
