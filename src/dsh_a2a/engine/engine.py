"""The engine as a whole: its parts, its recurring work, and how it starts and drains."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from dsh_a2a.config.reload import Config
from dsh_a2a.interfaces import Checks, ExecutorKind
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.store import replicas
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import Change
from dsh_a2a.store.task_control import closed_context
from dsh_a2a.store.writer import CONTEXT_CLOSED, CONTROL_CHANGED, PUSH_OWED, QUEUE_CHANGED, TASK_CHANGED, Store

from . import access
from .budget import TokenBudget
from .cards import Cards
from .control import Control
from .dependencies import EngineDeps
from .disk.quota import DiskQuotas
from .disk.watcher import DiskWatcher
from .downtime import Downtime
from .executors import Executors
from .files import Files
from .lease import Lease
from .operations import Operations
from .periodic import Periodic
from .push import delivery
from .refusal_log import RefusalLog
from .report_jobs import ReportJobs
from .retention import Retention
from .scheduler import Scheduler
from .sending import Sending
from .subscribers import Stream, Subscribers
from .withdrawals import Withdrawals

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
STOP_SECONDS = 10  # for stopped runs to clean up, after the grace period
_UNFINISHED = "The server is restarting, and the task {} has not ended yet. Get it or subscribe to it in a moment."


class Engine:
    def __init__(
        self,
        config: Config,
        store: Store,
        kinds: Sequence[ExecutorKind],
        checks: Checks,
        budget: TokenBudget,
        post: delivery.Post,
        check_url: delivery.UrlCheck,
    ) -> None:
        self.config = config
        self.store = store
        self.checks = checks
        self.subscribers = Subscribers(store.reader)
        self.watchers: list[Callable[[Change], None]] = []  # told of each change of state that this replica commits
        self.disk = DiskQuotas(config, store)
        self.files = files = Files(config.home.artifacts, store, self.disk)
        executors = Executors(kinds)
        disk_watcher = DiskWatcher(self.disk, executors.jails)
        self.access = access.Access(config, store)
        self._deps = deps = EngineDeps(
            config, store, self.subscribers, files, executors, checks, self.disk, disk_watcher, self.access
        )
        self.scheduler = Scheduler(deps)
        retention_jobs = Retention(deps, self.scheduler)
        self.withdrawals = Withdrawals(deps, self.scheduler)
        self.cards = Cards(executors, store)
        self.control = Control(deps, self.scheduler, retention_jobs)
        sending = Sending(deps, self.scheduler, self.cards, check_url)
        self.operations = Operations(deps, self.access, sending, self.control, self.cards)
        self.refusals = RefusalLog(store)
        self.pusher = delivery.Pusher(deps, post)
        self._lease = Lease(deps, self.scheduler)
        self._downtime = Downtime(deps, self.scheduler)
        self._checked_snapshot = config.current()
        self._last_heartbeat = self._grace_ends = 0.0
        self._periodics = [
            self.scheduler.sweeping,
            self.scheduler.rechecking,
            self._downtime.recording,
            self.pusher.dispatching,
            self.withdrawals.periodic,
            retention_jobs.deleting,
            disk_watcher.periodic,
            files.recounting,
            *ReportJobs(store).periodics,
            Periodic(self._check_subscribers, TICK_SECONDS),
            Periodic(self._end_expired_subscriptions, 1),
            Periodic(self.access.exchange_reads, 1),
            self.refusals.periodic,
            Periodic(budget.retry, 1),
            Periodic(store.recheck, 1),
            Periodic(retention_jobs.expire, 1),
            Periodic(retention_jobs.delete_events, 2),
            Periodic(retention_jobs.retain, 1),
        ]
        if store.database.shared:
            self._periodics += (self._lease.renewing, Periodic(self.subscribers.poll, 2))
        store.on_change, store.on_signal = self._on_change, self._on_signal

    @property
    def is_ready(self) -> bool:
        return self._lease.is_held and not self.scheduler.paused and self.store.failure is None

    async def start(self) -> None:
        """Returns once the tasks that a crash left running are claimed to be resumed, or FAILED."""
        await self._lease.join()
        await self.withdrawals.recover()
        await self._downtime.fail_old_tasks()
        await self.scheduler.sweep()
        await asyncio.sleep(0)  # each woken context asks for its claim, and writes commit in order
        await self.store.flush()
        for periodic in self._periodics:
            periodic.start()

    async def drain(self) -> None:
        """Takes no more messages, gives running tasks the grace period to pause or finish, and then stops them."""
        grace = self.config.current().settings.shutdown_grace_ms / 1000
        self._grace_ends = self.subscribers.loop.time() + grace
        self.scheduler.pause(within=grace / 2 if self.store.database.shared else 0)
        if not (has_successor := await self._has_other_replicas()):
            self.scheduler.pause()
        if not await self.scheduler.idle(self._grace_ends - self.subscribers.loop.time()):
            self.scheduler.stop_all()
            if not await self.scheduler.idle(STOP_SECONDS):
                log.error("Some runs did not stop", extra={"tasks": list(self.scheduler.drivers)})
        # What the executors hold is let go first, since other replicas will take the contexts over.
        await self._deps.executors.halt()
        await self._lease.renewing.close()
        await self.pusher.dispatching.close()
        await self.pusher.close()
        with suppress(Unavailable):
            await self.refusals.write()
            await self._lease.leave()
        if has_successor:
            await self._wait_for_open_sends()
        self._end_subscribers()

    def end_grace(self) -> None:
        """Makes `drain` stop the runs and end the open sends now."""
        self._grace_ends = 0
        self.scheduler.stop_all()

    async def close(self) -> None:
        for periodic in self._periodics:
            await periodic.close()
        await self._deps.disk_watcher.close()
        await self.pusher.close()

    async def _has_other_replicas(self) -> bool:
        database = self.store.database
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(1):
                return database.shared and await replicas.has_others(
                    self.store.reader, database.clock, self.store.epoch
                )
        return database.shared

    async def _wait_for_open_sends(self) -> None:
        """Other replicas run their tasks now, and many callers would not come back for the answer."""
        while self.subscribers.loop.time() < self._grace_ends and any(
            subscriber.is_of_a_send for subscriber in self.subscribers
        ):
            await asyncio.sleep(TICK_SECONDS)

    def _end_subscribers(self) -> None:
        for subscriber in self.subscribers:
            if isinstance(subscriber, Stream):
                subscriber.dismiss()
            else:  # many blocking callers would take the unfinished task for the answer
                subscriber.end(A2AError(Fault.UNAVAILABLE, _UNFINISHED.format(subscriber.task_id), retry_after=1))

    def _on_change(self, change: Change) -> None:
        self.subscribers.publish(change)
        if change.state:
            for watcher in self.watchers:
                watcher(change)

    def _on_signal(self, signal: str) -> None:
        kind, subject = signal[:1], signal[1:]
        if kind == TASK_CHANGED:
            self.subscribers.poke(subject)
        elif kind == CONTROL_CHANGED:
            self.scheduler.recheck(subject)
        elif kind == CONTEXT_CLOSED:
            self.scheduler.release(*closed_context(subject))
        elif kind == QUEUE_CHANGED:
            self.scheduler.sweeping.poke()
        elif kind == PUSH_OWED:
            self.pusher.dispatching.poke()

    async def _end_expired_subscriptions(self) -> None:
        """A send ends with its run, but a subscription would show every later turn of the task."""
        now = time.time()
        for subscriber in self.subscribers:
            if subscriber.caller and subscriber.caller.expires <= now and not subscriber.is_of_a_send:
                subscriber.end(A2AError(Fault.UNAUTHENTICATED, "The JWT has expired. Subscribe again with a new one."))

    async def _check_subscribers(self) -> None:
        """Ends the streams of revoked callers, and has the quiet ones send a keep-alive."""
        snapshot, now = self.config.current(), self.subscribers.loop.time()
        if snapshot is not self._checked_snapshot:
            self._checked_snapshot = snapshot
            for subscriber in self.subscribers:
                if subscriber.caller and (error := access.refusal(subscriber.caller, snapshot)):
                    subscriber.end(error)
        period = snapshot.settings.heartbeat_ms / 1000
        if period and now + TICK_SECONDS >= self._last_heartbeat + period / 2:
            self._last_heartbeat = now
            for subscriber in self.subscribers:
                if isinstance(subscriber, Stream):
                    subscriber.beat()
