"""Fails the tasks that were queued when the store was last in use, if that is longer ago than their `taskTimeoutMs`.

The store may be a restored backup, and then they have run since. A running task's checkpoint does the same for it.
"""

from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import kv, runs, task_control

from .dependencies import EngineDeps
from .periodic import Periodic
from .scheduler import Scheduler

RECORD_SECONDS = 10

_NAME = "last-busy"


class Downtime:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler) -> None:
        self.recording = Periodic(self._record_if_busy, RECORD_SECONDS)
        self._deps, self._store, self._scheduler = deps, deps.store, scheduler

    async def fail_old_tasks(self) -> None:
        """Before the first sweep."""
        if stored := await kv.get(self._store.reader, _NAME):
            down_ms = now_ms() - int(stored) - RECORD_SECONDS * 1000
            agents = self._deps.config.current().settings.agents
            waiting = await runs.unattended(self._store.database.background, self._store.epoch)
            for account_id in {account_id for account_id, _ in waiting if account_id.agent in agents}:
                if 0 < (limit := agents[account_id.agent].task_timeout_ms) < down_ms:
                    reason = Phrase(
                        "cause.down",
                        "The server was down for over {limit} ms (taskTimeoutMs). Send a new message.",
                        limit=limit,
                    )
                    while ended := await self._store.write(account_id, task_control.fail_queued, limit, reason):
                        for controlled in ended:
                            self._scheduler.abandon(account_id, controlled)
        await self._record()

    async def _record_if_busy(self) -> None:
        if self._scheduler.drivers:
            await self._record()

    async def _record(self) -> None:
        await self._store.write_global(kv.update, _NAME, lambda _: b"%d" % now_ms())
