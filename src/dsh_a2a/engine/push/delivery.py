"""Delivers push notifications from the store: in order for each webhook, at least once, and never in a task's way.

Each webhook's posts are numbered, and a number always stands for the same body, so a receiver can drop a repeat.
"""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from dsh_a2a import fairness, tracing
from dsh_a2a.config.settings import PushSettings
from dsh_a2a.config.trust import is_trusted
from dsh_a2a.engine import request_checks
from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.engine.periodic import Periodic
from dsh_a2a.engine.subscribers import catch_up
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError, invalid
from dsh_a2a.protocol.frames import merged, read_frames
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.protocol.types import StreamResponse, Task, TaskPushNotificationConfig
from dsh_a2a.store import reads, webhooks
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.records import Record
from dsh_a2a.store.retry import until_available
from dsh_a2a.store.webhooks import NO_EVENT, Delivery, Webhook

log = logging.getLogger(__name__)

POSTS_PER_ACCOUNT = 32
MERGE_MS = 1000  # chunks gather this long after a post, unless a status follows them
MAX_DELAY_MS = 300_000
STOP_SECONDS = 2  # for the posts under way to be answered, since one that is cut off must be repeated

_SCHEME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,64}")
_HEADER_VALUE = re.compile(r"[ -~]{0,8192}")

# Posts a body under its number, and returns why that failed, or "" if it did not. The reason holds no credential.
Post = Callable[[PushSettings, Webhook, bytes, int], Awaitable[str]]
# Returns why a URL can never be posted to, or "".
UrlCheck = Callable[[PushSettings, str], str]


def check_config(config: TaskPushNotificationConfig, settings: PushSettings, check_url: UrlCheck) -> None:
    request_checks.check_id("id", config.id)
    if problem := "It is too long." if len(config.url) > 4096 else check_url(settings, config.url):
        raise invalid("url", f"is refused: {problem.removesuffix('.')}")
    secrets = [config.token]
    if config.authentication:
        secrets.append(config.authentication.credentials)
        if not _SCHEME.fullmatch(config.authentication.scheme):
            raise invalid("authentication.scheme", "must be an HTTP authentication scheme, such as Bearer")
    if not all(map(_HEADER_VALUE.fullmatch, secrets)):
        raise invalid("token", "and authentication.credentials must be printable ASCII, at most 8192 characters")


def _whole(record: Record) -> bytes:
    """Without a history that is too large to translate, since nobody is there to be refused."""
    return record.json(0 if codec.has_more_values(record.messages, codec.MAX_TRANSLATED_VALUES) else None)


def _in_0_3(task: bytes) -> bytes:
    return codec.encode(v0_3.JSON_RPC.write_task(codec.load(task, v0_3.Json)))


