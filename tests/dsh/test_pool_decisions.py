"""The pool's decisions under any order of arrivals, ends, cancels and crashes. Its runtimes here are no processes."""

import asyncio
import random
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh.pool import DEADLOCK_SECONDS, Pool
from dsh_a2a.executor import Run, TaskRejected
from dsh_a2a.protocol.types import Message


class FakeRuntime:
    """Stands in for a runtime, and is in `living` for as long as its process would be."""

    def __init__(self, spec, living):
        self.spec, self.lost, self._living, self._stopped = spec, None, living, asyncio.Event()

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


def reservation(pool, peer, context, *, sessions=0, version=0, **fields):
    settings = AgentSettings(max_resident_contexts=sessions)
    names = {"agent": "a", "peer": peer, "task_id": "t", "context_id": context}
    run = Run(**names, message=Message(), settings=settings, host=None, **fields)
    return pool.reservation(run, SimpleNamespace(agent="a", peer=peer, version=version))


@pytest.mark.parametrize("seed", range(20))
async def test_the_limits_hold_and_every_run_is_served(seed):
    generator, living = random.Random(seed), set()
    runtimes, sessions = generator.randint(1, 3), generator.randint(1, 5)
    pool = Pool(lambda spec: FakeRuntime(spec, living), lambda: runtimes)

    async def work(peer, context):
        async with reservation(pool, peer, context, sessions=sessions, version=generator.random() < 0.1) as held:
            assert held.pooled.runtime.spec.peer == peer
            held.resident.session = context
            for _ in range(generator.randint(0, 20)):
                await asyncio.sleep(0)
            held.pooled.tainted |= generator.random() < 0.1
            if generator.random() < 0.05:
                held.pooled.runtime.stop()

    tasks, cancelled = [], set()
    for step in range(10_000):
        if step < 300 and generator.random() < 0.4:
            tasks.append(asyncio.create_task(work(generator.choice("abcde"), f"c{generator.randrange(4)}")))
        if step < 300 and tasks and generator.random() < 0.05 and (victim := generator.choice(tasks)).cancel():
            cancelled.add(victim)
        await asyncio.sleep(0)
        assert len(living) <= runtimes and sum(len(pooled.sessions) for pooled in pool.runtimes) <= sessions
        if step >= 300 and all(task.done() for task in tasks):
            break
    assert [task.result() for task in tasks if task not in cancelled]
    await pool.close()
    assert not living and not pool.waiting


@pytest.fixture(params=["maxRuntimes", "maxResidentContexts"])
async def full(request, monkeypatch):
    """A pool whose one place is held by a run of the trace `a`, on a clock that the test moves."""
    runtimes, sessions = (1, 0) if request.param == "maxRuntimes" else (0, 1)
    pool, now, held = Pool(lambda spec: FakeRuntime(spec, set()), lambda: runtimes), [0], AsyncExitStack()
    monkeypatch.setattr("dsh_a2a.dsh.pool.time", SimpleNamespace(monotonic=lambda: now[0]))
    holder = await held.enter_async_context(
        reservation(pool, "caller", "c", sessions=sessions, traceparent="00-" + "a" * 32)
    )

    async def delegated(trace):
        async with reservation(pool, "other", "c", sessions=sessions, hops=1, traceparent="00-" + trace * 32):
            pass

    async def spend(seconds, *, calling):
        """The holder spends this time in a remote call, or at its own work."""
        await asyncio.sleep(0)
        holder.remote_calls = int(calling)
        pool.dispatch()
        now[0] += seconds
        pool.dispatch()

    yield SimpleNamespace(setting=request.param, pool=pool, delegated=delegated, spend=spend, release=held.aclose)
    await held.aclose()
    await pool.close()


async def test_a_run_is_refused_as_soon_as_its_own_caller_waits_for_it(full):
    waiting = asyncio.create_task(full.delegated("a"))
    await full.spend(3600, calling=False)
    assert full.pool.waiting, "a caller that is not waiting will finish"
    await full.spend(0, calling=True)
    with pytest.raises(TaskRejected, match=full.setting):
        await waiting


async def test_an_unrelated_delegated_run_waits_for_one_that_calls_a_remote(full):
    waiting = asyncio.create_task(full.delegated("b"))
    await full.spend(3600, calling=False)
    await full.spend(DEADLOCK_SECONDS - 1, calling=True)
    await full.spend(3600, calling=False)
    assert full.pool.waiting
    await full.release()
    await waiting


async def test_two_chains_that_cross_do_not_stall_even_if_each_call_is_short(full):
    waiting = asyncio.create_task(full.delegated("b"))
    for _ in range(DEADLOCK_SECONDS):
        await full.spend(1, calling=False)
        await full.spend(1, calling=True)
    with pytest.raises(TaskRejected, match=full.setting):
        await waiting
