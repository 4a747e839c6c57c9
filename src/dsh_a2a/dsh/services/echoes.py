"""Masks a credential that a service sends back, in each spelling that a server is likely to give it.

A mask is as long as what it covers, so a body keeps its length.
"""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MIN_LENGTH = 8  # a shorter credential would turn up by chance in downloads


def spellings(secrets: Iterable[str]) -> frozenset[bytes]:
    plain = [secret.encode() for secret in secrets]
    found = set()
    for form in (*plain, *(each for secret in plain for each in _in_base64(secret))):
        text = form.decode()
        in_json, in_url = json.dumps(text)[1:-1], (quote(text), quote(text, safe=""), quote_plus(text))
        in_lower_case = (re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_url)
        found |= {text, in_json, in_json.replace("/", "\\/"), html.escape(text), *in_url, *in_lower_case}
    return frozenset(text.encode() for text in found)


def _in_base64(secret: bytes) -> Iterator[bytes]:
    """The characters that the secret alone decides, at each of the three places where it can begin."""
    for offset in range(3):
        start, end = (offset * 8 + 5) // 6, (offset + len(secret)) * 8 // 6
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + secret)[start:end]


def is_in(text: str, forms: Iterable[bytes]) -> bool:
    """For a header, whose case a server may have changed."""
    folded = text.encode("latin-1").lower()
    return any(form.lower() in folded for form in forms)


class Masker:
    """Masks one body, however it is cut into chunks.

    What it holds back does not depend on how much of a credential the text matches, since the jail could watch that.
    """

    def __init__(self, forms: frozenset[bytes]) -> None:
        self._forms = forms
        self._longest = max(map(len, forms), default=1)
        self._held = b""
        self._covered = 0  # how much of `_held` belongs to an occurrence that began before it

    def feed(self, chunk: bytes, *, is_last: bool = False) -> bytes | memoryview:
        data = self._held + chunk
        end = len(data) if is_last else max(len(data) - self._longest + 1, 0)
        end = max(end, data.rfind(b"\n", end) + 1)  # a credential is one line, so a stream of lines is not delayed
        spans = [(0, self._covered)] if self._covered else []
        for form in self._forms:
            start = data.find(form)
            while 0 <= start < end:
                spans.append((start, start + len(form)))
                start = data.find(form, start + 1)
        self._held, self._covered = data[end:], max([0, *(stop - end for _, stop in spans)])
        if not spans:
            return memoryview(data)[:end]
        masked = bytearray(data)
        for start, stop in spans:
            masked[start:stop] = b"*" * (stop - start)
        return bytes(masked[:end])
