"""Puts refusals into the audit log. Repeats are counted, so that a flood of them cannot fill the disk."""

from collections import Counter

from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import audit
from dsh_a2a.store.writer import Store

REPEAT_MS = 60_000  # the first of a kind is written at once, and its repeats together after this long
MAX_KINDS = 200

_Kind = tuple[str, str, str, str]  # reason, agent, peer, source address


class RefusalLog:
    def __init__(self, store: Store) -> None:
        self.totals: Counter[str] = Counter()  # by reason, since the start
        self._store = store
        self._unwritten: Counter[_Kind] = Counter()
        self._written: dict[_Kind, int] = {}

    def refused(self, error: A2AError, agent: str, peer: str, source: str) -> None:
        """Takes any error, and keeps those that are refusals by policy. `agent` and `peer` must be configured names."""
        if not error.fault.is_ours or error.fault in (Fault.UNAVAILABLE, Fault.AGENT_NOT_FOUND):
            return
        self.totals[error.fault.name] += 1
        kind = (error.fault.name, agent, peer, source)
        if kind not in self._unwritten and len(self._unwritten) + len(self._written) >= MAX_KINDS:
            kind = (error.fault.name, agent, peer, "")
        self._unwritten[kind] += 1

    async def write(self, everything: bool = False) -> None:
        now = now_ms()
        self._written = {kind: at for kind, at in self._written.items() if at + REPEAT_MS > now and not everything}
        due = Counter({kind: count for kind, count in self._unwritten.items() if kind not in self._written})
        if not due:
            return
        entries = [
            audit.Entry(now, peer, "refused", {"reason": reason, "agent": agent, "source": source, "count": count})
            for (reason, agent, peer, source), count in due.items()
        ]
        await self._store.write_global(audit.add_refusals, entries)
        self._unwritten -= due
        self._written |= dict.fromkeys(due, now)
