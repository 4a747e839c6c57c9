"""Takes what an executor yields, checks it, and hands it to the `RunWriter`."""

from collections.abc import AsyncIterator
from functools import partial

from msgspec import UNSET

from dsh_a2a import executor as api
from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.engine.files import SMALL_FILE_BYTES
from dsh_a2a.executor import Run, TaskFailed, Update
from dsh_a2a.i18n import Phrase, to_data
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED
from dsh_a2a.protocol.types import Part
from dsh_a2a.store import webhooks
from dsh_a2a.store.records import ClaimedTask
from dsh_a2a.store.retry import until_available

from .checkpoints import Checkpoints
from .endings import Ending
from .output_checks import OutputChecks
from .tool_notes import ToolNotes
from .writer import RunWriter

MAX_BACKLOG_BYTES = 256 << 10  # an executor this far ahead of the store waits for it
_MESSAGE_BYTES = 200  # what a message takes beside its text
_PIECE_LENGTH = 1 << 20  # a longer text is committed in pieces


class UpdateConsumer:
    __slots__ = ("_checkpoints", "_checks", "_claimed_task", "_deps", "_run", "_tool_notes", "_writer", "is_reply")

    def __init__(
        self,
        deps: EngineDeps,
        run: Run,
        claimed_task: ClaimedTask,
        writer: RunWriter,
        checks: OutputChecks,
        checkpoints: Checkpoints | None,
        tool_notes: ToolNotes,
    ) -> None:
        self._deps, self._run, self._claimed_task = deps, run, claimed_task
        self._writer, self._checks, self._checkpoints = writer, checks, checkpoints
        self._tool_notes = tool_notes
        self.is_reply = False  # the executor answered with a message, and not with a task

    async def consume(self, updates: AsyncIterator[Update]) -> Ending:
        run, writer = self._run, self._writer
        async for update in updates:
            if run.stopped:
                break  # the executor swallowed its cancellation
            # Waiting before an update, not after it, lets one large answer and its end share a commit.
            if writer.backlog > MAX_BACKLOG_BYTES:
                await writer.committed()
            if not isinstance(update, str):
                if ending := await self._apply(update):
                    return ending
            elif (length := len(update)) > _PIECE_LENGTH:
                for at in range(0, length, _PIECE_LENGTH):
                    piece = update[at : at + _PIECE_LENGTH]
                    writer.add_text(piece, self._checks.spend(len(piece.encode(errors="replace"))))
                    await writer.committed()
            else:
                size = length if update.isascii() else len(update.encode(errors="replace"))
                writer.add_text(update, self._checks.spend(size))
        return COMPLETED, None

    async def _apply(self, update: Update) -> Ending | None:
        writer = self._writer
        match update:
            case api.Restart():
                writer.restart()
            case api.EndStep():
                self._checks.spend(_MESSAGE_BYTES)
                writer.end_step()
            case api.Output():
                output, size = self._checks.checked(update, api.Output)
                if not (output.artifact.artifact_id and output.artifact.parts):
                    raise TaskFailed(
                        Phrase(
                            "cause.emptyArtifact", "The executor yielded an artifact without an id or without parts."
                        )
                    )
                writer.add_output(output, size)
            case api.File():
                if self._checkpoints and self._checkpoints.was_delivered():
                    return None
                base_url, limit = self._claimed_task.parameters.base_url, await self._inline_limit()
                artifact = await self._deps.files.snapshot(update, self._run.task_id, base_url, limit)
                self._checks.count_file(artifact)
                writer.add_output(*self._checks.checked(api.Output(artifact, last_chunk=True), api.Output))
                if self._checkpoints:
                    self._checkpoints.count_file()
            case api.Progress():
                progress, size = self._checks.checked(update, api.Progress)
                writer.add_progress(_with_code(progress.text, update.text), size)
            case api.Facts():
                facts, size = self._checks.checked(update, api.Facts)
                writer.add_facts(facts.values, size)
            case api.ToolNote():
                self._tool_notes.add(update)
            case api.Note():
                note, _ = self._checks.checked(update, api.Note)
                if isinstance(message := update.detail.get("message"), Phrase):  # the copy has only its English
                    note.detail["phrase"] = to_data(message)
                writer.add_note(note.kind.replace("\0", ""), note.detail)
            case api.Question():
                question, _ = self._checks.checked(update, api.Question)
                options = [] if question.data is UNSET else [Part(data=question.data)]
                return INPUT_REQUIRED, [Part(_with_code(question.text, update.text)), *options]
            case api.Done():
                done, _ = self._checks.checked(update, api.Done)
                return COMPLETED, [Part(_with_code(done.text, update.text))]
            case api.Reply(parts=[_, *_]):
                reply, _ = self._checks.checked(update, api.Reply)
                self.is_reply = True
                return COMPLETED, reply.parts
            case _:
                raise TaskFailed(
                    Phrase(
                        "cause.notUpdate",
                        "The executor yielded a {kind}, which is not a valid update.",
                        kind=type(update).__name__,
                    )
                )
        return None

    async def _inline_limit(self) -> int:
        db, record = self._deps.store.reader, self._claimed_task.record
        if await until_available(partial(webhooks.count_others, db, record.n, "")):
            return SMALL_FILE_BYTES  # many receivers refuse a body of 1 MB, and would then never learn of the end
        return self._checks.inline_limit()


def _with_code(copy: str, text: str) -> str:
    """The checked copy of a phrase has only its English."""
    return text if isinstance(text, Phrase) and text == copy else copy
