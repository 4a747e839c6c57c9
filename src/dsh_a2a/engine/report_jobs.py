"""Keeps up to date what the operator's pages read: the overview's counts, the search index and the audit log's tags."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import audit, outcomes
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.search import index
from dsh_a2a.store.writer import Store

from .periodic import Periodic

# A task's end is committed some time after it is stamped, and the clocks of replicas differ.
LAG_MS = 30_000
PERIOD_SECONDS = 5
IDLE_SECONDS = 0.03
IDLE_SHARE = 0.25  # of that time, which other work may take while the event loop still counts as idle


class ReportJobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scans = store.database.background
        self._failed_at = 0
        self.periodics = [
            Periodic(partial(self._with_lag, self._count), PERIOD_SECONDS),
            Periodic(partial(self._with_lag, self._index), PERIOD_SECONDS),
            Periodic(partial(index.remove_deleted, store), 1),
            Periodic(partial(audit.tag_earlier_entries, store), 60),
        ]
        for periodic in self.periodics:
            periodic.poke()

    async def _with_lag(self, job: Callable[[int], Awaitable[None]]) -> None:
        """After an outage, the ends that it held back get the same time to arrive as any other."""
        now = now_ms()
        if self._store.failure:
            self._failed_at = now
        if now < self._failed_at + LAG_MS:
            return
        try:
            await job(now)
        except Unavailable:
            self._failed_at = now_ms()

    async def _count(self, now: int) -> None:
        while tally := await outcomes.next_tally(self._scans, now - LAG_MS, now):
            await self._store.write_global(outcomes.add, tally)

    async def _index(self, now: int) -> None:
        """It uses only time that no request wants. A search reads for itself what is not indexed yet."""
        limit = index.TASKS_AT_ONCE // 8
        while True:
            await _until_idle()
            if not (update := await index.next_addition(self._scans, now - LAG_MS, limit)):
                return
            await index.add(self._store, update)
            limit = min(2 * len(update.entries), index.TASKS_AT_ONCE)  # few long texts fit in one update


async def _until_idle() -> None:
    while True:
        used = time.thread_time()
        await asyncio.sleep(IDLE_SECONDS)
        if time.thread_time() - used < IDLE_SECONDS * IDLE_SHARE:
            return
        await asyncio.sleep(10 * IDLE_SECONDS)
