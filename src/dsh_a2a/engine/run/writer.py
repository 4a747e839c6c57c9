"""Commits a run's draft: one write at a time, each holding all that has happened since the one before.

A write that the store cannot take now is kept and offered again, unchanged, so it is applied exactly once.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.executor import Output, Stop
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import RUNNING, TERMINAL
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import runs
from dsh_a2a.store.accounts import Account, AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.events import NoteRow
from dsh_a2a.store.records import Change, ClaimedTask
from dsh_a2a.store.writer import Batch, resolve

from .buffer import RunBuffer

RETRY_SECONDS = 0.25
CHECKPOINT_BYTES = 64 << 10


class Disowned(Exception):
    """The run may write no more. Whoever claims the context next settles its task."""


class RunWriter:
    def __init__(
        self,
        deps: EngineDeps,
        account_id: AccountId,
        claimed_task: ClaimedTask,
        buffer: RunBuffer,
        stop: Callable[[Stop], None],
    ) -> None:
        self.approval: bytes | None = None
        self.memory: bytes | None = None
        self.keep_message = False  # the last status message joins the history
        self.weight = 0  # of what is not yet in a write
        self.failure: Exception | None = None
        self._store = deps.store
        self._subscribers = deps.subscribers
        self._stop = stop
        self._account_id = account_id
        self._claimed_task = claimed_task
        self._buffer = buffer
        self._record = replace(claimed_task.record)  # as of the last write
        self._notes: list[NoteRow] = []
        self._unfolded = 0  # bytes of events that the stored artifacts and history do not include
        self._write: runs.Write | None = None
        self._is_retry = False
        self._submitted = False
        self._can_wait = False  # further chunks can; a status cannot, nor a run's first text
        self._waiting: list[asyncio.Future[None]] = []  # for the next write
        self._included: list[asyncio.Future[None]] = []  # for `_write`

    def note(self, kind: str, detail: Any) -> None:
        self._notes.append((now_ms(), kind, codec.encode(detail)))

    def touch(self, weight: int) -> None:
        """Has the draft committed soon."""
        self.weight += weight
        if not self._submitted:
            self._submit()

    def hurry(self) -> None:
        """Has the draft committed at once."""
        self._can_wait = False
        self.touch(1)
        self._store.hurry()

    def committed(self) -> asyncio.Future[None]:
        """Resolves once everything so far is durable, or raises `Disowned`."""
        future: asyncio.Future[None] = self._subscribers.loop.create_future()
        self._waiting.append(future)
        if self.failure:
            self.disown(self.failure)
        else:
            self.hurry()
        return future

    def disown(self, cause: Exception) -> None:
        self.failure = cause
        self._submitted = True  # for good
        self._stop("shutdown")  # work that cannot be recorded must not go on
        for future in self._included + self._waiting:
            resolve(future, Disowned(str(cause)))
        self._included, self._waiting = [], []

    def _submit(self) -> None:
        self._submitted = True
        self._store.submit(self._account_id, self._verb, (), self._done, self._can_wait)

    async def _verb(self, batch: Batch, account: Account) -> Exception | None:
        if self.failure or batch.epoch != self._claimed_task.epoch:
            return self.failure or Disowned("the replica's lease ended")
        if self._write is None:
            is_watched = batch.shared or account.counters.webhooks > 0 or self._subscribers.is_streamed(self._record.id)
            self._write = self._prepare(is_watched)
        await runs.write(batch, account, self._write, self._is_retry)
        return None

    def _done(self, error: Exception | None) -> None:
        if isinstance(error, Unavailable) and not self.failure:
            self._is_retry = self._write is not None
            self._subscribers.loop.call_later(RETRY_SECONDS, self._submit)
        elif error or self.failure:
            self.disown(self.failure or error or Disowned())
        else:
            for future in self._included:
                resolve(future, None)
            self._write, self._is_retry, self._submitted, self._included = None, False, False, []
            if self.weight:
                self._submit()

    def _prepare(self, is_watched: bool) -> runs.Write:
        record = self._record
        write = runs.Write(record.n, None, record.state, notes=self._notes)
        self.weight, self._notes, self._included, self._waiting = 0, [], self._waiting, []
        if self.memory:
            write.memory, self.memory = (record.context_id, self.memory), None
        if updates := self._buffer.take():
            self._describe(write, updates, is_watched)
        self._can_wait = self._buffer.has_text
        return write

    def _describe(self, write: runs.Write, updates: list[Any], is_watched: bool) -> None:
        record, buffer = self._record, self._buffer
        state = None
        if buffer.updated:
            state = record.state = buffer.task.status.state
            write.updated, buffer.updated = buffer.updated, 0
            write.head = record.head = codec.encode(buffer.task)
            write.parameters = record.parameters = codec.encode(self._claimed_task.parameters)
            write.approval = self.approval
        # A run that fits in one write needs no event log: the finished task says all that its events would.
        is_whole = state in TERMINAL and record.seq == self._claimed_task.record.seq
        frames = None if is_whole and not is_watched else buffer.frames(updates)
        record.seq += 1
        if Output in map(type, updates):
            self._unfolded += len(frames or b" ")
        # Folding only when the log has outgrown what it is folded into keeps the total cost linear.
        has_ended = record.state not in RUNNING
        rewritten = len(record.artifacts or b"") + (len(record.messages) if buffer.steps else 0)
        added: list[bytes] = []
        if self._unfolded > (0 if has_ended else max(CHECKPOINT_BYTES, rewritten)):
            write.artifacts = record.artifacts = codec.encode(buffer.artifacts.folded())
            self._unfolded, added, buffer.steps = 0, buffer.steps, []
        if state and self.keep_message:
            added.append(codec.encode(buffer.task.status.message))
        if added:
            write.messages = record.messages = b"\n".join([record.messages, *added])
        write.change = Change(
            self._account_id,
            record.id,
            record.context_id,
            record.created,
            record.seq,
            state,
            frames,
            record if has_ended else None,
        )
