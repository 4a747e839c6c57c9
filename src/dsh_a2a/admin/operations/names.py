"""A name for a new agent, peer or provider, made from words in any script."""

from __future__ import annotations

import re
from itertools import count
from typing import TYPE_CHECKING, Literal

from dsh_a2a.admin.operation import Reply, operation

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext

_MAX_CHARS = 40


class FreeName(Reply):
    name: str


@operation("GET", "/api/free-name")
async def free_name(admin: AdminContext, kind: Literal["agent", "peer", "provider"], text: str) -> FreeName:
    from anyascii import anyascii

    from dsh_a2a.config.rules.declared import bad_name
    from dsh_a2a.config.validation import ROUTES

    # Each Chinese character is a syllable, which would otherwise run into the next.
    spaced = re.sub("[\u3400-\u9fff]", r" \g<0> ", text[: 4 * _MAX_CHARS])
    base = "-".join(re.findall("[a-z0-9]+", anyascii(spaced).lower()))[:_MAX_CHARS].rstrip("-")
    base = kind if bad_name(base, None) else base
    taken = {name.lower() for name in getattr(admin.settings, f"{kind}s")} | ROUTES
    return FreeName(next(name for n in count(1) if (name := f"{base}-{n}" if n > 1 else base) not in taken))
