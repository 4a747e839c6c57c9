"""The last state and status message of a run that failed or was stopped."""

import logging

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.executor import Run, TaskFailed, TaskRejected
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, REJECTED
from dsh_a2a.protocol.types import Part, TaskState

log = logging.getLogger(__name__)

Ending = tuple[TaskState, list[Part] | None]

MAX_REASON_LENGTH = 4000


def of_error(run: Run, error: BaseException, config: Config, *, may_reject: bool) -> Ending:
    if isinstance(error, TaskFailed | TaskRejected):
        reason = config.current().redactor(run.settings.redact_key_shapes).clean(str(error))
        is_rejected = isinstance(error, TaskRejected) and may_reject
        return REJECTED if is_rejected else FAILED, [Part(reason[:MAX_REASON_LENGTH])]
    fields = {"task": run.task_id, "context": run.context_id, "agent": run.agent, "peer": run.peer}
    log.error("An executor failed", exc_info=error, extra=fields)
    cause = "could not be loaded" if isinstance(error, ConfigError) else f"failed with {type(error).__name__}"
    return FAILED, [Part(f"The agent's executor {cause}. The server's log has the details.")]


def of_stop(run: Run, cancel_reason: str) -> Ending:
    if run.stopped == "canceled":
        return CANCELED, [Part(cancel_reason)] if cancel_reason else None
    if run.stopped == "deadline":
        limit = run.settings.task_timeout_ms
        reason = f"The task was stopped at its deadline of {limit} ms of running time (taskTimeoutMs)."
        return FAILED, [Part(reason)]
    return FAILED, [Part("The server shut down before the task finished. Send a new message to carry on.")]
