"""What may be a name, and what must be treated as a token that was pasted in a name's place."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from dsh_a2a.filters.key_shapes import KEY
from dsh_a2a.i18n import Phrase, joined

from .errors import NoSuchName

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # of an agent, peer or provider
NAME_RULE = Phrase("name.rule", "A name is 1 to 64 ASCII letters, digits, - or _, and starts with a letter or digit.")
REMOTE_NAME_RULE = Phrase(
    "name.remoteRule",
    "A remote's name is 1 to 64 letters or digits of any script, - or _, and starts with a letter or digit. Write "
    "accented letters in their composed form (NFC).",
)
CREDENTIAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEX = re.compile("[0-9a-fA-F]+")
_UNSPEAKABLE = re.compile("[^aeiouy]{11}", re.I)


def is_remote_name(name: str) -> bool:
    """No folder or URL is made of it as it is, so it need not be ASCII. Many scripts write vowels as marks."""
    letters = all(c in "-_" or unicodedata.category(c)[0] in "LMN" for c in name)
    return len(name) <= 64 and name[:1].isalnum() and letters and unicodedata.is_normalized("NFC", name)


def looks_like_token(word: str) -> bool:
    """Words change between digits, small letters and capitals a few times. Random text does so all the time."""
    if len(word) < 16 or not word.isascii() or re.fullmatch(r"A2A_[A-Z0-9_]+", word):
        return False
    digits, capitals = len(re.findall("[0-9][A-Za-z]", word)), len(re.findall("[a-z][A-Z]", word))
    return bool(KEY.search(word)) or digits >= 4 or digits + capitals >= max(5, len(word) / 6)


def may_be_token(word: str) -> bool:
    """A wider net, for what is typed or shown now. It would be too wide for a config that is already in use."""
    if re.fullmatch(r"A2A_[A-Z0-9_]+", word):
        return False
    return looks_like_token(word) or any(map(_is_random, re.findall("[A-Za-z0-9]{16,}", word)))


def _is_random(run: str) -> bool:
    pieces = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", run)
    is_choppy = sum(len(piece) <= 2 for piece in pieces) >= 6
    is_too_long = len(run) >= 32 and (run.isupper() or len(run) < 4 * len(pieces))  # for words with no _ between
    return is_choppy or is_too_long or bool(_HEX.fullmatch(run) or _UNSPEAKABLE.search(run))


def is_credential_name(word: str) -> bool:
    return bool(CREDENTIAL_NAME.fullmatch(word)) and not looks_like_token(word)


def shown(word: str) -> str:
    """A key or name as a message may show it."""
    if len(word) > 80 or may_be_token(word) or word.startswith(("sk-", "eyJ")):
        return Phrase("name.hidden", "<hidden: it looks like a token>")
    return word if word.isprintable() and word else repr(word)


def suggestion(word: str, known: Iterable[str]) -> str:
    folded = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word[:80].lower(), folded, n=1, cutoff=0.7)
    return Phrase("name.suggestion", "Did you mean {name}?", name=shown(folded[near[0]])) if near else ""


def no_such(kind: str, name: str, known: Iterable[str], command: str = "") -> NoSuchName:
    advice = suggestion(name, known) or Phrase("name.seeList", "See `dsh-a2a {command} list`.", command=command or kind)
    return NoSuchName(
        joined([Phrase("name.unknown", "There is no {kind} named {name}.", kind=kind, name=shown(name)), advice])
    )
