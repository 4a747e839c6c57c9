"""Calls in progress. One goes on while no tool waits for it, and one that is given up cancels its remote task."""

import asyncio
import logging
from collections.abc import Hashable

from dsh_a2a.client import Call, ClientError, Refused
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.tracing import Span, log_fields

log = logging.getLogger(__name__)

# How many calls that no tool waits for are kept. One with a task id loses nothing by being dropped.
_MAX_NAMED = 64
_MAX_NAMELESS = 1024
_MAX_LATE_IDS = 4096
_UNATTENDED_S = 3600
_ACKNOWLEDGEMENT_WAIT_S = 300
_CANCEL_PAUSES_S = (0, 0.5, 2, 8, 30)
_CLOSING_GRACE_S = 3


class ActiveCall:
    def __init__(self, call: Call, owner: Hashable, span: Span) -> None:
        self.call, self.owner = call, owner
        self.waiters = 0
        self.named_late = False  # whether a handle went out without the task's id
        self.findable = bool(call.task_id)  # whether one holds the id, so that a later process can follow the task
        self.task = asyncio.create_task(self._follow(span))
        self.task.add_done_callback(lambda _: call.acknowledged.set())  # nothing more will come to wait for
        self.task.add_done_callback(lambda _: span.end())
        self.expiry: asyncio.TimerHandle | None = None

    async def _follow(self, span: Span) -> ClientError | None:
        try:
            await self.call.finish()
        except ClientError as error:
            span.fail(error.fault.name if isinstance(error, Refused) and error.fault else type(error).__name__)
            return error
        finally:
            span.set_task(self.call.task_id, self.call.state)
        return None


class ActiveCalls:
    def __init__(self) -> None:
        self._active_calls: dict[str, ActiveCall] = {}
        self._endings: dict[asyncio.Task[None], Hashable] = {}  # with the owner
        self._late_ids: dict[str, str] = {}  # of calls that were named late and then dropped

    def get(self, key: str) -> ActiveCall | None:
        return self._active_calls.get(key)

    def late_id(self, key: str) -> str:
        """The task of a handle that went out too early to hold its id."""
        return self._late_ids.get(key, "")

    def count(self, owner: Hashable) -> int:
        """The owner's calls that hold a connection."""
        running = [active.owner for active in self._active_calls.values() if not active.task.done()]
        return [*running, *self._endings.values()].count(owner)

    def start(self, key: str, call: Call, owner: Hashable, span: Span) -> ActiveCall:
        idle = {each: _can_resume(active.call) for each, active in self._active_calls.items() if not active.waiters}
        for named, limit in ((True, _MAX_NAMED), (False, _MAX_NAMELESS)):
            for each in [each for each in idle if idle[each] is named][:-limit]:
                self._expire(each)
        active = self._active_calls[key] = ActiveCall(call, owner, span)
        active.expiry = asyncio.get_running_loop().call_later(_UNATTENDED_S, self._expire, key)
        return active

    def drop(self, key: str) -> None:
        """Stops following. The remote task goes on."""
        if active := self._take(key):
            if active.named_late and _can_resume(active.call):
                self._late_ids[key] = active.call.task_id
                if len(self._late_ids) > _MAX_LATE_IDS:
                    del self._late_ids[next(iter(self._late_ids))]
            active.task.cancel()
            self._end(asyncio.create_task(_ended(active)), None)

    def abort(self, key: str) -> None:
        """Cancels the remote task in the background, as soon as its id is known."""
        if active := self._take(key):
            self._end(asyncio.create_task(_abort(active)), active.owner)

    def abort_all(self, owner: Hashable) -> set[str]:
        keys = {key for key, active in self._active_calls.items() if active.owner == owner}
        for key in keys:
            self.abort(key)
        return keys

    def cancel(self, call: Call) -> None:
        """Cancels, in the background, a task that no call follows."""
        self._end(asyncio.create_task(_cancel(call)), None)

    async def close(self) -> None:
        """Tasks that a handle can find again are left running. Cancels under way get a moment to arrive."""
        for key, active in list(self._active_calls.items()):
            (self.drop if active.findable else self.abort)(key)
        if self._endings:
            await asyncio.wait(self._endings, timeout=_CLOSING_GRACE_S)
        for task in self._endings:
            task.cancel()
        await asyncio.gather(*self._endings, return_exceptions=True)

    def _expire(self, key: str) -> None:
        active = self._active_calls[key]
        if active.waiters:
            active.expiry = asyncio.get_running_loop().call_later(_UNATTENDED_S, self._expire, key)
        elif active.call.task_id:
            self.drop(key)
        else:
            self.abort(key)

    def _take(self, key: str) -> ActiveCall | None:
        active = self._active_calls.pop(key, None)
        if active and active.expiry:
            active.expiry.cancel()
        return active

    def _end(self, task: asyncio.Task[None], owner: Hashable) -> None:
        self._endings[task] = owner
        task.add_done_callback(self._endings.pop)


def _can_resume(call: Call) -> bool:
    """An answer that is still on its way has a task id too, but dropping it could lose it."""
    return bool(call.task_id) and call.acknowledged.is_set() and call.message is None


async def _ended(active: ActiveCall) -> None:
    await asyncio.gather(active.task, return_exceptions=True)


async def _abort(active: ActiveCall) -> None:
    try:
        if not active.call.task_id:
            await asyncio.wait_for(active.call.acknowledged.wait(), _ACKNOWLEDGEMENT_WAIT_S)
        if active.call.task_id and active.call.state not in TERMINAL:
            await _cancel(active.call)
    except TimeoutError:
        log.warning("A remote never named its task, so the task was not cancelled.", extra=log_fields())
    finally:
        active.task.cancel()
        await _ended(active)


async def _cancel(call: Call) -> None:
    for pause in _CANCEL_PAUSES_S:
        await asyncio.sleep(pause)
        try:
            await call.cancel()
            return
        except ClientError as error:
            if isinstance(error, Refused) and error.fault is Fault.TASK_NOT_FOUND:
                return
            if not error.passing:
                break
    fields = {"origin": str(call.client.binding.url.origin())}
    log.warning("A remote task could not be cancelled.", extra=fields | log_fields())
