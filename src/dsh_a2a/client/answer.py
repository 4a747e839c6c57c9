"""Puts a remote's answer together from all that it sent: artifacts, status messages, Messages and its stored task.

Artifacts that hold text are the answer, and statuses are then progress. Otherwise what the agent said is the answer.
Reasoning and the traffic of the agent's own tools are never part of it. Whatever else a guess leaves out, a note says
so. Time is linear in what was sent.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED, Artifacts
from dsh_a2a.protocol.types import Artifact, Message, Metadata, Part, Role, Task, TaskArtifactUpdateEvent, TaskState

from . import fragments
from .errors import too_large
from .fragments import DISTINCTIVE_LENGTH, Fragment
from .parts import (
    Piece,
    is_file,
    is_reasoning,
    is_text,
    is_tool_traffic,
    whole_files,
    with_marked_parts,
    without_reasoning,
)

_LONGEST_DELTA = 200


class Answer(NamedTuple):
    pieces: list[Piece]
    notes: list[str]  # where another reading is possible; they may quote the agent

    @property
    def is_empty(self) -> bool:
        return not any(map(_has_content, self.pieces))


class _ArtifactState:
    """What the frames showed about one artifact, and its folded parts do not."""

    __slots__ = ("appended", "chunks", "ended", "file_parts", "replaced", "stored")

    def __init__(self) -> None:
        self.replaced: list[str] = []  # its short texts in turn, if each came without `append`
        self.file_parts = 0
        self.chunks: dict[int, bool] = {}  # by number, whether a streamed file part opened an appended frame
        self.appended = self.ended = self.stored = False


class AnswerBuilder:
    """Collects one call's output. Raises `BadReply` when it holds more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._artifacts = Artifacts()
        self._states: dict[str, _ArtifactState] = {}
        self._earlier: dict[str, Piece] = {}  # the artifacts from before our message
        self._said: list[Message] = []
        self._said_is_stored = False
        self._unstored: list[Message] = []  # what the stream said, if the stored task says otherwise
        self._sizes: dict[str | None, int] = {}  # by artifact id; None for everything else
        self._size = 0

    @property
    def artifacts(self) -> list[Artifact]:
        return self._artifacts.folded()

    @property
    def said(self) -> list[Message]:
        return list(self._said)

    @property
    def is_over_limit(self) -> bool:
        return self._size > self._limit

    @property
    def has_result(self) -> bool:
        """Whether an artifact of this turn holds text."""
        return any(
            is_text(part) and part.text and not part.text.isspace()
            for artifact in self.artifacts
            if self._earlier.get(artifact.artifact_id) != artifact.parts
            for part in without_reasoning(artifact.parts)
        )

    @property
    def has_spoken(self) -> bool:
        """Whether its messages hold more than progress."""
        return not all(map(_is_progress, _message_pieces(self._said, [])))

    def add_update(self, update: TaskArtifactUpdateEvent) -> None:
        artifact, name = with_marked_parts(update.artifact, update.metadata), update.artifact.artifact_id
        if artifact.metadata and (step := self._artifacts.moved_by(artifact, update.task_id, update.context_id)):
            self.add_message(step)
        state = self._states.get(name) or self._states.setdefault(name, _ArtifactState())
        if appends := bool(update.append and name in self._artifacts):
            state.appended = True
        else:
            state.file_parts, state.chunks = 0, {}
            text = _text(artifact.parts)
            uses_append = state.appended or update.append
            if 0 < len(text) <= _LONGEST_DELTA and not uses_append and all(map(is_text, artifact.parts)):
                self.count(len(text))
                state.replaced.append(text)
            else:
                state.replaced = []
        for index, part in enumerate(artifact.parts):
            if is_file(part):
                state.chunks[state.file_parts] = appends and not index and not state.ended
                state.file_parts += 1
        state.ended, state.stored = update.last_chunk, False
        self._earlier.pop(name, None)
        self._store(artifact, update.append)

    def add_message(self, message: Message, metadata: Metadata | None = None) -> None:
        """`metadata` is that of the event which held it."""
        if message.role is Role.USER or is_reasoning(metadata):
            return
        size = len(codec.encode(message))
        if len(self._said) > 1 and _is_stage(self._said[-2], self._said[-1], message):
            size -= len(codec.encode(self._said.pop()))
        self.count(size)
        self._said.append(message)
        self._said_is_stored = False

    def add_task(self, task: Task, *, is_earlier: bool = False) -> None:
        """`is_earlier`: it may show the task as it was before our message."""
        for artifact in task.artifacts:
            artifact = with_marked_parts(artifact)
            state = self._states.setdefault(artifact.artifact_id, _ArtifactState())
            state.stored, state.file_parts = True, sum(map(is_file, artifact.parts))
            if state.replaced[-1:] != [_text(artifact.parts)]:
                state.replaced = []
            if is_earlier:
                self._earlier[artifact.artifact_id] = artifact.parts
            self._store(artifact, append=False)
        if not is_earlier and (turn := _latest_turn(task.history)):
            self._take_stored_turn(turn)

    def _take_stored_turn(self, turn: list[Message]) -> None:
        stored, streamed = (_prose([part for each in said for part in each.parts]) for said in (turn, self._said))
        texts = [[Part(_fragment(message).text)] for message in self._said]
        without_progress = "".join([_prose(parts) for parts in texts if not _is_progress(parts)])
        # A store may keep only one message for each id, or only the newest few.
        if stored == streamed or stored not in streamed or (stored and stored == without_progress):
            if not (self._said_is_stored or without_progress in stored):
                self._unstored = self._said
            self._said, self._said_is_stored = turn, True

    def count(self, size: int) -> None:
        self._resize(None, self._sizes.get(None, 0) + size)

    def makes_up_for_gap(self, closing: Message | None) -> bool:
        """Whether the task that was just added holds whatever missed frames may have held."""
        stored = [each for each in self.artifacts if self._states[each.artifact_id].stored]
        texts = [_prose(each.parts) for each in stored] + ([_prose(closing.parts)] if closing else [])
        if self._said_is_stored:
            texts += [_prose(message.parts) for message in self._said]
        whole = "".join(texts)
        streamed = [each for each in self.artifacts if not self._states[each.artifact_id].stored]
        if streamed and _prose([part for each in streamed for part in each.parts]) not in whole:
            return False
        if stored or self._said_is_stored:
            return True
        spoken = [parts for parts in _message_pieces(self._said, []) if not _is_progress(parts)]
        if closing is None:
            return not spoken
        whole_messages = {_text(message.parts) for message in self._said}
        return all(_text(parts) in whole_messages or _prose(parts) in whole for parts in spoken)

    def build(self, state: TaskState, closing: Message | None) -> Answer:
        """`closing` is the message with which the task or the stream ended."""
        notes: list[str] = []
        pieces = self._artifact_pieces(notes)
        last = whole_files(_lines(without_reasoning(closing.parts, closing.metadata)), notes) if closing else []
        said = self._said[:-1] if closing and self._said and _is_same(self._said[-1], closing) else self._said
        is_only_output = not any(map(_has_content, [*pieces, last]))
        if state is INPUT_REQUIRED or (state is COMPLETED and not self.has_result) or is_only_output:
            if _prose(last) and _prose(last) == "".join(
                [_prose(without_reasoning(message.parts, message.metadata)) for message in said]
            ):
                said = [replace(message, parts=_without_text(message.parts)) for message in said]
            elif closing and last and _continues(said, replace(closing, parts=last)):
                said, last = [*said, replace(closing, parts=last)], []
            spoken = _message_pieces(said, notes)
            if self._unstored:
                streamed = _message_pieces(self._unstored, [])
                if all(map(_is_progress, spoken)):
                    spoken, streamed = streamed, spoken
                _note_left_out("The agent's stream and its stored task differ.", streamed, [*spoken, last], notes)
            kept = [parts for parts in spoken if not _is_progress(parts)]
            if is_only_output or (closing and not last):
                kept = kept or spoken
            _note_left_out("Some messages read as progress.", list(filter(_is_progress, spoken)), [*kept, last], notes)
            pieces = _with_spoken(pieces, kept)
        return Answer(_with_closing(pieces, last) if last else pieces, list(dict.fromkeys(notes)))

    def results(self) -> list[Piece]:
        return self._artifact_pieces([])

    def _artifact_pieces(self, notes: list[str]) -> list[Piece]:
        pieces: list[Piece] = []
        artifacts = self.artifacts
        stored = "".join([_prose(each.parts) for each in artifacts if self._states[each.artifact_id].stored])
        streamed = [each for each in artifacts if not self._states[each.artifact_id].stored]
        if stored and streamed and stored.startswith("".join([_prose(each.parts) for each in streamed])):
            # The stored task has the stream's text under other ids.
            artifacts = [
                each if self._states[each.artifact_id].stored else replace(each, parts=_without_text(each.parts))
                for each in artifacts
            ]
        for (is_delta, _), group in groupby(artifacts, lambda each: (self._may_be_delta(each), each.name)):
            found = [self._parts_of(each, notes) for each in group]
            joined = fragments.join_artifacts([_text(parts) for parts in found if parts], notes) if is_delta else None
            pieces += [[Part(joined)]] if joined else filter(_has_content, found)
        return _distinct(pieces, notes) if len(pieces) > 1 else pieces

    def _may_be_delta(self, artifact: Artifact) -> bool:
        return not self._states[artifact.artifact_id].appended and all(map(is_text, artifact.parts))

    def _parts_of(self, artifact: Artifact, notes: list[str]) -> Piece:
        state = self._states[artifact.artifact_id]
        if not state.appended and (joined := fragments.join_replacements(state.replaced, notes)):
            return [Part(joined)]
        return whole_files(without_reasoning(artifact.parts), notes, state.chunks)

    def _store(self, artifact: Artifact, append: bool) -> None:
        name = artifact.artifact_id
        self._resize(name, len(codec.encode(artifact)) + (self._sizes.get(name, 0) if append else 0))
        self._artifacts.apply(artifact, append=append)

    def _resize(self, key: str | None, size: int) -> None:
        """The limit is on what we hold, so a stream that keeps replacing one artifact does not reach it."""
        self._size += size - self._sizes.get(key, 0)
        self._sizes[key] = size
        if self.is_over_limit:
            raise too_large(self._limit)


