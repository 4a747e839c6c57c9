"""The one transition table, and how an update changes a task. A terminal state has no way out."""

from collections.abc import Iterable

from msgspec.structs import replace

from .protocol.types import Artifact, Part, TaskState

SUBMITTED = TaskState.SUBMITTED
WORKING = TaskState.WORKING
COMPLETED = TaskState.COMPLETED
FAILED = TaskState.FAILED
CANCELED = TaskState.CANCELED
REJECTED = TaskState.REJECTED
INPUT_REQUIRED = TaskState.INPUT_REQUIRED
AUTH_REQUIRED = TaskState.AUTH_REQUIRED

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    SUBMITTED: frozenset({WORKING, CANCELED, FAILED, REJECTED}),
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


class IllegalTransition(Exception):
    pass


def check(current: TaskState, following: TaskState) -> None:
    if following not in TRANSITIONS[current]:
        raise IllegalTransition(f"a task cannot go from {current.name} to {following.name}")


class Artifacts:
    """A task's artifacts, folded from updates by their append flags (A2A §4.2.2) in linear time."""

    __slots__ = ("_by_id",)

    def __init__(self, artifacts: Iterable[Artifact] = ()) -> None:
        self._by_id: dict[str, Artifact] = {}
        for artifact in artifacts:
            self.apply(artifact, append=False)

    def __contains__(self, artifact_id: str) -> bool:
        return artifact_id in self._by_id

    def apply(self, artifact: Artifact, *, append: bool) -> None:
        earlier = self._by_id.get(artifact.artifact_id) if append else None
        if earlier is None:
            self._by_id[artifact.artifact_id] = replace(artifact, parts=list(artifact.parts))
            return
        earlier.parts += artifact.parts
        if artifact.metadata:
            earlier.metadata = (earlier.metadata or {}) | artifact.metadata

    def folded(self) -> list[Artifact]:
        """Neighbouring parts of plain text are joined: they were one text, cut up for the wire."""
        for artifact in self._by_id.values():
            if len(artifact.parts) > 1:
                artifact.parts = _join_text(artifact.parts)
        return list(self._by_id.values())


def _join_text(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    pieces: list[str] = []
    for part in parts:
        if part.text is not None and not (part.filename or part.media_type or part.metadata):
            pieces.append(part.text)
            continue
        if pieces:
            joined.append(Part("".join(pieces)))
            pieces = []
        joined.append(part)
    if pieces:
        joined.append(Part("".join(pieces)))
    return joined
