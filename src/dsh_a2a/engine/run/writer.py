"""`RunWriter` holds a task as its run has made it, which may be ahead of the store, and makes every write of the run.

One write is under way at a time, and it holds all that has happened since the one before. A write that the store
cannot take now is kept and sent again unchanged, so it is applied exactly once.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.executor import RESULT, Output
from dsh_a2a.i18n import Phrase, cleaned
from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.frames import artifact_frames, status_frame
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED, INTERRUPTED, RUNNING, SUBMITTED, TERMINAL, WORKING
from dsh_a2a.protocol.time_and_ids import new_id, now_ms
from dsh_a2a.protocol.types import Artifact, Part, Task, TaskState
from dsh_a2a.store import runs
from dsh_a2a.store.accounts import Account, AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.events import PROGRESS_NOTE, STEP_NOTE, NoteRow, state_note
from dsh_a2a.store.records import Approval, Change, Checkpoint, ClaimedTask, Record
from dsh_a2a.store.retry import until_available
from dsh_a2a.store.writer import Batch, resolve

from .clock import RunClock
from .redaction import Redaction

FOLD_BYTES = 64 << 10
# An executor that outruns the commits has the rest of its chunks merged, so that each does not cost a frame.
SEPARATE_CHUNKS = 32
_UPDATE_BYTES = 64  # what an update adds to the backlog beside its content


class Disowned(Exception):
    """The run may write no more. Whoever claims the context next settles its task."""


class RunWriter:
    __slots__ = (
        *("backlog", "_deps", "_store", "_account_id", "_claimed_task", "_clock", "_on_disowned", "_artifacts"),
        *("_record", "_first_seq", "_task", "_redaction"),
        *("_texts", "_updates", "_notes", "_memory", "_approval", "_status_time", "_is_checkpoint_due"),
        *("_parameters", "_has_text", "_was_restarted", "_steps", "_unfolded_bytes", "_waiting_reason"),
        *("_write", "_is_submitted", "_can_wait", "_waiting_for_next", "_waiting_for_write", "_retrying", "_failure"),
    )

    def __init__(
        self,
        deps: EngineDeps,
        account_id: AccountId,
        claimed_task: ClaimedTask,
        settings: AgentSettings,
        clock: RunClock,
        on_disowned: Callable[[], None],
    ) -> None:
        self.backlog = 0  # roughly, the bytes that are not yet in a write
        self._deps = deps
        self._store = deps.store
        self._account_id = account_id
        self._claimed_task = claimed_task
        self._clock = clock
        self._on_disowned: Callable[[], None] | None = on_disowned
        self._artifacts = lifecycle.Artifacts(claimed_task.record.load_artifacts())
        self._load(claimed_task.record, settings)

        # What has happened since the last write was made.
        self._texts: list[str] = []  # the next chunks of the result, not yet redacted
        self._updates: list[Output | Task] = []  # a `Task` stands for its status
        self._notes: list[NoteRow] = []
        self._memory: bytes | None = None
        self._approval: bytes | None = None
        self._status_time = 0  # 0 while the status is unchanged
        self._is_checkpoint_due = False

        self._parameters = claimed_task.parameters
        self._has_text = False  # the next chunk continues the result, and does not replace it
        # What an interrupted run had said of its answer is said again, or else dropped.
        self._was_restarted = claimed_task.parameters.checkpoint is not None and RESULT in self._artifacts
        self._steps: list[bytes] = []  # messages that the stored history does not include
        self._unfolded_bytes = 0  # of events that the stored artifacts and history do not include
        self._waiting_reason = ""

        self._write: runs.Write | None = None  # made, and not yet known to be committed
        self._is_submitted = False
        self._can_wait = False  # further chunks can; a status cannot, nor a run's first text
        self._waiting_for_next: list[asyncio.Future[None]] = []
        self._waiting_for_write: list[asyncio.Future[None]] = []
        self._retrying: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    def _load(self, record: Record, settings: AgentSettings) -> None:
        self._record = replace(record)  # as of the last write
        self._first_seq = record.seq
        self._task = record.load_head()
        self._redaction = Redaction(self._deps.config, settings.redact_key_shapes)

    # While the task is queued. Others may cancel it then, so each of these writes reads it first.

    async def say_waiting(self, reason: str) -> None:
        """Gives the task a status message, unless it has left the queue and is not waiting to be resumed."""
        if reason != self._waiting_reason:
            if self._record.state is SUBMITTED:
                await self._move_queued(SUBMITTED, reason)
            elif self._parameters.checkpoint:
                self.add_progress(reason, 0)
            self._waiting_reason = reason

    async def start(self, settings: AgentSettings, checkpoint: Checkpoint | None) -> bool:
        """Commits WORKING, with what has been remembered so far. False if the task is no longer this run's."""
        memory, self._memory = self._memory, None
        self._parameters.checkpoint = checkpoint
        if record := await self._move_queued(WORKING, "", memory, self._encoded_parameters() if checkpoint else None):
            self._load(record, settings)
        return record is not None

    async def end_queued(self, state: TaskState, reason: str) -> None:
        await self._move_queued(state, reason)

    async def _move_queued(
        self, state: TaskState, reason: str, memory: bytes | None = None, parameters: bytes | None = None
    ) -> Record | None:
        if self._failure:
            return None
        change = (self._claimed_task, state, reason, memory, parameters)
        move = partial(self._store.write, self._account_id, runs.move_queued, *change)
        try:
            record = await until_available(move, give_up=lambda: self._failure is not None)
        except Unavailable:
            return None
        return None if self._failure else record

    # While the task runs. `size` is in bytes.

    def add_text(self, text: str, size: int) -> None:
        self._texts.append(text)
        self.backlog += size + _UPDATE_BYTES
        if not self._is_submitted:
            self._submit()

    def restart(self) -> None:
        """The next text replaces the result."""
        self._flush_texts()
        self._redaction.release(RESULT)
        self._was_restarted |= self._has_text
        self._has_text = False
        self._commit_soon(0)

    def end_step(self) -> None:
        """Moves the result's text into the history."""
        self._flush_texts()
        if held := self._redaction.release(RESULT):
            self._add_chunk(held)
        if self._has_text:
            self._add(Output(Artifact(RESULT, [Part("")], RESULT, metadata={lifecycle.MOVED_TO: new_id()})))
            self._notes.append((now_ms(), STEP_NOTE, b"{}"))
            self._has_text = self._was_restarted = False
        self._commit_soon(0)

    def add_output(self, output: Output, size: int) -> None:
        self._flush_texts()
        append = output.append and output.artifact.artifact_id in self._artifacts
        self._add(self._redaction.output(Output(output.artifact, append, output.last_chunk)))
        self._commit_soon(size)

    @property
    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = (self._task.metadata or {}).get("dsh", {})
        return facts

    def add_facts(self, values: dict[str, Any], size: int) -> None:
        """They are stored with the next status."""
        self._task.metadata = (self._task.metadata or {}) | {"dsh": self.facts | self._redaction.value(values)}
        self._commit_soon(size)

    def add_progress(self, text: str, size: int) -> None:
        if self._task.status.state is WORKING:
            self.set_status(WORKING, [Part(text)], size)
        else:  # it must not hide that an approval is awaited
            self._commit_soon(size)

    def add_note(self, kind: str, detail: dict[str, Any]) -> None:
        encoded = codec.encode(self._redaction.value(detail))
        self._notes.append((now_ms(), kind, encoded))
        self._commit_soon(len(encoded))

    def redacted(self, text: str) -> str:
        return str(self._redaction.value(text))

    def set_memory(self, memory: dict[str, Any]) -> None:
        """It is stored with the next write."""
        self._memory = codec.encode(memory)

    def save_checkpoint(self) -> None:
        """Without this, it is stored with the next status."""
        self._is_checkpoint_due = True
        self._commit_soon(0)

    def set_status(
        self, state: TaskState, parts: list[Part] | None, size: int = 0, approval: Approval | None = None
    ) -> None:
        task = self._task
        lifecycle.check(task.status.state, state)
        if state in RUNNING:
            self._flush_texts()
        else:
            self._end_texts(is_whole=state is COMPLETED)
        self._status_time = now_ms()
        reason = (parts[0].text or "") if parts else ""
        if isinstance(reason, Phrase):
            kind = PROGRESS_NOTE if state is task.status.state is WORKING else "state"
            self._notes.append(state_note(self._status_time, state, cleaned(reason, self.redacted), kind))
        elif state in INTERRUPTED:
            self._notes.append(state_note(self._status_time, state, ""))
        parts = parts and self._redaction.parts(parts)
        task.status = lifecycle.status(state, self._status_time, task.id, task.context_id, parts)
        self._updates.append(Task(task.id, task.status, task.context_id, metadata=task.metadata))
        self._approval = codec.encode(approval) if approval else None
        self._commit_now(size)

    def end(self, state: TaskState, parts: list[Part] | None, is_reply: bool) -> asyncio.Future[None]:
        """Sets the run's last status, and returns `committed`."""
        self._parameters.replied, self._parameters.checkpoint = is_reply, None
        if self._task.status.state is not WORKING:
            self.set_status(WORKING, None)
        self.set_status(state, parts)
        return self.committed()

    def committed(self) -> asyncio.Future[None]:
        """Resolves once everything so far is durable, or raises `Disowned`."""
        future: asyncio.Future[None] = self._deps.subscribers.loop.create_future()
        self._waiting_for_next.append(future)
        if self._failure:
            self.disown(self._failure)
        else:
            self._commit_now(0)
        return future

    def disown(self, cause: Exception) -> None:
        """Nothing more is written."""
        self._failure = cause
        self._is_submitted = True  # for good
        if self._on_disowned:
            self._on_disowned()
        for future in self._waiting_for_write + self._waiting_for_next:
            resolve(future, Disowned(str(cause)))
        self._waiting_for_write, self._waiting_for_next = [], []

    def close(self) -> None:
        """Drops the reference to the driver, or the run's message would wait in memory for the cycle collector."""
        self._on_disowned = None

    # Turning text into artifact updates.

    def _add(self, output: Output) -> None:
        if output.artifact.metadata and (
            step := self._artifacts.moved_by(output.artifact, self._task.id, self._task.context_id)
        ):
            self._steps.append(codec.encode(step))
        self._artifacts.apply(output.artifact, append=output.append)
        self._updates.append(output)

    def _add_chunk(self, text: str, last_chunk: bool = False) -> None:
        artifact = Artifact(RESULT, [Part(text)]) if self._has_text else Artifact(RESULT, [Part(text)], RESULT)
        self._add(Output(artifact, self._has_text, last_chunk))
        self._has_text = True

    def _redacted_texts(self) -> list[str]:
        texts, self._texts = self._texts, []
        if len(texts) > SEPARATE_CHUNKS:
            texts[SEPARATE_CHUNKS:] = ["".join(texts[SEPARATE_CHUNKS:])]
        redact = self._redaction.chunk
        return [safe for text in texts if (safe := redact(RESULT, codec.well_formed(text)))]

    def _flush_texts(self) -> None:
        if self._texts:
            for text in self._redacted_texts():
                self._add_chunk(text)

    def _end_texts(self, *, is_whole: bool) -> None:
        *texts, last = self._redacted_texts() or [""]
        for text in texts:
            self._add_chunk(text)
        last += self._redaction.release(RESULT)
        if last or (self._has_text and is_whole) or (self._was_restarted and not self._has_text):
            self._add_chunk(last, last_chunk=is_whole)
        for output in self._redaction.release_all():
            self._add(output)

    # Committing.

    def _commit_soon(self, size: int) -> None:
        self.backlog += size + _UPDATE_BYTES
        if not self._is_submitted:
            self._submit()

    def _commit_now(self, size: int) -> None:
        self._can_wait = False
        self._commit_soon(size)
        self._store.hurry()

    def _submit(self) -> None:
        self._is_submitted = True
        self._store.submit(self._account_id, self._store_write, (), self._after_write, self._can_wait)

    async def _store_write(self, batch: Batch, account: Account) -> Exception | None:
        """The write is made only when its transaction has begun, so that it holds as much as it can."""
        if self._failure or batch.epoch != self._claimed_task.epoch:
            return self._failure or Disowned("the replica's lease ended")
        is_retry = self._write is not None
        if self._write is None:
            is_streamed = self._deps.subscribers.is_streamed
            self._write = self._next_write(batch.shared or account.counters.webhooks > 0 or is_streamed(self._task.id))
        await runs.write(batch, account, self._write, is_retry)
        return None

    def _after_write(self, error: Exception | None) -> None:
        if isinstance(error, Unavailable) and not self._failure:
            self._retrying = asyncio.create_task(self._retry())
        elif failure := self._failure or error:
            self.disown(failure)
        else:
            for future in self._waiting_for_write:
                resolve(future, None)
            self._write, self._is_submitted, self._waiting_for_write = None, False, []
            if self.backlog:
                self._submit()

    async def _retry(self) -> None:
        """Ends when the write is committed, which the run waits for, or when the run is disowned."""
        write = partial(self._store.write, self._account_id, self._store_write)
        try:
            await until_available(write, give_up=lambda: self._failure is not None)
        except Exception as error:
            self._after_write(error)
        else:
            self._after_write(None)

    def _next_write(self, is_watched: bool) -> runs.Write:
        record = self._record
        write = runs.Write(record.n, None, record.state, notes=self._notes)
        for _, _, detail in self._notes:
            write.added_bytes += len(detail)
        self.backlog, self._notes = 0, []
        self._waiting_for_write, self._waiting_for_next = self._waiting_for_next, []
        if self._memory:
            write.memory, self._memory = (record.context_id, self._memory), None
        self._flush_texts()
        if updates := self._updates:
            self._updates = []
            self._add_event(write, updates, is_watched)
        if self._is_checkpoint_due and not write.parameters:
            write.parameters = self._encoded_parameters()
            write.added_bytes += len(write.parameters) - len(record.parameters)
            record.parameters = write.parameters
        self._can_wait, self._is_checkpoint_due = self._has_text, False
        return write

    def _encoded_parameters(self) -> bytes:
        parameters = self._parameters
        parameters.ran_ms = self._clock.ran_ms
        if parameters.checkpoint:
            parameters.checkpoint.alive = now_ms()
        return codec.encode(parameters)

    def _add_event(self, write: runs.Write, updates: list[Output | Task], is_watched: bool) -> None:
        record, state, size = self._record, None, self._record.size()
        if self._status_time:
            state = record.state = self._task.status.state
            write.updated, self._status_time = self._status_time, 0
            write.head = record.head = codec.encode(self._task)
            write.parameters = record.parameters = self._encoded_parameters()
            write.approval = self._approval
        # A run that fits in one write needs no event log: the finished task says all that its events would.
        is_whole = state in TERMINAL and record.seq == self._first_seq
        frames = None if is_whole and not is_watched else self._frames(updates)
        record.seq += 1
        if Output in map(type, updates):
            self._unfolded_bytes += len(frames or b" ")
        # The log is folded only when it has outgrown what that rewrites, which keeps the total cost linear.
        has_ended = record.state not in RUNNING
        rewritten = len(record.artifacts or b"") + (len(record.messages) if self._steps else 0)
        messages: list[bytes] = []
        if self._unfolded_bytes > (0 if has_ended else max(FOLD_BYTES, rewritten)):
            write.artifacts = record.artifacts = codec.encode(self._artifacts.folded())
            self._unfolded_bytes, messages, self._steps = 0, self._steps, []
        if state is INPUT_REQUIRED or (state is COMPLETED and self._parameters.replied):
            messages.append(codec.encode(self._task.status.message))
        if messages:
            write.messages = record.messages = b"\n".join([record.messages, *messages])
        write.added_bytes += record.size() - size
        whole = record if has_ended else None
        write.change = Change(
            self._account_id, record.id, record.context_id, record.created, record.seq, state, frames, whole
        )

    def _frames(self, updates: list[Output | Task]) -> bytes:
        task_id, context_id = self._task.id, self._task.context_id
        frames: list[bytes] = []
        for update in updates:
            if isinstance(update, Task):
                frames.append(status_frame(update))
            else:
                append, last_chunk = update.append, update.last_chunk
                frames += artifact_frames(task_id, context_id, update.artifact, append=append, last_chunk=last_chunk)
        return b"\n".join(frames)
