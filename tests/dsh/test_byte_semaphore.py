import asyncio

from dsh_a2a.dsh.byte_semaphore import LARGE_BYTES, ByteSemaphore

ROOM_BYTES = 8 * LARGE_BYTES


async def test_large_calls_wait_in_order_and_small_ones_never_do():
    room, begun, may_end = ByteSemaphore(ROOM_BYTES), [], asyncio.Event()

    async def call(name, size):
        async with room.holding(size):
            begun.append(name)
            await may_end.wait()

    sizes = {"huge": 2 * ROOM_BYTES, "gone": ROOM_BYTES, "whole": ROOM_BYTES, "large": LARGE_BYTES, "small": 1000}
    calls = {name: asyncio.create_task(call(name, size)) for name, size in sizes.items()}
    await asyncio.sleep(0)
    assert begun == ["huge", "small"]
    calls.pop("gone").cancel()
    may_end.set()
    await asyncio.gather(*calls.values())
    assert begun == ["huge", "small", "whole", "large"]
