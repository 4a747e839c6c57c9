"""Subscribers to a task. Each gets a snapshot, then the events after its cursor.

The store is the truth. A subscriber that keeps up is handed each commit from memory; one that falls behind is handed
nothing and reads the store, so it costs no memory and holds up nobody.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress

from dsh_a2a import fairness
from dsh_a2a.protocol.errors import A2AError, Fault, task_not_found
from dsh_a2a.protocol.frames import artifact_frames, status_frame
from dsh_a2a.protocol.lifecycle import INPUT_REQUIRED, TERMINAL
from dsh_a2a.protocol.types import TaskState
from dsh_a2a.store import reads
from dsh_a2a.store.database import Reader, Unavailable
from dsh_a2a.store.records import Change, Record, splice

from .caller import Caller

SNAPSHOT_BYTES = 48 << 10  # a larger snapshot is sent in several frames

ENDS_A_SEND = TERMINAL | {INPUT_REQUIRED}


async def _frames_of(record: Record) -> list[bytes]:
    """Frames that replace whatever a subscriber holds with the record's artifacts."""

    def frames() -> list[bytes]:
        artifacts = record.load_artifacts()
        return [frame for artifact in artifacts for frame in artifact_frames(record.id, record.context_id, artifact)]

    return await fairness.compute(len(record.artifacts or b""), frames)


async def catch_up(record: Record) -> bytes:
    """Stands in for events that have been deleted."""
    return b"\n".join([*await _frames_of(record), status_frame(record.load_head())])


class Subscriber(ABC):
    __slots__ = ("_dismissed", "_error", "_stale", "_subscribers", "_until", "_waker", "caller", "cursor", "task_id")

    def __init__(
        self, subscribers: "Subscribers", task_id: str, caller: Caller | None, until: frozenset[TaskState]
    ) -> None:
        self.task_id = task_id
        self.caller = caller
        self.cursor = -1
        self._subscribers = subscribers
        self._until = until
        self._stale = False  # the store may hold something that memory does not
        self._dismissed = False
        self._error: A2AError | None = None
        self._waker: asyncio.Future[None] | None = None
        subscribers.add(self)

    @property
    def is_of_a_send(self) -> bool:
        """A subscription can simply be made again elsewhere."""
        return self._until != TERMINAL

    @abstractmethod
    def receive(self, change: Change) -> None: ...

    def dismiss(self) -> None:
        """Ends it once it has had all that is committed."""
        self._dismissed = True
        self._wake()

    def poke(self) -> None:
        self._stale = True
        self._wake()

    def end(self, error: A2AError) -> None:
        self._error = error
        self._wake()

    def close(self) -> None:
        self._subscribers.remove(self)

    def _wake(self) -> None:
        if self._waker and not self._waker.done():
            self._waker.set_result(None)

    def _sleep(self) -> asyncio.Future[None]:
        self._waker = self._subscribers.loop.create_future()
        return self._waker


class Waiter(Subscriber):
    """Waits for one of some states, and ignores chunks."""

    __slots__ = ("_record",)

    def __init__(
        self, subscribers: "Subscribers", task_id: str, caller: Caller | None, until: frozenset[TaskState]
    ) -> None:
        super().__init__(subscribers, task_id, caller, until)
        self._record: Record | None = None

    def receive(self, change: Change) -> None:
        if change.state in self._until and change.seq > self.cursor:
            self._record = change.record
            self.poke()

    async def settled(self, account: int, seconds: float) -> Record:
        """The task once it has settled, or as it is after `seconds` (unless 0) or a dismissal."""
        db = self._subscribers.db
        timer = self._subscribers.loop.call_later(seconds, self.dismiss) if seconds else None
        try:
            while not (self._error or self._record or self._dismissed):
                if not self._stale:
                    await self._sleep()
                    continue
                self._stale = False
                with suppress(Unavailable):  # the task outlives an outage, and `Subscribers.poll` pokes again
                    if await reads.state(db, self.task_id) in (None, *self._until):
                        break
        finally:
            if timer:
                timer.cancel()
        if self._error:
            raise self._error
        if record := self._record or await reads.task(db, account, self.task_id):
            return record
        raise task_not_found()