def _note_left_out(reason: str, pieces: list[Piece], kept: list[Piece], notes: list[str]) -> None:
    """Quotes the texts of `pieces` that are not among `kept`."""
    known = {"", *map(_text, kept)}
    if texts := [_text(parts) for parts in pieces if _text(parts) not in known]:
        left_out = fragments.quoted("\n\n".join(texts))
        notes.append(f"{reason} This is left out: {left_out}.")


def _is_progress(parts: Piece) -> bool:
    return all(map(is_text, parts)) and fragments.is_progress(_text(parts))


# Messages


def _latest_turn(history: Sequence[Message]) -> list[Message]:
    """What the agent said after the last message that it got."""
    asked = [index for index, message in enumerate(history) if message.role is Role.USER]
    return list(history[asked[-1] + 1 if asked else 0 :])


def _is_same(message: Message, other: Message) -> bool:
    return (message.message_id, message.parts) == (other.message_id, other.parts)


def _is_stage(before: Message, message: Message, after: Message) -> bool:
    """Whether it is only the text so far. To hold each of those would take memory quadratic in the answer."""
    first, text, last = _text(before.parts), _text(message.parts), _text(after.parts)
    grows = DISTINCTIVE_LENGTH <= len(first) < len(text) <= len(last) and text.startswith(first)
    return grows and last.startswith(text) and all(map(is_text, message.parts))


