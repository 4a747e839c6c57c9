"""Checks each update that an executor yields, and records it. It is also the run's `Host`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.executor import (
    Done,
    EndStep,
    Facts,
    File,
    Note,
    Output,
    Progress,
    Question,
    Reply,
    Restart,
    Run,
    Stop,
    TaskFailed,
    Update,
)
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, COMPLETED, INPUT_REQUIRED, WORKING
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Part, Role, TaskState, TaskStatus
from dsh_a2a.store import reads
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import Approval, ApprovalDecision, ClaimedTask

from .buffer import RunBuffer
from .redaction import Redaction
from .writer import RETRY_SECONDS, RunWriter

T = TypeVar("T")

Ending = tuple[TaskState, list[Part] | None]

BACKLOG = 256 << 10  # an executor this far ahead of the store waits for it
_UPDATE_WEIGHT = 64
_MESSAGE_BYTES = 200  # what a message takes beside its text
_PIECE = 1 << 20


class Recorder:
    def __init__(self, deps: EngineDeps, run: Run, claimed_task: ClaimedTask, stop: Callable[[Stop], None]) -> None:
        self._deps = deps
        self._run = run
        self._parameters = claimed_task.parameters
        self._account = claimed_task.record.account
        self._deadline = Deadline(
            deps.subscribers.loop,
            run.settings.task_timeout_ms,
            claimed_task.parameters.ran_ms,
            lambda: stop("deadline"),
        )
        self._redaction = Redaction(deps.config, run.settings.redact_key_shapes)
        self._buffer = RunBuffer(claimed_task.record, self._redaction)
        self.writer = RunWriter(deps, AccountId(run.agent, run.peer), claimed_task, self._buffer, stop)
        self._room = (run.settings.max_output_bytes or 2**62) - len(claimed_task.record.artifacts or b"")
        if claimed_task.history:
            self._room -= sum(len(codec.encode(said)) for said in claimed_task.history if said.role is Role.AGENT)
        self._asking: asyncio.Lock | None = None
        self._approval: tuple[str, asyncio.Future[bool]] | None = None
        self._has_ended = False

    async def consume(self, updates: AsyncIterator[Update]) -> Ending:
        run, writer, add_text = self._run, self.writer, self._buffer.texts.append
        self._deadline.resume()
        async for update in updates:
            if run.stopped:
                break  # the executor swallowed its cancellation
            # Waiting before an update, not after it, lets one large answer and its end share a commit.
            if writer.weight > BACKLOG:
                await writer.committed()
            if not isinstance(update, str):
                if ending := await self._apply(update):
                    return ending
            elif (size := len(update)) > _PIECE:
                await self._add_long_text(update)
            else:
                self._spend(size if update.isascii() else len(update.encode(errors="replace")))
                add_text(update)
        return COMPLETED, None

    async def end(self, state: TaskState, parts: list[Part] | None) -> None:
        self._has_ended = True
        self._deadline.pause()
        self._parameters.ran_ms = self._deadline.used_ms
        if self._approval:
            self.decide(ApprovalDecision(self._approval[0], allow=False))
        if not self._buffer.is_working:
            self._set_status(WORKING, None)
        self._set_status(state, parts)
        self.writer.keep_message = state is INPUT_REQUIRED or (state is COMPLETED and self._parameters.replied)
        await self.writer.committed()

    async def remember(self, key: str, value: Any) -> None:
        if self._has_ended:
            raise RuntimeError("the run has ended")
        memory = {name: kept for name, kept in (self._run.memory | {key: value}).items() if kept is not None}
        self.writer.memory = codec.encode(memory)
        self._run.memory.clear()
        self._run.memory.update(memory)
        await self.writer.committed()

    async def status_of(self, task_id: str) -> TaskStatus | None:
        while True:
            with suppress(Unavailable):  # a run outlives an outage
                return await reads.status(self._deps.store.reader, self._account, self._run.context_id, task_id)
            await asyncio.sleep(RETRY_SECONDS)

    async def approve(self, tool: str, arguments: Any) -> bool:
        self._asking = self._asking or asyncio.Lock()
        async with self._asking:
            if self._has_ended or self._run.stopped:
                return False
            approval = self._checked(Approval(new_id(), tool, arguments), Approval)
            answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._approval = approval.id, answer
            waiting = [Part(f"Waiting for the operator to approve a call of the tool {tool}.")]
            self._set_status(AUTH_REQUIRED, waiting, codec.encode(approval))
            self._deadline.pause()
            try:
                await asyncio.wait([answer], timeout=self._run.settings.approval_timeout_ms / 1000 or None)
            finally:
                self._approval = None
                allowed = answer.done() and answer.result()
                if not self._has_ended:
                    self._deadline.resume()
                    self.writer.note("approval", {"tool": tool, "allowed": allowed, "answered": answer.done()})
                    self._set_status(WORKING, [Part(f"The call of {tool} was {'' if allowed else 'not '}approved.")])
            return allowed and not self._run.stopped

    def decide(self, decision: ApprovalDecision) -> None:
        if self._approval and self._approval[0] == decision.approval_id and not self._approval[1].done():
            self._approval[1].set_result(decision.allow)

    def _set_status(self, state: TaskState, parts: list[Part] | None, approval: bytes | None = None) -> None:
        if state in (INPUT_REQUIRED, AUTH_REQUIRED):
            self.writer.note("state", {"state": state})
        self._buffer.set_status(state, parts)
        self.writer.approval = approval
        self.writer.hurry()

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            limit = self._run.settings.max_output_bytes
            raise TaskFailed(f"The task's output passed its limit of {limit} bytes (maxOutputBytes).")
        self.writer.touch(size + _UPDATE_WEIGHT)

    def _checked(self, value: T, shape: type[T]) -> T:
        """A copy, which the executor cannot change later, and which every client can read."""
        try:
            encoded = codec.encode(value)
            copy = codec.load(encoded, shape)
            codec.parse(encoded)  # refuses deep nesting
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError, A2AError) as error:
            raise TaskFailed(f"The executor yielded an invalid {shape.__name__}: {error}") from None
        self._spend(len(encoded))
        return copy

    async def _add_long_text(self, text: str) -> None:
        for at in range(0, len(text), _PIECE):
            piece = text[at : at + _PIECE]
            self._spend(len(piece.encode(errors="replace")))
            self._buffer.texts.append(piece)
            await self.writer.committed()

    async def _apply(self, update: Update) -> Ending | None:
        match update:
            case Restart():
                self._buffer.restart()
                self.writer.touch(_UPDATE_WEIGHT)
            case EndStep():
                self._spend(_MESSAGE_BYTES)
                self._buffer.end_step()
            case Output():
                output = self._checked(update, Output)
                if not (output.artifact.artifact_id and output.artifact.parts):
                    raise TaskFailed("The executor yielded an artifact without an id or without parts.")
                self._buffer.output(output)
            case File():
                artifact = await self._deps.files.snapshot(update, self._run.task_id, self._parameters.base_url)
                self._buffer.output(self._checked(Output(artifact, last_chunk=True), Output))
            case Progress():
                text = self._checked(update, Progress).text
                if self._buffer.is_working:  # it must not hide that an approval is awaited
                    self._set_status(WORKING, [Part(text)])
            case Facts():
                self._buffer.add_facts(self._checked(update, Facts).values)
            case Note():
                note = self._checked(update, Note)
                self.writer.note(note.kind.replace("\0", ""), self._redaction.value(note.detail))
            case Question():
                question = self._checked(update, Question)
                options = [] if question.data is UNSET else [Part(data=question.data)]
                return INPUT_REQUIRED, [Part(question.text), *options]
            case Done():
                return COMPLETED, [Part(self._checked(update, Done).text)]
            case Reply(parts=[_, *_]):
                parts = self._checked(update, Reply).parts
                self._parameters.replied = True
                return COMPLETED, parts
            case _:
                raise TaskFailed(f"The executor yielded a {type(update).__name__}, which is not a valid update.")
        return None


class Deadline:
    __slots__ = ("_expire", "_limit_ms", "_loop", "_since", "_timer", "used_ms")

    def __init__(
        self, loop: asyncio.AbstractEventLoop, limit_ms: int, used_ms: int, expire: Callable[[], None]
    ) -> None:
        self.used_ms = used_ms
        self._loop = loop
        self._limit_ms = limit_ms
        self._expire = expire
        self._since: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def resume(self) -> None:
        self._since = self._loop.time()
        if self._limit_ms:
            self._timer = self._loop.call_later((self._limit_ms - self.used_ms) / 1000, self._expire)

    def pause(self) -> None:
        if self._since is not None:
            self.used_ms += round((self._loop.time() - self._since) * 1000)
            self._since = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
