"""What kind of thing each part of an answer is: text, reasoning, a tool's traffic, a file, or a chunk of a file.

No byte of a file is left out. Where it is a guess whether two parts are one file, a note says so.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from dsh_a2a.protocol.types import Artifact, Metadata, Part

Piece = list[Part]  # one thing that the agent delivered

# How Google ADK, Gemini, kagent, pydantic-ai, LangChain and Agno mark reasoning in metadata.
_REASONING_MARKS = (
    *((key, True) for key in ("adk_thought", "thought", "kagent_thought")),
    ("type", "thinking"),
    ("type", "reasoning"),
    ("agno_content_category", "reasoning"),
)
_FILE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF", b"PK\x03\x04", b"RIFF")
_KEPT_APART = "Parts with one file name were kept as separate files. If they are chunks of one, join them in order."
_JOINED = "Parts with one file name were joined, because their size is that of chunks. They may be separate files."


def is_text(part: Part) -> bool:
    """Text with a file name is a file."""
    return part.text is not None and not part.filename


def is_file(part: Part) -> bool:
    return part.raw is not None or part.url is not None or (part.text is not None and bool(part.filename))


def without_reasoning(parts: Piece, *outer: Metadata | None) -> Piece:
    """`outer` is the metadata of whatever holds the parts."""
    return [] if any(map(is_reasoning, outer)) else [part for part in parts if not is_reasoning(part.metadata)]


def is_reasoning(metadata: Metadata | None) -> bool:
    return bool(metadata and any(metadata.get(key) == value for key, value in _REASONING_MARKS))


def with_marked_parts(artifact: Artifact, event_metadata: Metadata | None = None) -> Artifact:
    """Moves a chunk's mark of reasoning to its parts, because an artifact has one metadata for all its chunks."""
    if not (is_reasoning(artifact.metadata) or is_reasoning(event_metadata)):
        return artifact
    parts = [replace(part, metadata=(part.metadata or {}) | {"thought": True}) for part in artifact.parts]
    return replace(artifact, parts=parts)


def is_tool_traffic(part: Part) -> bool:
    """A call or result of the agent's own tool, as Google ADK and LangGraph report them."""
    if (part.metadata or {}).get("adk_type") in ("function_call", "function_response"):
        return True
    return isinstance(part.data, dict) and part.data.keys() == {"tool_results"}


# Files


def whole_files(parts: Piece, notes: list[str], appended: Mapping[int, bool] | None = None) -> Piece:
    """Joins the chunks of each file.

    `appended` is for an artifact. It says of each file part whose frame was seen, by its number, whether it opened an
    appended frame.
    """
    if not any(map(is_file, parts)):
        return parts
    whole: Piece = []
    for first, *rest in _chunks_by_file(parts, notes, appended):
        if whole and first.filename and first.filename == whole[-1].filename and not (first.url or whole[-1].url):
            notes.append(_KEPT_APART)
        content = b"".join(map(_bytes, [first, *rest])) if rest else None
        whole.append(first if content is None else replace(first, text=None, raw=content))
    return whole


def _chunks_by_file(parts: Piece, notes: list[str], appended: Mapping[int, bool] | None) -> Iterator[Piece]:
    chunks: Piece = []
    number = 0
    for part in parts:
        if chunks and not _is_next_chunk(chunks, part, notes, False if appended is None else appended.get(number)):
            yield chunks
            chunks = []
        chunks.append(part)
        number += is_file(part)
    yield chunks


def _is_next_chunk(chunks: Piece, part: Part, notes: list[str], is_appended: bool | None) -> bool:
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
    if is_appended is not None:
        return is_appended
    # A stored task does not show its frames. There, chunks are known by their round and equal size.
    size = len(_bytes(chunks[-1]))
    is_block = size >= max(len(content), 1000) and not (size % 1024 and size % 1000)
    if is_block:
        notes.append(_JOINED)
    return is_block


def _bytes(part: Part, limit: int | None = None) -> bytes:
    return (part.text or "")[:limit].encode() if part.raw is None else part.raw[:limit]
