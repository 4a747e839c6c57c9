"""The admin side of a running replica, from its start to its end."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from ..engine.engine import Engine
from ..store.database import Unavailable
from .actions import Intake
from .census import Census
from .desk import Server
from .listener import admin_listening
from .metrics import Metrics
from .signin import Codes

if TYPE_CHECKING:
    from ..dsh.runtimes import DshRuntimes
    from ..remotes.directory import Directory


@asynccontextmanager
async def administered(
    engine: Engine, runtimes: "DshRuntimes", directory: "Directory", addresses: dict[str, str]
) -> AsyncIterator[dict[str, str]]:
    """Gives `addresses` with `adminUrl` added."""
    home, store = engine.config.home, engine.store
    metrics, census, intake = Metrics(), Census(home, store), Intake(home, store)
    server = Server(engine, runtimes, directory, metrics, census, Codes(), intake, dict(addresses))
    engine.watchers += (metrics.watch, census.watch)
    await census.recount()
    async with admin_listening(server) as url:
        server.addresses["adminUrl"] = url
        intake.routine.start()
        try:
            yield server.addresses
        finally:
            await intake.routine.close()
    with suppress(Unavailable):
        await census.recount()
