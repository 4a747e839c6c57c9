"""How a call can fail. A message may quote the remote, so it is untrusted; it never holds a credential."""

from collections.abc import Iterable
from typing import Any

from dsh_a2a.filters.urls import MASK, masked
from dsh_a2a.i18n import Phrase, cleaned, joined
from dsh_a2a.protocol.errors import Fault

_MAX_QUOTE = 1000
_BY_CODE = {fault.code: fault for fault in Fault if not fault.is_ours}
_BY_STATUS = {
    401: Fault.UNAUTHENTICATED,
    403: Fault.PERMISSION_DENIED,
    413: Fault.REQUEST_TOO_LARGE,
    429: Fault.RATE_LIMITED,
    503: Fault.UNAVAILABLE,
}
_PASSING = frozenset({408, 429, 502, 503, 504})


class ClientError(Exception):
    passing = False  # whether the same request may well succeed later

    def __init__(self, message: str) -> None:
        super().__init__(cleaned(message, masked))


class Unreachable(ClientError):
    """The connection failed. Unless `sent` is false, the remote may have acted on the request."""

    passing = True

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class NoToken(ClientError):
    """An OAuth issuer refused to give a token, so the remote was not asked."""


class BadReply(ClientError):
    """The reply is not A2A, or is too large."""


class NoAnswer(BadReply):
    """The task completed, but its answer is empty, or a part of it was lost."""


class CardError(ClientError):
    """There is no usable card. `tried` maps each URL that was asked to what went wrong there."""

    def __init__(self, message: str, tried: dict[str, str] | None = None) -> None:
        self.tried = tried or {}
        super().__init__(joined([message, *(joined([f"  {url}:", why]) for url, why in self.tried.items())], "\n"))


class Refused(ClientError):
    """The remote answered with an error. `fault` is None for one that A2A does not name."""

    def __init__(
        self, error: Any, status: int = 200, *, retry_after: float = 0, advice: str = "", secrets: Iterable[str] = ()
    ) -> None:
        """`error` is the error object of either binding, or whatever came in its place. It may quote `secrets`."""
        fields = error if isinstance(error, dict) else {"message": error}
        code = fields.get("code")
        self.code = code if type(code) is int else None
        self.status = status
        self.retry_after = retry_after
        self.fault = _reason(fields) or _BY_CODE.get(self.code or 0) or _BY_STATUS.get(status)
        self.passing = status in _PASSING or (self.fault is not None and self.fault.http_status in _PASSING)
        label = self.fault.name if self.fault else f"HTTP {status}" if status != 200 else f"Error {self.code}"
        words = str(fields.get("message") or "")
        for secret in filter(None, secrets):
            words = words.replace(secret, MASK)
        self.words = words = words[:_MAX_QUOTE]  # the remote's own
        super().__init__(joined([f"{label}{': ' if words else '.'}{words}".strip(), advice]))


def _reason(fields: dict[str, Any]) -> Fault | None:
    details = fields.get("details") or fields.get("data")
    if isinstance(details, dict):  # as in 0.3, whose `data` is an object
        details = details.get("details", details)
    for detail in details if isinstance(details, list) else [details]:
        if isinstance(detail, dict) and (fault := Fault.__members__.get(str(detail.get("reason")))):
            return fault
    return None


def too_large(limit: int) -> BadReply:
    return BadReply(Phrase("remote.tooLarge", "The reply is larger than the limit of {limit:,} bytes.", limit=limit))
