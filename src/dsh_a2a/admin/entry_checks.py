"""Tries a named entry against the real thing, for each kind's `test` command and for `doctor`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from dsh_a2a.config import entry_kinds
from dsh_a2a.config.entry_kinds import EntryKind
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.services.check import check as check_service
from dsh_a2a.errors import OperatorError
from dsh_a2a.filters.urls import masked
from dsh_a2a.i18n import cleaned, phrase_of
from dsh_a2a.tools.mcp_servers.catalog import check as check_mcp_server
from dsh_a2a.tools.mcp_servers.session import late
from dsh_a2a.tools.repositories.check import check as check_repository

_SECONDS = 60

# Each says what it found, or raises `OperatorError`.
_CHECKS: dict[EntryKind, Callable[[Config, str], Awaitable[str]]] = {
    entry_kinds.REPOSITORY: check_repository,
    entry_kinds.SERVICE: check_service,
    entry_kinds.MCP_SERVER: check_mcp_server,
}


class Outcome(NamedTuple):
    ok: bool
    detail: str


async def check(config: Config, kind: EntryKind, name: str) -> Outcome:
    try:
        async with asyncio.timeout(_SECONDS):
            ok, detail = True, await _CHECKS[kind](config, name)
    except OperatorError as error:
        ok, detail = False, phrase_of(error)
    except TimeoutError:
        ok, detail = False, late(_SECONDS * 1000)
    clean = config.current().redactor(False).clean
    return Outcome(ok, cleaned(detail, lambda text: clean(masked(text))))
