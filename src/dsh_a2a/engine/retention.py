"""What time does to the store: questions expire, event logs are deleted, and old tasks and audit entries go."""

import asyncio
import logging

from dsh_a2a.config.trust import Settling
from dsh_a2a.i18n import Phrase
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import audit, retention, task_control
from dsh_a2a.store.accounts import AccountId

from .dependencies import EngineDeps
from .periodic import Periodic
from .scheduler import Scheduler

log = logging.getLogger(__name__)

DELETE_RETRY_SECONDS = 30
KEEP_EVENTS_MS = 30_000  # time for a slow subscriber to read a finished task's events as they were sent


class Retention:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler) -> None:
        self._deps = deps
        self._store = deps.store
        self._scans = deps.store.database.background
        self._scheduler = scheduler
        self._settling = Settling(deps.config)
        self._one_pass = asyncio.Lock()
        self._failed: set[int] = set()  # deletions whose failure has been logged
        self.deleting = Periodic(self.delete_files, DELETE_RETRY_SECONDS)
        self.deleting.poke()  # a crash may have left some

    async def expire(self) -> None:
        config = self._deps.config
        if not self._settling.has_settled():
            return
        settings, broken = config.current().settings, config.agent_errors
        for account_id, asked in await task_control.longest_waits(self._scans):
            if account_id.agent in broken or account_id.agent not in settings.agents:
                continue  # this replica does not know how long that agent waits
            timeout = settings.agents[account_id.agent].input_timeout_ms
            limits = [(timeout, "inputTimeoutMs"), (round(settings.retention_days * DAY_MS), "retentionDays")]
            limit, key = min((limit for limit in limits if limit[0]), default=(0, ""))
            if not limit or asked + limit > now_ms():
                continue
            reason = Phrase(
                "cause.unanswered", "The question was not answered within {limit} ms ({key}).", limit=limit, key=key
            )
            while expired := await self._store.write(account_id, task_control.expire, now_ms() - limit, reason):
                for controlled in expired:
                    self._scheduler.abandon(account_id, controlled)

    async def delete_events(self) -> None:
        while finished := await retention.with_spent_events(self._scans, now_ms() - KEEP_EVENTS_MS):
            await self._store.write_global(retention.delete_events, finished)

    async def retain(self) -> None:
        if not self._settling.has_settled():
            return
        settings = self._deps.config.current().settings
        if days := settings.audit_retention_days:
            cutoff = now_ms() - round(days * DAY_MS)
            while await audit.has_old(self._scans, cutoff):
                await self._store.write_global(audit.delete_old, cutoff)
        if days := settings.retention_days:
            cutoff = now_ms() - round(days * DAY_MS)
            for account_id in await retention.with_old_tasks(self._scans, cutoff):
                await self.delete_tasks(account_id, cutoff)
            for account_id in await retention.with_empty_contexts(self._scans):
                await self.delete_contexts(account_id, anyones=False)

    async def delete_tasks(self, account_id: AccountId, ended_before: int, only: str = "") -> int:
        deleted = 0
        while some := await self._store.write(account_id, retention.delete_tasks, ended_before, only):
            deleted += some
            self.deleting.poke()
        return deleted

    async def delete_contexts(self, account_id: AccountId, *, anyones: bool, only: str = "") -> None:
        while await self._store.write(account_id, retention.delete_contexts, anyones, only):
            self.deleting.poke()

    async def delete_files(self) -> None:
        """Deletes the files and sessions of deleted rows. One that fails stays pending, and holds up no other."""
        async with self._one_pass:
            after = 0
            while pending := await retention.pending_deletions(self._scans, self._store.epoch, after):
                after = pending[-1].n
                with_files = await self._deps.files.having_any([each.id for each in pending if each.memory is None])
                done = [each.n for each in pending if await self._delete(each, with_files)]
                if done:
                    await self._store.write_global(retention.finish_deletions, done)

    async def _delete(self, deletion: retention.Deletion, with_files: set[str]) -> bool:
        try:
            if deletion.memory is not None:
                await self._deps.executors.erase(ContextRef(*deletion.account_id, deletion.id, deletion.memory))
            elif deletion.id in with_files:
                await self._deps.files.remove(deletion.id)
        except OSError as error:
            if deletion.n not in self._failed:
                log.error(
                    "Files could not be deleted yet", extra={**deletion.account_id._asdict(), "reason": str(error)}
                )
            self._failed.add(deletion.n)
            return False
        self._failed.discard(deletion.n)
        return True
