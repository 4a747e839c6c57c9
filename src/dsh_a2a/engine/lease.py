"""This replica's right to run tasks.

The database's clock says when a lease has ended. A replica that cannot renew stops its work some seconds before
that; a frozen one cannot, so its writes are refused by epoch and its executors' processes exit when their pings stop.
"""

import asyncio
import logging
import os
import socket

from dsh_a2a.store import replicas
from dsh_a2a.store.database import Unavailable

from .dependencies import EngineDeps
from .periodic import Periodic
from .scheduler import Scheduler

log = logging.getLogger(__name__)

LEASE_MS = 11_000  # longer than an executor's process lives without a ping
RENEW_SECONDS = 1
PATIENCE_SECONDS = 8


class Lease:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler) -> None:
        self.is_held = False
        self.renewing = Periodic(self._renew, RENEW_SECONDS)
        self._deps = deps
        self._store = deps.store
        self._scheduler = scheduler
        self._good_until = 0.0
        self._epoch = 0  # the last one held
        self._is_reaping = False

    async def join(self) -> None:
        store, asked = self._store, self._deps.subscribers.loop.time()
        name = f"{socket.gethostname()}:{os.getpid()}"
        self._epoch = await store.write_global(replicas.join, store.database.clock, name, LEASE_MS, self._epoch)
        self._disown_runs()  # those begun by a commit that was on its way when the last lease was given up
        store.epoch = self._epoch
        self._good_until = asked + PATIENCE_SECONDS
        self.is_held = True

    async def leave(self) -> None:
        self.is_held = False
        self._store.epoch = 0
        await self._store.write_global(replicas.leave, self._epoch)

    async def _renew(self) -> None:
        if not self.is_held:
            await self.join()
            self._scheduler.sweeping.poke()
            return
        self._reap()
        if not await self._lasts():
            await self._give_up()

    async def _lasts(self) -> bool:
        """Tries to renew, and says whether the lease can be relied on until the next try."""
        store, loop = self._store, self._deps.subscribers.loop
        asked = loop.time()
        try:
            async with asyncio.timeout_at(self._good_until):
                is_ours = await replicas.renew(store.reader, store.database.clock, LEASE_MS, self._epoch)
        except (TimeoutError, Unavailable):
            return loop.time() + RENEW_SECONDS < self._good_until
        self._good_until = asked + PATIENCE_SECONDS
        return is_ours

    def _reap(self) -> None:
        """This commit is also how an idle replica learns whether it can write."""

        def done(result: object) -> None:
            self._is_reaping = False
            if isinstance(result, Exception) and not isinstance(result, Unavailable):
                log.error("Expired leases could not be removed", exc_info=result)

        if not self._is_reaping:
            self._is_reaping = True
            self._store.submit(None, replicas.reap, (self._store.database.clock,), done)

    async def _give_up(self) -> None:
        log.error("The lease could not be renewed, so this replica's running tasks are stopped")
        self.is_held = False
        self._store.epoch = 0
        self._disown_runs()
        await self._deps.executors.halt()
        self.renewing.poke()

    def _disown_runs(self) -> None:
        for driver in self._scheduler.drivers.values():
            driver.disown()
