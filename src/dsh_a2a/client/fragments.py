"""Joins the texts that an agent sent one after another: deltas, the whole text so far, or separate messages.

A2A does not say which it is, so the whole sequence decides. Text is left out only where a later text repeats it, and
then a note says so. If the sequence is short, the note gives the other reading.
"""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

GIVEN_ONCE = "Some of the agent's updates repeated its earlier text, which is given once."
# From this length on, a text does not equal or contain another by chance.
DISTINCTIVE_LENGTH = 32
# From this length on, a delta does not begin with all the deltas before it by chance.
_DISTINCTIVE_PREFIX = 8
_LONGEST_TOKEN = 4
_LONGEST_QUOTE = 2000
_SENTENCE_ENDS = tuple(".!?:…。\uff01\uff1f\uff1a")
_PROGRESS = re.compile(
    r"(?:(?:analy[sz]|calculat|call|check|fetch|generat|load|look|prepar|process|read|runn|search|start|think|wait|work)"
    r"ing\b|正在|处理中|思考中)[^\n.。:,\uff0c\uff1a]{0,80}[.。…]*",
    re.IGNORECASE,
)
_BARE_PROGRESS = re.compile(r"[A-Za-z]+\.?|Running \S+")  # the latter is how a DSH agent reports a tool call


class Fragment(NamedTuple):
    text: str
    message_id: str = ""


def is_progress(text: str) -> bool:
    """Whether it says only that work goes on, as "Searching the web..." does. "Checking account" may be an answer."""
    return bool(_PROGRESS.fullmatch(text) and (_BARE_PROGRESS.fullmatch(text) or text.endswith(("...", "…"))))


def quoted(text: str) -> str:
    rest = len(text) - _LONGEST_QUOTE
    return repr(text[:_LONGEST_QUOTE]) + (f" and {rest:,} more characters" if rest > 0 else "")


def join(fragments: Sequence[Fragment], notes: list[str]) -> list[str]:
    """The separate texts that the fragments make."""
    fragments = [each for each in fragments if each.text]
    messages = [[each.text for each in group] for _, group in groupby(fragments, lambda each: each.message_id)]
    texts = [each.text for each in fragments]
    if len(texts) < 2:
        return texts
    if len(messages) == len(texts) or not fragments[0].message_id:
        return _without_repeats(texts, notes) or _as_messages(texts)
    joined: list[str] = []
    for chunks in messages:  # an id that is used again marks the chunks of one message
        for text in _without_repeats(chunks, notes) or ["".join(chunks)]:
            if [text] != joined[-1:] or len(chunks) > 1:
                joined.append(text)
            else:
                notes.append(GIVEN_ONCE)
    return joined


def join_artifacts(texts: Sequence[str], notes: list[str]) -> str | None:
    """The one text that these make, if they plainly do. By the specification each stands alone."""
    if len(texts) < 2 or not all(texts):
        return None
    if (len(texts[-2]) >= _DISTINCTIVE_PREFIX and _grows(texts)) or _ends_with_whole(texts):
        notes.append(GIVEN_ONCE)
        return texts[-1]
    spaced = sum(before.endswith(" ") or after.startswith(" ") for before, after in pairwise(texts))
    tokens = len(texts) > 2 and all(len(text) <= _LONGEST_TOKEN for text in texts) and not "".join(texts).isascii()
    return "".join(texts) if (3 * spaced >= len(texts) - 1 or tokens) and not _grows(texts) else None


def join_replacements(texts: Sequence[str], notes: list[str]) -> str | None:
    """Likewise for the versions of one artifact. A draft and its replacement are too few to tell."""
    joined = join_artifacts(texts, []) if len(set(texts)) > 2 else None
    if joined is None and not all(after.startswith(before) for before, after in pairwise(texts)):
        notes.append(_doubt("".join(texts)))
    return joined


def continues(earlier: Sequence[Fragment], last: Fragment) -> bool:
    """Whether the text of a closing message belongs to the sequence, and is not a remark after it."""
    texts = [each.text for each in earlier if each.text]
    if not (texts and last.text):
        return False
    if last.message_id and last.message_id == earlier[-1].message_id:
        return True
    if last.text.startswith(texts[-1]) and _grows([*texts, last.text]):
        return True
    are_deltas = len(texts) > 1 and len(_as_messages(texts)) == 1
    return last.text.startswith(" ") or (are_deltas and len(last.text) <= _LONGEST_TOKEN and not last.text.istitle())


def _without_repeats(texts: list[str], notes: list[str]) -> list[str] | None:
    """None if no text repeats what came before it."""
    if len(texts) < 2:
        return None
    last = texts[-1]
    if _ends_with_whole(texts):
        notes.append(GIVEN_ONCE)
        return [last]
    if _grows(texts):
        notes.append(_doubt("".join(texts)) if sum(map(len, texts[:-1])) < _DISTINCTIVE_PREFIX else GIVEN_ONCE)
        return [last]
    if all(text == last for text in texts):
        if len(last) >= DISTINCTIVE_LENGTH:
            notes.append(GIVEN_ONCE)
            return [last]
        notes.append(_doubt(last))
    elif len(texts) > 2 and "".join(texts[:-1]) == last:
        notes.append(_doubt(last))
    # Several messages, each sent as its text so far.
    grown = [before for before, after in pairwise(texts) if after != before and after.startswith(before)]
    if 2 * len(grown) >= len(texts) - 1 and any(map(_is_distinctive_prefix, grown)):
        notes.append(GIVEN_ONCE)
        return [before for before, after in pairwise([*texts, ""]) if not after.startswith(before)]
    return None


def _is_distinctive_prefix(text: str) -> bool:
    """Indents, rules and zeros repeat in any text."""
    return len(text) >= _DISTINCTIVE_PREFIX and len(set(text)) > 3


def _grows(texts: Sequence[str]) -> bool:
    return texts[0] != texts[-1] and all(after.startswith(before) for before, after in pairwise(texts))


def _ends_with_whole(texts: Sequence[str]) -> bool:
    last = texts[-1].strip()
    return len(texts) > 2 and len(last) >= _DISTINCTIVE_PREFIX and "".join(texts[:-1]).strip() == last


def _doubt(other: str) -> str:
    return f"The agent's updates do not show whether they add to its text. It may have meant {quoted(other)}."


def _as_messages(texts: list[str]) -> list[str]:
    """Every character is kept. All that is decided is where one message ends and the next begins."""
    breaks = [_is_break(before, after) for before, after in pairwise(texts)]
    if 2 * sum(breaks) <= len(breaks):  # deltas, but for the progress that comes before them
        leading = True
        for index, text in enumerate(texts[:-1]):
            leading = breaks[index] = leading and breaks[index] and is_progress(text)
    messages = [[texts[0]]]
    for is_break, text in zip(breaks, texts[1:], strict=True):
        if is_break:
            messages.append([])
        messages[-1].append(text)
    return ["".join(chunks) for chunks in messages]


def _is_break(before: str, after: str) -> bool:
    end, start = before[-1], after[0]
    if end.isspace() or start.isspace() or len(before) <= _LONGEST_TOKEN:
        return False
    if before.endswith(_SENTENCE_ENDS):
        in_number = before[-2].isdigit() and start.isdigit()
        return is_progress(before) or not (in_number or start.islower() or after.startswith(_SENTENCE_ENDS))
    return " " in before and start.isupper() and not end.isupper() and (" " in after or is_progress(before))
