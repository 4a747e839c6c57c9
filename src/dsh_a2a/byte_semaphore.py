"""Bounds the memory of large things, which wait for room in the order that they came. One that is alone always fits."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

SMALL_BYTES = 1 << 20  # `holding` lets less than this pass at once


class ByteSemaphore:
    def __init__(self, size: Callable[[], int]) -> None:
        """`size` is asked anew for each thing."""
        self.taken = 0
        self._size = size
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def acquire(self, size: int, *, instead_of: int = 0) -> None:
        """One that gives up what it holds, `instead_of` bytes, keeps its place at the head of the line."""
        granted = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if instead_of else self._waiting.append)((size, granted))
        self.release(instead_of)
        try:
            await granted
        except BaseException:
            granted.cancel()
            self.release(0 if granted.cancelled() else size)  # those behind it may fit
            raise

    def release(self, size: int) -> None:
        self.taken -= size
        while self._waiting:
            size, granted = self._waiting[0]
            if not granted.done():
                if self.taken and self.taken + size > self._size():
                    return
                self.taken += size
                granted.set_result(None)
            self._waiting.popleft()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        if size < SMALL_BYTES:
            yield
            return
        await self.acquire(size)
        try:
            yield
        finally:
            self.release(size)
