"""Signing a browser in to the panel, and out. A command asks for a code, and the page trades it for a session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsh_a2a.admin import auth
from dsh_a2a.admin.errors import AdminError, as_admin_error
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext

SESSION_MS = 12 * 3_600_000


class SignInCode(Reply):
    code: str
    url: str
    expires: str


class PanelSession(Reply):
    token: str
    expires: str


@operation("POST", "/api/codes")
async def new_code(admin: AdminContext) -> SignInCode:
    if admin.via == "panel":
        raise AdminError(
            "forbidden", Phrase("session.nested", "A panel session cannot start another. Run `dsh-a2a panel`.")
        )
    now = now_ms()
    code = admin.running.codes.issue(now)
    url = f"{admin.running.addresses['adminUrl']}/#code={code}"
    return SignInCode(code, url, timestamp(now + auth.CODE_MS))


async def new_session(admin: AdminContext, admin_token: str, code: Any) -> PanelSession:
    """The listener routes this itself, since every declared operation needs a token and this one gives it."""
    if not (admin_token and isinstance(code, str) and admin.running.codes.redeem(code, now_ms())):
        raise AdminError(
            "unauthenticated",
            Phrase("session.spent", "This link has expired or has been used. Run `dsh-a2a panel` again."),
        )
    expires = now_ms() + SESSION_MS
    await admin.record("panel.signin")
    return PanelSession(auth.session(admin_token, expires), timestamp(expires))


async def end_session(admin: AdminContext, token: str) -> Reply:
    """The listener routes this too, since no declared operation is told its caller's token."""
    import asyncio

    if admin.via != "panel":
        raise AdminError("invalid", Phrase("session.none", "Only a panel session can end. This is the admin token."))
    try:
        await asyncio.to_thread(auth.end_session, admin.home.root, token, now_ms())
    except ConfigError as error:
        raise as_admin_error(error) from None
    await admin.record("panel.signout")
    return Reply()
