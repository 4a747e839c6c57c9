"""Rewrites the stream of a send for Google ADK, which does not add chunks up.

ADK takes each artifact update that is marked `lastChunk`, and a final status's message, as a whole reply, and its
`AgentTool` keeps only the last frame with content. No ending suits every client: Microsoft's framework shows a repeated
answer twice, several SDKs refuse a second Task, and some clients refuse a long line. So only ADK gets this one.

Each file is whole in its own update and all else is whole in the COMPLETED status, so ADK gets everything once.
The stored task is the same for every caller.
"""

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.frames import read_frames
from dsh_a2a.protocol.lifecycle import COMPLETED, Artifacts
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Artifact, Message, Role, TaskStatusUpdateEvent

# ADK sends no header of its own. It marks each part that its user wrote, and introduces what other agents said.
_USER_PART = b'"is_user_input":true'
_RELAYED_PART = b'"text":"For context: below is a transcript of what another agent did'


def is_from_adk(history: bytes) -> bool:
    """`history` is a task's stored messages. The answer to a question has no mark, but the message before it has."""
    return _USER_PART in history or _RELAYED_PART in history


class AdkStream:
    __slots__ = ("_answer",)

    def __init__(self) -> None:
        self._answer = Artifacts()  # all but the files

    def rewrite(self, lines: bytes) -> bytes:
        """Takes and gives frames, one to a line."""
        frames = read_frames(lines)
        for frame in frames:
            if frame.task:
                self._answer = Artifacts(each for each in frame.task.artifacts if not _holds_only_files(each))
            elif update := frame.artifact_update:
                update.last_chunk = _holds_only_files(update.artifact)
                if not update.last_chunk:
                    self._answer.apply(update.artifact, append=update.append)
            elif frame.status_update and frame.status_update.status.state is COMPLETED:
                self._add_answer(frame.status_update)
        return b"\n".join(map(codec.encode, frames))

    def _add_answer(self, update: TaskStatusUpdateEvent) -> None:
        parts = [part for artifact in self._answer.folded() for part in artifact.parts if part.text != ""]
        if not parts:
            return
        if notice := update.status.message:
            parts += notice.parts
        update.status.message = Message(new_id(), Role.AGENT, parts, update.context_id, update.task_id)


def _holds_only_files(artifact: Artifact) -> bool:
    return all(part.raw is not None or part.url is not None for part in artifact.parts)