def _fragment(message: Message) -> Fragment:
    return Fragment(_text(_lines(without_reasoning(message.parts, message.metadata))), message.message_id)


def _continues(said: Sequence[Message], closing: Message) -> bool:
    return fragments.continues([_fragment(message) for message in said], _fragment(closing))


def _message_pieces(said: Sequence[Message], notes: list[str]) -> list[Piece]:
    pieces: list[Piece] = []
    texts: list[Fragment] = []
    for message in said:
        texts.append(_fragment(message))
        if others := _without_text(without_reasoning(message.parts, message.metadata)):  # they end a text
            pieces += [[Part(text)] for text in fragments.join(texts, notes)]
            pieces.append(whole_files([part for part in others if not is_tool_traffic(part)], notes))
            texts = []
    pieces += [[Part(text)] for text in fragments.join(texts, notes)]
    return _distinct(list(filter(_has_content, pieces)), notes)


def _lines(parts: Piece) -> Piece:
    """An artifact's text parts may be chunks of one word. A message's are separate texts."""
    lines = parts[:1]
    for before, part in pairwise(parts):
        touch = is_text(before) and is_text(part) and (before.text or " ")[-1].strip() and (part.text or " ")[0].strip()
        lines += [Part("\n"), part] if touch else [part]
    return lines


