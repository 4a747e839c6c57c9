"""Who may use the admin listener: origin checks, the admin token, and the codes and sessions derived from it.

A source address proves nothing, since proxies and web pages are on loopback too. Nothing that is derived from the admin
token gives it away, and all of it ends when the token changes.
"""

import hmac
import json
import os
import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_a2a.config import files
from dsh_a2a.i18n import Phrase
from dsh_a2a.net.addresses import is_loopback
from dsh_a2a.protocol.time_and_ids import now_ms

from .errors import AdminError

if TYPE_CHECKING:  # commands use the proof, and start faster without aiohttp
    from aiohttp import web

CODE_MS = 120_000
_MAX_CODES = 64
_HOST = re.compile(r"(?:\[([0-9a-f:]+)]|([a-z0-9.]+))(?::[0-9]{1,5})?")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
_CLIENTS = {"dsh-a2a-cli": "cli", "dsh-a2a-chat": "chat"}


class SignInCodes:
    """One-time codes, by which a browser gets a session without the admin token ever being in a URL."""

    def __init__(self) -> None:
        self._expiries: dict[str, int] = {}

    def issue(self, now: int) -> str:
        code = secrets.token_urlsafe(24)
        self._expiries = dict([*self._expiries.items(), (code, now + CODE_MS)][-_MAX_CODES:])
        return code

    def redeem(self, presented: str, now: int) -> bool:
        code = next((code for code in self._expiries if same(presented, code)), "")
        return now < self._expiries.pop(code, 0)


def check_source(request: "web.BaseRequest", *, is_page: bool) -> None:
    """Keeps out other sites' pages, also those whose name has been made to resolve to this machine."""
    headers = request.headers
    host = headers.get("Host", "").lower()
    if not ((name := _HOST.fullmatch(host)) and is_loopback(name[1] or name[2])):
        raise AdminError(
            "forbidden", Phrase("admin.host", "The admin listener answers only to localhost and loopback addresses.")
        )
    if any(header in headers for header in _PROXY_HEADERS):
        raise AdminError(
            "forbidden",
            Phrase("admin.proxy", "The admin listener is not served through a proxy. Reach it with ssh -L."),
        )
    opens_page = is_page and headers.get("Sec-Fetch-Dest") == "document"
    # Another port of this host is the same site, so only the same origin will do.
    is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not opens_page
    if is_foreign or headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
        raise AdminError("forbidden", Phrase("admin.origin", "The admin listener answers only its own page."))


def identify(request: "web.BaseRequest", admin_token: str, home: Path) -> str:
    """By what the operator has come: cli, chat, panel or api."""
    if admin_token and (presented := bearer_token(request)):
        if same(presented, admin_token):
            return _CLIENTS.get(request.headers.get("User-Agent", ""), "api")
        if is_session(admin_token, presented, now_ms()) and not _end_mark(home, presented).exists():
            return "panel"
    raise AdminError(
        "unauthenticated",
        Phrase("admin.unauthenticated", "Send A2A_ADMIN_TOKEN as a bearer token, or sign in with `dsh-a2a panel`."),
    )


def bearer_token(request: "web.BaseRequest") -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def proof(admin_token: str, nonce: str, address: tuple[str, int], home: Path) -> str:
    """Shows that whoever listens at `address` serves `home`. One that is passed on from another address fails."""
    return _mac(admin_token, "proof", nonce, *address[:2], os.path.realpath(home))


def session(admin_token: str, expires: int) -> str:
    return f"{expires}.{_mac(admin_token, 'session', expires)}"


def is_session(admin_token: str, presented: str, now: int) -> bool:
    expires = presented.partition(".")[0]
    if not (expires.isascii() and expires.isdigit() and len(expires) < 20):
        return False
    return same(presented, session(admin_token, int(expires))) and now < int(expires)


def end_session(home: Path, token: str, now: int) -> None:
    """The mark is a file, so that it holds after a restart, on every replica, and while the store is down."""
    files.replace(mark := _end_mark(home, token), "")
    for earlier in mark.parent.iterdir():
        if earlier.name.isdecimal() and int(earlier.name) <= now:
            earlier.unlink(missing_ok=True)


def _end_mark(home: Path, token: str) -> Path:
    """A session is known by the moment at which it expires."""
    return home / "signed-out" / token.partition(".")[0]


def same(presented: str, secret: str) -> bool:
    return hmac.compare_digest(presented.encode(errors="replace"), secret.encode(errors="replace"))


def _mac(key: str, *facts: str | int) -> str:
    return hmac.new(key.encode(errors="replace"), json.dumps(facts).encode(), "sha256").hexdigest()
