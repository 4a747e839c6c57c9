"""The engine as a whole: its parts, its recurring work, and how it starts and drains."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from dsh_a2a.config.reload import Config
from dsh_a2a.interfaces import Checks, Runtimes
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import Change
from dsh_a2a.store.task_control import closed_context
from dsh_a2a.store.writer import CONTEXT_CLOSED, PUSH_OWED, QUEUE_CHANGED, RUN_STEERED, TASK_CHANGED, Store

from . import access
from .budget import TokenLedger
from .cards import Cards
from .control import Control
from .dependencies import Services
from .files import Files
from .lease import Lease
from .operations import Operations
from .periodic import Routine
from .push import delivery
from .refusal_log import Trail
from .retention import Upkeep
from .scheduler import Scheduler
from .sending import Sending
from .subscribers import Feeds, Stream
from .withdrawals import Withdrawals

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
STOP_SECONDS = 10  # for stopped runs to clean up, after the grace period


class Engine:
    def __init__(
        self,
        config: Config,
        store: Store,
        runtimes: Runtimes,
        checks: Checks,
        ledger: TokenLedger,
        post: delivery.Post,
        screen: delivery.Screen,
    ) -> None:
        self.config = config
        self.store = store
        self.checks = checks
        self.feeds = Feeds(store.reader)
        self.watchers: list[Callable[[Change], None]] = []  # told of each change of state that this replica commits
        self._services = services = Services(config, store, self.feeds, Files(config.home.artifacts), runtimes, checks)
        self.scheduler = Scheduler(services)
        upkeep = Upkeep(services, self.scheduler)
        self.withdrawals = Withdrawals(services, self.scheduler)
        self.gate = access.Gate(config, store)
        self.cards = Cards(runtimes, store)
        self.control = Control(services, self.scheduler, upkeep)
        sending = Sending(services, self.scheduler, self.cards, screen)
        self.operations = Operations(services, self.gate, sending, self.control, self.cards)
        self.trail = Trail(store)
        self.pusher = delivery.Pusher(services, post)
        self._lease = Lease(services, self.scheduler)
        self._checked = config.current()
        self._last_beat = 0.0
        self._routines = [
            self.scheduler.sweeping,
            self.scheduler.steering,
            self.pusher.dispatching,
            self.withdrawals.routine,
            upkeep.deleting,
            Routine(self._tend_followers, TICK_SECONDS),
            Routine(self._end_expired_subscriptions, 1),
            Routine(self.gate.exchange_reads, 1),
            Routine(self.trail.write, 0.5),
            Routine(ledger.retry, 1),
            Routine(store.recheck, 1),
            Routine(upkeep.expire, 1),
            Routine(upkeep.fold, 2),
            Routine(upkeep.retain, 1),
        ]
        if store.database.shared:
            self._routines += (self._lease.renewing, Routine(self.feeds.poll, 2))
        store.on_change, store.on_signal = self._changed, self._signalled

    @property
    def is_ready(self) -> bool:
        return self._lease.is_held and not self.scheduler.paused and self.store.failure is None

    async def start(self) -> None:
        """Returns once the tasks that a crash left running are FAILED."""
        await self._lease.join()
        await self.withdrawals.recover()
        await self.scheduler.sweep()
        await asyncio.sleep(0)  # each woken context asks for its claim, and writes commit in order
        await self.store.flush()
        for routine in self._routines:
            routine.start()

    async def drain(self) -> None:
        """Takes no more messages, lets running tasks finish for the grace period, and then stops them."""
        grace = self.config.current().settings.shutdown_grace_ms / 1000
        deadline = self.feeds.loop.time() + grace
        self.scheduler.pause()
        if not await self.scheduler.idle(grace):
            self.scheduler.stop_all()
            if not await self.scheduler.idle(STOP_SECONDS):
                log.error("Some runs did not stop", extra={"tasks": list(self.scheduler.runners)})
        # Sessions are let go before the contexts that other replicas will take over.
        await self._services.runtimes.halt()
        await self._lease.renewing.close()
        await self.pusher.dispatching.close()
        await self.pusher.close()
        with suppress(Unavailable):
            await self.trail.write(everything=True)
            await self._lease.leave()
        await self._see_off_followers(deadline if self.store.database.shared else 0)

    async def close(self) -> None:
        for routine in self._routines:
            await routine.close()
        await self.pusher.close()

    async def _see_off_followers(self, deadline: float) -> None:
        """Callers of tasks that other replicas run may wait until the deadline."""
        while self.feeds.loop.time() < deadline and any(follower.is_of_a_send for follower in self.feeds):
            await asyncio.sleep(TICK_SECONDS)
        for follower in self.feeds:
            follower.dismiss()

    def _changed(self, change: Change) -> None:
        self.feeds.publish(change)
        if change.state:
            for watcher in self.watchers:
                watcher(change)

    def _signalled(self, signal: str) -> None:
        kind, subject = signal[:1], signal[1:]
        if kind == TASK_CHANGED:
            self.feeds.poke(subject)
        elif kind == RUN_STEERED:
            self.scheduler.steer(subject)
        elif kind == CONTEXT_CLOSED:
            self.scheduler.release(*closed_context(subject))
        elif kind == QUEUE_CHANGED:
            self.scheduler.sweeping.poke()
        elif kind == PUSH_OWED:
            self.pusher.dispatching.poke()

    async def _end_expired_subscriptions(self) -> None:
        """A send ends with its run, but a subscription would show every later turn of the task."""
        now = time.time()
        for follower in self.feeds:
            if follower.caller and follower.caller.expires <= now and not follower.is_of_a_send:
                follower.end(A2AError(Fault.UNAUTHENTICATED, "The JWT has expired. Subscribe again with a new one."))

    async def _tend_followers(self) -> None:
        """Ends the streams of revoked callers, and has the quiet ones send a keep-alive."""
        snapshot, now = self.config.current(), self.feeds.loop.time()
        if snapshot is not self._checked:
            self._checked = snapshot
            for follower in self.feeds:
                if follower.caller and (error := access.refusal(follower.caller, snapshot)):
                    follower.end(error)
        period = snapshot.settings.heartbeat_ms / 1000
        if period and now + TICK_SECONDS >= self._last_beat + period / 2:
            self._last_beat = now
            for follower in self.feeds:
                if isinstance(follower, Stream):
                    follower.beat()
