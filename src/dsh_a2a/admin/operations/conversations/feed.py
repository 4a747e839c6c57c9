"""The stream that a conversation's page follows: everything at first, and then what changes.

It asks the store, so it shows the work of any replica, and a task pays nothing for being watched.
"""

import asyncio
import math
import time
from bisect import bisect_left
from typing import Any

from dsh_a2a import fairness
from dsh_a2a.admin.operation import Reply
from dsh_a2a.admin.operations import contexts
from dsh_a2a.config.trust import OPERATOR
from dsh_a2a.engine.files import Files
from dsh_a2a.interfaces import SESSION_KEY
from dsh_a2a.protocol import codec
from dsh_a2a.store import conversations
from dsh_a2a.store.admin_queries import ContextRow
from dsh_a2a.store.database import Reader
from dsh_a2a.store.runs import load_memory

from .task_reader import TaskReader, TaskUpdate

POLL_SECONDS = 0.1
BEAT_SECONDS = 2
# A page opens with no more than these, and links to the rest.
MAX_TASKS = 200
MAX_BYTES = 16 << 20


class Others(Reply):
    """The tasks on one side of those that are shown."""

    count: int
    nearest: str


class Conversation(Reply):
    id: str
    agent: str
    peer: str
    session: Any
    tasks: list[str]
    earlier: Others | None
    later: Others | None


class Frame(Reply, omit_defaults=True):
    conversation: Conversation | None = None
    tasks: list[TaskUpdate] | None = None


class Feed:
    def __init__(self, db: Reader, files: Files, context: ContextRow, around: int | None) -> None:
        """`around` is the number of a task that must be among those shown. Without it, the newest are."""
        self._db, self._files, self._context, self._around = db, files, context, around
        self._version: tuple[Any, ...] | None = None
        self._span: tuple[int, float] | None = None  # of the task numbers that are shown
        self._readers: dict[str, TaskReader] = {}
        self._pause = 0.0

    async def next(self) -> bytes:
        """A frame, which is empty after a quiet while, so that the page can tell silence from a lost server."""
        beat = time.monotonic() + BEAT_SECONDS
        while True:
            await asyncio.sleep(self._pause)
            began = time.monotonic()
            frame = Frame(await self._changed_conversation(), await self._changed_tasks() or None)
            encoded = codec.encode_for_operator(frame)
            # A task that is costly to read is read less often, so that watching it does not slow the server.
            self._pause = min(max(POLL_SECONDS, 4 * (time.monotonic() - began)), BEAT_SECONDS)
            if frame.conversation or frame.tasks or began >= beat:
                return encoded

    def close(self) -> None:
        """It holds nothing of the server's."""

    async def _changed_conversation(self) -> Conversation | None:
        db, context = self._db, self._context
        version = await conversations.version(db, context.account, context.id)
        if version and version == self._version:
            return None
        if not (version and (numbers := await conversations.task_numbers(db, context.account, context.id))):
            raise contexts.not_found()
        self._version, self._span = version, self._span or await self._choose(numbers)
        first, end = (bisect_left(numbers, bound) for bound in self._span)
        known = await conversations.ids_and_sizes(db, numbers[max(0, first - 1) : end + 1])
        ids = [known[n][0] for n in numbers[first:end] if n in known]
        self._readers = {
            task_id: self._readers.get(task_id) or TaskReader(db, self._files, context.account, task_id)
            for task_id in ids
        }

        def others(count: int, nearest: int) -> Others | None:
            return Others(count, known[numbers[nearest]][0]) if count and numbers[nearest] in known else None

        session = load_memory(version[-1]).get(SESSION_KEY)
        return Conversation(
            context.id, *context.account_id, session, ids, others(first, first - 1), others(len(numbers) - end, end)
        )

    async def _choose(self, numbers: list[int]) -> tuple[int, float]:
        """The tasks nearest to the one that was asked for. If they reach the newest, new ones are shown too."""
        middle = min(bisect_left(numbers, self._around or numbers[-1]), len(numbers) - 1)
        near = range(max(0, middle - MAX_TASKS), min(len(numbers), middle + MAX_TASKS))
        places = sorted(near, key=lambda at: abs(at - middle))[:MAX_TASKS]
        known = await conversations.ids_and_sizes(self._db, [numbers[at] for at in places])
        first, last, room = middle, middle, MAX_BYTES
        for at in places:
            if (room := room - known.get(numbers[at], ("", 0))[1]) < 0:
                break
            first, last = min(first, at), max(last, at)
        return numbers[first] if first else 0, numbers[last + 1] if last + 1 < len(numbers) else math.inf

    async def _changed_tasks(self) -> list[TaskUpdate]:
        unfinished = [task_id for task_id, reader in self._readers.items() if not reader.has_ended]
        updates = []
        for task_id, version in (await conversations.task_versions(self._db, unfinished)).items():
            reader = self._readers[task_id]
            if version != reader.version and (update := await fairness.run(OPERATOR, reader.read(version))):
                updates.append(update)
        return updates
