"""Failures that a provider reports inside a stream, after a status of 200, and that DSH's clients would not mend."""

import re

import msgspec
from msgspec import Struct

from .replies import Rewriter
from .vendors import Endpoint
from .window import Overflow

_RATE_LIMIT = re.compile(r"rate_limit|too_many_requests|\b429\b")
_PASSING = re.compile(r"overloaded|server_error|api_error|internal|unavailable|timeout|\b5\d\d\b", re.IGNORECASE)
_CUT = re.compile(rb'"finish_reason"\s*:\s*"length"')
_UNCOUNTED_TOKENS = 4  # by which a full window's count may fall short
_WINDOW_STEP = 256  # llama.cpp rounds its window to this, which shows one that is smaller than the settings say


class _Error(Struct):
    type: str | None = None
    code: str | int | None = None


class _Response(Struct):
    error: _Error | None = None


class _Counts(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Frame(_Error):
    error: _Error | None = None
    response: _Response | None = None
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

    async def __call__(self, data: bytes) -> bytes:
        self._is_cut = self._is_cut or (b'"length"' in data and bool(_CUT.search(data)))
        if self._is_cut or b'"error"' in data:
            self._check(data)
        return await self._then(data) if self._then else data

    def _check(self, data: bytes) -> None:
        try:
            frame = msgspec.json.decode(data, type=_Frame)
        except (ValueError, RecursionError):
            return
        if error := frame.error or (frame.response and frame.response.error) or (frame.type == "error" and frame):
            raise FailedInStream(data, f"{error.type} {error.code}")
        if self._is_cut and (counts := frame.usage):
            total = counts.prompt_tokens + counts.completion_tokens + _UNCOUNTED_TOKENS
            is_full = total >= self._endpoint.context_window or total % _WINDOW_STEP <= _UNCOUNTED_TOKENS
            if is_full and counts.completion_tokens < self._endpoint.max_tokens // 2:
                raise Overflow
