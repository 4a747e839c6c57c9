"""Sets up glibc's allocator for the server, and has it give back what a burst has left. Elsewhere it does nothing."""

import asyncio
import ctypes
import mmap
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 2
_TRIM_BYTES = 96 << 20  # a server that has grown by less is left alone


@asynccontextmanager
async def tuned() -> AsyncIterator[None]:
    """Enter it before threads start, or each keeps the memory that it has freed in a heap of its own."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        yield
        return
    libc.mallopt(_M_ARENA_MAX, 1)
    # glibc hands large blocks straight back to the kernel, and faulting them in again is a third of a 1 MB send.
    libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 16 << 20)
    trimming = asyncio.create_task(_trim(libc))
    try:
        yield
    finally:
        trimming.cancel()
        await asyncio.wait([trimming])


async def _trim(libc: ctypes.CDLL) -> None:
    """By itself glibc frees only the top of its heap."""
    at_start = _resident_bytes()
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        if _resident_bytes() > at_start + _TRIM_BYTES:
            libc.malloc_trim(0)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
