"""A run's message, where it is large enough to count against what its peer may hold in memory.

Parsed data takes thirty times the memory of its text, and every full pass of the cycle collector walks it while the
loop waits. So a kind of executor that only passes data on gets it as text.
"""

from typing import Any, cast

from msgspec import UNSET, Raw, field

from dsh_a2a import fairness
from dsh_a2a.engine.access import Access
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Message, Part
from dsh_a2a.store.records import ClaimedTask

COPIES = 4  # in the task's history, as a line of that, decoded, and on its way to the model
_VALUE_BYTES = 2 * codec.VALUE_BYTES  # for its memory, and as much again for the collector's time


class _UnparsedPart(Part):
    data: Raw = cast(Any, UNSET)
    metadata: Raw = cast(Any, None)  # type: ignore[assignment]


class _UnparsedMessage(Message):
    parts: list[_UnparsedPart] = field(default_factory=list)  # type: ignore[assignment]
    metadata: Raw = cast(Any, None)  # type: ignore[assignment]


class LargeMessage:
    def __init__(self, access: Access, peer: str, claimed_task: ClaimedTask) -> None:
        self._access, self._peer, self._message = access, peer, claimed_task.message
        self._size = len(claimed_task.record.messages)
        self._held_bytes = 0
        self._hold(values=0)

    async def load(self, *, parses_data: bool) -> Message:
        def load() -> tuple[Message, int]:
            if isinstance(message := self._message, bytes):
                message = codec.load(message, Message if parses_data else _UnparsedMessage)
            return message, codec.count_values(message.plain_values())

        message, values = await fairness.run(self._peer, fairness.compute(self._size, load))
        self._hold(values)
        return message

    def release(self) -> None:
        self._access.hold_for_run(self._peer, -self._held_bytes)

    def _hold(self, values: int) -> None:
        size = COPIES * self._size + values * _VALUE_BYTES
        self._access.hold_for_run(self._peer, size - self._held_bytes)
        self._held_bytes = size