class Stream(Subscriber):
    """Whoever gets one must `close` it."""

    __slots__ = ("_account", "_done", "_held", "_inbox", "_number", "_opening", "_quiet", "rewrite")

    def __init__(self, subscribers: "Subscribers", task_id: str, caller: Caller, until: frozenset[TaskState]) -> None:
        super().__init__(subscribers, task_id, caller, until)
        self.rewrite: Callable[[bytes], bytes] | None = None  # for a caller that needs other frames
        self._inbox: list[Change] = []
        self._held = 0
        self._opening = b""
        self._done = False
        self._quiet = 0
        self._account = self._number = 0

    async def begin(self, record: Record, history_length: int | None = None) -> None:
        self._account, self._number, self.cursor = record.account, record.n, record.seq
        self._done = record.state in self._until
        if len(record.messages) > SNAPSHOT_BYTES and history_length is None:
            history_length = 0
        history_size = 0 if history_length == 0 else len(record.messages)
        # A client may stop reading at a final state, so nothing can follow one.
        if self._done or history_size + len(record.artifacts or b"") <= SNAPSHOT_BYTES:
            self._opening = b'{"task":%b}' % record.json(history_length)
        else:
            task = b'{"task":%b}' % splice(record.head, record.messages, None, history_length)
            self._opening = b"\n".join([task, *await _frames_of(record)])

    def receive(self, change: Change) -> None:
        if change.frames is None or self._held > reads.READ_BYTES:
            self.poke()
            return
        self._inbox.append(change)
        self._held += len(change.frames)
        self._wake()

    def beat(self) -> None:
        """Called twice in each heartbeat period."""
        self._quiet += 1
        if self._quiet > 1:
            self._wake()

    async def next(self) -> bytes | None:
        """The next frames, one to a line; empty when a keep-alive is due; None at the end."""
        frames, self._opening = self._opening, b""
        while not frames:
            fairness.release()  # what was read for the last frames has been sent
            if self._done:
                return None
            if self._error:
                raise self._error
            if self._inbox:
                frames = self._from_memory()
            elif self._stale:
                with suppress(Unavailable):  # the task outlives an outage, and `Subscribers.poll` pokes again
                    frames = await self._from_store()
            elif self._dismissed:
                raise A2AError(Fault.UNAVAILABLE, "The server is restarting. Subscribe again.", retry_after=1)
            elif self._quiet > 1:
                break
            else:
                await self._sleep()
        self._quiet = 0
        return self.rewrite(frames) if self.rewrite and frames else frames

    def _from_memory(self) -> bytes:
        changes, self._inbox, self._held = self._inbox, [], 0
        return self._advance(changes)

    async def _from_store(self) -> bytes:
        db = self._subscribers.db
        await fairness.checkpoint()
        self._stale = False
        head = (await reads.heads(db, [self.task_id])).get(self.task_id)
        if head is not None and head <= self.cursor:
            return b""
        if head and (events := await reads.events(db, self._number, self.cursor)):
            self._stale |= events[-1].seq < head
            return self._advance(events)
        if not (record := await reads.task(db, self._account, self.task_id)):
            raise task_not_found()
        self.cursor, self._done = record.seq, record.state in self._until
        return await catch_up(record)

    def _advance(self, events: list[Change] | list[reads.Event]) -> bytes:
        frames = []
        for event in events:
            if event.seq > self.cursor + 1:
                self._stale = True
            elif event.seq > self.cursor and event.frames and not self._done:
                frames.append(event.frames)
                self.cursor, self._done = event.seq, event.state in self._until
        return b"\n".join(frames)


class Subscribers:
    def __init__(self, db: Reader) -> None:
        self.db = db
        self.loop = asyncio.get_running_loop()
        self._by_task: dict[str, list[Subscriber]] = {}

    def __iter__(self) -> Iterator[Subscriber]:
        return iter([subscriber for by_task in self._by_task.values() for subscriber in by_task])

    def add(self, subscriber: Subscriber) -> None:
        self._by_task.setdefault(subscriber.task_id, []).append(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        by_task = self._by_task.get(subscriber.task_id, [])
        if subscriber in by_task:
            by_task.remove(subscriber)
            if not by_task:
                del self._by_task[subscriber.task_id]

    def is_streamed(self, task_id: str) -> bool:
        return Stream in map(type, self._by_task.get(task_id, ()))

    def publish(self, change: Change) -> None:
        for subscriber in self._by_task.get(change.task_id, ()):
            subscriber.receive(change)

    def poke(self, task_id: str) -> None:
        for subscriber in self._by_task.get(task_id, ()):
            subscriber.poke()

    async def poll(self) -> None:
        """Finds what another replica wrote, should its signal have been lost."""
        task_ids = list(self._by_task)
        heads = await reads.heads(self.db, task_ids)
        for task_id in task_ids:
            for subscriber in self._by_task.get(task_id, ()):
                if task_id not in heads or heads[task_id] > subscriber.cursor:
                    subscriber.poke()
