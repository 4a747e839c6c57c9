"""Failures that a provider reports inside a stream, after a status of 200, and that DSH's clients would not mend."""

import re

import msgspec
from msgspec import Struct

from .provider_errors import ErrorFrame, StatedError
from .replies import Rewriter
from .vendors import Endpoint
from .window import Overflow

_RATE_LIMIT = re.compile(r"rate_limit|too_many_requests|\b429\b")
_PASSING = re.compile(r"overloaded|server_error|api_error|internal|unavailable|timeout|\b5\d\d\b", re.IGNORECASE)
_FINISH = re.compile(rb'"finish_reason"\s*:\s*"(\w+)"')
_GAVE_UP = (b"error", b"abort", b"network_error", b"insufficient_system_resource")
_UNCOUNTED_TOKENS = 4  # by which a full window's count may fall short
_WINDOW_STEP = 256  # llama.cpp rounds its window to this, which shows one that is smaller than the settings say


class _Counts(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Frame(ErrorFrame):
    usage: _Counts | None = None


class FailedInStream(Exception):
    """The provider sent `frame`, an error."""

    def __init__(self, frame: bytes, kind: str) -> None:
        self.frame = frame
        self.is_rate_limit = bool(_RATE_LIMIT.search(kind))
        self.may_pass = self.is_rate_limit or bool(_PASSING.search(kind))


class StreamCheck:
    """For one reply. Raises `FailedInStream`, or `Overflow` if the window left the reply under half of its room."""

    def __init__(self, endpoint: Endpoint, then: Rewriter | None) -> None:
        self._endpoint, self._then = endpoint, then
        self._is_cut = False
        self._frames = 0

    async def __call__(self, data: bytes) -> bytes:
        self._frames += 1
        finish = found[1] if (found := _FINISH.search(data)) else b""
        self._is_cut = self._is_cut or finish == b"length"
        if self._is_cut or b'"error"' in data:
            self._check(data)
        if finish in _GAVE_UP:
            raise FailedInStream(data, "server_error")
        return await self._then(data) if self._then else data

    def _check(self, data: bytes) -> None:
        try:
            frame = msgspec.json.decode(data, type=_Frame)
        except (ValueError, RecursionError):
            return
        if error := frame.failure:
            if isinstance(error, StatedError) and (error.type or error.code):
                raise FailedInStream(data, f"{error.type} {error.code}")
            # The first frame may hold only the role. After a second, the request was not at fault.
            raise FailedInStream(data, "server_error" if self._frames > 2 else "")
        if self._is_cut and (counts := frame.usage):
            total = counts.prompt_tokens + counts.completion_tokens + _UNCOUNTED_TOKENS
            is_full = total >= self._endpoint.context_window or total % _WINDOW_STEP <= _UNCOUNTED_TOKENS
            if is_full and counts.completion_tokens < self._endpoint.max_tokens // 2:
                raise Overflow
