"""Where a remote put its answer. Agents use artifacts, the final status, both at once, or only their history."""

from collections.abc import Sequence
from itertools import pairwise

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Artifact, Message, Part, Role, text_of

# Shorter texts can be equal, or contain each other, by chance.
TELLING_LENGTH = 32


def is_text(part: Part) -> bool:
    """Text with a file name is a file."""
    return part.text is not None and not part.filename


def answer_of(artifacts: Sequence[Artifact], closing: Message | None, said: Sequence[Message]) -> list[list[Part]]:
    """Each thing that the agent delivered, once: its artifacts, then whatever its closing message adds."""
    pieces = [artifact.parts for artifact in artifacts if artifact.parts]
    if len(pieces) > 1:
        pieces = _distinct(pieces)
    if closing and closing.parts:
        pieces = _with_closing(pieces, _lines(closing))
    if any(part.text != "" for parts in pieces for part in parts):
        return pieces
    return [
        _lines(message)
        for message, following in pairwise([*said, None])
        if message and not (following and supersedes(following, message))
    ]


def supersedes(message: Message, earlier: Message) -> bool:
    """Some agents that report by status send the whole text so far, again and again."""
    text, before = _prose(message.parts), _prose(earlier.parts)
    grew = text.startswith(before) and (text != before or len(text) >= TELLING_LENGTH)
    return grew and all(map(is_text, earlier.parts))


def latest_turn(history: Sequence[Message]) -> list[Message]:
    """What the agent said after the last message that it got."""
    asked = [index for index, message in enumerate(history) if message.role is Role.USER]
    return list(history[asked[-1] + 1 if asked else 0 :])


def _distinct(pieces: list[list[Part]]) -> list[list[Part]]:
    kept: list[list[Part]] = []
    seen: set[tuple[str, bytes]] = set()
    for parts in pieces:
        key = _prose(parts), codec.encode(_without_text(parts))
        if key not in seen or len(key[0]) + len(key[1]) < TELLING_LENGTH:
            kept.append(parts)
        seen.add(key)
    return kept


def _lines(message: Message) -> list[Part]:
    """An artifact's text parts may be chunks of one word. A message's are separate texts."""
    parts = message.parts[:1]
    for before, part in pairwise(message.parts):
        joined = (
            is_text(before) and is_text(part) and (before.text or " ")[-1].strip() and (part.text or " ")[0].strip()
        )
        parts += [Part("\n"), part] if joined else [part]
    return parts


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
    text = text_of([part for part in parts if is_text(part)])
    return text.replace(" ", "").replace("\n", "").replace("\r", "").replace("\t", "")


def _content(part: Part) -> bytes:
    return codec.encode(Part(part.text, part.raw, part.url, part.data))


def _quotes(outer: str, inner: str) -> bool:
    return len(inner) >= TELLING_LENGTH and inner in outer


def _without_text(parts: list[Part]) -> list[Part]:
    return [part for part in parts if not is_text(part)]
