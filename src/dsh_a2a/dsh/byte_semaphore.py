"""Bounds the server's memory for the large things that pass to or from one runtime: prompts, and model calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

LARGE_BYTES = 1 << 20  # anything smaller never waits


class ByteSemaphore:
    def __init__(self, size: int) -> None:
        """One thing that is larger than `size` fits by itself."""
        self._size = size
        self._taken = 0
        self._freed = asyncio.Event()
        self._first_in_line = asyncio.Lock()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        if size < LARGE_BYTES:
            yield
            return
        async with self._first_in_line:
            while self._taken and self._taken + size > self._size:
                self._freed.clear()
                await self._freed.wait()
        self._taken += size
        try:
            yield
        finally:
            self._taken -= size
            self._freed.set()
