"""The waits that providers have asked for. One holds back every call of this server with the same URL and key."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from .provider import Upstream

MAX_WAIT_SECONDS = 3600

_GUESSING_SECONDS = 65  # a quota that has not come back after so long is not one by the minute
_MAX_GUESS_SECONDS = 15
_EMPTY_ACCOUNT = re.compile(rb"insufficient[ _](quota|balance|credit)|exceeded_current_quota", re.IGNORECASE)
_NEVER_FITS = b"Request too large"  # for a whole minute's quota
_MIN_WAIT_SECONDS = 0.25
_GOOGLE_DELAY = re.compile(rb'"retryDelay":\s*"([\d.]+)s"')


def asked_wait(status: int, headers: Mapping[str, str], body: bytes) -> float | None:
    """In seconds, if a refusal names one."""
    if status not in (429, 503, 529):
        return None
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(TypeError, ValueError):
        return float(_GOOGLE_DELAY.search(body)[1])  # type: ignore[index]
    return None


class Guesses:
    """Waits for a run of 429s that name none. Each is about as long as all before it."""

    def __init__(self, has_minute_quota: bool) -> None:
        self._has_minute_quota = has_minute_quota
        self._first = self._last = -math.inf

    def next(self, body: bytes, now: float) -> float | None:
        """None if no wait will help."""
        if _NEVER_FITS in body or (_EMPTY_ACCOUNT.search(body) and not self._has_minute_quota):
            return None
        if now - self._last > _GUESSING_SECONDS:
            self._first = now
        self._last, waited = now, now - self._first
        return min(max(1, waited), _MAX_GUESS_SECONDS) if waited < _GUESSING_SECONDS else None

    def reset(self) -> None:
        self._last = -math.inf


class RateLimits:
    def __init__(self) -> None:
        self._ends: dict[tuple[str, str], float] = {}

    def hold(self, upstream: Upstream, seconds: float) -> None:
        now = time.monotonic()
        self._ends = {each: end for each, end in self._ends.items() if end > now}
        self._ends[upstream.url, upstream.key] = now + max(seconds, _MIN_WAIT_SECONDS, self.remaining(upstream))

    def remaining(self, upstream: Upstream) -> float:
        return max(0, self._ends.get((upstream.url, upstream.key), 0) - time.monotonic())
