"""The real pool, on a clock that jumps from one event to the next. Its runtimes and runs are no processes.

A run is a list of steps, and pauses as a real one does: at once in a model call, which it then makes again, or while it
waits for an approval, and otherwise when its tool call has ended. The limits are checked at every grant and boot.
"""

import asyncio
import itertools
import selectors
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh.bridge.connection import BridgeLost
from dsh_a2a.dsh.pool import Limits, Pool
from dsh_a2a.executor import Run
from dsh_a2a.protocol.types import Message

MIB = 1 << 20
BOOT_SECONDS = 0.8
RUNTIME_BYTES = 70 * MIB
CPUS = 2


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout):
        assert timeout is not None and self.now < 7200, "the simulation is stuck"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_Selector())

    def time(self):
        return self._selector.now


def simulate(scenario, **limits):
    """Runs `scenario(simulation)`, and returns the simulation."""

    async def run():
        simulation = Simulation(**limits)
        tidying = asyncio.create_task(simulation.tidy())
        await scenario(simulation)
        tidying.cancel()
        await simulation.pool.close()
        assert not simulation.living
        return simulation

    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(run())


def now():
    return asyncio.get_running_loop().time()


class FakeRuntime:
    def __init__(self, spec, simulation):
        self.spec, self.lost, self.memory_bytes, self._simulation = spec, None, 0, simulation
        self._settled, self._stopped = asyncio.Event(), asyncio.Event()

    def stop(self):
        self.lost = BridgeLost("stopped")
        self._settled.set()
        self._stopped.set()

    async def live(self):
        living = self._simulation.living
        living.add(self)
        self._simulation.boots += 1
        self._simulation.check()
        if not await _happens(self._stopped, BOOT_SECONDS):
            self.memory_bytes = RUNTIME_BYTES
            self._settled.set()
        await self._stopped.wait()
        await asyncio.sleep(0.05)
        living.remove(self)

    @property
    def is_booting(self):
        return not self._settled.is_set()

    async def bridge(self):
        await self._settled.wait()
        if self.lost:
            raise self.lost
        return SimpleNamespace(call=lambda *_, **__: asyncio.sleep(0))


@dataclass(eq=False)
class Job:
    peer: str
    sent: float
    pieces: list[float] = field(default_factory=list)  # when each began
    worked: float = 0
    reservation: object = None
    task: asyncio.Task = None

    @property
    def waited(self):
        return self.pieces[0] - self.sent

    def __await__(self):
        return self.task.__await__()


class Simulation:
    def __init__(self, runtimes=0, memory=0, sessions=0):
        self.limits, self.living, self.boots, self.jobs = Limits(runtimes, memory, CPUS), set(), 0, []
        self.settings = AgentSettings(max_resident_contexts=sessions)
        self.pool = Pool(lambda spec: FakeRuntime(spec, self), lambda: self.limits, now)
        self._numbers = itertools.count()

    async def tidy(self):
        while True:
            await asyncio.sleep(0.5)
            self.pool.dispatch()

    def check(self):
        assert len(self.living) <= (self.limits.runtimes or len(self.living))
        assert sum(runtime.is_booting for runtime in self.living) <= CPUS
        by_agent = {}
        for pooled in self.pool.runtimes:
            by_agent[pooled.key[0]] = by_agent.get(pooled.key[0], 0) + len(pooled.sessions)
        assert all(count <= (self.settings.max_resident_contexts or count) for count in by_agent.values())

    def send(self, peer, *steps, agent="a", context=None, version=0, **fields):
        """Each step is a kind and its seconds. The kinds are "model", "tool", "remote" and "approval"."""
        name, job = str(next(self._numbers)), Job(peer, now())
        names = {"agent": agent, "peer": peer, "task_id": name, "context_id": context or name}
        run = Run(**names, message=Message(), settings=self.settings, host=None, **fields)
        job.task = asyncio.create_task(
            self._work(job, run, SimpleNamespace(agent=agent, peer=peer, v=version), [*steps])
        )
        self.jobs.append(job)
        return job

    async def _work(self, job, run, spec, steps):
        while steps:
            undecided = 0
            async with self.pool.reservation(run, spec) as job.reservation:
                self.check()
                held = job.reservation
                assert (held.pooled.runtime.spec, held.resident.context_id) == (spec, run.context_id)
                with suppress(BridgeLost):
                    await held.pooled.runtime.bridge()
                    held.resident.session = run.context_id
                    job.pieces.append(now())
                    undecided = await self._take_steps(job, held, steps)
            await asyncio.sleep(undecided)

    async def _take_steps(self, job, held, steps):
        """Returns how long an approval that the run was paused in is still to take."""
        while steps and not held.pause_requested.is_set() and not held.pooled.runtime.lost:
            (kind, seconds), began = steps[0], now()
            held.running_calls, held.remote_calls = int(kind in ("tool", "remote")), int(kind == "remote")
            held.waits_for_approval = kind == "approval"
            self.pool.dispatch()
            if held.running_calls:
                await asyncio.sleep(seconds)
            elif await _happens(held.pause_requested, seconds):
                return began + steps.pop(0)[1] - now() if held.waits_for_approval else 0
            held.running_calls = held.remote_calls = 0
            job.worked += steps.pop(0)[1]
        return 0


async def _happens(event, seconds):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
