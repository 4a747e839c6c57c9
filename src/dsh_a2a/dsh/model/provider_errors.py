"""Keeps a provider's errors out of the jail, since they can name the operator's account, balance or part of a key.

DSH tells the kind of a failure by its words. So it gets a fixed sentence of the same kind with a random reference, by
which the host puts the provider's words back for the operator.
"""

import random
import re
import string

import msgspec
from msgspec import Struct

from .replies import error_body, words_of
from .window import NO_ROOM

KEPT_ERRORS = 256  # of one runtime
UNKNOWN_MODEL = re.compile(r"model (does )?not (exist|found)|model_not_found|not a valid model", re.IGNORECASE)

_QUOTA = (
    r"insufficient[\s_-]+(quota|balance|credit)|(quota|usage[\s_-]limit)[\s_-]+(exceeded|exhausted|reached)"
    r"|exceed\w* (your |the )?(current )?quota|(balance|credits?)[\s_-]+(exhausted|depleted)|out of (credit|budget)"
)
_OVERFLOW = (
    r"context[\s_-](length|window|size)|(input|prompt|request|message).{0,40}(exceed|overflow).{0,40}context"
    r"|(prompt|input) (is )?too long|too (long|large) for (the|this) (model|context)|request_too_large"
    r"|(maximum|allowed|range of) (prompt|input) length|prompt exceeds max|reduce the length of the messages"
    r"|input token count|too many tokens|token limit|exceeds the limit of \d"
)
_SENTENCES = {  # the first that matches counts
    re.compile(_QUOTA, re.IGNORECASE): "The account has insufficient quota.",
    re.compile(r"rate.?limit|too many requests", re.IGNORECASE): "A rate limit has been reached.",
    re.compile(_OVERFLOW, re.IGNORECASE): NO_ROOM,
    UNKNOWN_MODEL: "The model does not exist.",
}
_OTHER = "The model provider reported a failure."
# In a stream, DSH has no status to go by.
_TYPE = re.compile(r"\b(authentication|permission|rate_limit|invalid_request|api|overloaded)_error\b")


class StatedError(Struct):
    type: str | None = None
    code: str | int | None = None


class _Response(Struct):
    error: StatedError | None = None


class ErrorFrame(StatedError):
    """Where each API puts an error in a reply that has the status 200."""

    error: StatedError | str | None = None
    response: _Response | None = None

    @property
    def failure(self) -> StatedError | str | None:
        return self.error or (self.response and self.response.error) or (self if self.type == "error" else None)


class ProviderErrors:
    """For one runtime. The key has been taken out of all that it is given."""

    def __init__(self) -> None:
        self._words: dict[str, str] = {}  # by what the jail was told

    def hide(self, error: bytes) -> bytes:
        """The error that the jail gets in its place."""
        words = words_of(error)
        sentence = next((sentence for pattern, sentence in _SENTENCES.items() if pattern.search(words)), _OTHER)
        # Letters only, since DSH would take digits for a status.
        told = f"{sentence} (Reference {''.join(random.choices(string.ascii_uppercase, k=12))})"
        self._words[told] = words or "The reply has no body."
        if len(self._words) > KEPT_ERRORS:
            del self._words[next(iter(self._words))]
        return error_body(told, found[0]) if (found := _TYPE.search(words)) else error_body(told)

    def hide_in_reply(self, piece: bytes) -> bytes:
        """`piece` is a whole JSON reply, or whole lines of a stream."""
        if _is_error(piece):
            return self.hide(piece)
        lines = piece.split(b"\n")
        return b"\n".join(
            b"data: " + self.hide(data) if _is_error(data := line.removeprefix(b"data:")) else line for line in lines
        )

    def restore(self, message: str) -> str:
        """A failure's message from DSH, as the operator is to read it."""
        return next((message.replace(told, words) for told, words in self._words.items() if told in message), message)


def _is_error(data: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(data, type=ErrorFrame).failure)
    except (ValueError, RecursionError):
        return False
