"""What the Python agents have in common. It runs in the peers' environment too, so it imports no package."""

import asyncio
import time

PACE_S = 0.02


def stamped(index):
    return f"{index}:{time.monotonic_ns() // 1000} "


async def chunks(text):
    command, _, count = text[:20].partition(" ")
    if command == "burst":
        for index in range(int(count)):
            yield f"word{index} "
    elif command == "paced":
        for index in range(int(count)):
            await asyncio.sleep(PACE_S)
            yield stamped(index)
    elif command == "hold":
        yield "holding"
        await asyncio.Event().wait()
    else:
        yield text
