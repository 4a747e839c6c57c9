"""The one transition table, and how an update changes a task. A terminal state has no way out."""

from collections.abc import Iterable

from msgspec.structs import replace

from .time_and_ids import new_id, timestamp
from .types import Artifact, Message, Part, Role, TaskState, TaskStatus

SUBMITTED = TaskState.SUBMITTED
WORKING = TaskState.WORKING
COMPLETED = TaskState.COMPLETED
FAILED = TaskState.FAILED
CANCELED = TaskState.CANCELED
REJECTED = TaskState.REJECTED
INPUT_REQUIRED = TaskState.INPUT_REQUIRED
AUTH_REQUIRED = TaskState.AUTH_REQUIRED

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    # A queued task gets a new status when it has a new reason to wait.
    SUBMITTED: frozenset({SUBMITTED, WORKING, CANCELED, FAILED, REJECTED}),
    WORKING: frozenset({WORKING, AUTH_REQUIRED, INPUT_REQUIRED, COMPLETED, CANCELED, FAILED, REJECTED}),
    # An approval is awaited inside a run, so the run goes on afterwards.
    AUTH_REQUIRED: frozenset({WORKING, AUTH_REQUIRED, CANCELED, FAILED}),
    # A question ends the run, so its answer joins the queue.
    INPUT_REQUIRED: frozenset({SUBMITTED, CANCELED, FAILED, REJECTED}),
    COMPLETED: frozenset(),
    FAILED: frozenset(),
    CANCELED: frozenset(),
    REJECTED: frozenset(),
}

TERMINAL = frozenset(state for state, following in TRANSITIONS.items() if not following)
INTERRUPTED = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})
RUNNING = frozenset({WORKING, AUTH_REQUIRED})

MOVED_TO = "movedToMessageId"  # in the metadata of an update that empties an artifact into the task's history


class IllegalTransition(Exception):
    pass


def check(current: TaskState, following: TaskState) -> None:
    if following not in TRANSITIONS[current]:
        raise IllegalTransition(f"a task cannot go from {current.name} to {following.name}")


def status(state: TaskState, at: int, task_id: str, context_id: str, parts: list[Part] | None = None) -> TaskStatus:
    message = Message(new_id(), Role.AGENT, parts, context_id, task_id) if parts else None
    return TaskStatus(state, message, timestamp(at))


class Artifacts:
    """A task's artifacts, folded from updates by their append flags (A2A §4.2.2) in linear time.

    Plain text appended to plain text is joined to it: they are one text, cut up for the wire.
    """

    __slots__ = ("_by_id", "_tails")

    def __init__(self, artifacts: Iterable[Artifact] = ()) -> None:
        self._by_id: dict[str, Artifact] = {}
        self._tails: dict[str, list[str]] = {}  # text yet to be joined to an artifact's last part
        for artifact in artifacts:
            self.apply(artifact, append=False)

    def __contains__(self, artifact_id: str) -> bool:
        return artifact_id in self._by_id

    def apply(self, artifact: Artifact, *, append: bool) -> None:
        artifact_id, parts = artifact.artifact_id, artifact.parts
        earlier = self._by_id.get(artifact_id) if append else None
        if earlier is None:
            self._by_id[artifact_id] = replace(artifact, parts=list(parts))
            self._tails.pop(artifact_id, None)
            return
        if parts and earlier.parts and parts[0].continues(earlier.parts[-1]):
            self._tails.setdefault(artifact_id, []).append(parts[0].text or "")
            parts = parts[1:]
        if parts:
            self._join_tail(earlier)
            earlier.parts += parts
        if artifact.metadata:
            earlier.metadata = (earlier.metadata or {}) | artifact.metadata

    def moved_by(self, update: Artifact, task_id: str, context_id: str) -> Message | None:
        """The message that `update`, which is yet to be applied, makes of what its artifact holds."""
        message_id = update.metadata and update.metadata.get(MOVED_TO)
        if not (isinstance(message_id, str) and (artifact := self._by_id.get(update.artifact_id))):
            return None
        self._join_tail(artifact)
        return Message(message_id, Role.AGENT, list(artifact.parts), context_id, task_id)

    def folded(self) -> list[Artifact]:
        for artifact_id in list(self._tails):
            self._join_tail(self._by_id[artifact_id])
        return list(self._by_id.values())

    def _join_tail(self, artifact: Artifact) -> None:
        if tail := self._tails.pop(artifact.artifact_id, None):
            last = artifact.parts[-1]
            artifact.parts[-1] = Part("".join([last.text or "", *tail]), media_type=last.media_type)
