"""One-time codes, by which a browser gets a session without the admin token ever being in a URL."""

import secrets
from typing import Any

from ..protocol.stamps import now_ms, timestamp
from . import seals
from .desk import Desk
from .errors import Refusal

CODE_MS = 120_000
SESSION_MS = 12 * 3_600_000
_MAX_CODES = 64


class Codes:
    def __init__(self) -> None:
        self._expiries: dict[str, int] = {}

    def issue(self, now: int) -> str:
        code = secrets.token_urlsafe(24)
        self._expiries = dict([*self._expiries.items(), (code, now + CODE_MS)][-_MAX_CODES:])
        return code

    def redeem(self, offered: str, now: int) -> bool:
        code = next((code for code in self._expiries if seals.same(offered, code)), "")
        return now < self._expiries.pop(code, 0)


async def new_code(desk: Desk) -> dict[str, Any]:
    if desk.via == "panel":
        raise Refusal("forbidden", "A panel session cannot start another. Run `dsh-a2a panel`.")
    now = now_ms()
    code = desk.running.codes.issue(now)
    url = f"{desk.running.addresses['adminUrl']}/#code={code}"
    return {"code": code, "url": url, "expires": timestamp(now + CODE_MS)}


async def new_session(desk: Desk, admin_token: str, code: Any) -> dict[str, Any]:
    if not (admin_token and isinstance(code, str) and desk.running.codes.redeem(code, now_ms())):
        raise Refusal("unauthenticated", "This link has expired or has been used. Run `dsh-a2a panel` again.")
    expires = now_ms() + SESSION_MS
    await desk.record("panel.signin")
    return {"token": seals.session(admin_token, expires), "expires": timestamp(expires)}
