"""What is kept about a remote task between tool calls, and the two places that keep it.

A published agent's threads are in its context's memory, so a handle means nothing in another context. Over MCP the
handle is the thread itself.
"""

import base64
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import msgspec

from dsh_a2a.executor import Run

from .definitions import Ask, ToolError
from .remote import Remote

MAX_THREADS = 32

_THREAD = "remote.task."
_CONTEXT = "remote.context."


class Thread(msgspec.Struct, array_like=True, frozen=True):
    remote: str
    site: str
    context_id: str = ""
    task_id: str = ""  # empty until the remote names it
    key: str = ""  # ours, from before the message is sent
    tool: str = ""
    rounds: int = 0  # how many of the remote's questions have been answered
    asking: bool = False
    owner: str = ""  # the local task that sent the last message


class Threads(Protocol):
    def context_id(self, remote: Remote, ask: Ask) -> str:
        """The remote conversation that this call continues, if any."""

    def questions(self, remote: Remote, tool: str, ask: Ask) -> list[Thread]:
        """The open questions that a call with no handle could be answering."""

    def find(self, handle: str) -> Thread: ...

    async def adopt(self, thread: Thread) -> None:
        """Later calls to the remote continue this thread's conversation."""

    async def keep(self, thread: Thread) -> str:
        """Gives the thread's handle."""

    def surplus(self, kept: Thread) -> list[Thread]:
        """The oldest threads, for which there is no room beside this one."""

    async def forget(self, thread: Thread) -> None: ...

    def conversation(self, thread: Thread) -> str:
        """The string that the model must pass back to continue, if it must."""


def threads_in(memory: Mapping[str, Any]) -> Iterator[Thread]:
    return (msgspec.convert(value, Thread) for key, value in memory.items() if key.startswith(_THREAD))


class Remembered:
    """Each thread has a key of its own in the memory, so calls that run side by side never overwrite each other."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def context_id(self, remote: Remote, ask: Ask) -> str:
        site, context_id = self._run.memory.get(_CONTEXT + remote.name, ("", ""))
        return str(context_id) if site == remote.site and not ask.new_conversation else ""

    def questions(self, remote: Remote, tool: str, ask: Ask) -> list[Thread]:
        asking = (thread for thread in threads_in(self._run.memory) if thread.asking)
        return [thread for thread in asking if (thread.site, thread.tool) == (remote.site, tool)]

    def find(self, handle: str) -> Thread:
        if (value := self._run.memory.get(_THREAD + handle)) is None:
            raise ToolError(
                "No unfinished task has this handle. A handle ends when its result has been returned, "
                f"or when {MAX_THREADS} newer ones are open, and then its task is cancelled."
            )
        return msgspec.convert(value, Thread)

    async def adopt(self, thread: Thread) -> None:
        await self._run.host.remember(_CONTEXT + thread.remote, [thread.site, thread.context_id])

    async def keep(self, thread: Thread) -> str:
        value = list(msgspec.structs.astuple(thread))
        if self._run.memory.get(_THREAD + thread.key) != value:
            await self._run.host.remember(_THREAD + thread.key, value)
        return thread.key

    def surplus(self, kept: Thread) -> list[Thread]:
        return [other for other in threads_in(self._run.memory) if other.key != kept.key][: 1 - MAX_THREADS]

    async def forget(self, thread: Thread) -> None:
        if _THREAD + thread.key in self._run.memory:
            await self._run.host.remember(_THREAD + thread.key, None)

    def conversation(self, thread: Thread) -> str:
        return ""


class Carried:
    """The strings end in a checksum, because a model copies them."""

    def context_id(self, remote: Remote, ask: Ask) -> str:
        if not ask.conversation or ask.new_conversation:
            return ""
        thread = self.find(ask.conversation)
        if (thread.remote, thread.site) != (remote.name, remote.site):
            raise ToolError("This conversation was with another agent. Leave it out to start a new one.")
        return thread.context_id

    def questions(self, remote: Remote, tool: str, ask: Ask) -> list[Thread]:
        if not ask.conversation or ask.new_conversation:
            return []
        return [thread] if (thread := self.find(ask.conversation)).asking else []

    def find(self, handle: str) -> Thread:
        try:
            packed = base64.urlsafe_b64decode(handle.strip() + "==")
            if _sealed(packed[:-3]) == packed:
                return msgspec.msgpack.decode(packed[:-3], type=Thread)
        except (ValueError, msgspec.DecodeError):
            pass
        raise ToolError("This is not a handle or conversation from an earlier result. Copy it exactly.")

    async def adopt(self, thread: Thread) -> None:
        pass

    async def keep(self, thread: Thread) -> str:
        return _spelled(thread)

    def surplus(self, kept: Thread) -> list[Thread]:
        return []

    async def forget(self, thread: Thread) -> None:
        pass

    def conversation(self, thread: Thread) -> str:
        if thread.asking:
            return _spelled(thread)
        return _spelled(Thread(thread.remote, thread.site, thread.context_id)) if thread.context_id else ""


def _sealed(packed: bytes) -> bytes:
    return packed + zlib.crc32(packed).to_bytes(4)[:3]


def _spelled(thread: Thread) -> str:
    packed = msgspec.msgpack.encode(msgspec.structs.replace(thread, tool=""))
    return base64.urlsafe_b64encode(_sealed(packed)).rstrip(b"=").decode()
