"""The parts of a task's messages and artifacts: what a page shows of each, and the whole of it as a file.

A part is named by its place in the task, such as `history/0/1`, `artifacts/2/0` or `status/0/0`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from dsh_a2a.admin.operation import Download, Reply
from dsh_a2a.engine.files import Files
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Artifact, Message, Part, Role
from dsh_a2a.store.records import Record, StoredMessages

SHOWN_CHARS = 100_000

_PATCH_TYPES = ("text/x-diff", "text/x-patch")
_PLACE = re.compile(r"(history|artifacts|status)/(\d{1,9})/(\d{1,9})", re.ASCII)


class PartView(Reply, omit_defaults=True):
    kind: Literal["text", "data", "url", "file", "patch"]
    place: str
    text: str = ""
    is_cut: bool = False  # the download has the rest
    filename: str = ""
    media_type: str = ""
    size: int | None = None  # in bytes, of a file or of what is cut


class Parts:
    """Those of one task. It reads delivered files, so use it in a thread."""

    def __init__(self, files: Files, record: Record) -> None:
        self._files, self._record = files, record

    def views(self, holder: Message | Artifact, place: str) -> list[PartView]:
        return [self._view(holder, part, f"{place}/{index}") for index, part in _worth_showing(holder)]

    def download(self, place: str) -> Download | None:
        if not (found := _PLACE.fullmatch(place)):
            return None
        try:
            holder = self._holder(found[1], int(found[2]))
            part = holder.parts[int(found[3])]
        except IndexError:
            return None
        return Download(self._content(holder, part))

    def _holder(self, where: str, index: int) -> Message | Artifact:
        if where == "history":
            return StoredMessages(self._record.messages.split(b"\n"))[index]
        if where == "artifacts":
            return self._record.load_artifacts()[index]
        return [self._record.load_head().status.message or Message()][index]

    def _content(self, holder: Message | Artifact, part: Part) -> bytes | Path:
        if part.url is not None:
            stored = isinstance(holder, Artifact) and self._files.stored(self._record.id, holder.artifact_id)
            return stored or part.url.encode()
        if part.data is not msgspec.UNSET:
            return msgspec.json.format(codec.encode(part.data))
        return part.raw if part.raw is not None else (part.text or "").encode()

    def _view(self, holder: Message | Artifact, part: Part, place: str) -> PartView:
        content = self._content(holder, part)
        view = PartView(_kind(part, content), place, filename=part.filename[:255], media_type=part.media_type[:255])
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        if view.kind != "file":
            start = _start(content, 4 * SHOWN_CHARS + 1).decode(errors="replace")
            view.text, view.is_cut = start[:SHOWN_CHARS], len(start) > SHOWN_CHARS
        if view.is_cut or view.kind in ("file", "patch"):
            view.size = size
        return view


def _worth_showing(holder: Message | Artifact) -> Iterator[tuple[int, Part]]:
    """Not the empty text that a step leaves in the result, nor a DSH agent's questions a second time, as data."""
    is_agents = isinstance(holder, Message) and holder.role is Role.AGENT and len(holder.parts) > 1
    for index, part in enumerate(holder.parts):
        repeats = is_agents and isinstance(part.data, dict) and list(part.data) == ["questions"]
        if not (repeats or (part.text == "" and not part.filename)):
            yield index, part


def _kind(part: Part, content: bytes | Path) -> Literal["text", "data", "url", "file", "patch"]:
    if part.url is not None and not isinstance(content, Path):
        return "url"
    if part.data is not msgspec.UNSET:
        return "data"
    if part.media_type.partition(";")[0] in _PATCH_TYPES or part.filename.endswith((".patch", ".diff")):
        return "patch"
    return "text" if part.text is not None and not part.filename else "file"


def _start(content: bytes | Path, size: int) -> bytes:
    if isinstance(content, bytes):
        return content[:size]
    with content.open("rb") as file:
        return file.read(size)
