"""A task as its run has made it, which may be ahead of the store."""

from typing import Any

from dsh_a2a.executor import RESULT, Output
from dsh_a2a.protocol import codec, lifecycle
from dsh_a2a.protocol.frames import artifact_frames, status_frame
from dsh_a2a.protocol.lifecycle import WORKING
from dsh_a2a.protocol.time_and_ids import new_id, now_ms
from dsh_a2a.protocol.types import Artifact, Part, Task, TaskState
from dsh_a2a.store.records import Record

from .redaction import Redaction

# An executor that outruns the commits has the rest of its chunks merged, so that each does not cost a frame.
SEPARATE_CHUNKS = 32


class RunBuffer:
    __slots__ = ("_redaction", "_restarted", "_unsent", "artifacts", "has_text", "steps", "task", "texts", "updated")

    def __init__(self, record: Record, redaction: Redaction) -> None:
        self.task = record.load_head()
        self.updated = 0  # the time of a status that has not been taken
        self.artifacts = lifecycle.Artifacts(record.load_artifacts())
        self.texts: list[str] = []  # the next chunks of the result; appended to directly, since it is the hot path
        self.steps: list[bytes] = []  # messages that the stored history does not include
        self._redaction = redaction
        self.has_text = False  # the next chunk continues the result, and does not replace it
        self._restarted = False
        self._unsent: list[Output | Task] = []

    def restart(self) -> None:
        self._settle_texts()
        self._redaction.release(RESULT)
        self._restarted |= self.has_text
        self.has_text = False

    def end_step(self) -> None:
        self._settle_texts()
        if held := self._redaction.release(RESULT):
            self._add_text(held)
        if self.has_text:
            self._add(Output(Artifact(RESULT, [Part("")], RESULT, metadata={lifecycle.MOVED_TO: new_id()})))
            self.has_text = self._restarted = False

    def output(self, output: Output) -> None:
        self._settle_texts()
        output.append &= output.artifact.artifact_id in self.artifacts
        self._add(self._redaction.output(output))

    def add_facts(self, values: dict[str, Any]) -> None:
        metadata = self.task.metadata or {}
        self.task.metadata = metadata | {"dsh": metadata.get("dsh", {}) | self._redaction.value(values)}

    def set_status(self, state: TaskState, parts: list[Part] | None) -> None:
        lifecycle.check(self.task.status.state, state)
        if state in lifecycle.RUNNING:
            self._settle_texts()
        else:
            self._end_texts(is_whole=state is lifecycle.COMPLETED)
        task = self.task
        self.updated = now_ms()
        parts = parts and self._redaction.parts(parts)
        task.status = lifecycle.status(state, self.updated, task.id, task.context_id, parts)
        self._unsent.append(Task(task.id, task.status, task.context_id, metadata=task.metadata))

    @property
    def is_working(self) -> bool:
        return self.task.status.state is WORKING

    def take(self) -> list[Output | Task]:
        """The updates since the last call, in order. A `Task` stands for its status."""
        self._settle_texts()
        unsent, self._unsent = self._unsent, []
        return unsent

    def frames(self, updates: list[Output | Task]) -> bytes:
        task_id, context_id = self.task.id, self.task.context_id
        frames: list[bytes] = []
        for update in updates:
            if isinstance(update, Task):
                frames.append(status_frame(update))
            else:
                append, last_chunk = update.append, update.last_chunk
                frames += artifact_frames(task_id, context_id, update.artifact, append=append, last_chunk=last_chunk)
        return b"\n".join(frames)

    def _add(self, output: Output) -> None:
        if output.artifact.metadata and (
            step := self.artifacts.moved_by(output.artifact, self.task.id, self.task.context_id)
        ):
            self.steps.append(codec.encode(step))
        self.artifacts.apply(output.artifact, append=output.append)
        self._unsent.append(output)

    def _add_text(self, text: str, last_chunk: bool = False) -> None:
        artifact = Artifact(RESULT, [Part(text)]) if self.has_text else Artifact(RESULT, [Part(text)], RESULT)
        self._add(Output(artifact, self.has_text, last_chunk))
        self.has_text = True

    def _redacted_texts(self) -> list[str]:
        texts = self.texts[:]
        self.texts.clear()
        if len(texts) > SEPARATE_CHUNKS:
            texts[SEPARATE_CHUNKS:] = ["".join(texts[SEPARATE_CHUNKS:])]
        feed = self._redaction.feed
        return [safe for text in texts if (safe := feed(RESULT, codec.well_formed(text)))]

    def _settle_texts(self) -> None:
        if self.texts:
            for text in self._redacted_texts():
                self._add_text(text)

    def _end_texts(self, *, is_whole: bool) -> None:
        *texts, last = self._redacted_texts() or [""]
        for text in texts:
            self._add_text(text)
        last += self._redaction.release(RESULT)
        if last or (self.has_text and is_whole) or (self._restarted and not self.has_text):
            self._add_text(last, last_chunk=is_whole)
        for output in self._redaction.release_all():
            self._add(output)
