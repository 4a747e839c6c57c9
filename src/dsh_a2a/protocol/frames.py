"""The frames of a stream. Text is cut up, because some clients refuse a line of more than 64 KB."""

from collections.abc import Iterator

from msgspec.structs import replace

from . import codec
from .types import Artifact, Part, StreamResponse, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent

TEXT_PER_FRAME = 8192  # characters, each of which takes at most six bytes in JSON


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
