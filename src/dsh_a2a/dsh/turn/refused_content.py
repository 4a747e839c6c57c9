"""Finds what in a conversation makes the provider refuse it, and has that withheld from the model.

An error's words are no evidence, so the provider is sent parts of the conversation, as probes. Nothing is withheld
unless it refuses the whole and accepts the rest, and a probe that fails in any other way ends the search.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge

from . import outcome

MAX_PROBES = 100  # after so many, a search gives up on the messages that it has not yet cleared
MAX_RECOVERIES = 3  # in one run
CONFIRMATIONS = 6  # so many times running, the whole must be refused again before anything is withheld
SUMMARY_WAITS = (0.5, 1, 4, 10)  # in seconds, before each further try of a summary in one run

_QUESTION = "[This is only a test of the connection. Reply with the one word OK.]"
_OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
_PASSING = frozenset({"RATE_LIMIT", "SERVER", "TRANSPORT", "STREAM_CLOSED", "EMPTY_RESPONSE"})
# These say nothing about what a request holds.
_UNRELATED = frozenset(
    {
        *("AUTH", "QUOTA", "ACCOUNT_QUOTA", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL", "RATE_LIMIT"),
        *("SERVER", "TRANSPORT", "TIMEOUT", "STREAM_CLOSED", "ABORTED", "EMPTY_RESPONSE"),
        *("NOT_FOUND", "WINDOW_TOO_SMALL"),
    }
)

_WHY = "the model provider refuses it, or it is too large"
_REMOVED = {
    "user": f"[A message was removed here, because {_WHY}.]",
    "assistant": f"[A step of yours was removed here, because {_WHY}. Any tools that it called have run.]",
    "tool": f"[The tool has run, but its result was removed, because {_WHY}. Do not ask for the same output again.]",
}
_OLD = "[An earlier part of the conversation was removed here, to make room.]"

Action = Literal["retry", "fail", "pass"]  # the last leaves the failure to DSH
Items = list[messages.Item]


class RefusalCause(Struct):
    refused: Items = []  # each is refused, or is too large, by itself
    old: Items = []  # these only make room


class Inconclusive(Exception):
    """A probe failed for a reason other than what it held."""


def may_be_refusal(failure: messages.Failure) -> bool:
    return outcome.code_of(failure) not in _UNRELATED or outcome.is_refusal(failure)


class Search:
    def __init__(self, items: Items, probe: Callable[[Items], Awaitable[bool]]) -> None:
        """`probe` tells whether the provider accepts the conversation without the given items."""
        self._items, self._probe = items, probe
        self._probes = 0

    async def find(self) -> RefusalCause | None:
        if not await self._accepts([]) or await self._accepts(self._items):
            return None
        finding = await self._narrow()
        # A provider that refuses at random, or has begun or ceased to refuse everything, must not cost any history.
        for _ in range(CONFIRMATIONS):
            if await self._accepts(self._items):
                return None
        return finding if await self._accepts(self._without(finding.refused + finding.old)) else None

    async def refuses_alone(self, item: messages.Item) -> bool:
        return not await self._accepts([each for each in self._items if each.key in (item.key, item.step)])

    async def _narrow(self) -> RefusalCause:
        refused: Items = []
        rest, cleared = self._items, 0
        while self._probes < MAX_PROBES:
            cleared = await self._longest_accepted(rest, cleared)
            if not await self.refuses_alone(rest[cleared]):
                crowding = await self._make_room(rest)
                return RefusalCause(refused + crowding.refused, crowding.old)
            refused.append(rest[cleared])
            rest = self._without(refused)
            if cleared >= len(rest) or await self._accepts(rest):
                return RefusalCause(refused)
        unknown = rest[cleared:]
        request = [item for item in unknown if item.request]
        if await self._accepts(rest[:cleared] + request):
            unknown = [item for item in unknown if not item.request]
        return RefusalCause(refused + unknown)

    async def _longest_accepted(self, items: Items, low: int) -> int:
        """The length of the longest accepted beginning, given that `low` items are accepted and all are not."""
        high = len(items)
        # What the model has replied to was accepted then, so the cause most likely comes after it.
        middle = max((at + 1 for at, item in enumerate(items) if item.role == "assistant"), default=0)
        while high - low > 1:
            if not low < middle < high:
                middle = (low + high) // 2
            low, high = (middle, high) if await self._accepts(items[:middle]) else (low, middle)
        return low

    async def _make_room(self, items: Items) -> RefusalCause:
        """Outsized items go. If that is not enough, the oldest go too, until a quarter of the room is free."""
        by_size = sorted(items, key=lambda item: item.size)
        fitting, too_many = 0, len(items)
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            accepted = await self._accepts(self._without(by_size[middle:], items))
            fitting, too_many = (middle, too_many) if accepted else (fitting, middle)
        room = sum(item.size for item in self._without(by_size[fitting:], items))
        outsized = [item for item in by_size[fitting:] if item.size > room / 2]
        if len(outsized) == len(items) - fitting:
            return RefusalCause(outsized)
        rest = self._without(outsized, items)
        excess, old = sum(item.size for item in rest) - room * 3 / 4, []
        for item in rest:
            if excess > 0 and not item.request:
                old.append(item)
                excess -= item.size
        return (
            RefusalCause(outsized, old)
            if await self._accepts(self._without(old, rest))
            else RefusalCause(by_size[fitting:])
        )

    def _without(self, gone: Iterable[messages.Item], items: Items | None = None) -> Items:
        """A tool's result goes with the step that called it."""
        keys = {item.key for item in gone}
        return [item for item in items or self._items if item.key not in keys and item.step not in keys]

    async def _accepts(self, kept: Items) -> bool:
        self._probes += 1
        keys = {item.key for item in kept}
        return await self._probe([item for item in self._items if item.key not in keys])


