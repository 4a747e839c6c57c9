"""Tasks that run in the background. Each has an owner, who waits for them or cancels them before it ends."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class BackgroundTasks:
    """Unlike in a `TaskGroup`, one that fails stops no other."""

    def __init__(self, failure: str = "") -> None:
        """`failure` is logged when a task raises. Leave it out if whoever starts a task also takes its result."""
        self._failure = failure
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(self._tasks)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def wait(self, seconds: float | None = None) -> bool:
        """Waits for those that are running now, and says whether they all ended in time."""
        return not self._tasks or not (await asyncio.wait(self._tasks, timeout=seconds))[1]

    async def cancel(self) -> None:
        """Cancels those that are running now, and waits for them to end."""
        for task in self._tasks:
            task.cancel()
        await self.wait()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and self._failure:
            log.error(self._failure, exc_info=error)


def until_tick(period: float) -> float:
    """The seconds to the clock's next multiple of `period`. Those who wait for the same one share a wake-up."""
    early = period / 10  # the timer for the last tick may have fired this much before it
    return period + early - (time.monotonic() + early) % period
