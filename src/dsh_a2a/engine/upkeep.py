"""What time does to stored tasks: questions expire, event logs are folded away, and retention removes the old."""

from ..config.settings import AgentSettings
from ..ports import ContextRef
from ..protocol.stamps import DAY_MS, now_ms
from ..store import retention, steering
from ..store.accounts import Party
from .scheduler import Scheduler
from .services import Services

FOLD_AFTER_MS = 30_000  # time for a slow follower to read a finished task's events as they were sent


class Upkeep:
    def __init__(self, services: Services, scheduler: Scheduler) -> None:
        self._services = services
        self._store = services.store
        self._scans = services.store.database.background
        self._scheduler = scheduler

    async def expire(self) -> None:
        settings = self._services.config.current().settings
        for party, asked in await steering.longest_waits(self._scans):
            timeout = (settings.agents.get(party.agent) or AgentSettings()).input_timeout_ms
            limits = [(timeout, "inputTimeoutMs"), (round(settings.retention_days * DAY_MS), "retentionDays")]
            limit, key = min((limit for limit in limits if limit[0]), default=(0, ""))
            if not limit or asked + limit > now_ms():
                continue
            reason = f"The question was not answered within {limit} ms ({key})."
            while expired := await self._store.write(party, steering.expire, now_ms() - limit, reason):
                for steered in expired:
                    self._scheduler.abandon(party, steered)

    async def fold(self) -> None:
        while finished := await retention.foldable(self._scans, now_ms() - FOLD_AFTER_MS):
            await self._store.write_global(retention.fold, finished)

    async def retain(self) -> None:
        if days := self._services.config.current().settings.retention_days:
            cutoff = now_ms() - round(days * DAY_MS)
            for party in await retention.with_old_tasks(self._scans, cutoff):
                await self.delete_tasks(party, cutoff)
            for party in await retention.with_empty_contexts(self._scans):
                await self.delete_contexts(party, anyones=False)

    async def delete_tasks(self, party: Party, ended_before: int) -> None:
        while deleted := await self._store.write(party, retention.delete_tasks, ended_before):
            await self._services.files.remove(deleted)

    async def delete_contexts(self, party: Party, *, anyones: bool) -> None:
        while deleted := await self._store.write(party, retention.delete_contexts, anyones):
            for context_id, memory in deleted:
                if memory and anyones and self._store.database.shared:
                    await self._store.write(party, steering.close_context, context_id)
                if memory:
                    await self._services.runtimes.erase(ContextRef(*party, context_id, memory))
