"""Keeps up to date what the operator's pages read: the overview's counts, the search index and the audit log's tags."""

import asyncio
import time
from functools import partial

from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import audit, outcomes
from dsh_a2a.store.search import index
from dsh_a2a.store.writer import LATE_MS, Store

from .periodic import Periodic

LAG_MS = 2 * LATE_MS  # so an end that is not late has been committed long before a job comes to its time
PERIOD_SECONDS = 5
IDLE_SECONDS = 0.03
IDLE_SHARE = 0.25  # of that time, which other work may take while the event loop still counts as idle


class ReportJobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scans = store.database.background
        self.periodics = [
            Periodic(self._count, PERIOD_SECONDS),
            Periodic(self._index, PERIOD_SECONDS),
            Periodic(partial(index.remove_deleted, store), 1),
            Periodic(lambda: outcomes.expire_deleted(store, now_ms()), 3600),
            Periodic(partial(audit.tag_earlier_entries, store), 60),
        ]
        for periodic in self.periodics:
            periodic.poke()

    async def _ended_before(self) -> int:
        """How far a job may go. It is asked at each step, since a clock can be set back."""
        [(clock,)] = await self._scans.all(f"SELECT {self._store.database.clock}")
        return min(now_ms(), int(clock)) - LAG_MS

    async def _count(self) -> None:
        while tally := await outcomes.next_tally(self._scans, await self._ended_before(), now_ms()):
            await self._store.write_global(outcomes.add, tally)

    async def _index(self) -> None:
        """It uses only time that no request wants. A search reads for itself what is not indexed yet."""
        limit = index.TASKS_AT_ONCE // 8
        while True:
            await _until_idle()
            if not (update := await index.next_update(self._scans, await self._ended_before(), limit)):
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
