"""The words of a text, and what a search for some words means.

Case and the width of characters do not matter. Chinese, Japanese, Korean and Thai do not set each word apart, so there
a search finds its characters in a row anywhere, and the index holds each character with the one after it.
"""

import re
import unicodedata
from collections.abc import Iterator

MIN_PREFIX_CHARS = 3  # a shorter word, or a number, must be found whole
SHORT_ID_CHARS = 8  # the end of a task's id, which is what the panel prints

_KEPT_CHARS = 24  # of a word in the index
_UNSPACED = "\u0e00-\u0e7f\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# Accents and the vowel signs of Hebrew, Arabic and the scripts of India belong to their word, though they are not `\w`.
_MARKS = "".join(char for char in map(chr, range(0x300, 0xE00)) if unicodedata.category(char).startswith("M"))
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_WORD = re.compile(f"([{_UNSPACED}]+)|({_LETTER}+)")
_ID = re.compile(rf"(?:[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{4}})?[0-9a-f]{{{SHORT_ID_CHARS}}}")

Span = tuple[str, str]  # the words of the index from the first to the second
Term = list[Span]  # a task must have a word in one of these


def label(kind: str, value: object) -> str:
    """The word that stands for a fact about a task. No text has it."""
    return f"#{kind} {value}"


def id_label(task_id: str) -> str:
    return label("id", task_id[-SHORT_ID_CHARS:])


def of_text(text: str) -> set[str]:
    """As the index holds them."""
    found = set()
    for unspaced, word in _WORD.findall(_folded(text)):
        if word:
            found.add(word[:_KEPT_CHARS])
        else:
            found.update(unspaced[at : at + 2] for at in range(len(unspaced)))
    return found


class Search:
    """It finds the tasks that have all of its words, and the task whose id it is."""

    def __init__(self, text: str) -> None:
        text = _folded(text).strip()
        self._id = text if _ID.fullmatch(text) else None
        words = list(dict.fromkeys(_WORD.findall(text)))
        self._patterns = [re.compile(unspaced or _pattern(word)) for unspaced, word in words]
        spans = [span for each in words for span in _spans(*each)]
        # Whole words are the quickest to look up, and long ones tend to be rare.
        spans.sort(key=lambda span: (span[0] != span[1], -len(span[0])))
        # Every task that matches has all of these, and so may a few that do not.
        self.terms = [[(id_label(text),) * 2, spans[0]]] if self._id else [[span] for span in spans]

    def matches(self, task_id: str, asked: str) -> bool:
        if self._id and task_id.endswith(self._id):
            return True
        text = _folded(asked)
        return all(pattern.search(text) for pattern in self._patterns)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_prefix(word: str) -> bool:
    return len(word) >= MIN_PREFIX_CHARS and not word.isdigit()


def _pattern(word: str) -> str:
    # The word comes first, since a pattern that starts with a literal is many times quicker.
    return f"{word}(?<!{_LETTER}{word})" + ("" if _is_prefix(word) else f"(?!{_LETTER})")


def _spans(unspaced: str, word: str) -> Iterator[Span]:
    if len(unspaced) > 1:
        yield from ((unspaced[at : at + 2],) * 2 for at in range(len(unspaced) - 1))
    else:
        start = unspaced or word[:_KEPT_CHARS]
        yield start, start + "\U0010ffff" if unspaced or _is_prefix(word) else start
