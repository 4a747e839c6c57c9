"""Calls in progress. One goes on while no tool waits for it, and one that is given up cancels its remote task."""

import asyncio
import logging
from collections.abc import Hashable

from ..client import Call, ClientError
from ..lifecycle import TERMINAL

log = logging.getLogger(__name__)

# How many flights that no tool waits for are kept. One with a task id loses nothing by being dropped.
_MAX_NAMED = 64
_MAX_NAMELESS = 1024
_UNATTENDED_S = 3600
_ACKNOWLEDGEMENT_WAIT_S = 300
_CANCEL_PAUSES_S = (0, 0.5, 2, 8, 30)
_CLOSING_GRACE_S = 3


class Flight:
    def __init__(self, call: Call, owner: Hashable) -> None:
        self.call, self.owner = call, owner
        self.waiters = 0
        self.task = asyncio.create_task(self._fly())
        self.task.add_done_callback(lambda _: call.acknowledged.set())  # nothing more will come to wait for
        self.expiry: asyncio.TimerHandle | None = None

    async def _fly(self) -> ClientError | None:
        try:
            await self.call.finish()
        except ClientError as error:
            return error
        return None


class Flights:
    def __init__(self) -> None:
        self._flights: dict[str, Flight] = {}
        self._endings: dict[asyncio.Task[None], Hashable] = {}  # with the owner

    def get(self, key: str) -> Flight | None:
        return self._flights.get(key)

    def count(self, owner: Hashable) -> int:
        """The owner's calls that hold a connection."""
        flying = [flight.owner for flight in self._flights.values() if not flight.task.done()]
        return [*flying, *self._endings.values()].count(owner)

    def start(self, key: str, call: Call, owner: Hashable) -> Flight:
        idle = {each: _can_resume(flight.call) for each, flight in self._flights.items() if not flight.waiters}
        for named, limit in ((True, _MAX_NAMED), (False, _MAX_NAMELESS)):
            for each in [each for each in idle if idle[each] is named][:-limit]:
                self._expire(each)
        flight = self._flights[key] = Flight(call, owner)
        flight.expiry = asyncio.get_running_loop().call_later(_UNATTENDED_S, self._expire, key)
        return flight

    def drop(self, key: str) -> None:
        """Stops following. The remote task goes on."""
        if flight := self._take(key):
            flight.task.cancel()
            self._end(asyncio.create_task(_ended(flight)), None)

    def abort(self, key: str) -> None:
        """Cancels the remote task in the background, as soon as its id is known."""
        if flight := self._take(key):
            self._end(asyncio.create_task(_abort(flight)), flight.owner)

    def abort_all(self, owner: Hashable) -> set[str]:
        keys = {key for key, flight in self._flights.items() if flight.owner == owner}
        for key in keys:
            self.abort(key)
        return keys

    def cancel(self, call: Call) -> None:
        """Cancels, in the background, a task that no flight follows."""
        self._end(asyncio.create_task(_cancel(call)), None)

    async def close(self) -> None:
        """Tasks that have a handle are left running. Cancels under way get a moment to arrive."""
        for key in list(self._flights):
            self._expire(key, even_attended=True)
        if self._endings:
            await asyncio.wait(self._endings, timeout=_CLOSING_GRACE_S)
        for task in self._endings:
            task.cancel()
        await asyncio.gather(*self._endings, return_exceptions=True)

    def _expire(self, key: str, even_attended: bool = False) -> None:
        flight = self._flights[key]
        if flight.waiters and not even_attended:
            flight.expiry = asyncio.get_running_loop().call_later(_UNATTENDED_S, self._expire, key)
        elif flight.call.task_id:
            self.drop(key)
        else:
            self.abort(key)

    def _take(self, key: str) -> Flight | None:
        flight = self._flights.pop(key, None)
        if flight and flight.expiry:
            flight.expiry.cancel()
        return flight

    def _end(self, task: asyncio.Task[None], owner: Hashable) -> None:
        self._endings[task] = owner
        task.add_done_callback(self._endings.pop)


def _can_resume(call: Call) -> bool:
    """An answer that is still on its way has a task id too, but dropping it could lose it."""
    return bool(call.task_id) and call.acknowledged.is_set() and call.message is None


async def _ended(flight: Flight) -> None:
    await asyncio.gather(flight.task, return_exceptions=True)


async def _abort(flight: Flight) -> None:
    try:
        if not flight.call.task_id:
            await asyncio.wait_for(flight.call.acknowledged.wait(), _ACKNOWLEDGEMENT_WAIT_S)
        if flight.call.task_id and flight.call.state not in TERMINAL:
            await _cancel(flight.call)
    except TimeoutError:
        log.warning("A remote never named its task, so the task was not cancelled.")
    finally:
        flight.task.cancel()
        await _ended(flight)


async def _cancel(call: Call) -> None:
    for pause in _CANCEL_PAUSES_S:
        await asyncio.sleep(pause)
        try:
            await call.cancel()
            return
        except ClientError as error:
            if not error.passing:
                break
    log.warning("A remote task could not be cancelled.", extra={"origin": str(call.client.binding.url.origin())})
