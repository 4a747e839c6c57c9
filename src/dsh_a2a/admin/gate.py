"""The one gate of the admin listener. A source address proves nothing: proxies and web pages are on loopback too."""

import re

from aiohttp import web

from ..config.addresses import is_loopback
from ..protocol.stamps import now_ms
from . import seals
from .errors import Refusal

_HOST = re.compile(r"(?:\[([0-9a-f:]+)]|([a-z0-9.]+))(?::[0-9]{1,5})?")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
_CLIENTS = {"dsh-a2a-cli": "cli", "dsh-a2a-chat": "chat"}


def check_source(request: web.BaseRequest, *, is_page: bool) -> None:
    """Keeps out other sites' pages, also those whose name has been made to resolve to this machine."""
    headers = request.headers
    host = headers.get("Host", "").lower()
    if not ((name := _HOST.fullmatch(host)) and is_loopback(name[1] or name[2])):
        raise Refusal("forbidden", "The admin listener answers only to localhost and loopback addresses.")
    if any(header in headers for header in _PROXY_HEADERS):
        raise Refusal("forbidden", "The admin listener is not served through a proxy. Reach it with ssh -L.")
    opens_page = is_page and headers.get("Sec-Fetch-Dest") == "document"
    # Another port of this host is the same site, so only the same origin will do.
    is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not opens_page
    if is_foreign or headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
        raise Refusal("forbidden", "The admin listener answers only its own page.")


def identify(request: web.BaseRequest, admin_token: str) -> str:
    """By what the operator has come: cli, chat, panel or api."""
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    if admin_token and scheme.lower() == "bearer":
        if seals.same(offered.strip(), admin_token):
            return _CLIENTS.get(request.headers.get("User-Agent", ""), "api")
        if seals.is_session(admin_token, offered.strip(), now_ms()):
            return "panel"
    raise Refusal("unauthenticated", "Send A2A_ADMIN_TOKEN as a bearer token, or sign in with `dsh-a2a panel`.")
