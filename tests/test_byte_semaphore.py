import asyncio

from dsh_a2a.byte_semaphore import SMALL_BYTES, ByteSemaphore

ROOM_BYTES = 8 * SMALL_BYTES


async def test_large_calls_wait_in_order_and_small_ones_never_do():
    room, begun, may_end = ByteSemaphore(lambda: ROOM_BYTES), [], asyncio.Event()

    async def call(name, size):
        async with room.holding(size):
            begun.append(name)
            await may_end.wait()

    sizes = {"huge": 2 * ROOM_BYTES, "gone": ROOM_BYTES, "whole": ROOM_BYTES, "large": SMALL_BYTES, "small": 1000}
    calls = {name: asyncio.create_task(call(name, size)) for name, size in sizes.items()}
    await asyncio.sleep(0)
    assert begun == ["huge", "small"]
    calls.pop("gone").cancel()
    may_end.set()
    await asyncio.gather(*calls.values())
    assert begun == ["huge", "small", "whole", "large"]


async def test_a_holder_that_needs_more_goes_first_and_a_cancelled_grant_is_given_back():
    room = ByteSemaphore(lambda: 10)
    await room.acquire(4)
    await room.acquire(4)
    later = asyncio.create_task(room.acquire(6))
    await asyncio.sleep(0)
    await room.acquire(6, instead_of=4)
    assert room.taken == 10 and not later.done()
    room.release(6)
    later.cancel()
    await asyncio.wait([later])
    assert room.taken == 4
