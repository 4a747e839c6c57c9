"""Closed-loop load for a bounded time or count, and the figure that comes of it."""

import asyncio
import random
import statistics
import time

from .results import Figure


async def together(works):
    """Like `gather`, except that a failure stops the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


async def cpu_per_call(cpu, callers, operation, seconds, warm_up_seconds):
    """CPU in µs, while each caller repeats `operation(caller)`."""
    await _repeat_for(callers, operation, warm_up_seconds)
    used, began = cpu(), time.monotonic()
    done = await _repeat_for(callers, operation, seconds)
    return Figure((cpu() - used) * 1e6 / done, done / (time.monotonic() - began))


async def _repeat_for(callers, operation, seconds):
    deadline = time.monotonic() + seconds

    async def repeat(caller):
        count = 0
        while not count or time.monotonic() < deadline:
            await operation(caller)
            count += 1
        return count

    return sum(await together(map(repeat, callers)))


async def repeat(callers, operation, count):
    """The results of `operation(caller, index)` for each index below `count`."""
    indexes, results = iter(range(count)), [None] * count

    async def work(caller):
        for index in indexes:
            results[index] = await operation(caller, index)

    await together(map(work, callers))
    return results


async def median_ms(operation, times, clock=time.monotonic):
    """After one run that is not counted."""
    await operation()
    spans = []
    for _ in range(times):
        began = clock()
        await operation()
        spans.append((clock() - began) * 1000)
    return statistics.median(spans)


def p99(values):
    return sorted(values)[len(values) * 99 // 100]


def prose(size):
    """Seeded text of `size` characters, with the quotes and line ends that JSON has to escape."""
    words = ["the", "agent", "reviews", "a", "change", "and", "returns", '"ok"', "for", "each", "file,", "line.\n"]
    return " ".join(random.Random(size).choices(words, k=size // 2 + 1))[:size]
