"""A task's running time, which adds up over its runs, and the deadline that `taskTimeoutMs` sets on it."""

import asyncio
from collections.abc import Callable


class RunClock:
    __slots__ = ("_deadline", "_earlier_ms", "_loop", "_started")

    def __init__(self, loop: asyncio.AbstractEventLoop, earlier_ms: int) -> None:
        self._loop = loop
        self._earlier_ms = earlier_ms
        self._started: float | None = None
        self._deadline: asyncio.TimerHandle | None = None

    @property
    def ran_ms(self) -> int:
        return self._earlier_ms + (0 if self._started is None else round((self._loop.time() - self._started) * 1000))

    def start(self, limit_ms: int, on_deadline: Callable[[], None]) -> None:
        self._started = self._loop.time()
        if limit_ms:
            self._deadline = self._loop.call_later((limit_ms - self._earlier_ms) / 1000, on_deadline)

    def stop(self) -> None:
        self._earlier_ms, self._started = self.ran_ms, None
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
