"""Reads one task again and again, and gives what is new each time.

A task's messages are in its history and all else is in its notes. Some notes mark where the next message belongs, so
the two merge into one list of entries, which only ever grows at its end.
"""

import re
from typing import Any

import msgspec

from dsh_a2a import fairness
from dsh_a2a.admin.operation import Reply
from dsh_a2a.admin.operations.tasks import TaskRow, row_view
from dsh_a2a.engine.files import Files
from dsh_a2a.i18n import Phrase, cleaned, joined, phrase_in
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, FAILED, INPUT_REQUIRED, REJECTED, SUBMITTED, TERMINAL, WORKING
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.protocol.types import Message, Role, text_of
from dsh_a2a.store import admin_queries, conversations, reads
from dsh_a2a.store.conversations import StoredNote
from dsh_a2a.store.database import Reader
from dsh_a2a.store.events import PROGRESS_NOTE, STEP_NOTE
from dsh_a2a.store.records import Record

from .parts import Parts, PartView

_ERRORS = ("model-error", "runtime-error", "executor-error")
_SEE_THE_LOG = re.compile(r" The server's log has the (details|reason)\.")  # for the peer, who may not see the cause
_UNMARKED_CUT = 2000  # where earlier releases cut a call's arguments


class Said(Reply):
    role: Role
    parts: list[PartView]
    is_question: bool


class Noted(Reply):
    at: str
    kind: str
    detail: dict[str, Any]


class ArtifactView(Reply):
    id: str
    name: str
    parts: list[PartView]


class TaskUpdate(TaskRow):
    skill: str | None
    traceparent: str | None
    entries: list[Said | Noted]  # those that follow the entries given so far
    artifacts: list[ArtifactView] | None  # None if they have not changed
    status: list[PartView]  # unless it is out of date, or another field says the same
    cause: str | None


class TaskReader:
    def __init__(self, db: Reader, files: Files, account: int, task_id: str) -> None:
        self.version: tuple[Any, ...] | None = None  # the store's, just before the last read
        self.has_ended = False
        self._db, self._files, self._account, self._task_id = db, files, account, task_id
        self._messages = self._note = 0  # how many messages have been given, and the number of the last note
        self._last_message = ""
        self._phrases: dict[str, str] = {}  # of its statuses, by their English
        self._has_error = self._is_asking = False
        self._moved_on = 0  # when a step or a call last ended
        self._artifacts: int | None = None  # their hash

    async def read(self, version: tuple[Any, ...]) -> TaskUpdate | None:
        """None if the task has been deleted."""
        record = await reads.task(self._db, self._account, self._task_id)
        if not record or not (row := await admin_queries.task(self._db, self._task_id)):
            return None
        # Read after the record, the notes mark all its messages, and perhaps some that it does not have yet.
        notes = await conversations.notes_after(self._db, record.n, self._note)
        self.version, self.has_ended = version, record.state in TERMINAL
        return await fairness.in_thread(self._update, record, row, notes)

    def _update(self, record: Record, row: admin_queries.TaskRow, notes: list[StoredNote]) -> TaskUpdate:
        parts, parameters = Parts(self._files, record), record.load_parameters()
        row.state, row.head = record.state, record.load_head()
        if record.state is not AUTH_REQUIRED:
            row.approval = None
        entries, status = self._entries(record.messages.split(b"\n"), notes, parts), row.head.status.message
        has_failed = record.state in (FAILED, REJECTED)
        told = text_of(status.parts, "\n") if status else ""
        told = self._phrases.get(told, told)
        repeats_call = isinstance(told, Phrase) and told.code == "progress.running"  # the call's own line says so
        is_over = record.state is WORKING and (repeats_call or self._moved_on > row.updated)
        is_news = status and status.message_id != self._last_message and not (has_failed or is_over or row.approval)
        return TaskUpdate(
            **msgspec.structs.asdict(row_view(row)),
            skill=parameters.skill or None,
            traceparent=parameters.traceparent or None,
            entries=entries,
            artifacts=self._changed_artifacts(record, parts),
            status=self._with_codes(parts.views(status, "status/0")) if status and is_news else [],
            cause=self._cause(told) if has_failed else None,
        )

    def _entries(self, lines: list[bytes], notes: list[StoredNote], parts: Parts) -> list[Said | Noted]:
        entries: list[Said | Noted] = []

        def say(is_question: bool = False) -> None:
            message = codec.load(lines[self._messages], Message)
            views = parts.views(message, f"history/{self._messages}")
            entries.append(Said(message.role, self._with_codes(views) if is_question else views, is_question))
            self._messages, self._last_message = self._messages + 1, message.message_id

        if not self._messages:
            say()
        for note in notes:
            state = note.detail.get("state") if note.kind in ("state", PROGRESS_NOTE) else None
            if state and (phrase := phrase_in(note.detail.get("reason"))):
                self._phrases[phrase] = phrase
            if note.kind == STEP_NOTE or state == INPUT_REQUIRED or (state == SUBMITTED and self._is_asking):
                if self._messages < len(lines):
                    self._is_asking = state == INPUT_REQUIRED
                    say(self._is_asking)
                elif not self.has_ended:
                    break
            elif not state:
                entries.append(Noted(timestamp(note.at), note.kind, _detail(note)))
                self._has_error |= note.kind in _ERRORS
            if note.kind in (STEP_NOTE, "tool-result"):
                self._moved_on = note.at
            self._note = note.n
        while self.has_ended and self._messages < len(lines):
            say()
        return entries

    def _with_codes(self, views: list[PartView]) -> list[PartView]:
        return [msgspec.structs.replace(view, text=self._phrases.get(view.text, view.text)) for view in views]

    def _changed_artifacts(self, record: Record, parts: Parts) -> list[ArtifactView] | None:
        if self._artifacts == (newest := hash(record.artifacts)):
            return None
        self._artifacts = newest
        views = [
            ArtifactView(artifact.artifact_id, artifact.name, parts.views(artifact, f"artifacts/{index}"))
            for index, artifact in enumerate(record.load_artifacts())
        ]
        return [view for view in views if view.parts]

    def _cause(self, told: str) -> str:
        """What the peer was told, without sending the operator elsewhere: the entries have the error."""
        cause = cleaned(told, lambda text: _SEE_THE_LOG.sub("", text))
        if self._has_error or not _SEE_THE_LOG.search(told):
            return cause
        return joined([cause, Phrase("cause.notRecorded", "The release that ran this task did not record the error.")])


def _detail(note: StoredNote) -> dict[str, Any]:
    match note.kind, note.detail:
        case "tool" | "tool-refused", {"arguments": str(text)} if len(text) == _UNMARKED_CUT and not _is_json(text):
            return {"cut": {"chars": None, "end": ""}} | note.detail
        case _, {"message": str(), "phrase": dict(phrase), **rest} if message := phrase_in(phrase):
            return {**rest, "message": message}
        case "tool-refused", {"phrase": dict(phrase), **rest} if reason := phrase_in(phrase):
            return {**rest, "reason": reason}
    return note.detail


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