class Recovery:
    """Answers the failed model calls of one run."""

    def __init__(
        self,
        bridge: Bridge,
        session: str,
        tell: Callable[[str], None],
        deserves_retry: Callable[[messages.Failure], bool],
    ) -> None:
        """`tell` passes a notice on to the caller."""
        self._bridge, self._session, self._tell = bridge, session, tell
        self._deserves_retry = deserves_retry
        self._recoveries = 0
        self._summary_waits = list(SUMMARY_WAITS)

    async def answer(self, failed: messages.CallFailed) -> Action:
        if not failed.final and self._deserves_retry(failed.failure):
            return "retry"
        if failed.summary and await self._may_summarise_again(failed.summary):
            return "retry"
        # DSH has a remedy of its own for a long conversation, a summary, which loses less. So it goes first.
        is_due = failed.final or failed.failure.code == _OVERFLOW
        if is_due and may_be_refusal(failed.failure) and self._recoveries <= MAX_RECOVERIES:
            with suppress(Inconclusive):
                items = msgspec.convert(await self._bridge.call("items", session=self._session), Items)
                search = Search(items, self._probe)
                is_due = bool(items) and (failed.final or await search.refuses_alone(max(items, key=lambda i: i.size)))
                if is_due and (finding := await search.find()):
                    return await self._withhold(items, finding)
        return "pass"

    async def _may_summarise_again(self, failure: messages.Failure) -> bool:
        """DSH tries a summary only once, but a passing failure must not cost the conversation its oldest part."""
        if self._deserves_retry(failure):
            return True
        if outcome.code_of(failure) not in _PASSING or not self._summary_waits:
            return False
        await asyncio.sleep(self._summary_waits.pop(0))
        return True

    async def _probe(self, withheld: Items) -> bool:
        notes = _notes(RefusalCause(old=withheld))
        reply = await self._bridge.call("probe", session=self._session, notes=notes, question=_QUESTION)
        failure = msgspec.convert(reply, messages.Failure | None)
        if failure is None or failure.code == "EMPTY_RESPONSE":
            return True
        if may_be_refusal(failure):
            return False
        raise Inconclusive

    async def _withhold(self, items: Items, finding: RefusalCause) -> Action:
        self._recoveries += 1
        await self._bridge.call("withhold", session=self._session, notes=_notes(finding))
        start = next((at for at, item in enumerate(items) if item.request), len(items))
        own = {item.key for item in items[start:]}
        action: Action = "retry" if self._recoveries <= MAX_RECOVERIES else "fail"
        if finding.old:
            self._tell(outcome.OLDEST_WITHHELD)
        for item in finding.refused:
            # Without its own step the model would call that step's tools a second time.
            if item.request or (item.key in own and item.role == "assistant"):
                action = "fail"
                self._tell(outcome.REQUEST_WITHHELD if item.request else outcome.STEP_WITHHELD)
            else:
                is_result = item.key in own and item.role == "tool"
                self._tell(outcome.RESULT_WITHHELD if is_result else outcome.EARLIER_WITHHELD)
        return action


def _notes(finding: RefusalCause) -> dict[str, str]:
    return {item.key: _OLD for item in finding.old} | {item.key: _REMOVED[item.role] for item in finding.refused}
