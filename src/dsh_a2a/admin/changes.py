"""Tells a page when to look again. The cursor is a digest of the state itself, so it holds across replicas."""

import asyncio
from contextlib import suppress
from typing import Any

from ..protocol import codec
from ..protocol.stamps import DAY_MS, now_ms
from ..store import views
from ..store.database import Unavailable
from .desk import Desk

WAIT_SECONDS = 20
_LOOK_SECONDS = 0.4  # also the least time between two answers, however busy the server is
_SEEN_MS = 10_000


async def wait(desk: Desk, cursor: str = "") -> dict[str, Any]:
    if not cursor:
        return {"cursor": await _digest(desk)}
    with suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                if (newest := await _digest(desk)) != cursor:
                    return {"cursor": newest}
    return {"cursor": cursor}


async def _digest(desk: Desk) -> str:
    server, config = desk.running, desk.config
    state: list[Any] = [
        [desk.settings, config.error, config.warnings, config.needs_restart, desk.engine.is_ready],
        [server.started, server.metrics.changes, desk.engine.pusher.outcomes.total()],
        [(each.last_error, each.last_refresh) for each in server.directory.statuses()],
        [(each["pid"], len(each["sessions"])) for each in server.runtimes.status()["runtimes"]],
        [(each.figures.tasks, each.figures.seen // _SEEN_MS) for each in await desk.accounts() or ()],
    ]
    with suppress(Unavailable):
        state.append(await views.pulse(desk.scans, now_ms() // DAY_MS))
    return codec.fingerprint(state).hex()
