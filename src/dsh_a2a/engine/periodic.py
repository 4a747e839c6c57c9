"""Work that recurs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from dsh_a2a.store.database import Unavailable

log = logging.getLogger(__name__)


class Periodic:
    """Runs a job when poked and at least every `period` seconds, never twice at once. A failure waits for the next."""

    def __init__(self, job: Callable[[], Awaitable[object]], period: float, rest: float = 0) -> None:
        """`rest` is the least time between two runs, for a job that is poked often."""
        self._job = job
        self._period = period
        self._rest = rest
        self._poked = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._repeat())

    def poke(self) -> None:
        self._poked.set()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _repeat(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._period):
                    await self._poked.wait()
            self._poked.clear()
            try:
                await self._job()
            except Unavailable:
                pass  # the store reports it
            except Exception:
                log.exception("A background job failed")
            await asyncio.sleep(self._rest)
