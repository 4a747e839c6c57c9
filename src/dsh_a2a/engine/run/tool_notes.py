"""Shortens what a run notes of its tool calls, so that it is bounded and never fails the task.

A text that is cut keeps its start, and the note's `cut` says how much is missing and holds the end.
"""

from typing import Any

from dsh_a2a.engine.disk.quota import Taken
from dsh_a2a.executor import ToolNote

from .writer import RunWriter

MAX_CHARS = {"arguments": 64_000, "output": 16_000}
RUN_BYTES = 4 << 20
SHORT_CHARS = 400  # for each text, once the run has used that up or its peer has no room


class ToolNotes:
    def __init__(self, writer: RunWriter, disk: Taken) -> None:
        self._writer, self._disk, self._room = writer, disk, RUN_BYTES

    def add(self, note: ToolNote) -> None:
        detail: dict[str, Any] = dict(note.detail)
        for key in MAX_CHARS.keys() & detail.keys():
            text = self._writer.redacted(detail[key])  # first, or a cut could leave half a secret
            limit = MAX_CHARS[key] if self._take(len(text[: MAX_CHARS[key]].encode())) else SHORT_CHARS
            detail[key] = text
            if len(text) > limit:
                detail[key], end = text[: limit // 2], text[-limit // 2 :]
                detail["cut"] = {"chars": len(text) - limit + note.omitted, "end": end}
        self._writer.add_note(note.kind, detail)

    def _take(self, size: int) -> bool:
        if size > self._room or not self._disk.disk.fits(size):
            return False
        self._room -= size
        self._disk.add(size, "A tool call")
        return True