class Pusher:
    def __init__(self, deps: EngineDeps, post: Post) -> None:
        self.dispatching = Periodic(self._dispatch, 1, rest=0.01)
        self.outcomes: Counter[str] = Counter()  # posts by "delivered" or "failed", since the start
        self._deps = deps
        self._store = deps.store
        self._post = post
        self._active: dict[int, asyncio.Task[None]] = {}
        self._load: Counter[AccountId] = Counter()
        self._next_due_timer: asyncio.TimerHandle | None = None
        self._is_closing = False

    async def close(self) -> None:
        """What is not yet delivered stays in the store."""
        self._is_closing = True
        if self._active:
            await asyncio.wait(self._active.values(), timeout=STOP_SECONDS)
        for task in self._active.values():
            task.cancel()
        await asyncio.gather(*self._active.values(), return_exceptions=True)

    async def _dispatch(self) -> None:
        scans, now = self._store.database.background, now_ms()
        for account_id, n in await webhooks.due(scans, self._store.epoch, now, 2 * POSTS_PER_ACCOUNT):
            is_free = n not in self._active and self._load[account_id] < POSTS_PER_ACCOUNT
            # What an account without access is owed waits, for the access to come back or for `Withdrawals`.
            if is_free and is_trusted(self._deps.config.current(), account_id):
                self._load[account_id] += 1
                self._active[n] = asyncio.create_task(self._take_and_deliver(account_id, n))
        if self._next_due_timer:
            self._next_due_timer.cancel()
        if soonest := await webhooks.next_due(scans, now):
            self._next_due_timer = self._deps.subscribers.loop.call_later((soonest - now) / 1000, self.dispatching.poke)

    async def _take_and_deliver(self, account_id: AccountId, n: int) -> None:
        try:
            if delivery := await self._store.write(account_id, webhooks.take, n):
                await fairness.share_of(account_id.peer).run(self._deliver(account_id, delivery))
                self.dispatching.poke()
        except A2AError:
            pass  # the store is away, or the peer has no room for a large task; it is still owed
        except Exception:
            log.exception("A push delivery failed", extra={"agent": account_id.agent, "peer": account_id.peer})
        finally:
            del self._active[n]
            self._load[account_id] -= 1

    async def _deliver(self, account_id: AccountId, delivery: Delivery) -> None:
        bodies, has_more = await self._bodies(delivery)
        fairness.release_soon()
        # Its saves outlast an outage. To give up would be to make the same post again for as long as that lasts.
        save = partial(self._store.write, account_id, webhooks.save, delivery)
        for body in bodies[delivery.posted :]:
            snapshot = self._deps.config.current()
            if self._is_closing or not is_trusted(snapshot, account_id):
                return
            agent = snapshot.settings.agents[account_id.agent]
            if not agent.push.enabled:
                delivery.abandoned, delivery.error = True, Phrase("push.off", "Push is off.")
            elif problem := await self._post(agent.push, delivery.config, body, delivery.numbered + 1):
                self._back_off(delivery, agent.push, problem)
                await self._log_failure(account_id, delivery)
            else:
                self.outcomes["delivered"] += 1
                delivery.posted, delivery.attempts, delivery.error = delivery.posted + 1, 0, ""
                delivery.numbered += 1
                if delivery.posted == len(bodies):
                    break
            if not await until_available(save) or delivery.attempts or delivery.abandoned:
                return
        delivery.delivered, delivery.upto, delivery.posted = delivery.upto, 0, 0
        merge_until = 0 if has_more else now_ms() + MERGE_MS
        await until_available(partial(self._store.write, account_id, webhooks.finish, delivery, merge_until))

    async def _bodies(self, delivery: Delivery) -> tuple[list[bytes], bool]:
        """A delivery that is partly done keeps its range of events, so that it gives the same bodies again."""
        db = self._store.reader
        if events := await reads.events(db, delivery.task_number, delivery.delivered, delivery.upto):
            delivery.upto, frames = events[-1].seq, b"\n".join(event.frames for event in events)
        elif record := await reads.task(db, delivery.account, delivery.task_number):
            if delivery.delivered != NO_EVENT:
                # The events have been deleted. The receiver may have had the next number, with another body.
                delivery.delivered, delivery.posted, delivery.numbered = NO_EVENT, 0, delivery.numbered + 1
            delivery.upto, frames = record.seq, await catch_up(record)
        else:
            return [], False
        updates, has_more = await fairness.compute(len(frames), read_frames, frames), len(frames) >= reads.READ_BYTES
        if delivery.config.protocol_version == v0_3.VERSION:
            return await self._tasks(delivery, updates), has_more
        return await fairness.compute(len(frames), lambda: [codec.encode(each) for each in merged(updates)]), has_more

    async def _tasks(self, delivery: Delivery, updates: list[StreamResponse]) -> list[bytes]:
        """What 0.3 posts: a Task for each status. Only an ended task is whole, as only it reads the same each time."""
        bodies = []
        for update in filter(None, [frame.status_update for frame in updates]):
            task = codec.encode(Task(update.task_id, update.status, update.context_id, metadata=update.metadata))
            if update.status.state in TERMINAL:
                record = await reads.task(self._store.reader, delivery.account, delivery.task_number)
                task = await fairness.compute(record.size(), _whole, record) if record else task
            bodies.append(await fairness.compute(len(task), _in_0_3, task))
        return bodies

    def _back_off(self, delivery: Delivery, settings: PushSettings, problem: str) -> None:
        self.outcomes["failed"] += 1
        delay = min(settings.retry_delay_ms << min(delivery.attempts, 20), MAX_DELAY_MS)
        delivery.attempts, delivery.error, delivery.due = delivery.attempts + 1, problem, now_ms() + delay
        delivery.abandoned = 0 < settings.max_attempts <= delivery.attempts

    async def _log_failure(self, account_id: AccountId, delivery: Delivery) -> None:
        task_id = delivery.config.task_id
        fields = {"task": task_id, "agent": account_id.agent, "peer": account_id.peer, "cause": delivery.error}
        with suppress(A2AError):  # the task may have ended long ago, so only the store knows its trace
            callers = await reads.traceparent(self._store.reader, delivery.task_number)
            fields |= tracing.log_fields(tracing.Span(tracing.traceparent_of(task_id, callers)))
        log.warning("A webhook was given up" if delivery.abandoned else "A push notification failed", extra=fields)
