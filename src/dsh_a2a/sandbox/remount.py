"""Gives a running jail other folders in place of those that it started with.

It is for a jail in which nothing untrusted has run yet. A process keeps whatever it has open of the earlier folders.
"""

import asyncio
import json
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from .interface import Mount, Remount

_PROGRAM = Path(__file__).with_name("remount_program.py")
_ANSWER_SECONDS = 10


@asynccontextmanager
async def prepare(init: int) -> AsyncIterator[Remount]:
    """Starts the program ahead of need, as that takes longer than its work. `init` is a process in the jail."""

    async def expect(word: str) -> None:
        said = "no answer"
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                said = (await reader.readline()).decode(errors="replace").strip() or said
        if said != word:
            raise OSError(f"A running jail's mounts cannot be replaced here ({said}).")

    async def remount(mounts: Sequence[Mount]) -> None:
        request = [(str(mount.source.absolute()), mount.target, mount.writable) for mount in mounts]
        writer.write(json.dumps(request).encode() + b"\n")
        await expect("done")

    async with AsyncExitStack() as stack:
        near, far = socket.socketpair()
        with far:
            reader, writer = await asyncio.open_connection(sock=near)
            stack.callback(writer.close)
            with open(f"/proc/{init}/ns/mnt", "rb") as jail:
                end = far.fileno()
                argv = [sys.executable, "-I", "-S", str(_PROGRAM), str(jail.fileno())]
                child = await asyncio.create_subprocess_exec(
                    *argv, pass_fds=[jail.fileno()], start_new_session=True, stdin=end, stdout=end, stderr=end
                )
        stack.push_async_callback(_end, child)
        await expect("ready")
        yield remount


async def _end(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    await child.wait()
