"""A clock that counts running time only."""

import asyncio
from collections.abc import Callable


class Deadline:
    __slots__ = ("_expire", "_limit_ms", "_loop", "_since", "_timer", "used_ms")

    def __init__(
        self, loop: asyncio.AbstractEventLoop, limit_ms: int, used_ms: int, expire: Callable[[], None]
    ) -> None:
        self.used_ms = used_ms
        self._loop = loop
        self._limit_ms = limit_ms
        self._expire = expire
        self._since: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def resume(self) -> None:
        self._since = self._loop.time()
        if self._limit_ms:
            self._timer = self._loop.call_later((self._limit_ms - self.used_ms) / 1000, self._expire)

    def pause(self) -> None:
        if self._since is not None:
            self.used_ms += round((self._loop.time() - self._since) * 1000)
            self._since = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
