"""Keeps the counts behind the overview up to date."""

from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import outcomes
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.writer import Store

from .periodic import Periodic

# A task's end is committed some time after it is stamped, and the clocks of replicas differ.
LAG_MS = 30_000


class OutcomeCounter:
    def __init__(self, store: Store) -> None:
        self.periodic = Periodic(self._count, 5)
        self.periodic.poke()
        self._store = store
        self._failed_at = 0

    async def _count(self) -> None:
        """After an outage, the ends that it held back get the same time to arrive as any other."""
        store, now = self._store, now_ms()
        if store.failure:
            self._failed_at = now
        if now < self._failed_at + LAG_MS:
            return
        try:
            while tally := await outcomes.next_tally(store.database.background, now - LAG_MS, now):
                await store.write_global(outcomes.add, tally)
        except Unavailable:
            self._failed_at = now_ms()