# Each thing once


def _distinct(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    kept: list[Piece] = []
    seen: set[tuple[str, bytes]] = set()
    for parts in pieces:
        key = _text(parts).strip(), codec.encode(_without_text(parts))
        if key not in seen or len(key[0]) + len(key[1]) < DISTINCTIVE_LENGTH:
            kept.append(parts)
        elif key[0]:
            notes.append(fragments.GIVEN_ONCE)
        seen.add(key)
    return kept


def _with_spoken(pieces: list[Piece], spoken: list[Piece]) -> list[Piece]:
    """What the agent said comes before its artifacts, less whatever they repeat."""
    if not pieces:
        return spoken
    texts = {_prose(parts) for parts in pieces}
    delivered = {_content(part) for parts in pieces for part in _without_text(parts)}
    kept = (
        [part for part in parts if (not is_repeat if is_text(part) else _content(part) not in delivered)]
        for parts, is_repeat in ((parts, _prose(parts) in texts) for parts in spoken)
    )
    return [*filter(None, kept), *pieces]


def _with_closing(pieces: list[Piece], closing: Piece) -> list[Piece]:
    delivered = {_content(part) for parts in pieces for part in _without_text(parts)}
    added = [part for part in closing if is_text(part) or _content(part) not in delivered]
    words, earlier = _prose(closing), "".join([_prose(parts) for parts in pieces])
    if words == earlier or any(words == _prose(parts) for parts in pieces) or _quotes(earlier, words):
        added = _without_text(added)
    elif _quotes(words, earlier):
        pieces = [_without_text(parts) for parts in pieces]
    return [parts for parts in [*pieces, added] if parts]


def _text(parts: Piece) -> str:
    return "".join([part.text or "" for part in without_reasoning(parts) if is_text(part)])


def _prose(parts: Piece) -> str:
    """The text without its spacing, in which two copies often differ."""
    return _text(parts).replace(" ", "").replace("\n", "").replace("\r", "").replace("\t", "")


def _content(part: Part) -> bytes:
    return codec.encode(Part(part.text, part.raw, part.url, part.data))


def _quotes(outer: str, inner: str) -> bool:
    return len(inner) >= DISTINCTIVE_LENGTH and inner in outer


def _without_text(parts: Piece) -> Piece:
    return [part for part in parts if not is_text(part)]


def _has_content(parts: Piece) -> bool:
    return any(not is_text(part) or (part.text and not part.text.isspace()) for part in parts)
