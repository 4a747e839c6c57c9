"""Addresses and URLs in the config. An error never repeats the value, because a URL can hold a password."""

import re
from ipaddress import IPv6Address, ip_address
from urllib.parse import SplitResult, urlsplit

from dsh_a2a.i18n import Phrase

_ADDRESS = re.compile(r"(?:\[([^]]+)]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")
_PORTS = {"http": 80, "https": 443}

Origin = tuple[str, str, int]


def split_address(address: str) -> tuple[str, int]:
    """The host, without brackets, and the port. Raises ValueError."""
    try:
        match = _ADDRESS.fullmatch(address)
        if not match or int(match[3]) > 65535:
            raise ValueError
        if match[1]:
            IPv6Address(match[1])
        elif re.fullmatch(r"[0-9.]+", match[2]):
            ip_address(match[2])
    except ValueError:
        raise ValueError(
            Phrase("address.form", 'Write it as HOST:PORT, such as 127.0.0.1:9900 or, in quotes, "[::1]:9900".')
        ) from None
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def origin_of(url: str) -> Origin:
    """Scheme, host and port. Text that is no URL is an origin of its own."""
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or url, parts.port or _PORTS.get(parts.scheme, 0)
    except ValueError:
        return "", url, 0


def split_url(url: str) -> SplitResult:
    """An http or https URL with no password in it. Raises ValueError."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
        if " " in url or not url.isprintable():
            raise ValueError
    except ValueError:
        raise ValueError(
            Phrase("url.form", "Write a whole http or https URL, such as https://agents.example.com.")
        ) from None
    if "@" in parts.netloc:
        raise ValueError(
            Phrase(
                "url.password", "Take the user and password out of the URL. A secret belongs in the credentials file."
            )
        )
    return parts
