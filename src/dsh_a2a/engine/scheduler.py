"""One coroutine for each busy context, which runs its tasks one at a time, in order.

The queue is in the store. Recovery is therefore no special case: a context with unfinished work and no live owner is
woken like any other, and claiming it fails the task that was running there.
"""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.lifecycle import RUNNING
from dsh_a2a.store import runs, task_control
from dsh_a2a.store.accounts import NUMBERS, Account, Party
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import Ticket
from dsh_a2a.store.task_control import Steered
from dsh_a2a.store.writer import Batch

from .caller import is_in_doubt, is_trusted
from .dependencies import Services
from .periodic import Routine
from .run.runner import Runner

log = logging.getLogger(__name__)


class _Lane:
    __slots__ = ("may_have_more", "task", "ticket")
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.ticket: Ticket | None = None
        self.may_have_more = False


class Scheduler:
    def __init__(self, services: Services) -> None:
        self.paused = False  # no further task is started
        self.sweeping = Routine(self.sweep, 1, rest=0.01)
        self.steering = Routine(self._steer, 1)
        self.runners: dict[str, Runner] = {}
        self.admitted: set[Party] = set()  # whose messages this replica has taken, since `Withdrawals` last looked
        self._services = services
        self._store = services.store
        self._lanes: dict[tuple[Party, str], _Lane] = {}
        self._steered: set[str] = set()
        self._next_look = 0.0
        self._errands: set[asyncio.Task[None]] = set()

    def wake(self, party: Party, context_id: str, ticket: Ticket | None = None) -> None:
        """A message has been admitted. A ticket is for a task that was stored as running."""
        self.admitted.add(party)
        self._wake(party, context_id, ticket)

    def _wake(self, party: Party, context_id: str, ticket: Ticket | None = None) -> None:
        if (lane := self._lanes.get((party, context_id))) is None:
            lane = self._lanes[party, context_id] = _Lane()
            lane.task = self._services.feeds.loop.create_task(self._work(party, context_id, lane))
        if ticket:
            lane.ticket = ticket
        else:
            lane.may_have_more = True

    async def sweep(self) -> None:
        if not self.paused:
            for party, context_id in await runs.unattended(self._store.database.background, self._store.epoch):
                self._wake(party, context_id)

    def steer(self, task_id: str) -> None:
        """The task's cancel flag or verdict has changed."""
        self._steered.add(task_id)
        self.steering.poke()

    def abandon(self, party: Party, steered: Steered) -> None:
        if steered.memory:
            context = ContextRef(*party, steered.record.context_id, steered.memory)
            self._run_errand(self._services.runtimes.abandon(context, steered.record.id))

    def release(self, party: Party, context_id: str) -> None:
        self._run_errand(self._services.runtimes.release(ContextRef(*party, context_id, {})))

    def pause(self) -> None:
        """Tasks that are waiting for capacity go back to the queue."""
        self.paused = True
        for runner in self.runners.values():
            if not runner.has_started:
                runner.stop("shutdown")

    def stop_all(self) -> None:
        for runner in self.runners.values():
            runner.stop("shutdown")

    async def idle(self, seconds: float) -> bool:
        """Waits for every run to end, and says whether they did."""
        deadline = self._services.feeds.loop.time() + seconds
        while tasks := [*(lane.task for lane in self._lanes.values()), *self._errands]:
            _, unfinished = await asyncio.wait(tasks, timeout=max(0, deadline - self._services.feeds.loop.time()))
            if unfinished:
                return False
        return True

    async def _work(self, party: Party, context_id: str, lane: _Lane) -> None:
        try:
            while lane.ticket or (lane.may_have_more and not self.paused):
                ticket = lane.ticket or await self._next(party, context_id, lane)
                if not ticket:
                    continue
                lane.ticket = None
                runner = self.runners[ticket.record.id] = Runner(self._services, party, ticket)
                try:
                    await runner.perform()
                finally:
                    del self.runners[ticket.record.id]
        except Unavailable:
            pass  # the sweep wakes it again
        except Exception:
            log.exception("A context's worker failed", extra={"context": context_id, "agent": party.agent})
        finally:
            del self._lanes[party, context_id]

    async def _next(self, party: Party, context_id: str, lane: _Lane) -> Ticket | None:
        async def claim(batch: Batch, account: Account) -> runs.Claim | None:
            if is_held and not any(account.figures.tasks[NUMBERS[state]] for state in RUNNING):
                return None  # with no lost task to settle, the context is left to a replica that may run it
            # The sweep can see a task that was stored as running a moment before its ticket arrives.
            return None if lane.ticket else await runs.claim(batch, account, context_id)

        lane.may_have_more = False
        is_held = self._is_held(party)
        claimed = await self._store.write(party, claim)
        if not claimed:
            lane.may_have_more |= lane.ticket is not None
            return None
        if claimed.lost and claimed.memory:
            self._run_errand(
                self._services.runtimes.abandon(ContextRef(*party, context_id, claimed.memory), claimed.lost)
            )
        if self.paused or self._is_held(party):
            return None
        lane.may_have_more |= claimed.more
        return claimed.ticket

    def _is_held(self, party: Party) -> bool:
        """Whether its queue waits, for its access to come back or for `Withdrawals`. The sweep returns to it."""
        config = self._services.config
        if not is_trusted(snapshot := config.current(), party):
            return True
        return not snapshot.settings.agents[party.agent].enabled and is_in_doubt(config, party)

    async def _steer(self) -> None:
        asked, self._steered = self._steered, set()
        # Where signals can be lost, every run is looked at once a second.
        now = self._services.feeds.loop.time()
        if everything := self._store.database.shared and now >= self._next_look:
            self._next_look = now + 1
        task_ids = [task_id for task_id in (self.runners if everything else asked) if task_id in self.runners]
        try:
            found = await runs.steering(self._store.reader, task_ids)
            canceled = [each.task_id for each in found if each.cancel]
            reasons = await task_control.cancel_reasons(self._store.reader, canceled)
        except Unavailable:
            self._steered |= asked
            raise
        for each in found:
            if runner := self.runners.get(each.task_id):
                if each.cancel:
                    runner.cancel(reasons.get(each.task_id, ""))
                elif each.verdict:
                    runner.decide(each.verdict)

    def _run_errand(self, errand: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await errand
            except Exception:
                log.exception("Letting go of a task's or a context's resources failed")

        task = asyncio.create_task(run())
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)
