"""Whether what an executor yields can be stored and sent: its shape, and its size against its limits."""

from typing import TypeVar

import msgspec

from dsh_a2a.engine.disk.quota import SMALL_OUTPUT_BYTES, Taken
from dsh_a2a.engine.files import SMALL_FILE_BYTES, inline_limit
from dsh_a2a.executor import TaskFailed
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.types import Artifact, Role
from dsh_a2a.store.records import ClaimedTask, role_of

T = TypeVar("T")


class OutputChecks:
    """For one run. What the task's earlier runs produced counts too. A check that fails raises `TaskFailed`."""

    __slots__ = ("_disk", "_disk_room", "_has_large_file", "_limit", "_room", "_task_bytes")

    def __init__(self, claimed_task: ClaimedTask, limit: int, disk: Taken) -> None:
        self._disk, self._disk_room = disk, SMALL_OUTPUT_BYTES
        earlier = len(claimed_task.record.artifacts or b"")
        self._limit = limit
        self._has_large_file = earlier > SMALL_FILE_BYTES  # inline
        self._task_bytes = len(claimed_task.record.messages) + earlier
        for line in (*claimed_task.history.lines, *claimed_task.steps.lines):
            if role_of(line) is Role.AGENT:
                earlier += len(line)
        self._room = (limit or 2**62) - earlier

    def spend(self, size: int) -> int:
        self._room -= size
        self._task_bytes += size
        if self._room < 0:
            raise TaskFailed(
                Phrase(
                    "cause.output",
                    "The task's output passed its limit of {limit} bytes (maxOutputBytes).",
                    limit=self._limit,
                )
            )
        self._disk_room -= size
        if self._disk_room < 0:
            self._disk.add(-self._disk_room, Phrase("disk.output", "The task's output"))
            self._disk_room = 0
        return size

    def checked(self, value: T, shape: type[T]) -> tuple[T, int]:
        """A copy, which the executor cannot change later and which every client can read, and its size."""
        try:
            encoded = codec.encode(value)
            copy = codec.load(encoded, shape)
            codec.parse(encoded)  # refuses deep nesting
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError, A2AError) as error:
            raise TaskFailed(
                Phrase("cause.invalid", "The executor yielded an invalid {kind}: {why}", kind=shape.__name__, why=error)
            ) from None
        return copy, self.spend(len(encoded))

    def inline_limit(self) -> int:
        """The size up to which the next file goes inline."""
        return inline_limit(self._task_bytes, self._room, self._has_large_file)

    def count_file(self, artifact: Artifact) -> None:
        self._has_large_file |= len(artifact.parts[0].raw or b"") > SMALL_FILE_BYTES
