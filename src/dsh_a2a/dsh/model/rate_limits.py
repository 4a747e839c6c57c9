"""The waits that providers have asked for. One holds back every call of this server with the same URL and key."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from .provider import Upstream

MAX_WAIT_SECONDS = 3600
MAX_GUESSES = 5  # refusals in a row that name no wait, after which the quota is taken to be spent for good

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


class RateLimits:
    def __init__(self) -> None:
        self._ends: dict[tuple[str, str], float] = {}

    def hold(self, upstream: Upstream, seconds: float) -> None:
        now = time.monotonic()
        self._ends = {each: end for each, end in self._ends.items() if end > now}
        self._ends[upstream.url, upstream.key] = now + max(seconds, _MIN_WAIT_SECONDS, self.remaining(upstream))

    def remaining(self, upstream: Upstream) -> float:
        return max(0, self._ends.get((upstream.url, upstream.key), 0) - time.monotonic())
