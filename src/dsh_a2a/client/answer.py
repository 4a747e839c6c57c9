"""Where a remote put its answer. Agents use artifacts, the final status, both at once, or only their history."""

from collections.abc import Sequence
from itertools import pairwise

from ..protocol import codec
from ..protocol.types import Artifact, Message, Part, Role, text_of

# Shorter texts can be equal, or contain each other, by chance.
_TELLING_LENGTH = 32


def is_text(part: Part) -> bool:
    """Text with a file name is a file."""
    return part.text is not None and not part.filename


def answer_of(artifacts: Sequence[Artifact], closing: Message | None, said: Sequence[Message]) -> list[list[Part]]:
    """Each thing that the agent delivered, once: its artifacts, then whatever its closing message adds."""
    pieces: list[list[Part]] = []
    seen: set[tuple[str, bytes]] = set()
    for artifact in artifacts:
        key = _prose(artifact.parts), codec.encode([part for part in artifact.parts if not is_text(part)])
        if artifact.parts and (key not in seen or len(key[0]) + len(key[1]) < _TELLING_LENGTH):
            pieces.append(artifact.parts)
        seen.add(key)
    if closing and closing.parts:
        pieces = _with_closing(pieces, closing.parts)
    if any(part.text != "" for parts in pieces for part in parts):
        return pieces
    # An agent that reports by status sends either pieces, or the whole text so far again and again.
    return [
        message.parts
        for message, following in pairwise([*said, None])
        if message and not (following and _grew(_prose(message.parts), _prose(following.parts)))
    ]


def latest_turn(history: Sequence[Message]) -> list[Message]:
    """What the agent said after the last message that it got."""
    asked = [index for index, message in enumerate(history) if message.role is Role.USER]
    return list(history[asked[-1] + 1 if asked else 0 :])


def _with_closing(pieces: list[list[Part]], closing: list[Part]) -> list[list[Part]]:
    delivered = {_content(part) for parts in pieces for part in parts if not is_text(part)}
    added = [part for part in closing if is_text(part) or _content(part) not in delivered]
    words, earlier = _prose(closing), "".join([_prose(parts) for parts in pieces])
    if words == earlier or any(words == _prose(parts) for parts in pieces) or _quotes(earlier, words):
        added = _without_text(added)
    elif _quotes(words, earlier):
        pieces = [_without_text(parts) for parts in pieces]
    return [parts for parts in [*pieces, added] if parts]


def _prose(parts: list[Part]) -> str:
    """The text without its spacing, in which two copies often differ."""
    return "".join(text_of([part for part in parts if is_text(part)]).split())


def _content(part: Part) -> bytes:
    return codec.encode(Part(part.text, part.raw, part.url, part.data))


def _quotes(outer: str, inner: str) -> bool:
    return len(inner) >= _TELLING_LENGTH and inner in outer


def _grew(text: str, following: str) -> bool:
    return bool(text) and following.startswith(text) and (following != text or len(text) >= _TELLING_LENGTH)


def _without_text(parts: list[Part]) -> list[Part]:
    return [part for part in parts if not is_text(part)]
