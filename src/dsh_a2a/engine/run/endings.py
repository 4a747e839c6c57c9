"""The last state and status message of a run that failed or was stopped."""

import logging
import traceback

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.executor import Run, TaskFailed, TaskRejected
from dsh_a2a.i18n import Phrase, cleaned, phrase_of
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, REJECTED
from dsh_a2a.protocol.types import Part, TaskState

log = logging.getLogger(__name__)

Ending = tuple[TaskState, list[Part] | None]

MAX_REASON_LENGTH = 4000
MAX_TRACEBACK_LENGTH = 16_000

WITHDRAWN = Phrase("cause.withdrawn", "The agent was withdrawn, or stopped trusting you, before this task could run.")
OTHER_EXECUTOR = Phrase(
    "cause.otherExecutor",
    "The task was interrupted, and its agent now has another executor. Send a new message to carry on.",
)
NOT_A_GENERATOR = Phrase(
    "cause.notGenerator", "The executor is not an async generator: write it with `async def` and `yield`."
)
_NOT_LOADED = Phrase("cause.notLoaded", "The agent's executor could not be loaded. The server's log has the details.")
_SHUT_DOWN = Phrase("cause.shutDown", "The server shut down before the task finished. Send a new message to carry on.")


def of_error(run: Run, error: BaseException, config: Config, *, may_reject: bool) -> Ending:
    if isinstance(error, TaskFailed | TaskRejected):
        reason = cleaned(phrase_of(error), config.current().redactor(run.settings.redact_key_shapes).clean)
        is_rejected = isinstance(error, TaskRejected) and may_reject
        return REJECTED if is_rejected else FAILED, [Part(_at_most(reason, MAX_REASON_LENGTH))]
    fields = {"task": run.task_id, "context": run.context_id, "agent": run.agent, "peer": run.peer}
    log.error("An executor failed", exc_info=error, extra=fields)
    if isinstance(error, ConfigError):
        return FAILED, [Part(_NOT_LOADED)]
    reason = Phrase(
        "cause.raised",
        "The agent's executor failed with {kind}. The server's log has the details.",
        kind=type(error).__name__,
    )
    return FAILED, [Part(reason)]


def detail_of(run: Run, error: BaseException, config: Config) -> dict[str, str]:
    """What only the operator is told of an exception."""
    clean = config.current().redactor(run.settings.redact_key_shapes).clean
    message, whole = (
        "".join(lines).strip() for lines in (traceback.format_exception_only(error), traceback.format_exception(error))
    )
    return {
        "message": _at_most(clean(message), MAX_REASON_LENGTH),
        "traceback": _at_most(clean(whole), MAX_TRACEBACK_LENGTH),
    }


def _at_most(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def of_stop(run: Run, cancel_reason: str) -> Ending:
    if run.stopped == "canceled":
        return CANCELED, [Part(cancel_reason)] if cancel_reason else None
    if run.stopped == "deadline":
        limit = run.settings.task_timeout_ms
        reason = Phrase(
            "cause.deadline",
            "The task was stopped at its deadline of {limit} ms of running time (taskTimeoutMs).",
            limit=limit,
        )
        return FAILED, [Part(reason)]
    return FAILED, [Part(_SHUT_DOWN)]
