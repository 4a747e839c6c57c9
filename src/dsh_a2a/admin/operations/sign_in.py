"""Signing a browser in to the panel: a command asks for a code, and the page trades it for a session."""

from typing import Any

from dsh_a2a.admin import auth
from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

SESSION_MS = 12 * 3_600_000


async def new_code(admin: AdminContext) -> dict[str, Any]:
    if admin.via == "panel":
        raise Refusal("forbidden", "A panel session cannot start another. Run `dsh-a2a panel`.")
    now = now_ms()
    code = admin.running.codes.issue(now)
    url = f"{admin.running.addresses['adminUrl']}/#code={code}"
    return {"code": code, "url": url, "expires": timestamp(now + auth.CODE_MS)}


async def new_session(admin: AdminContext, admin_token: str, code: Any) -> dict[str, Any]:
    if not (admin_token and isinstance(code, str) and admin.running.codes.redeem(code, now_ms())):
        raise Refusal("unauthenticated", "This link has expired or has been used. Run `dsh-a2a panel` again.")
    expires = now_ms() + SESSION_MS
    await admin.record("panel.signin")
    return {"token": auth.session(admin_token, expires), "expires": timestamp(expires)}
