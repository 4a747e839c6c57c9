"""The pool's decisions under any order of arrivals, ends, cancels and crashes. Its runtimes here are no processes."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh.pool import Pool
from dsh_a2a.executor import Run, TaskRejected
from dsh_a2a.protocol.types import Message


class Stand:
    """Stands in for a runtime, and is in `living` for as long as its process would be."""

    def __init__(self, blueprint, living):
        self.blueprint, self.lost, self._living, self._stopped = blueprint, None, living, asyncio.Event()

    def stop(self):
        self.lost = True
        self._stopped.set()

    async def live(self):
        self._living.add(self)
        await self._stopped.wait()
        await asyncio.sleep(0)
        self._living.remove(self)

    async def bridge(self):
        return SimpleNamespace(call=lambda *_, **__: asyncio.sleep(0))


def claim(pool, peer, context, *, seats=0, version=0, **fields):
    settings = AgentSettings(max_resident_contexts=seats)
    names = {"agent": "a", "peer": peer, "task_id": "t", "context_id": context}
    run = Run(**names, message=Message(), settings=settings, host=None, **fields)
    return pool.claim(run, SimpleNamespace(agent="a", peer=peer, version=version))


@pytest.mark.parametrize("seed", range(20))
async def test_the_limits_hold_and_every_run_is_served(seed):
    generator, living = random.Random(seed), set()
    runtimes, seats = generator.randint(1, 3), generator.randint(1, 5)
    pool = Pool(lambda blueprint: Stand(blueprint, living), lambda: runtimes)

    async def work(peer, context):
        async with claim(pool, peer, context, seats=seats, version=generator.random() < 0.1) as held:
            assert held.slot.runtime.blueprint.peer == peer
            held.seat.session = context
            for _ in range(generator.randint(0, 20)):
                await asyncio.sleep(0)
            held.slot.tainted |= generator.random() < 0.1
            if generator.random() < 0.05:
                held.slot.runtime.stop()

    tasks, cancelled = [], set()
    for step in range(10_000):
        if step < 300 and generator.random() < 0.4:
            tasks.append(asyncio.create_task(work(generator.choice("abcde"), f"c{generator.randrange(4)}")))
        if step < 300 and tasks and generator.random() < 0.05 and (victim := generator.choice(tasks)).cancel():
            cancelled.add(victim)
        await asyncio.sleep(0)
        assert len(living) <= runtimes and sum(len(slot.seats) for slot in pool.slots) <= seats
        if step >= 300 and all(task.done() for task in tasks):
            break
    assert [task.result() for task in tasks if task not in cancelled]
    await pool.close()
    assert not living and not pool.waiting


async def test_two_chains_that_cross_do_not_wait_for_each_other():
    pool = Pool(lambda blueprint: Stand(blueprint, set()), lambda: 1)

    async def delegated():
        async with claim(pool, "other", "c", hops=1, traceparent="00-" + "b" * 32):
            pass

    async with claim(pool, "caller", "c", traceparent="00-" + "a" * 32) as holder:
        waiting = asyncio.create_task(delegated())
        await asyncio.sleep(0)
        assert len(pool.waiting) == 1, "an unrelated task is worth waiting for"
        holder.remote_calls += 1
        pool.dispatch()
        with pytest.raises(TaskRejected, match="maxRuntimes"):
            await waiting
    await pool.close()
