"""One coroutine for each busy context, which runs its tasks one at a time, in order.

The queue is in the store. Recovery is therefore no special case: a context with unfinished work and no live owner is
woken like any other, and claiming it resumes or fails the task that was running there.
"""

import asyncio
import logging
from collections import defaultdict

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.trust import is_in_doubt, is_trusted
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.lifecycle import WORKING
from dsh_a2a.store import runs, task_control
from dsh_a2a.store.accounts import Account, AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import ClaimedTask
from dsh_a2a.store.task_control import ControlResult
from dsh_a2a.store.writer import Batch

from .dependencies import EngineDeps
from .periodic import Periodic
from .run.driver import RunDriver

log = logging.getLogger(__name__)

MOVE_SECONDS = 0.5  # what another replica needs for each runtime that it boots


class _ContextWorker:
    __slots__ = ("claimed_task", "may_have_more", "task")
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.claimed_task: ClaimedTask | None = None
        self.may_have_more = False


class Scheduler:
    def __init__(self, deps: EngineDeps) -> None:
        self.paused = False  # no further task is started
        self.sweeping = Periodic(self.sweep, 1, rest=0.01)
        self.rechecking = Periodic(self._recheck, 1)
        self.drivers: dict[str, RunDriver] = {}  # by task
        self.admitted: set[AccountId] = set()  # whose messages this replica has taken, since `Withdrawals` last looked
        self._deps = deps
        self._store = deps.store
        self._workers: dict[tuple[AccountId, str], _ContextWorker] = {}
        self._to_recheck: set[str] = set()
        self._next_full_recheck = 0.0
        self._releasing = BackgroundTasks("Letting go of a task's or a context's resources failed")

    def wake(self, account_id: AccountId, context_id: str, claimed_task: ClaimedTask | None = None) -> None:
        """A message has been admitted, and the commit that did so may have claimed its task or even started it."""
        self.admitted.add(account_id)
        if claimed_task and claimed_task.record.state is not WORKING and (account_id, context_id) in self._workers:
            claimed_task = None  # the worker may have claimed the same task in the same commit
        self._wake(account_id, context_id, claimed_task)

    def _wake(self, account_id: AccountId, context_id: str, claimed_task: ClaimedTask | None = None) -> None:
        if (worker := self._workers.get((account_id, context_id))) is None:
            worker = self._workers[account_id, context_id] = _ContextWorker()
            worker.task = self._deps.subscribers.loop.create_task(self._work(account_id, context_id, worker))
        if claimed_task:
            worker.claimed_task = claimed_task
        else:
            worker.may_have_more = True

    async def sweep(self) -> None:
        database = self._store.database
        if self.paused and not (database.shared and self._store.epoch):
            return
        unattended = await runs.unattended(database.background, self._store.epoch)
        if self.paused:
            await asyncio.gather(*(self._hand_over(*key) for key in set(unattended) if key not in self._workers))
            return
        for account_id, context_id in unattended:
            self._wake(account_id, context_id)

    async def _hand_over(self, account_id: AccountId, context_id: str) -> None:
        """A stopping replica gives up each context that has work, without waiting for its other runs."""

        async def hand_over(batch: Batch, account: Account) -> None:
            if (account_id, context_id) not in self._workers:  # as in `_claim_next`, the sweep can be early
                await runs.hand_over(batch, account, context_id)

        await self._deps.executors.release(ContextRef(*account_id, context_id, {}))
        await self._store.write(account_id, hand_over)

    def recheck(self, task_id: str) -> None:
        """The task's cancel flag or approval decision has changed."""
        self._to_recheck.add(task_id)
        self.rechecking.poke()

    def abandon(self, account_id: AccountId, controlled: ControlResult) -> None:
        if controlled.memory:
            context = ContextRef(*account_id, controlled.record.context_id, controlled.memory)
            self._releasing.start(self._deps.executors.abandon(context, controlled.record.id))

    def release(self, account_id: AccountId, context_id: str) -> None:
        self._releasing.start(self._deps.executors.release(ContextRef(*account_id, context_id, {})))

    def pause(self, within: float = 0) -> None:
        """Tasks that are waiting for capacity go back to the queue, and those that can be resumed are paused.

        Model calls in flight are dropped one account after another, `within` so many seconds. Dropped together, their
        tasks would only wait for each other's boots on the next replica.
        """
        self.paused = True
        in_model_call: dict[AccountId, list[RunDriver]] = defaultdict(list)
        for driver in self.drivers.values():
            if within and driver.pause_after_model_call():
                in_model_call[driver.account_id].append(driver)
            else:
                driver.pause()
        for turn, drivers in enumerate(in_model_call.values()):
            for driver in drivers:
                delay = turn * min(MOVE_SECONDS, within / len(in_model_call))
                self._deps.subscribers.loop.call_later(delay, driver.pause)
        self.sweeping.poke()

    def stop_all(self) -> None:
        for driver in self.drivers.values():
            driver.stop("shutdown")

    async def idle(self, seconds: float) -> bool:
        """Waits for every run to end, and says whether they did."""
        deadline = self._deps.subscribers.loop.time() + seconds
        while tasks := [worker.task for worker in self._workers.values()]:
            _, unfinished = await asyncio.wait(tasks, timeout=max(0, deadline - self._deps.subscribers.loop.time()))
            if unfinished:
                return False
        return await self._releasing.wait(max(0, deadline - self._deps.subscribers.loop.time()))

    async def _work(self, account_id: AccountId, context_id: str, worker: _ContextWorker) -> None:
        try:
            while worker.claimed_task or (worker.may_have_more and not self.paused):
                if claimed_task := worker.claimed_task:
                    worker.claimed_task = None
                    if claimed_task.record.state is not WORKING and (self.paused or self._is_held(account_id)):
                        continue  # it stays in the queue
                elif not (claimed_task := await self._claim_next(account_id, context_id, worker)):
                    continue
                driver = self.drivers[claimed_task.record.id] = RunDriver(self._deps, account_id, claimed_task)
                try:
                    if claimed_task.parameters.checkpoint:
                        await self._apply_control_flags([claimed_task.record.id])
                    await driver.perform()
                finally:
                    del self.drivers[claimed_task.record.id]
                worker.may_have_more |= driver.is_suspended
        except Unavailable:
            pass  # the sweep wakes it again
        except Exception:
            log.exception("A context's worker failed", extra={"context": context_id, "agent": account_id.agent})
        finally:
            del self._workers[account_id, context_id]
            if self.paused:
                self.sweeping.poke()

    async def _claim_next(self, account_id: AccountId, context_id: str, worker: _ContextWorker) -> ClaimedTask | None:
        async def claim(batch: Batch, account: Account) -> runs.ClaimResult | None:
            # The sweep can see a task that was stored as running a moment before `wake` is told of it.
            return None if worker.claimed_task else await runs.claim(batch, account, context_id, is_held)

        worker.may_have_more = False
        is_held = self._is_held(account_id)
        claimed = await self._store.write(account_id, claim)
        if not claimed:
            worker.may_have_more |= worker.claimed_task is not None
            return None
        if claimed.lost and claimed.memory:
            self._releasing.start(
                self._deps.executors.abandon(ContextRef(*account_id, context_id, claimed.memory), claimed.lost)
            )
        # An interrupted task gets its driver even so, since only that can cancel it.
        is_interrupted = claimed.claimed_task and claimed.claimed_task.parameters.checkpoint
        if self.paused or (self._is_held(account_id) and not is_interrupted):
            return None
        worker.may_have_more |= claimed.more
        return claimed.claimed_task

    def _is_held(self, account_id: AccountId) -> bool:
        """Whether its queue waits, for its access to come back or for `Withdrawals`. The sweep returns to it."""
        config = self._deps.config
        if not is_trusted(snapshot := config.current(), account_id):
            return True
        return not snapshot.settings.agents[account_id.agent].enabled and is_in_doubt(config, account_id)

    async def _recheck(self) -> None:
        asked, self._to_recheck = self._to_recheck, set()
        # Where signals can be lost, every run is looked at once a second.
        now = self._deps.subscribers.loop.time()
        if everything := self._store.database.shared and now >= self._next_full_recheck:
            self._next_full_recheck = now + 1
        task_ids = [task_id for task_id in (self.drivers if everything else asked) if task_id in self.drivers]
        try:
            await self._apply_control_flags(task_ids)
        except Unavailable:
            self._to_recheck |= asked
            raise

    async def _apply_control_flags(self, task_ids: list[str]) -> None:
        found = await runs.control_flags(self._store.reader, task_ids)
        reasons = await task_control.cancel_reasons(self._store.reader, [each.task_id for each in found if each.cancel])
        for each in found:
            if driver := self.drivers.get(each.task_id):
                if each.cancel:
                    driver.cancel(reasons.get(each.task_id, ""))
                elif each.decision:
                    driver.decide(each.decision)
