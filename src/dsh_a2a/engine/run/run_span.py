"""The span of one run of a task, which begins when the task was queued for it."""

from dsh_a2a import tracing
from dsh_a2a.config.reload import Config
from dsh_a2a.executor import Run
from dsh_a2a.protocol.time_and_ids import now_ms, parse_timestamp
from dsh_a2a.store.records import Change, ClaimedTask


def begin(run: Run, claimed_task: ClaimedTask, config: Config) -> tracing.Span:
    """`end` must follow. With tracing off, the span still holds the caller's trace for the log."""
    parameters = claimed_task.parameters
    if tracing.tracer:
        context_id, is_resumed = config.latest.redactor(True).clean(run.context_id), parameters.checkpoint is not None
        queued = _queued_ms(claimed_task)
        span = tracing.tracer(
            tracing.TracedRun(run.agent, run.peer, run.task_id, context_id, parameters.traceparent, queued, is_resumed)
        )
        run.traceparent = span.traceparent
    else:
        span = tracing.Span(run.traceparent) if parameters.traceparent else tracing.NO_SPAN
    tracing.running[run.task_id] = span
    tracing.current.set(span)
    return span


def watch(change: Change) -> None:
    if change.state:
        tracing.of_task(change.task_id).set_task(change.task_id, change.state)


def end(span: tracing.Span, task_id: str) -> None:
    span.end()
    tracing.running.pop(task_id, None)
    tracing.current.set(tracing.NO_SPAN)


def _queued_ms(claimed_task: ClaimedTask) -> int:
    if checkpoint := claimed_task.parameters.checkpoint:
        return checkpoint.alive or now_ms()
    if not claimed_task.history:
        return claimed_task.record.created
    answered = claimed_task.record.load_head().status.timestamp
    return parse_timestamp(answered) if answered else now_ms()
