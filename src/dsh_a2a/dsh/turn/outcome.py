"""What a caller is told about the end of a run. No word of DSH's or a provider's errors is passed on."""

import re
from typing import Any

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.model.provider_errors import UNKNOWN_MODEL
from dsh_a2a.dsh.model.relay import WINDOW_TOO_SMALL
from dsh_a2a.executor import Question
from dsh_a2a.i18n import Phrase

CRASHED = Phrase("cause.crashed", "The agent's runtime stopped unexpectedly.")
NOT_RESUMABLE = Phrase(
    "cause.notResumable",
    "The task was interrupted, and the conversation's history no longer ends with its steps. "
    "It was not run again: send a new message to carry on.",
)
NOT_STARTED = Phrase("cause.notStarted", "The agent's runtime could not start. The server's log has the reason.")
NOT_OPENED = Phrase("cause.notOpened", "The agent could not open the conversation. The server's log has the reason.")
LOCKED = Phrase(
    "cause.locked", "The conversation's session is locked by another process. Send the message again in a moment."
)
NO_SANDBOX = Phrase("cause.noSandbox", "This agent cannot work on its repositories, because its server has no sandbox.")
HISTORY_LOST = Phrase(
    "notice.historyLost", "This conversation's earlier history was damaged, so the agent carried on without it."
)
TOKEN_LIMIT = Phrase("notice.tokenLimit", "The answer was cut short at the model's token limit.")
NO_ANSWER = messages.Failure("EMPTY_RESPONSE", "The turn ended without a last message.")

_WITHHELD = Phrase(
    "notice.withheld", "was taken out of the conversation, because the model provider refuses it or it is too large."
)
REQUEST_WITHHELD = Phrase(
    "notice.requestWithheld",
    "Your message, or a skill that it loads, {withheld} The conversation can go on without it.",
    withheld=_WITHHELD,
)
STEP_WITHHELD = Phrase(
    "notice.stepWithheld",
    "A step of the agent's own {withheld} The conversation can go on without it.",
    withheld=_WITHHELD,
)
RESULT_WITHHELD = Phrase("notice.resultWithheld", "A tool's result {withheld}", withheld=_WITHHELD)
EARLIER_WITHHELD = Phrase("notice.earlierWithheld", "Something from before this message {withheld}", withheld=_WITHHELD)
OLDEST_WITHHELD = Phrase(
    "notice.oldestWithheld",
    "The oldest part of the conversation was taken out, because the whole no longer fits the model.",
)

_BAD_REPLY = Phrase("cause.model.badReply", "The model provider's reply ended in an error, or could not be read")
_FAILURES = {
    "PI_AI_ERROR": _BAD_REPLY,
    "MALFORMED_RESPONSE": _BAD_REPLY,
    "AUTH": Phrase("cause.model.AUTH", "The model provider refused the agent's key"),
    "QUOTA": Phrase("cause.model.QUOTA", "The agent's account with its model provider has run out"),
    "RATE_LIMIT": Phrase("cause.model.RATE_LIMIT", "The model provider is limiting the agent's requests"),
    "SERVER": Phrase("cause.model.SERVER", "The model provider failed or could not be reached"),
    "TRANSPORT": Phrase("cause.model.TRANSPORT", "The connection to the model provider broke"),
    "TIMEOUT": Phrase("cause.model.TIMEOUT", "The model provider did not answer in time"),
    "EMPTY_RESPONSE": Phrase(
        "cause.model.EMPTY_RESPONSE",
        "The model gave no answer: its reply was blank, only thinking, or cut off before the answer",
    ),
    "INVALID_REQUEST": Phrase("cause.model.INVALID_REQUEST", "The model provider refused the request"),
    "CONTEXT_WINDOW_EXCEEDED": Phrase(
        "cause.model.CONTEXT_WINDOW_EXCEEDED", "The conversation is too long for the model"
    ),
    "STREAM_CLOSED": Phrase(
        "cause.model.STREAM_CLOSED", "The model provider closed the connection before it had answered"
    ),
    "NOT_FOUND": Phrase(
        "cause.model.NOT_FOUND",
        "The model provider does not know the agent's model or URL. Its operator must correct them",
    ),
    "WINDOW_TOO_SMALL": Phrase(
        "cause.model.WINDOW_TOO_SMALL",
        "The model's context window is too small for the agent. Its operator must give it a larger one "
        "(contextWindow), or the preset `minimal`",
    ),
}
_STOPPED = Phrase("cause.model.UNKNOWN", "The agent stopped before it had finished")
_REASONS = ("completed", "max-tokens", "aborted", "blocked", "error")
# DSH's clients for other providers report no status, but begin with it. None has a code for a content filter.
_STATUS = re.compile(r"(?:\w+ API error \()?(\d{3})\b")
_FILTERED = re.compile(r"(finish_reason:|stop reason|incomplete:) (content_filter|refusal)|^The model refused")
_BY_STATUS = {
    401: "AUTH",
    402: "QUOTA",
    403: "AUTH",
    404: "NOT_FOUND",
    405: "NOT_FOUND",
    WINDOW_TOO_SMALL: "WINDOW_TOO_SMALL",
}


def _status(failure: messages.Failure) -> int:
    return failure.status or int(found[1] if (found := _STATUS.match(failure.message)) else 0)


def is_refusal(failure: messages.Failure) -> bool:
    """Whatever its code and its words, which may quote the request."""
    return _status(failure) in (400, 413, 422) or bool(_FILTERED.search(failure.message))


def code_of(failure: messages.Failure) -> str:
    """DSH picks its code by the provider's words, and the status says more."""
    if is_refusal(failure):
        if failure.code in ("CONTEXT_WINDOW_EXCEEDED", "QUOTA"):
            return failure.code
        # DeepSeek and OpenRouter refuse an unknown model with a 400.
        return "NOT_FOUND" if UNKNOWN_MODEL.search(failure.message) else "INVALID_REQUEST"
    code = failure.code if re.fullmatch(r"[A-Z0-9_]{1,40}", failure.code) else "UNKNOWN"
    return _BY_STATUS.get(_status(failure), code)


def stop_reason(end: messages.End) -> str:
    if end.error or end.failure:
        return "error"
    if end.questions:
        return "question"
    return end.reason if end.reason in _REASONS else "error"


def failure(end: messages.End) -> str:
    code = code_of(end.failure) if end.failure else "UNKNOWN"
    return Phrase("cause.model", "{what} ({code}).", what=_FAILURES.get(code, _STOPPED), code=code)


def question(asked: list[dict[str, Any]]) -> Question:
    """The questions as text, and with their ids and options as data."""
    questions = [_question(item) for item in asked]
    lines = []
    for item in questions:
        lines.append(item["question"])
        lines += [f"- {': '.join(option.values())}" for option in item["options"]]
    return Question("\n".join(lines), {"questions": questions})


def _question(item: dict[str, Any]) -> dict[str, Any]:
    options = item.get("options")
    return {
        "id": str(item.get("id", "")),
        "question": str(item.get("question", "")),
        "options": [
            {key: str(option[key]) for key in ("label", "description") if key in option}
            for option in (options if isinstance(options, list) else [])
            if isinstance(option, dict)
        ],
        "multiSelect": item.get("multiSelect") is True,
    }
