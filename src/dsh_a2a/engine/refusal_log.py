"""Puts refusals into the audit log, each before its caller hears of it, so that no crash can hide one.

Repeats share an entry and are committed together, so that a flood of them can neither fill the disk nor keep it busy.
"""

import asyncio
from collections import Counter
from typing import Any

from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import audit
from dsh_a2a.store.writer import Store

from .periodic import Periodic

REPEAT_MS = 60_000  # for this long, the same refusal adds to the count of its entry
MAX_KINDS = 200
REST_SECONDS = 0.01  # between two commits
PATIENCE_SECONDS = 1  # a slow store holds a refusal up for no longer

_Kind = tuple[object, ...]


class DetailedRefusal(A2AError):
    """Its entry says more than its caller is told: some `facts`, and the `peer` where the request was not let in."""

    def __init__(self, fault: Fault, message: str, *, retry_after: int = 0, peer: str = "", **facts: Any) -> None:
        super().__init__(fault, message, retry_after=retry_after)
        self.peer = peer
        self.facts = facts


class RefusalLog:
    def __init__(self, store: Store) -> None:
        self.totals: Counter[str] = Counter()  # by reason, since the start
        self.periodic = Periodic(self.write, 1, REST_SECONDS)
        self._store = store
        self._recent: dict[_Kind, audit.Refusal] = {}
        self._unwritten: dict[audit.Refusal, None] = {}  # in order
        self._written: asyncio.Event | None = None  # of the next commit, if anyone waits for it

    async def refused(self, error: A2AError, agent: str, peer: str, source: str) -> None:
        """Takes any error, and keeps those that are refusals by policy. `agent` and `peer` must be configured names."""
        if not error.fault.is_ours or error.fault in (Fault.UNAVAILABLE, Fault.AGENT_NOT_FOUND):
            return
        self.totals[error.fault.name] += 1
        detail = {"reason": error.fault.name, "agent": agent, "source": source, "count": 1}
        if isinstance(error, DetailedRefusal):
            peer, detail = error.peer or peer, detail | error.facts
        self._count(peer, detail)
        if self._store.failure:
            return
        if not self._written:
            self._written = asyncio.Event()
            asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._written.set)
            self.periodic.poke()
        await self._written.wait()

    def _count(self, peer: str, detail: dict[str, Any]) -> None:
        if (peer, *detail.values()) not in self._recent and len(self._recent) >= MAX_KINDS:
            detail["source"] = ""
        if refusal := self._recent.get(kind := (peer, *detail.values())):
            refusal.repeats += 1
        else:
            refusal = self._recent[kind] = audit.Refusal(audit.Entry(now_ms(), peer, "refused", detail))
        self._unwritten[refusal] = None

    async def write(self) -> None:
        since = now_ms() - REPEAT_MS
        self._recent = {kind: each for kind, each in self._recent.items() if each.entry.at > since}
        due, written = {each: each.repeats for each in self._unwritten}, self._written
        self._written = None
        try:
            if due:
                await self._store.write_global(audit.save_refusals, list(due))
        finally:
            if written:
                written.set()
        self._unwritten = {each: None for each in self._unwritten if due.get(each) != each.repeats}
