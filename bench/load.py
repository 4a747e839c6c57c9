"""Closed-loop load for a bounded time or count, and the figure that comes of it."""

import asyncio
import random
import statistics
import time
from dataclasses import dataclass

ROUNDS = 3
WARM_ROUNDS = 2  # Node's compiler needs this long


@dataclass
class Figure:
    value: float  # in its row's unit; lower is better
    rate: float | None = None  # a second
    p99_ms: float | None = None


async def together(works):
    """Like `gather`, except that a failure stops the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


async def cpu_per_unit(cpu, callers, operation, seconds, *, units=1, warm_up=None):
    """The median round's CPU in µs. Each caller repeats `operation(caller)`, which does `units` of work."""
    await _repeat_for(callers, warm_up or operation, seconds * WARM_ROUNDS)
    rounds, deadline = [], time.monotonic() + seconds * ROUNDS * 2
    while len(rounds) < ROUNDS and time.monotonic() < deadline:
        used, began = cpu(), time.monotonic()
        done = units * await _repeat_for(callers, operation, seconds)
        rounds.append(Figure((cpu() - used) * 1e6 / done, done / (time.monotonic() - began)))
    return sorted(rounds, key=lambda figure: figure.value)[(len(rounds) - 1) // 2]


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


def prose(size):
    """Seeded text of `size` characters, with the quotes and line ends that JSON has to escape."""
    words = ["the", "agent", "reviews", "a", "change", "and", "returns", '"ok"', "for", "each", "file,", "line.\n"]
    return " ".join(random.Random(size).choices(words, k=size // 2 + 1))[:size]
