"""Who is served, and when, in a simulation. Its seconds are not the machine's, so they can be asserted."""

import asyncio
import cProfile
import pstats
import random

import pytest

from dsh_a2a.dsh.pool import decisions, sharing
from dsh_a2a.executor import TaskRejected
from tests.dsh.pool.simulation import BOOT_SECONDS, CPUS, MIB, RUNTIME_BYTES, now, simulate

QUICK = ("model", 0.2)
STEP = (("model", 4), ("tool", 1))
EIGHT = {"maxRuntimes": {"runtimes": 8}, "maxRuntimeMemoryBytes": {"memory": 8 * RUNTIME_BYTES + 40 * MIB}}
ONE = {"maxRuntimes": {"runtimes": 1}, "maxRuntimeMemoryBytes": {"memory": 1}, "maxResidentContexts": {"sessions": 1}}


def each(limits):
    return pytest.mark.parametrize("limits", limits.values(), ids=limits)


def long_task(seconds):
    return STEP * (seconds // 5)


async def converse(simulation, peers, seconds, *, think):
    """The peers begin one after the other, and each sends a quick task `think` seconds after its last has ended."""

    async def one(number):
        await asyncio.sleep(think * number / peers)
        while now() < seconds:
            await simulation.send(f"peer{number}", QUICK, context="c")
            await asyncio.sleep(think)

    await asyncio.gather(*map(one, range(peers)))


def test_fifty_peers_that_fit_in_memory_boot_once_each_and_two_at_a_time():
    async def scenario(simulation):
        await asyncio.gather(*(simulation.send(f"peer{number}", *long_task(20)).task for number in range(50)))

    simulation = simulate(scenario, memory=4096 * MIB)
    assert (simulation.boots, simulation.pool.pauses) == (50, 0)
    expected = [BOOT_SECONDS * (number // CPUS + 1) for number in range(50)]
    assert [job.waited for job in simulation.jobs] == pytest.approx(expected)


@each(EIGHT)
def test_twelve_busy_peers_on_eight_places_finish_nearly_as_much_as_eight(limits):
    eight = simulate(lambda simulation: converse(simulation, 8, 15, think=0.01), **limits)
    twelve = simulate(lambda simulation: converse(simulation, 12, 15, think=0.01), **limits)
    assert len(twelve.jobs) > 0.8 * len(eight.jobs)
    assert max(job.waited for job in twelve.jobs) < 5


@each(EIGHT)
def test_peers_that_take_turns_do_not_each_evict_the_next(limits):
    simulation = simulate(lambda simulation: converse(simulation, 12, 150, think=10), **limits)
    assert simulation.boots < 0.6 * len(simulation.jobs)
    assert max(job.waited for job in simulation.jobs) < 1


def test_runtimes_that_nobody_uses_any_more_go_first():
    async def scenario(simulation):
        for peer in ("gone", "left", *(["x", "y"] * 5)):
            await simulation.send(peer, QUICK)
            await asyncio.sleep(1)

    assert simulate(scenario, runtimes=2).boots == 4


CROWDS = {
    "eight peers": ({"runtimes": 8}, [(f"peer{number}", "a") for number in range(8)]),
    "one peer with eight agents": ({"runtimes": 8}, [("greedy", f"agent{number}") for number in range(8)]),
    "the same, in memory": (EIGHT["maxRuntimeMemoryBytes"], [("greedy", f"agent{number}") for number in range(8)]),
    "two peers with 64 contexts": ({"sessions": 64}, [("first", "a"), ("second", "a")] * 32),
}


@pytest.mark.parametrize(("limits", "crowd"), CROWDS.values(), ids=CROWDS)
def test_a_peer_with_nothing_running_starts_within_five_seconds(limits, crowd):
    async def scenario(simulation):
        jobs = [simulation.send(peer, *long_task(30), agent=agent) for peer, agent in crowd]
        await asyncio.sleep(10)
        await (newcomer := simulation.send("newcomer", QUICK))
        assert sharing.PATIENCE_SECONDS <= newcomer.waited < 5
        await asyncio.gather(*(job.task for job in jobs))

    assert simulate(scenario, **limits).pool.pauses == 1


def test_a_ninth_peer_is_not_kept_waiting_by_the_oldest_runtimes_long_call():
    async def scenario(simulation):
        oldest = simulation.send("oldest", ("tool", 30))
        others = asyncio.create_task(converse(simulation, 7, 15, think=0.01))
        await asyncio.sleep(10)
        await (ninth := simulation.send("ninth", QUICK))
        assert ninth.waited < 5
        await asyncio.gather(oldest.task, others)

    simulate(scenario, runtimes=8)


@pytest.mark.parametrize("limits", [{"runtimes": 3}, {"sessions": 3}])
@pytest.mark.parametrize("first", range(3))
def test_whichever_tool_call_ends_first_makes_the_room(limits, first):
    async def scenario(simulation):
        jobs = [simulation.send(f"peer{n}", ("tool", 20 if n == first else 40), ("model", 20)) for n in range(3)]
        await asyncio.sleep(5)
        await (newcomer := simulation.send("newcomer", QUICK))
        assert 0 < newcomer.pieces[0] - (jobs[first].pieces[0] + 20) < 1
        await asyncio.gather(*(job.task for job in jobs))

    simulate(scenario, **limits)


@each({**EIGHT, "maxResidentContexts": {"sessions": 8}})
def test_waiting_approvals_hold_nothing_that_another_needs(limits):
    async def scenario(simulation):
        jobs = [simulation.send(f"peer{number}", ("approval", 60), ("tool", 1)) for number in range(8)]
        await asyncio.sleep(4)
        assert not simulation.pool.pauses
        for peer, agent in (("newcomer", "a"), ("peer0", "b")):
            jobs.append(job := simulation.send(peer, ("tool", 5), agent=agent))
            await asyncio.sleep(1)
            assert job.waited < 1
        await asyncio.gather(*(job.task for job in jobs))

    simulate(scenario, **limits)


@pytest.mark.parametrize("limits", [{"runtimes": 6}, {"sessions": 6}])
def test_three_peers_get_a_third_each_however_much_they_ask_for(limits):
    async def scenario(simulation):
        for peer, count in (("greedy", 12), ("eager", 6), ("modest", 2)):
            for number in range(count):
                simulation.send(peer, ("model", 60), agent="a" if "sessions" in limits else f"agent{number}")
            await asyncio.sleep(8)
        holders = [each.run.peer for pooled in simulation.pool.runtimes for each in pooled.reservations]
        assert sorted(holders) == ["eager"] * 2 + ["greedy"] * 2 + ["modest"] * 2
        for job in simulation.jobs:
            job.task.cancel()

    simulate(scenario, **limits)


def test_long_tasks_take_turns_in_slices_that_leave_the_machine_to_them():
    async def scenario(simulation):
        jobs = [simulation.send(f"peer{number}", *long_task(3600)) for number in range(20)]
        await asyncio.sleep(30)
        assert all(job.pieces for job in jobs)
        boots = simulation.boots
        await asyncio.sleep(180)
        assert (simulation.boots - boots) * BOOT_SECONDS <= 0.11 * 180 * CPUS
        assert min(job.worked for job in jobs) > 0.4 * max(job.worked for job in jobs)
        for job in jobs:
            job.task.cancel()

    simulate(scenario, runtimes=8)


@each(ONE)
def test_a_long_model_call_is_finished_although_another_peer_keeps_coming(limits):
    async def scenario(simulation):
        slow = simulation.send("slow", ("model", 20))
        while not slow.task.done():
            await asyncio.sleep(1)
            await simulation.send("frequent", QUICK)
        assert 2 < len(slow.pieces) < 8

    simulate(scenario, **limits)


def test_a_peers_later_tasks_do_not_keep_its_earlier_one_from_another_agent():
    async def scenario(simulation):
        simulation.send("alice", ("model", 3))
        await asyncio.sleep(1)
        earlier = simulation.send("alice", QUICK, agent="other")
        while not earlier.task.done():
            simulation.send("alice", ("model", 3))
            await asyncio.sleep(2)
        assert earlier.waited < sharing.SLICE_SECONDS + 2
        await asyncio.gather(*(job.task for job in simulation.jobs))

    simulate(scenario, runtimes=1)


def test_when_jails_outgrow_the_limit_idle_ones_end_and_then_the_largest_is_paused():
    async def scenario(simulation):
        await simulation.send("idle", QUICK)
        small, large = (simulation.send(peer, *long_task(40)) for peer in ("small", "large"))
        await asyncio.sleep(2)
        large.reservation.pooled.runtime.memory_bytes = 1000 * MIB
        await asyncio.sleep(decisions.OVER_MEMORY_SECONDS - 1)
        assert [pooled.key[1] for pooled in simulation.pool.runtimes] == ["small", "large"]
        assert not simulation.pool.pauses and not simulation.pool.has_room(0, 0)
        await asyncio.sleep(4)
        assert simulation.pool.memory_bytes == 2 * RUNTIME_BYTES
        assert simulation.pool.has_room(1, 860 * MIB) and not simulation.pool.has_room(1, 861 * MIB)
        await asyncio.gather(small.task, large.task)
        assert (len(small.pieces), len(large.pieces)) == (1, 2)

    simulate(scenario, memory=1000 * MIB)


@pytest.mark.parametrize(("memory", "sessions"), [(200 * MIB, 69), (0, 225)])
def test_idle_sessions_are_bounded_by_memory(memory, sessions):
    async def scenario(simulation):
        for _ in range(240):
            await simulation.send("alice", ("model", 0.01))
        assert [len(pooled.sessions) for pooled in simulation.pool.runtimes] == [sessions]

    simulate(scenario, memory=memory)


@pytest.mark.parametrize("seed", range(15))
def test_the_limits_hold_and_every_run_ends(seed):
    """Under arrivals, cancels, crashes, changed settings and growing jails."""
    generator = random.Random(seed)
    pick, chance = generator.choice, lambda probability: generator.random() < probability

    async def scenario(simulation):
        cancelled = set()
        for _ in range(25):
            steps = [(pick(["model", "tool", "approval"]), pick([0.1, 1, 6])) for _ in range(pick([1, 2, 4]))]
            simulation.send(pick("abcde"), *steps, agent=pick("xy"), context=pick("123"), version=chance(0.05))
            await asyncio.sleep(pick([0, 0.3, 2]))
            if chance(0.1) and (victim := pick(simulation.jobs)).task.cancel():
                cancelled.add(victim)
            if chance(0.2) and simulation.pool.runtimes:
                pooled = pick(simulation.pool.runtimes)
                pooled.tainted |= chance(0.3)
                pooled.runtime.memory_bytes *= pick([1, 3])
                if chance(0.3):
                    pooled.runtime.stop()
        await asyncio.gather(*(job.task for job in simulation.jobs if job not in cancelled))
        await asyncio.sleep(1)
        pool, limit = simulation.pool, simulation.limits.memory_bytes
        assert not pool.waiting and (len(pool.runtimes) < 2 or pool.memory_bytes <= (limit or pool.memory_bytes))

    simulate(scenario, runtimes=pick([0, 1, 2, 4]), memory=pick([0, 140, 145, 300]) * MIB, sessions=pick([0, 1, 3]))


@pytest.mark.parametrize("seed", range(12))
def test_a_newcomer_is_not_starved_by_any_crowd(seed):
    generator = random.Random(seed)
    pick, tool_seconds = generator.choice, generator.choice([0.1, 3])

    async def scenario(simulation):
        for _ in range(pick([4, 10, 20])):
            steps = [("model", pick([0.5, 3])), ("tool", tool_seconds)] * 50
            simulation.send(pick("abcd"), *steps, agent=pick("xyz"))
        for number in range(3):
            await asyncio.sleep(generator.uniform(10, 20))
            await (newcomer := simulation.send(f"newcomer{number}", QUICK, agent=pick("xyz")))
            assert newcomer.waited < 5 + tool_seconds
        for job in simulation.jobs:
            job.task.cancel()

    simulate(scenario, **pick([{"runtimes": pick([1, 3])}, {"memory": pick([1, 3]) * 75 * MIB}, {"sessions": 2}]))


@pytest.mark.parametrize("setting", ["runtimes", "sessions"])
def test_the_cost_of_a_round_grows_with_the_peers_and_not_with_their_square(setting):
    def calls(peers):
        profile = cProfile.Profile()

        async def scenario(simulation):
            simulation.limits, simulation.check = simulation.limits._replace(cpus=peers), lambda: None
            for number in range(peers // 2):
                simulation.send(f"holder{number}", (("model", "remote")[number % 2], 10))
            await asyncio.sleep(1)
            for number in range(peers // 2):
                simulation.send(f"waiter{number}", QUICK, hops=1)
            await asyncio.sleep(0.01)
            later = now() + sharing.SLICE_SECONDS
            claims = profile.runcall(lambda: list(decisions.decide(simulation.pool, simulation.limits, later)))
            assert len(claims) >= peers // 4
            for job in simulation.jobs:
                job.task.cancel()

        simulate(scenario, **{setting: peers // 2})
        return pstats.Stats(profile).total_calls

    assert 5 < calls(500) / calls(50) < 12


def delegate(simulation, trace):
    return simulation.send("other", QUICK, hops=1, traceparent="00-" + trace * 32)


def call(simulation, *steps):
    return simulation.send("caller", *steps, traceparent="00-" + "a" * 32)


@pytest.mark.parametrize("setting", ONE)
def test_a_run_is_refused_as_soon_as_its_own_caller_waits_for_it(setting):
    async def scenario(simulation):
        caller = call(simulation, ("remote", 5))
        await asyncio.sleep(1)
        with pytest.raises(TaskRejected, match=f"raise {setting} on"):
            await delegate(simulation, "a")
        assert now() == 1
        await caller

    simulate(scenario, **ONE[setting])


@each(ONE)
def test_an_unrelated_delegated_run_waits_for_one_that_calls_a_remote(limits):
    async def scenario(simulation):
        caller = call(simulation, ("remote", decisions.DEADLOCK_SECONDS - 1), ("tool", 40))
        await asyncio.sleep(1)
        await delegate(simulation, "b")
        await caller

    simulate(scenario, **limits)


@pytest.mark.parametrize("setting", ONE)
def test_two_chains_that_cross_do_not_stall(setting):
    async def scenario(simulation):
        caller = call(simulation, ("remote", 40))
        await asyncio.sleep(1)
        with pytest.raises(TaskRejected, match=f"raise {setting} on"):
            await delegate(simulation, "b")
        assert now() == pytest.approx(1 + decisions.DEADLOCK_SECONDS, abs=0.3)
        await caller

    simulate(scenario, **ONE[setting])
