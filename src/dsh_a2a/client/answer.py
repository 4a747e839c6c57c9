"""Puts a remote's answer together from all that it sent: artifacts, status messages, Messages and its stored task.

Artifacts that hold text are the answer, and statuses are then progress. Otherwise what the agent said is the answer.
Reasoning and the traffic of the agent's own tools are never part of it. Time is linear in what was sent.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED, Artifacts
from dsh_a2a.protocol.types import Artifact, Message, Metadata, Part, Role, Task, TaskArtifactUpdateEvent, TaskState

from . import fragments
from .errors import too_large
from .fragments import DISTINCTIVE_LENGTH, Fragment

Piece = list[Part]  # one thing that the agent delivered

# How Google ADK, Gemini, kagent, pydantic-ai, LangChain and Agno mark reasoning in metadata.
_REASONING_MARKS = (
    *((key, True) for key in ("adk_thought", "thought", "kagent_thought")),
    ("type", "thinking"),
    ("type", "reasoning"),
    ("agno_content_category", "reasoning"),
)
_LONGEST_DELTA = 200
_FILE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF", b"PK\x03\x04", b"RIFF")


class Answer(NamedTuple):
    pieces: list[Piece]
    notes: list[str]  # where another reading is possible; they may quote the agent

    @property
    def is_empty(self) -> bool:
        return not any(map(_has_content, self.pieces))


def is_text(part: Part) -> bool:
    """Text with a file name is a file."""
    return part.text is not None and not part.filename


def is_file(part: Part) -> bool:
    return part.raw is not None or part.url is not None or (part.text is not None and bool(part.filename))


def without_reasoning(parts: Piece, *outer: Metadata | None) -> Piece:
    """`outer` is the metadata of whatever holds the parts."""
    return [] if any(map(_is_reasoning, outer)) else [part for part in parts if not _is_reasoning(part.metadata)]


class _ArtifactState:
    """What the frames showed about one artifact, and its folded parts do not."""

    __slots__ = ("appended", "chunks", "ended", "file_parts", "replaced", "stored")

    def __init__(self) -> None:
        self.replaced: list[str] = []  # its short texts in turn, if each came without `append`
        self.file_parts = 0
        self.chunks: set[int] = set()  # which of its file parts opened an appended frame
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
        artifact, name = _marked(update.artifact, update.metadata), update.artifact.artifact_id
        if artifact.metadata and (step := self._artifacts.moved_by(artifact, update.task_id, update.context_id)):
            self.add_message(step)
        state = self._states.get(name) or self._states.setdefault(name, _ArtifactState())
        if update.append and name in self._artifacts:
            state.appended = True
            if artifact.parts and is_file(artifact.parts[0]) and not state.ended:
                state.chunks.add(state.file_parts)
        else:
            state.file_parts, state.chunks = 0, set()
            text = _text(artifact.parts)
            if 0 < len(text) <= _LONGEST_DELTA and not state.appended and all(map(is_text, artifact.parts)):
                self.count(len(text))
                state.replaced.append(text)
            else:
                state.replaced = []
        state.file_parts += sum(map(is_file, artifact.parts))
        state.ended, state.stored = update.last_chunk, False
        self._earlier.pop(name, None)
        self._store(artifact, update.append)

    def add_message(self, message: Message, metadata: Metadata | None = None) -> None:
        """`metadata` is that of the event which held it."""
        if message.role is Role.USER or _is_reasoning(metadata):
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
            artifact = _marked(artifact)
            state = self._states.setdefault(artifact.artifact_id, _ArtifactState())
            state.stored = True
            if state.replaced[-1:] != [_text(artifact.parts)]:
                state.replaced = []
            if is_earlier:
                self._earlier[artifact.artifact_id] = artifact.parts
            self._store(artifact, append=False)
        if not is_earlier and (turn := _latest_turn(task.history)):
            stored, streamed = (_prose([part for each in said for part in each.parts]) for said in (turn, self._said))
            # A store may keep only one message for each id, or only the newest few.
            if stored == streamed or stored not in streamed:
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
        last = _whole_files(_lines(without_reasoning(closing.parts, closing.metadata)), notes) if closing else []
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
            kept = [parts for parts in spoken if not _is_progress(parts)]
            if is_only_output or (closing and not last):
                kept = kept or spoken
            pieces = _with_spoken(pieces, kept)
        return Answer(_with_closing(pieces, last) if last else pieces, notes)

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
            joined = fragments.join_artifacts([_text(parts) for parts in found if parts]) if is_delta else None
            pieces += [[Part(joined)]] if joined else filter(_has_content, found)
        return _distinct(pieces) if len(pieces) > 1 else pieces

    def _may_be_delta(self, artifact: Artifact) -> bool:
        return not self._states[artifact.artifact_id].appended and all(map(is_text, artifact.parts))

    def _parts_of(self, artifact: Artifact, notes: list[str]) -> Piece:
        state = self._states[artifact.artifact_id]
        if not state.appended and (joined := fragments.join_replacements(state.replaced, notes)):
            return [Part(joined)]
        return _whole_files(without_reasoning(artifact.parts), notes, state.chunks)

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


# What is no part of an answer


def _is_reasoning(metadata: Metadata | None) -> bool:
    return bool(metadata and any(metadata.get(key) == value for key, value in _REASONING_MARKS))


def _marked(artifact: Artifact, event_metadata: Metadata | None = None) -> Artifact:
    """Moves a chunk's mark of reasoning to its parts, because an artifact has one metadata for all its chunks."""
    if not (_is_reasoning(artifact.metadata) or _is_reasoning(event_metadata)):
        return artifact
    parts = [replace(part, metadata=(part.metadata or {}) | {"thought": True}) for part in artifact.parts]
    return replace(artifact, parts=parts)


