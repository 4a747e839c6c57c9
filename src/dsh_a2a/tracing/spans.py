"""Spans on OpenTelemetry's SDK, named and described as its conventions for generative AI ask."""

import time

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode

from dsh_a2a.cost import Tokens
from dsh_a2a.net.addresses import origin_of
from dsh_a2a.protocol.lifecycle import FAILED, REJECTED
from dsh_a2a.protocol.types import TaskState

from . import Span, TracedRun, is_own, own_traceparent, trace_id

_MAX_NAME_CHARS = 128  # of what a peer or a jail names
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}  # where the conventions' name is not the vendor's

_Attributes = dict[str, str | int | bool]


class TaskTraceIds(RandomIdGenerator):
    """Gives a trace that begins here the id that its task decides."""

    next_trace_id = 0

    def generate_trace_id(self) -> int:
        return self.next_trace_id

    def is_trace_id_random(self) -> bool:
        return False


class RunTracer:
    def __init__(self, tracer: trace.Tracer, ids: TaskTraceIds) -> None:
        self._tracer, self._ids = tracer, ids

    def __call__(self, run: TracedRun) -> Span:
        parent, traceparent = Context(), run.traceparent or own_traceparent(run.task_id)
        if is_own(traceparent):
            self._ids.next_trace_id = int(trace_id(traceparent), 16)
        else:
            caller_trace, caller_span, flags = (int(field, 16) for field in traceparent.split("-")[1:])
            caller = trace.SpanContext(caller_trace, caller_span, is_remote=True, trace_flags=trace.TraceFlags(flags))
            parent = trace.set_span_in_context(trace.NonRecordingSpan(caller), parent)
        attributes: _Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.context_id[:_MAX_NAME_CHARS],
            "a2a.task.id": run.task_id,
            "dsh_a2a.peer": run.peer,
            "dsh_a2a.resumed": run.is_resumed,
        }
        queued = min(run.queued_ms * 1_000_000, time.time_ns())  # by another replica's clock, perhaps
        span = self._tracer.start_span(f"invoke_agent {run.agent}", parent, attributes=attributes, start_time=queued)
        return _RunSpan(self._tracer, span, queued) if span.is_recording() else Span(_traceparent(span))


class _RecordedSpan(Span):
    __slots__ = ("_span", "_tracer")

    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        super().__init__(_traceparent(span))
        self._tracer, self._span = tracer, span

    def model_call(self, provider: str, model: str, url: str) -> Span:
        attributes = {"gen_ai.operation.name": "chat", **_model(provider, model), **_server(url)}
        return self._child(f"chat {model}", attributes, SpanKind.CLIENT)

    def tool_call(self, tool: str, call_id: str) -> Span:
        tool = tool[:_MAX_NAME_CHARS]
        attributes: _Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call_id[:_MAX_NAME_CHARS],
        }
        return self._child(f"execute_tool {tool}", attributes)

    def wait(self, name: str) -> Span:
        return self._child(name, {})

    def remote_call(self, remote: str, url: str) -> Span:
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": remote, **_server(url)}
        return self._child(f"invoke_agent {remote}", attributes | {"gen_ai.provider.name": "a2a"}, SpanKind.CLIENT)

    def set_model(self, provider: str, model: str) -> None:
        self._span.set_attributes(_model(provider, model))

    def set_usage(self, tokens: Tokens) -> None:
        self._span.set_attributes(
            {
                "gen_ai.usage.input_tokens": tokens.input,
                "gen_ai.usage.output_tokens": tokens.output,
                "gen_ai.usage.cache_read.input_tokens": tokens.cached_input,
                "gen_ai.usage.cache_creation.input_tokens": tokens.cache_write,
            }
        )

    def set_task(self, task_id: str, state: TaskState) -> None:
        self._span.set_attributes({"a2a.task.id": task_id[:_MAX_NAME_CHARS], "a2a.task.state": state.value})
        if state in (FAILED, REJECTED):
            self.fail(state.name.lower())

    def fail(self, kind: str) -> None:
        self._span.set_attribute("error.type", kind)
        self._span.set_status(StatusCode.ERROR)

    def end(self) -> None:
        if self._span.is_recording():
            self._span.end()

    def _child(
        self, name: str, attributes: _Attributes, kind: SpanKind = SpanKind.INTERNAL, start_time: int | None = None
    ) -> Span:
        parent = trace.set_span_in_context(self._span, Context())
        span = self._tracer.start_span(name, parent, kind, attributes, start_time=start_time)
        return _RecordedSpan(self._tracer, span)


class _RunSpan(_RecordedSpan):
    __slots__ = ("_queue",)

    def __init__(self, tracer: trace.Tracer, span: trace.Span, queued: int) -> None:
        super().__init__(tracer, span)
        self._queue = self._child("queue", {}, start_time=queued)

    def leave_queue(self) -> None:
        self._queue.end()

    def end(self) -> None:
        self.leave_queue()
        super().end()


def _traceparent(span: trace.Span) -> str:
    context = span.get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def _model(provider: str, model: str) -> _Attributes:
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model}


def _server(url: str) -> _Attributes:
    """A URL's path and query can hold a key."""
    _, host, port = origin_of(url)
    return {"server.address": host, "server.port": port}
