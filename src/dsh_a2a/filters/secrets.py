"""No configured secret leaves in text, however the text is cut into chunks.

Every occurrence is covered, and occurrences that overlap become one mark. Time is linear in the text and does not
grow with the number of secrets.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import compress, count

from . import key_shapes

MARK = "[REDACTED]"
MIN_LENGTH = 16  # a shorter value would match ordinary text
_FEW = 4  # up to here, one search for each secret beats the index
_WORD = 8

Span = tuple[int, int]


def _narrowed(text: str) -> bytes:
    """One byte for each character, so that positions carry over."""
    return text.encode("latin-1", "replace")


class _Index:
    """Finds any of many secrets by reading one 8-byte word in every `stride` characters.

    The stride is short enough for each occurrence to contain one of the words that are read.
    """

    def __init__(self, secrets: list[str]) -> None:
        self._shortest = min(map(len, secrets))
        self._step = min((self._shortest - _WORD + 1) // _WORD, 8)
        self._offsets: dict[int, set[int]] = {}
        self._by_head: dict[str, list[str]] = {}
        for secret in secrets:
            self._by_head.setdefault(secret[: self._shortest], []).append(secret)
            data = _narrowed(secret)
            for offset in range(self._step * _WORD):
                word = int.from_bytes(data[offset : offset + _WORD], sys.byteorder)
                self._offsets.setdefault(word, set()).add(offset)
        self._words = frozenset(self._offsets)

    def spans(self, text: str) -> Iterator[Span]:
        words = memoryview(_narrowed(text))[: len(text) & -_WORD].cast("Q")[:: self._step]
        if self._words.isdisjoint(words):
            return
        for number in compress(count(), map(self._words.__contains__, words)):
            for offset in self._offsets[words[number]]:
                if (start := number * self._step * _WORD - offset) >= 0:
                    for secret in self._by_head.get(text[start : start + self._shortest], ()):
                        if text.startswith(secret, start):
                            yield start, start + len(secret)


class Redactor:
    def __init__(self, secrets: Iterable[str], *, key_shapes: bool) -> None:
        self._secrets = sorted({secret for secret in secrets if len(secret) >= MIN_LENGTH})
        self._key_shapes = key_shapes
        self._index = _Index(self._secrets) if len(self._secrets) > _FEW else None
        self._longest = max(map(len, self._secrets), default=0)
        self._shortest = MIN_LENGTH if key_shapes else min(map(len, self._secrets), default=sys.maxsize)
        self._tail = _tail(self._secrets)

    def clean(self, text: str) -> str:
        if len(text) < self._shortest or not (spans := self._spans(text)):
            return text
        return _marked(text, spans, 0, len(text))[0]

    def stream(self) -> "StreamRedactor":
        return StreamRedactor(self)

    def _spans(self, text: str) -> list[Span]:
        spans = [found.span() for found in key_shapes.KEY.finditer(text)] if self._key_shapes else []
        if self._index:
            spans += self._index.spans(text)
            return spans
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                spans.append((start, start + len(secret)))
                start = text.find(secret, start + 1)
        return spans

    def _undecided(self, text: str, start: int) -> int:
        """Where the longest tail begins that more text could turn into a secret."""
        end = len(text)
        if self._key_shapes and (found := key_shapes.UNFINISHED_KEY.search(text, max(start, end - key_shapes.LONGEST))):
            end = found.start()
        found = self._tail.search(text, max(start, len(text) - self._longest + 1))
        return min(found.start(), end) if found else end


def _tail(secrets: list[str]) -> re.Pattern[str]:
    """Matches an ending that could grow into a secret, judging by its first four characters alone.

    A caller can see what is held back. If that depended on more, an agent that repeats what it is told would give
    away a secret one character at a time.
    """
    pattern = r"[!-~]*+\Z" if all(re.fullmatch("[!-~]+", secret) for secret in secrets) else ""
    for position in (3, 2, 1, 0):
        characters = re.escape("".join(sorted({secret[position] for secret in secrets})))
        pattern = f"[{characters}]{pattern}" if position == 0 else rf"(?:[{characters}]{pattern}|\Z)"
    return re.compile(pattern if secrets else "(?!)")


def _marked(text: str, spans: list[Span], done: int, end: int) -> tuple[str, int]:
    """`text[done:end]` with a mark for the spans that start before `end`, and where the last of them stops."""
    pieces = []
    for start, stop in sorted(spans):
        if start >= end:
            break
        if start >= done:
            pieces += [text[done:start], MARK]
        done = max(done, stop)
    pieces.append(text[done:end])
    return "".join(pieces), done


class StreamRedactor:
    """What `feed` and a final `flush` return, joined, is `clean` of the whole text."""

    __slots__ = ("_done", "_held", "_start", "redactor")

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._held = ""
        self._start = 0  # 1 if `_held` opens with a character that is kept only to show a key's left boundary
        self._done = 0  # how much of `_held` is already sent, or covered by a mark that is

    def feed(self, chunk: str) -> str:
        redactor, text = self.redactor, self._held + chunk
        end = redactor._undecided(text, self._start)
        output, done = self._release(text, end)
        if redactor._key_shapes and end:
            self._start = 1
        cut = end - self._start
        self._held, self._done = text[cut:], (done if done > end else end) - cut
        return output

    def flush(self) -> str:
        """Ends the text. The stream can then take a new one."""
        output, _ = self._release(self._held, len(self._held))
        self._held, self._start, self._done = "", 0, 0
        return output

    def _release(self, text: str, end: int) -> tuple[str, int]:
        if len(text) < self.redactor._shortest or not (spans := self.redactor._spans(text)):
            return text[self._done : end], self._done
        return _marked(text, [span for span in spans if span[0] >= self._start], self._done, end)