def _is_tool_traffic(part: Part) -> bool:
    """A call or result of the agent's own tool, as Google ADK and LangGraph report them."""
    if (part.metadata or {}).get("adk_type") in ("function_call", "function_response"):
        return True
    return isinstance(part.data, dict) and part.data.keys() == {"tool_results"}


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
            pieces.append(_whole_files([part for part in others if not _is_tool_traffic(part)], notes))
            texts = []
    pieces += [[Part(text)] for text in fragments.join(texts, notes)]
    return _distinct(list(filter(_has_content, pieces)))


def _lines(parts: Piece) -> Piece:
    """An artifact's text parts may be chunks of one word. A message's are separate texts."""
    lines = parts[:1]
    for before, part in pairwise(parts):
        touch = is_text(before) and is_text(part) and (before.text or " ")[-1].strip() and (part.text or " ")[0].strip()
        lines += [Part("\n"), part] if touch else [part]
    return lines


# Each thing once


def _distinct(pieces: list[Piece]) -> list[Piece]:
    kept: list[Piece] = []
    seen: set[tuple[str, bytes]] = set()
    for parts in pieces:
        key = _prose(parts), codec.encode(_without_text(parts))
        if key not in seen or len(key[0]) + len(key[1]) < DISTINCTIVE_LENGTH:
            kept.append(parts)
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


# Files


def _whole_files(parts: Piece, notes: list[str], appended: set[int] | None = None) -> Piece:
    """Joins the chunks of each file. `appended` numbers the file parts that opened an appended frame."""
    if not any(map(is_file, parts)):
        return parts
    whole: Piece = []
    for first, *rest in _chunks_by_file(parts, appended or set()):
        if whole and first.filename and first.filename == whole[-1].filename and not (first.url or whole[-1].url):
            note = (
                "Parts with one file name were kept as separate files. If they are chunks of one, join them in order."
            )
            notes += [] if note in notes else [note]
        content = b"".join(map(_bytes, [first, *rest])) if rest else None
        whole.append(first if content is None else replace(first, text=None, raw=content))
    return whole


def _chunks_by_file(parts: Piece, appended: set[int]) -> Iterator[Piece]:
    chunks: Piece = []
    number = 0
    for part in parts:
        if chunks and not _is_next_chunk(chunks, part, number in appended):
            yield chunks
            chunks = []
        chunks.append(part)
        number += is_file(part)
    yield chunks


def _is_next_chunk(chunks: Piece, part: Part, is_appended: bool) -> bool:
    """A later chunk repeats the file's name, or leaves it out. Unnamed parts that each have a type are files."""
    first = chunks[0]
    if not all(is_file(each) and each.url is None for each in (first, part)):
        return False
    start, content = _bytes(first, 4), _bytes(part)
    if any(start.startswith(each) and content.startswith(each) for each in _FILE_SIGNATURES):
        return False
    if not part.filename:
        same_type = not part.media_type or (bool(first.filename) and part.media_type == first.media_type)
        return first.raw is not None and same_type
    if part.filename != first.filename:
        return False
    # A stored task does not show its frames. There, chunks are known by their round and equal size.
    size = len(_bytes(chunks[-1]))
    is_block = size >= max(len(content), 1000) and not (size % 1024 and size % 1000)
    return is_appended or is_block


def _bytes(part: Part, limit: int | None = None) -> bytes:
    return (part.text or "")[:limit].encode() if part.raw is None else part.raw[:limit]
