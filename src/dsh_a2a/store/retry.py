"""The one loop that waits out an outage of the store."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .database import Unavailable

T = TypeVar("T")

RETRY_SECONDS = 0.25


async def until_available(call: Callable[[], Awaitable[T]], give_up: Callable[[], bool] = lambda: False) -> T:
    """Repeats `call` while it raises `Unavailable`, and lets that error out once `give_up` is true.

    A commit may have been stored although it raised, so `call` must be safe to repeat.
    """
    while True:
        try:
            return await call()
        except Unavailable:
            if give_up():
                raise
        await asyncio.sleep(RETRY_SECONDS)
