"""Stopping, approving and removing work. Peers reach `cancel` through their operations; the rest is the operator's."""

import asyncio
from typing import Any

from dsh_a2a.i18n import Phrase
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.errors import A2AError, Fault, task_not_found
from dsh_a2a.protocol.lifecycle import RUNNING, TERMINAL, TRANSITIONS
from dsh_a2a.store import outcomes, reads, retention, task_control
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.records import Approval, Record
from dsh_a2a.store.search import index
from dsh_a2a.store.task_control import ControlResult
from dsh_a2a.store.writer import resolve

from . import request_checks
from .caller import Caller
from .dependencies import EngineDeps
from .retention import Retention
from .scheduler import Scheduler
from .subscribers import Waiter

CANCEL_SECONDS = 30

_EVER = 2**62  # later than any task's end
_NOT_RUNNING = frozenset(TRANSITIONS) - RUNNING


class Control:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler, retention_jobs: Retention) -> None:
        self._deps = deps
        self._store = deps.store
        self._scheduler = scheduler
        self._retention = retention_jobs

    async def account_of(self, task_id: str) -> AccountId:
        if account_id := await reads.account_of(self._store.reader, request_checks.task_id("id", task_id)):
            return account_id
        raise task_not_found()

    async def cancel(self, account_id: AccountId, task_id: str, caller: Caller | None = None) -> Record:
        """The task once its work has stopped, in whatever state it ended; still running if it will not stop."""
        while True:
            waiter = Waiter(self._deps.subscribers, task_id, caller, _NOT_RUNNING)
            try:
                record = await self._ask_to_cancel(account_id, task_id)
                if record.state in RUNNING:
                    record = await waiter.settled(record.account, CANCEL_SECONDS)
            finally:
                waiter.close()
            # Otherwise the run ended with a question just before it heard of the cancel.
            if record.state in TERMINAL or record.state in RUNNING:
                return record

    async def decide(self, task_id: str, *, allow: bool, approval_id: str = "") -> Approval:
        return await self._store.write(await self.account_of(task_id), task_control.decide, task_id, allow, approval_id)

    async def cancel_all(self, account_id: AccountId, context_id: str = "") -> list[Record]:
        account = await self._store.account_number(account_id)
        task_ids = await task_control.open_tasks(self._store.reader, account, context_id)
        return await asyncio.gather(*(self.cancel(account_id, task_id) for task_id in task_ids))

    async def close_context(self, account_id: AccountId, context_id: str) -> list[Record]:
        """Cancels its tasks and releases its session. A later message finds its history."""
        canceled = await self.cancel_all(account_id, context_id)
        memory = await task_control.memory_of(
            self._store.reader, await self._store.account_number(account_id), context_id
        )
        if memory is None:
            raise A2AError(Fault.TASK_NOT_FOUND, Phrase("context.notFound", "Context not found."))
        await self._deps.executors.release(ContextRef(*account_id, context_id, memory))
        if self._store.database.shared:
            await self._store.write(account_id, task_control.close_context, context_id)
        return canceled

    async def delete_tasks(self, account_id: AccountId, ended_before: int, context_id: str = "") -> int:
        """Deletes finished tasks, and contexts that have no task left, with their files. Returns how many tasks."""
        deleted = await self._retention.delete_tasks(account_id, ended_before, context_id)
        await self._retention.delete_contexts(account_id, anyones=True, only=context_id)
        await self._retention.delete_files()
        await index.remove_deleted(self._store)
        return deleted

    async def delete_context(self, account_id: AccountId, context_id: str) -> bool:
        """Deletes a context with its tasks, files, session and folder. False if a task that still runs keeps it."""
        await self.cancel_all(account_id, context_id)
        await self.delete_tasks(account_id, _EVER, context_id)
        account = await self._store.account_number(account_id)
        return await task_control.memory_of(self._store.reader, account, context_id) is None

    async def purge(self, account_id: AccountId) -> None:
        """Deletes an account's tasks, files, contexts, sessions and usage. Of its workspace, only their folders go."""
        await self.cancel_all(account_id)
        await self.delete_tasks(account_id, _EVER)
        await self._store.write(account_id, retention.forget_account)
        while await self._store.write(account_id, outcomes.forget):
            pass

    async def _ask_to_cancel(self, account_id: AccountId, task_id: str) -> Record:
        answer: asyncio.Future[ControlResult] = self._deps.subscribers.loop.create_future()

        def asked(result: Any) -> None:
            if isinstance(result, ControlResult):
                self._scheduler.abandon(account_id, result)  # even if the caller has gone
            resolve(answer, result)

        self._store.submit(account_id, task_control.cancel, (task_id,), asked)
        return (await answer).record
