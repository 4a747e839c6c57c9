"""URLs as they may be logged or shown: with no password, and no query value that could be a key.

Time is linear in the text.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

MASK = "***"

_URL = re.compile(r"(https?)?://(\S+)", re.I)
# A password may hold an unescaped @, / or ?, so it runs to the last @. A port followed by a path is no password.
_PASSWORD = re.compile(r"[^:/@?#\[]*:(?![0-9]+[/?#])(.*)@")
_USER = re.compile(r"[^:/?#]+(?=@)")
_PARAMETER = re.compile(r"(?<=[?&#])(?:([\w.\[\]%-]+)=)?([^&#]+)")
_CLOSING = "'\")]}>.,:;"  # of the sentence around a URL
# A key can go by any name, so a value is shown only under a name that is known to be harmless.
_HARMLESS = frozenset(
    {"api-version", "application_name", "dbname", "host", "port", "target_session_attrs", "user"}
    | {"channel_binding", "connect_timeout", "sslcert", "sslkey", "sslmode", "sslrootcert"}
)
_SECRET_NAME = re.compile(r"key|token|secret|password|sig|code|auth|credential", re.I)


def masked(text: str) -> str:
    """The text with each URL in it masked."""
    return _URL.sub(_mask_url, text) if "://" in text else text


def masked_deeply(value: Any) -> Any:
    """JSON data with each URL in its values masked."""
    if isinstance(value, dict):
        return {key: masked_deeply(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked_deeply(item) for item in value]
    return masked(value) if isinstance(value, str) else value


def secrets_in(url: str) -> Iterator[str]:
    """What is surely secret in a URL, as written and decoded, since its server may repeat it outside any URL."""
    rest = url.partition("://")[2]
    password = _PASSWORD.match(rest)
    parameters = _PARAMETER.findall(rest, password.end() if password else 0)
    found = [value for name, value in parameters if _SECRET_NAME.search(name) and name not in _HARMLESS]
    if password:
        found.append(password[1])
    for secret in found:
        yield from (secret, unquote(secret))


def _mask_url(found: re.Match[str]) -> str:
    rest = found[2].rstrip(_CLOSING)
    closing = found[2][len(rest) :]
    if password := _PASSWORD.match(rest):
        rest = rest[: password.start(1)] + MASK + rest[password.end(1) :]
    elif found[1] and (user := _USER.match(rest)):  # over HTTP, a user with no password is a token
        rest = MASK + rest[user.end() :]
    place, mark, query = rest.partition("?")
    return f"{found[1] or ''}://{place}{_PARAMETER.sub(_mask_parameter, mark + query)}{closing}"


def _mask_parameter(found: re.Match[str]) -> str:
    name = found[1]
    return found[0] if name in _HARMLESS else f"{name}={MASK}" if name else MASK
