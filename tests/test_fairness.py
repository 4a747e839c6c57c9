"""The order in which peers' jobs get the loop, the thread and room in memory."""

import asyncio
import gc
import threading
import time
import weakref
from contextlib import suppress
from functools import partial

import pytest

from dsh_a2a import fairness
from dsh_a2a.protocol.errors import A2AError, Fault
from tests.support.server import eventually


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.mark.parametrize("start", [lambda work: fairness.run("calm", work), asyncio.create_task])
async def test_neither_a_light_peer_nor_the_servers_own_work_waits_for_a_heavy_peers_backlog(start):
    """Pings to runtimes and the renewal of the lease are the server's own."""
    order = []

    async def heavy(number):
        burn(fairness.SLICE_SECONDS * 2)
        order.append(number)

    async def light():
        await asyncio.sleep(0)
        order.append("light")

    fairness.share_of("hog").charge(1)
    await asyncio.gather(*(fairness.run("hog", heavy(number)) for number in range(10)), start(light()))
    assert order.index("light") <= 1
    assert [each for each in order if each != "light"] == list(range(10))


async def test_what_a_peer_used_while_nobody_waited_does_not_put_it_behind_a_newcomers_backlog():
    order = []

    async def work(peer):
        burn(fairness.SLICE_SECONDS)
        order.append(peer)

    fairness.share_of("steady").charge(3600)
    fairness.share_of("newcomer").charge(0.2)
    await asyncio.gather(*(fairness.run(peer, work(peer)) for peer in ["newcomer"] * 8 + ["steady"] * 8))
    assert 3 <= order[:8].count("steady") <= 5


async def test_a_peer_waits_for_its_own_room_and_for_nobody_elses(monkeypatch):
    has_room, may_end = asyncio.Event(), asyncio.Event()

    async def hold():
        await fairness.reserve(fairness.RESERVABLE_BYTES)
        has_room.set()
        await may_end.wait()

    holder = asyncio.create_task(fairness.run("full", hold()))
    await has_room.wait()
    await fairness.run("other", fairness.reserve(1 << 20))
    with monkeypatch.context() as patch, pytest.raises(A2AError) as refusal:
        patch.setattr(fairness, "RESERVE_SECONDS", 0)
        await fairness.run("full", fairness.reserve(1 << 20))
    assert refusal.value.fault is Fault.TOO_MANY_REQUESTS

    waiter = asyncio.create_task(fairness.run("full", fairness.reserve(1 << 20)))
    await asyncio.sleep(0)
    assert not waiter.done()
    may_end.set()
    await asyncio.gather(holder, waiter)
    assert fairness.share_of("full").room.taken == 0


@pytest.mark.parametrize("has_arrived", [False, True])
async def test_room_lapses_during_a_slow_transfer_but_not_after_it(monkeypatch, has_arrived):
    monkeypatch.setattr(fairness, "TRANSFER_SECONDS", 0)

    async def upload():
        await fairness.reserve(2 << 20)
        fairness.release_soon()
        if has_arrived:
            await fairness.reserve(1 << 20)
        await asyncio.sleep(0.001)  # timers run in order
        return fairness.current_share().room.taken

    assert await fairness.run("uploading", upload()) == (2 << 20 if has_arrived else 0)


async def test_room_does_not_lapse_while_a_transfer_waits_for_its_turn(monkeypatch):
    monkeypatch.setattr(fairness, "TRANSFER_SECONDS", 0.05)
    monkeypatch.setattr(fairness, "ACTIVE_SECONDS", 10)

    async def upload():
        await fairness.reserve(2 << 20)
        fairness.release_soon()
        fairness.share_of("quiet").charge(0)
        fairness.current_share().charge(0.05)  # the pause that follows is twice as long
        await asyncio.sleep(0)
        return fairness.current_share().room.taken

    assert await fairness.run("throttled", upload()) == 2 << 20


async def test_a_long_computation_holds_up_only_its_own_peers():
    may_end, size = threading.Event(), fairness.LARGE_BYTES + 1
    calls = [fairness.run("slow", fairness.compute(size, may_end.wait, 30)) for _ in range(5)]
    slow = asyncio.gather(*calls)
    assert await asyncio.create_task(fairness.run("quick", fairness.compute(size, may_end.is_set))) is False
    may_end.set()
    assert await slow == [True] * 5


async def test_a_peer_that_waits_for_the_disk_leaves_threads_to_other_peers_and_to_the_server():
    may_end = threading.Event()
    slow = asyncio.gather(*(fairness.run("slow", fairness.in_thread(may_end.wait, 5)) for _ in range(100)))
    assert await asyncio.create_task(fairness.run("quick", fairness.in_thread(may_end.is_set))) is False
    assert await asyncio.to_thread(may_end.is_set) is False
    may_end.set()
    assert await slow == [True] * 100


async def test_only_large_input_goes_to_the_thread():
    async def thread_for(size):
        return await fairness.run("computing", fairness.compute(size, threading.current_thread))

    assert await thread_for(fairness.LARGE_BYTES) is threading.current_thread()
    assert await thread_for(fairness.LARGE_BYTES + 1) is not threading.current_thread()


@pytest.mark.parametrize("call", [partial(fairness.compute, fairness.LARGE_BYTES + 1), fairness.in_thread])
async def test_the_input_of_a_call_that_fails_does_not_wait_for_the_cycle_collector(call):
    def refuse(body):
        raise ValueError

    async def work():
        inputs.add(body := Body())
        await call(refuse, body)

    class Body:
        pass

    inputs, thresholds = weakref.WeakSet(), gc.get_threshold()
    gc.set_threshold(0)
    try:
        with suppress(ValueError):
            await fairness.run("refused", work())
        await eventually(lambda: not inputs, 5)
    finally:
        gc.set_threshold(*thresholds)
