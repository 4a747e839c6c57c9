"""Keeps the checkpoint of a run that can be resumed, and decides whether an interrupted one carries on.

The checkpoint is stored with each status and every few seconds, so it also tells how long the task has been down.
"""

import asyncio
import time
from typing import Any

from dsh_a2a.i18n import Phrase, from_data, to_data
from dsh_a2a.protocol.lifecycle import WORKING
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.protocol.types import Part
from dsh_a2a.store.records import Checkpoint, ClaimedTask

from .writer import RunWriter

MAX_CRASHES = 3
HEARTBEAT_SECONDS = 2

_SERVER_CRASHED = Phrase("cause.serverCrashed", "The server stopped unexpectedly.")
_PAUSED = Phrase("waiting.paused", "Paused. The task will carry on from its last step.")
_RESUMED = Phrase("progress.resumed", "The task was resumed from its last step.")


class Checkpoints:
    """The run's `Resumption`."""

    def __init__(self, writer: RunWriter, claimed_task: ClaimedTask) -> None:
        stored = claimed_task.parameters.checkpoint
        self.checkpoint = checkpoint = stored or Checkpoint()
        self.is_resumed = stored is not None
        self.steps = len(claimed_task.steps)
        self.is_interrupted = False
        self._writer = writer
        self._pause_requested = asyncio.Event()
        self._is_pause_due = self._is_in_model_call = False
        self._heartbeat: asyncio.TimerHandle | None = None
        self._down_ms = now_ms() - checkpoint.alive
        self._delivered = checkpoint.files
        # Nothing was running while an approval was awaited, so that crash is not the task's doing.
        if checkpoint.is_working and claimed_task.record.state is WORKING:
            checkpoint.crashes += 1
        checkpoint.is_working = False
        if checkpoint.facts:
            writer.add_facts(checkpoint.facts, 0)

    # What the executor asks.

    @property
    def state(self) -> Any:
        return self.checkpoint.state

    @state.setter
    def state(self, state: Any) -> None:
        self.checkpoint.state = state

    @property
    def facts(self) -> dict[str, Any]:
        return self._writer.facts

    def pause_by(self, requested: asyncio.Event) -> None:
        if self._pause_requested.is_set():
            requested.set()
        self._pause_requested = requested

    def note_model_call(self, is_under_way: bool) -> None:
        self._is_in_model_call = is_under_way
        if self._is_pause_due and not is_under_way:
            self.request_pause()

    def progressed(self) -> None:
        if self.checkpoint.crashes:
            self.checkpoint.crashes = 0
            self._writer.save_checkpoint()

    def save_facts(self, values: dict[str, Any]) -> None:
        self.checkpoint.facts |= values
        self._writer.add_facts(values, 0)
        self._writer.save_checkpoint()

    async def save(self) -> None:
        self._writer.save_checkpoint()
        await self._writer.committed()

    # What the driver asks.

    def refusal(self, timeout_ms: int) -> str:
        """Why the interrupted task does not carry on, if it does not."""
        if 0 < timeout_ms < self._down_ms:
            return Phrase(
                "cause.notResumed",
                "The task was interrupted for over {limit} ms (taskTimeoutMs) and not resumed. "
                "Send a new message to carry on.",
                limit=timeout_ms,
            )
        if self.checkpoint.crashes >= MAX_CRASHES:
            return Phrase(
                "cause.givenUp",
                "{cause} The task was given up after {count} crashes with no progress. Send a new message to carry on.",
                cause=from_data(self.checkpoint.cause) or _SERVER_CRASHED,
                count=MAX_CRASHES,
            )
        return ""

    def begin(self, executor: str) -> None:
        """The executor is about to work. The caller commits this first."""
        checkpoint = self.checkpoint
        checkpoint.executor, checkpoint.is_working, checkpoint.cause = executor, True, ""
        if self.is_resumed:
            self._writer.add_note("resumed", {"crashes": checkpoint.crashes})
            self._writer.add_facts({"resumed": True}, 0)
            self._writer.set_status(WORKING, [Part(_RESUMED)])

    def beat(self) -> None:
        """The beats are the wall clock's, so those of all runs share a commit."""

        def due() -> None:
            self._writer.save_checkpoint()
            self.beat()

        soonest = HEARTBEAT_SECONDS / 2  # a short run needs none
        delay = soonest + -(time.time() + soonest) % HEARTBEAT_SECONDS
        self._heartbeat = asyncio.get_running_loop().call_later(delay, due)

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    def request_pause(self) -> None:
        self._pause_requested.set()

    def put_pause_off(self) -> bool:
        """Until the model call in flight has ended. False if there is none."""
        self._is_pause_due = self._is_in_model_call
        return self._is_pause_due

    def was_delivered(self) -> bool:
        """Asked for each file. A resumed executor yields again those that it yielded before, in the same order."""
        self._delivered -= 1
        return self._delivered >= 0

    def count_file(self) -> None:
        self.checkpoint.files += 1
        self._writer.save_checkpoint()

    async def suspend(self, crash: str) -> None:
        """Leaves the task running in the store. The next claim finds a `crash` as it finds one of the server's."""
        checkpoint = self.checkpoint
        if crash:
            checkpoint.cause = to_data(crash)
        elif checkpoint.is_working:
            checkpoint.is_working = False
            self._writer.add_progress(_PAUSED, 0)
        await self.save()
