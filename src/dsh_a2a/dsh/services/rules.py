"""Which of a jail's requests a service is sent, and with which headers.

Servers differ in how they read a path, so one is refused if any reading of it leaves the service's own path.
"""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

from dsh_a2a.sandbox.proxy import Refusal

READS = ("GET", "HEAD", "OPTIONS")
_WRITES = ("POST", "PUT", "PATCH", "DELETE")  # not TRACE, which echoes, nor WebDAV's, which name a second path

_MAX_DECODINGS = 4
# Tomcat drops what follows a semicolon, Windows drops trailing dots and spaces, and IIS decodes %uXXXX.
_ESCAPE = re.compile(r"/ *+\.[. ]*+(?:[/;?#]|\Z)|[\\\x00-\x1f\x7f]|%u[0-9a-f]{4}", re.I)
_METHOD_PARAMETER = re.compile(r"(?:^|[&;])[ +]*+(?:[_.]method|\$?(?:x-)?http-?method[\w-]*|x-method-override)=", re.I)

_HOP = "connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade"
_NOT_SENT = re.compile(
    rf"{_HOP}|host|expect|authorization|cookie|sudo|impersonate-.*"
    # These would replace the method or the path that was checked.
    r"|.*method.*|.*override.*|forwarded|x-(forwarded|original|rewrite|envoy|middleware)-.*|x-host|destination"
    # An echoed credential could not be recognised in slices, or in another encoding.
    r"|(.*-)?range|accept-(charset|encoding)|a-im"
)
_NOT_RETURNED = re.compile(rf"{_HOP}|set-cookie2?|(www-)?authenticat.*|authorization|accept-ranges|alt-svc")

Headers = list[tuple[str, str]]


def check_path(path: str) -> None:
    """Raises `Refusal`. An encoded slash is allowed, since npm writes `@scope%2fname`."""
    for _ in range(_MAX_DECODINGS):
        if _ESCAPE.search(path):
            break
        try:
            decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
        except UnicodeDecodeError:
            break
        if decoded == path:
            return
        path = decoded
    raise Refusal(403, "This path could lead out of the service. Write it with no dot segment or backslash.")


def check_method(method: str, query: str, *, has_body: bool, may_write: bool) -> None:
    """Raises `Refusal`."""
    if method not in READS + _WRITES:
        raise Refusal(405, f"A service takes only {', '.join(READS + _WRITES)}.")
    if not may_write and (method in _WRITES or has_body or _METHOD_PARAMETER.search(unquote(query))):
        raise Refusal(403, "This service is read-only. Its operator can change that with `write: true`.")


def sent(headers: Iterable[tuple[str, str]], own: Iterable[str]) -> Headers:
    """The jail's headers that are passed on. `own` names those that the host adds."""
    taken = set(map(_folded, own))
    return [each for each in headers if not (_NOT_SENT.fullmatch(name := _folded(each[0])) or name in taken)]


def returned(headers: Iterable[tuple[str, str]]) -> Headers:
    """The service's headers that are passed back. A session's cookie is as good as the credential."""
    return [each for each in headers if not _NOT_RETURNED.fullmatch(each[0])]


def _folded(name: str) -> str:
    """CGI gives names that differ only in their punctuation to a program as one."""
    return re.sub("[^a-z0-9]", "-", name.lower())
