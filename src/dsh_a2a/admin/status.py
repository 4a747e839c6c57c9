"""How the server is doing. It answers even while the store does not."""

from functools import cache
from typing import Any

from ..store import views
from ..store.database import Unavailable
from .desk import Desk, tally
from .fields import when


async def get(desk: Desk) -> dict[str, Any]:
    server, config, store = desk.running, desk.config, desk.engine.store
    settings, dsh, failure = desk.settings, server.runtimes.status(), store.failure
    try:
        replicas, push = await views.replicas(desk.scans), await views.push_backlog(desk.scans)
    except Unavailable as error:
        replicas, push, failure = [], {"pending": 0, "failing": 0, "abandoned": 0}, error.cause
    return {
        "version": _version(),
        "ready": desk.engine.is_ready and not failure,
        "started": when(server.started),
        **{key: server.addresses.get(key) for key in ("url", "adminUrl", "grpc")},
        "home": str(desk.home.root),
        "configFile": str(desk.home.config_file),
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
            for name, problems in (await desk.engine.checks.review()).items()
            for problem in problems
        ],
        **{key: dsh[key] for key in ("demo", "sandbox", "runtimes", "waiting")},
        "counts": {"agents": len(settings.agents), "peers": len(settings.peers), "remotes": len(settings.remotes)},
        "tasks": tally(await desk.accounts()) or {},
        "push": push,
    }


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("dsh-a2a")
