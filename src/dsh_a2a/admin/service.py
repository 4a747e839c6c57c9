"""The admin side of a running replica, from its start to its end."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from ..engine.engine import Engine
from .actions import Intake
from .desk import Server
from .listener import admin_listening
from .metrics import Metrics
from .signin import Codes
from .withdrawals import enforce

if TYPE_CHECKING:
    from ..dsh.runtimes import DshRuntimes
    from ..remotes.directory import Directory


@asynccontextmanager
async def administered(
    engine: Engine, runtimes: "DshRuntimes", directory: "Directory", addresses: dict[str, str]
) -> AsyncIterator[dict[str, str]]:
    """Gives `addresses` with `adminUrl` added."""
    home, store = engine.config.home, engine.store
    metrics, intake = Metrics(), Intake(home, store, partial(enforce, engine.withdrawals))
    server = Server(engine, runtimes, directory, metrics, Codes(), intake, dict(addresses))
    engine.watchers.append(metrics.watch)
    async with admin_listening(server) as url:
        server.addresses["adminUrl"] = url
        intake.routine.start()
        try:
            yield server.addresses
        finally:
            await intake.routine.close()
