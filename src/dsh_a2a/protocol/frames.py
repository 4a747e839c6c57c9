"""The frames of a stream, and their form as server-sent events.

Text is cut up, because some clients refuse a line of more than 64 KB.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from . import codec
from .lifecycle import MOVED_TO, Artifacts
from .types import Artifact, Part, StreamResponse, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent

TEXT_PER_FRAME = 8192  # characters, each of which takes at most six bytes in JSON
# Both official clients choke on a named event or a data line that is not a frame.
KEEP_ALIVE = b": keep-alive\n\n"

# JSON allows these raw, but the official Python client splits lines at them.
_LINE_BREAKS = ((b"\xe2\x80\xa8", rb"\u2028"), (b"\xe2\x80\xa9", rb"\u2029"), (b"\xc2\x85", rb"\u0085"))


def status_frame(task: Task) -> bytes:
    update = TaskStatusUpdateEvent(task.id, task.status, task.context_id, task.metadata)
    return codec.encode(StreamResponse(status_update=update))


def artifact_frames(
    task_id: str, context_id: str, artifact: Artifact, *, append: bool = False, last_chunk: bool = False
) -> list[bytes]:
    """Frames that fold to the same artifact as this one update would."""
    if len(artifact.parts) == 1 and len(artifact.parts[0].text or "") <= TEXT_PER_FRAME:
        return [_artifact_frame(task_id, context_id, artifact, append, last_chunk)]
    groups = list(_groups(artifact.parts))
    frames = []
    for number, parts in enumerate(groups):
        piece = Artifact(artifact.artifact_id, parts) if number else replace(artifact, parts=parts)
        is_last = last_chunk and number == len(groups) - 1
        frames.append(_artifact_frame(task_id, context_id, piece, append or number > 0, is_last))
    return frames


def _artifact_frame(task_id: str, context_id: str, artifact: Artifact, append: bool, last_chunk: bool) -> bytes:
    update = TaskArtifactUpdateEvent(task_id, artifact, context_id, append, last_chunk)
    return codec.encode(StreamResponse(artifact_update=update))


def _groups(parts: list[Part]) -> Iterator[list[Part]]:
    group: list[Part] = []
    size = 0
    for part in parts:
        if part.is_plain_text and part.text and len(part.text) > TEXT_PER_FRAME:
            starts = range(0, len(part.text), TEXT_PER_FRAME)
            pieces = [replace(part, text=part.text[at : at + TEXT_PER_FRAME]) for at in starts]
        else:
            pieces = [part]
        for piece in pieces:
            length = len(piece.text or piece.raw or "")
            if group and size + length > TEXT_PER_FRAME:
                yield group
                group, size = [], 0
            group.append(piece)
            size += length
    yield group


def read_frames(lines: bytes) -> list[StreamResponse]:
    """Frames that we wrote, one to a line."""
    return codec.load(b"[%b]" % lines.replace(b"\n", b","), list[StreamResponse])


def merged(frames: list[StreamResponse]) -> list[StreamResponse]:
    """Each run of updates to one artifact becomes a single update."""
    groups: list[list[StreamResponse]] = []
    for frame in frames:
        if groups and _merge_key(frame) and _merge_key(frame) == _merge_key(groups[-1][0]):
            groups[-1].append(frame)
        else:
            groups.append([frame])
    return [_merge(group) for group in groups]


def _merge_key(frame: StreamResponse) -> str:
    """Empty for a frame that stays by itself. Merging the end of a step would erase that step's text."""
    artifact = frame.artifact_update.artifact if frame.artifact_update else None
    return artifact.artifact_id if artifact and MOVED_TO not in (artifact.metadata or {}) else ""


def _merge(group: list[StreamResponse]) -> StreamResponse:
    updates = [frame.artifact_update for frame in group if frame.artifact_update]
    if len(updates) < 2:
        return group[0]
    artifacts = Artifacts()
    for update in updates:
        artifacts.apply(update.artifact, append=update.append)
    last, append = updates[-1], all(update.append for update in updates)
    whole = TaskArtifactUpdateEvent(last.task_id, artifacts.folded()[0], last.context_id, append, last.last_chunk)
    return StreamResponse(artifact_update=whole)


def events(frames: bytes, before: bytes = b"", after: bytes = b"") -> bytes:
    """One event for each line of JSON in `frames`, each wrapped in `before` and `after`."""
    opening, closing = b"data: " + before, after + b"\n\n"
    body = b"".join((opening, frames.replace(b"\n", closing + opening), closing))
    if not body.isascii():
        for raw, escaped in _LINE_BREAKS:
            body = body.replace(raw, escaped)
    return body
