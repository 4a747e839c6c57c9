"""What the bridge plugin sends. All of it comes out of a jail, so every field has a type and a bound."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

MAX_LINE_BYTES = 8 << 20
SESSION_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z"

Short = Annotated[str, Meta(max_length=200)]
Detail = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=1 << 32)]


class Thrown(Struct):
    """A JavaScript error. `kinds` holds its name and those of its causes."""

    kinds: Annotated[list[Short], Meta(max_length=8)]
    message: Detail


class Failure(Struct):
    """Why a model call or a turn failed. The message can hold paths and a provider's words."""

    code: Short
    message: Detail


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


class Usage(RunEvent):
    input: Count
    output: Count


class Retry(RunEvent):
    failure: Failure


class Child(RunEvent):
    session: Annotated[str, Meta(pattern=SESSION_PATTERN)]


class Presented(RunEvent):
    paths: list[Detail]


class Request(RunEvent):
    """It is answered with `text` and `error`."""

    id: int
    tool: Short
    arguments: str  # JSON, unless it was clipped
    clipped: bool
    subagent: bool


class Permit(Request):
    """May DSH run this tool?"""


class ToolCall(Request):
    """Run a tool that the host serves."""


class Withdrawn(RunEvent):
    id: int


class End(RunEvent):
    questions: list[dict[str, Any]]
    history_size: Count = field(default=0, name="historySize")  # the messages that the session has on disk
    reason: Short = ""  # how the last turn ended
    failure: Failure | None = None
    error: Thrown | None = None


Event = Text | Restart | Usage | Retry | Child | Presented | Permit | ToolCall | Withdrawn | End
Line = Ready | Reply | Event


class Skill(Struct):
    name: Short
    description: str
