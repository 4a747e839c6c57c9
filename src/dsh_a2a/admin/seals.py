"""What is derived from the admin token. None of it gives the token away, and all of it ends when the token changes."""

import hmac
import json
import os
from pathlib import Path


def proof(admin_token: str, nonce: str, address: tuple[str, int], home: Path) -> str:
    """Shows that whoever listens at `address` serves `home`. One that is passed on from another address fails."""
    return _seal(admin_token, "proof", nonce, *address[:2], os.path.realpath(home))


def session(admin_token: str, expires: int) -> str:
    return f"{expires}.{_seal(admin_token, 'session', expires)}"


def is_session(admin_token: str, offered: str, now: int) -> bool:
    expires = offered.partition(".")[0]
    if not (expires.isascii() and expires.isdigit() and len(expires) < 20):
        return False
    return same(offered, session(admin_token, int(expires))) and now < int(expires)


def same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))


def _seal(key: str, *facts: str | int) -> str:
    return hmac.new(key.encode(errors="replace"), json.dumps(facts).encode(), "sha256").hexdigest()
