"""Finds a credential that a server sends back: as it is or in base64, and escaped for a URL, JSON or HTML.

Libraries differ in which characters they escape, and how. So each character may be spelled in any of these ways,
except for ASCII letters and digits, which none escapes.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator

from .secrets import MARK

MIN_LENGTH = 8  # a shorter credential would turn up by chance in downloads

_MAX_ESCAPE = 10  # for one byte
_STANDS_FOR = {" ": "+", "+": "-", "/": "_"}  # in a form's fields, and in base64 for URLs


class Spellings:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set(filter(None, secrets))
        forms |= {form for secret in forms for form in _in_base64(secret.encode()) if len(form) >= MIN_LENGTH}
        patterns = {form: "".join(map(_pattern, form)).encode() for form in forms}
        # A plain search is many times quicker than a pattern, which is tried only where its longest word is found.
        self._searches = [(_longest_word(form), re.compile(pattern)) for form, pattern in patterns.items()]
        self._in_any_case = re.compile(b"|".join(patterns.values()) or b"(?!)", re.IGNORECASE)
        self.longest = max(map(_most_bytes, forms), default=1)

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Where each occurrence starts and stops. They can overlap, and come in no order."""
        for word, pattern in self._searches:
            found = pattern.search(data) if word in data else None
            while found:
                yield found.span()
                found = pattern.search(data, found.start() + 1)

    def are_in_header(self, text: str) -> bool:
        """A server may have changed its case."""
        return bool(self._in_any_case.search(text.encode("latin-1")))

    def redact(self, text: str) -> str:
        data, pieces, done = text.encode(errors="surrogatepass"), [], 0
        for start, stop in sorted(self.spans(data)):
            if start >= done:
                pieces += [data[done:start], MARK.encode()]
            done = max(done, stop)
        return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass") if pieces else text


def _in_base64(secret: bytes) -> Iterator[str]:
    """The characters that the secret alone decides, at each of the three places where it can begin."""
    for offset in range(3):
        start, end = (offset * 8 + 5) // 6, (offset + len(secret)) * 8 // 6
        yield base64.b64encode(bytes(offset) + secret)[start:end].decode()


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _pattern(character: str) -> str:
    if _is_plain(character):
        return character
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    in_json = "".join(rf"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())
    in_html = f"&(?:#0{{0,2}}{ord(character)}|#x0{{0,2}}{ord(character):x}|[a-z]{{2,8}});"
    literal = json.dumps(character)[1:-1], f"\\{character}", character, _STANDS_FOR.get(character, character)
    longest_first = sorted(set(literal), key=len, reverse=True)
    return f"(?:(?i:{in_url}|{in_json}|{in_html})|{'|'.join(map(re.escape, longest_first))})"


def _longest_word(form: str) -> bytes:
    return max(re.split(rb"[^A-Za-z0-9]", form.encode()), key=len)


def _most_bytes(form: str) -> int:
    return sum(1 if _is_plain(character) else _MAX_ESCAPE * len(character.encode()) for character in form)


class Masker:
    """Masks one body, however it is cut into chunks. A mask is as long as what it covers.

    What it holds back does not depend on how much of a credential the text matches, since the reader could watch that.
    """

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        self._held = b""
        self._covered = 0  # how much of `_held` belongs to an occurrence that began before it

    def feed(self, chunk: bytes, *, is_last: bool = False) -> bytes | memoryview:
        data = self._held + chunk
        end = len(data) if is_last else max(len(data) - self._spellings.longest + 1, 0)
        end = max(end, data.rfind(b"\n", end) + 1)  # a credential is one line, so a stream of lines is not delayed
        spans = [(0, self._covered)] if self._covered else []
        spans += (span for span in self._spellings.spans(data) if span[0] < end)
        self._held, self._covered = data[end:], max([0, *(stop - end for _, stop in spans)])
        if not spans:
            return memoryview(data)[:end]
        masked = bytearray(data)
        for start, stop in spans:
            masked[start:stop] = b"*" * (stop - start)
        return bytes(masked[:end])
