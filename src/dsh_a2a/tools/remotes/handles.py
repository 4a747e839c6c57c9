"""What is kept about a remote task between tool calls, and the two places that keep it.

A published agent's remote tasks are in its context's memory, so a handle means nothing in another context. Over MCP the
handle holds all that is kept.
"""

import base64
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import msgspec

from dsh_a2a.executor import Run

from .definitions import SkillArguments, ToolError
from .remote import Remote

MAX_HANDLES = 32

_TASK_KEY = "remote.task."
_CONTEXT = "remote.context."


class RemoteTask(msgspec.Struct, array_like=True, frozen=True):
    remote: str
    site: str
    context_id: str = ""
    task_id: str = ""  # empty until the remote names it
    key: str = ""  # ours, from before the message is sent
    tool: str = ""
    rounds: int = 0  # how many of the remote's questions have been answered
    asking: bool = False
    owner: str = ""  # the local task that sent the last message


class Handles(Protocol):
    def context_id(self, remote: Remote, arguments: SkillArguments) -> str:
        """The remote conversation that this call continues, if any."""

    def questions(self, remote: Remote, tool: str, arguments: SkillArguments) -> list[RemoteTask]:
        """The open questions that a call with no handle could be answering."""

    def find(self, handle: str) -> RemoteTask: ...

    async def adopt(self, remote_task: RemoteTask) -> None:
        """Later calls to the remote continue this task's conversation."""

    async def keep(self, remote_task: RemoteTask) -> str:
        """Gives the task's handle."""

    def surplus(self, kept: RemoteTask) -> list[RemoteTask]:
        """The oldest tasks, for which there is no room beside this one."""

    async def forget(self, remote_task: RemoteTask) -> None: ...

    def conversation(self, remote_task: RemoteTask) -> str:
        """The string that the model must pass back to continue, if it must."""


def remote_tasks_in(memory: Mapping[str, Any]) -> Iterator[RemoteTask]:
    return (msgspec.convert(value, RemoteTask) for key, value in memory.items() if key.startswith(_TASK_KEY))


class StoredHandles:
    """Each task has a key of its own in the memory, so calls that run side by side never overwrite each other."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def context_id(self, remote: Remote, arguments: SkillArguments) -> str:
        site, context_id = self._run.memory.get(_CONTEXT + remote.name, ("", ""))
        return str(context_id) if site == remote.site and not arguments.new_conversation else ""

    def questions(self, remote: Remote, tool: str, arguments: SkillArguments) -> list[RemoteTask]:
        asking = (remote_task for remote_task in remote_tasks_in(self._run.memory) if remote_task.asking)
        return [remote_task for remote_task in asking if (remote_task.site, remote_task.tool) == (remote.site, tool)]

    def find(self, handle: str) -> RemoteTask:
        if (value := self._run.memory.get(_TASK_KEY + handle)) is None:
            raise ToolError(
                "No unfinished task has this handle. A handle ends when its result has been returned, "
                f"or when {MAX_HANDLES} newer ones are open, and then its task is cancelled."
            )
        return msgspec.convert(value, RemoteTask)

    async def adopt(self, remote_task: RemoteTask) -> None:
        await self._run.host.remember(_CONTEXT + remote_task.remote, [remote_task.site, remote_task.context_id])

    async def keep(self, remote_task: RemoteTask) -> str:
        value = list(msgspec.structs.astuple(remote_task))
        if self._run.memory.get(_TASK_KEY + remote_task.key) != value:
            await self._run.host.remember(_TASK_KEY + remote_task.key, value)
        return remote_task.key

    def surplus(self, kept: RemoteTask) -> list[RemoteTask]:
        return [other for other in remote_tasks_in(self._run.memory) if other.key != kept.key][: 1 - MAX_HANDLES]

    async def forget(self, remote_task: RemoteTask) -> None:
        if _TASK_KEY + remote_task.key in self._run.memory:
            await self._run.host.remember(_TASK_KEY + remote_task.key, None)

    def conversation(self, remote_task: RemoteTask) -> str:
        return ""


class EncodedHandles:
    """The strings end in a checksum, because a model copies them."""

    def context_id(self, remote: Remote, arguments: SkillArguments) -> str:
        if not arguments.conversation or arguments.new_conversation:
            return ""
        remote_task = self.find(arguments.conversation)
        if (remote_task.remote, remote_task.site) != (remote.name, remote.site):
            raise ToolError("This conversation was with another agent. Leave it out to start a new one.")
        return remote_task.context_id

    def questions(self, remote: Remote, tool: str, arguments: SkillArguments) -> list[RemoteTask]:
        if not arguments.conversation or arguments.new_conversation:
            return []
        return [remote_task] if (remote_task := self.find(arguments.conversation)).asking else []

    def find(self, handle: str) -> RemoteTask:
        try:
            packed = base64.urlsafe_b64decode(handle.strip() + "==")
            if _with_checksum(packed[:-3]) == packed:
                return msgspec.msgpack.decode(packed[:-3], type=RemoteTask)
        except (ValueError, msgspec.DecodeError):
            pass
        raise ToolError("This is not a handle or conversation from an earlier result. Copy it exactly.")

    async def adopt(self, remote_task: RemoteTask) -> None:
        pass

    async def keep(self, remote_task: RemoteTask) -> str:
        return _encoded(remote_task)

    def surplus(self, kept: RemoteTask) -> list[RemoteTask]:
        return []

    async def forget(self, remote_task: RemoteTask) -> None:
        pass

    def conversation(self, remote_task: RemoteTask) -> str:
        if remote_task.asking:
            return _encoded(remote_task)
        return (
            _encoded(RemoteTask(remote_task.remote, remote_task.site, remote_task.context_id))
            if remote_task.context_id
            else ""
        )


def _with_checksum(packed: bytes) -> bytes:
    return packed + zlib.crc32(packed).to_bytes(4)[:3]


def _encoded(remote_task: RemoteTask) -> str:
    packed = msgspec.msgpack.encode(msgspec.structs.replace(remote_task, tool=""))
    return base64.urlsafe_b64encode(_with_checksum(packed)).rstrip(b"=").decode()
