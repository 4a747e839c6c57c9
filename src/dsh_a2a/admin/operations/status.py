"""How the server is doing, and whether anything has changed. Both answer even while the store does not.

The cursor for changes is a digest of the state itself, so it holds across replicas.
"""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any

from dsh_a2a.admin.context import AdminContext, tally
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import admin_queries
from dsh_a2a.store.database import Unavailable

from .fields import when

WAIT_SECONDS = 20
_LOOK_SECONDS = 0.4  # also the least time between two answers, however busy the server is
_SEEN_MS = 10_000


async def get(admin: AdminContext) -> dict[str, Any]:
    server, config, store = admin.running, admin.config, admin.engine.store
    settings, dsh, failure = admin.settings, server.runtimes.status(), store.failure
    try:
        replicas, push = await admin_queries.replicas(admin.scans), await admin_queries.push_backlog(admin.scans)
    except Unavailable as error:
        replicas, push, failure = [], {"pending": 0, "failing": 0, "abandoned": 0}, error.cause
    return {
        "version": _version(),
        "ready": admin.engine.is_ready and not failure,
        "started": when(server.started),
        **{key: server.addresses.get(key) for key in ("url", "adminUrl", "grpc")},
        "home": str(admin.home.root),
        "configFile": str(admin.home.config_file),
        "store": {
            "kind": "postgresql" if store.database.shared else "sqlite",
            "failure": failure and config.current().redactor(False).clean(failure),
        },
        "replicas": [
            {"name": name, "started": when(started), "current": epoch == store.epoch}
            for epoch, name, started in replicas
        ],
        "config": {"error": config.error, "warnings": config.warnings, "needsRestart": config.needs_restart},
        "problems": [
            {"agent": name, **problem._asdict()}
            for name, problems in (await admin.engine.checks.review()).items()
            for problem in problems
        ],
        **{key: dsh[key] for key in ("demo", "sandbox", "runtimes", "waiting")},
        "counts": {"agents": len(settings.agents), "peers": len(settings.peers), "remotes": len(settings.remotes)},
        "tasks": tally(await admin.accounts()) or {},
        "push": push,
    }


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("dsh-a2a")


async def wait(admin: AdminContext, cursor: str = "") -> dict[str, Any]:
    if not cursor:
        return {"cursor": await _digest(admin)}
    with suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                if (newest := await _digest(admin)) != cursor:
                    return {"cursor": newest}
    return {"cursor": cursor}


async def _digest(admin: AdminContext) -> str:
    server, config = admin.running, admin.config
    state: list[Any] = [
        [admin.settings, config.error, config.warnings, config.needs_restart, admin.engine.is_ready],
        [server.started, server.metrics.changes, admin.engine.pusher.outcomes.total()],
        [(each.last_error, each.last_refresh) for each in server.directory.statuses()],
        [(each["pid"], len(each["sessions"])) for each in server.runtimes.status()["runtimes"]],
        [(each.counters.tasks, each.counters.seen // _SEEN_MS) for each in await admin.accounts() or ()],
    ]
    with suppress(Unavailable):
        state.append(await admin_queries.pulse(admin.scans, now_ms() // DAY_MS))
    return codec.fingerprint(state).hex()
