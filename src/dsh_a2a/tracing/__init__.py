"""The spans of the tasks that are running, and the trace that each task belongs to.

While tracing is off, every span is a plain `Span`, which does nothing. `export.py` turns it on, and only then is
OpenTelemetry imported. A span takes names, ids and counts, and never what a peer, a model or a tool said.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, NamedTuple

from dsh_a2a.cost import Tokens
from dsh_a2a.protocol.types import TaskState


class TracedRun(NamedTuple):
    agent: str
    peer: str
    task_id: str
    context_id: str  # with no secret in it
    traceparent: str  # the caller's, if it sent one
    queued_ms: int  # since when the task has waited for this run
    is_resumed: bool


class Span:
    """A method that is named for a step begins that step's span, as a child of this one."""

    __slots__ = ("traceparent",)

    def __init__(self, traceparent: str = "") -> None:
        self.traceparent = traceparent  # for calls that are made under it; empty if there is no trace

    def model_call(self, provider: str, model: str, url: str) -> "Span":
        return self

    def tool_call(self, tool: str, call_id: str) -> "Span":
        return self

    def wait(self, name: Literal["prepare", "approval"]) -> "Span":
        return self

    def remote_call(self, remote: str, url: str) -> "Span":
        return self

    def leave_queue(self) -> None:
        """The run's executor starts."""

    def set_model(self, provider: str, model: str) -> None:
        pass

    def set_usage(self, tokens: Tokens) -> None:
        pass

    def set_task(self, task_id: str, state: TaskState) -> None:
        """The A2A task of a run or of a remote call. One that is FAILED or REJECTED fails the span."""

    def fail(self, kind: str) -> None:
        """`kind` is a fixed word, a status code or a class's name."""

    def end(self) -> None:
        """Only the first call counts."""

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, Exception):
            self.fail(kind.__name__)
        self.end()


NO_SPAN = Span()
tracer: Callable[[TracedRun], Span] | None = None  # while tracing is on
current: ContextVar[Span] = ContextVar("span", default=NO_SPAN)  # of the run, or of the call that the host makes for it
running: dict[str, Span] = {}  # by task


def of_task(task_id: str) -> Span:
    return running.get(task_id, NO_SPAN)


def log_fields(span: Span | None = None) -> dict[str, str]:
    """For a line of the log that is about this span, or else the current one."""
    traceparent = (span or current.get()).traceparent
    return {"traceId": trace_id(traceparent)} if traceparent else {}


def own_traceparent(task_id: str) -> str:
    """For a task whose caller began no trace. It follows from the id, so all of the task's runs have the same."""
    digits = task_id.replace("-", "")
    # A sampler goes by the second half of a trace id, which must not start with the fixed digit of a UUID.
    return f"00-{digits[:16]}{digits[20:]}{digits[16:20]}-{digits[16:]}-00"


def is_own(traceparent: str) -> bool:
    """Whether some server made it with `own_traceparent`. It then names no span, and no sampler has decided on it."""
    return traceparent == own_traceparent(traceparent[3:19] + traceparent[36:52])


def traceparent_of(task_id: str, callers: str) -> str:
    """Empty if the task is in no trace that anyone could look up."""
    return callers or (own_traceparent(task_id) if tracer else "")


def trace_id(traceparent: str) -> str:
    return traceparent[3:35]
