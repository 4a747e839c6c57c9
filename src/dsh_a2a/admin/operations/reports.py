"""Reports over time: how tasks ended, and the audit log."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

from . import fields

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store import outcomes

_MINUTE_MS = 60_000
_WIDTHS = [minutes * _MINUTE_MS for minutes in (1, 2, 5, 15, 30, 60, 180, 360, 720, 1440)]
_MAX_BUCKETS = 60

AuditKind = Literal["", "refusal", "budget", "approval", "task", "change", "sign-in"]


class Outcomes(Reply, kw_only=True):
    tasks: int
    canceled: int
    completed: int
    failed: int
    rejected: int
    p50_ms: int | None
    p95_ms: int | None


class TimedOutcomes(Outcomes):
    at: str


class Overview(Reply):
    bucket_ms: int
    total: Outcomes
    buckets: list[TimedOutcomes]


class Name(Reply):
    name: str
    removed: bool


class Names(Reply):
    agents: list[Name]
    peers: list[Name]


class AuditEntry(Reply):
    id: int
    at: str
    kind: str
    actor: str
    action: str
    detail: dict[str, Any]


class AuditPage(Reply):
    entries: list[AuditEntry]
    next: str | None


@operation("GET", "/api/overview")
async def overview(
    admin: AdminContext, hours: Annotated[int, Meta(ge=1, le=2160)] = 24, agent: str = "", peer: str = ""
) -> Overview:
    """The period is exactly the last `hours`, so its first and last buckets are each only partly in it."""
    from dsh_a2a.store import admin_queries, outcomes

    now, span = now_ms(), hours * 60 * _MINUTE_MS
    width = next((width for width in _WIDTHS if span <= width * _MAX_BUCKETS), _WIDTHS[-1])
    buckets = dict.fromkeys(range((now - span) // width * width, now + 1, width), 0)
    found = await outcomes.report(admin.scans, admin_queries.Scope(agent, peer, now - span), width, now)
    for at, counts in found.items():
        buckets[min(at, now - now % width)] += counts  # another replica's clock may be ahead
    timed = [TimedOutcomes(timestamp(at), **_figures(outcomes.Summary(counts))) for at, counts in buckets.items()]
    return Overview(width, Outcomes(**_figures(outcomes.Summary(found.total()))), timed)


def _figures(summary: outcomes.Summary) -> dict[str, Any]:
    by_state = {state.name.lower(): summary.ended_as(state) for state in TERMINAL}
    return {"tasks": summary.tasks, **by_state, "p50_ms": summary.percentile(0.5), "p95_ms": summary.percentile(0.95)}


@operation("GET", "/api/names")
async def names(admin: AdminContext) -> Names:
    """What lists can be filtered by: the agents and peers of the config, and then those that only the store knows."""
    from dsh_a2a.config.settings import ANONYMOUS
    from dsh_a2a.config.trust import OPERATOR
    from dsh_a2a.store import audit

    accounts = await admin.accounts()

    async def listed(by: Literal["agent", "peer"], present: list[str]) -> list[Name]:
        stored = {getattr(each.account_id, by) for each in accounts or ()}
        stored |= set() if accounts is None else await audit.names(admin.scans, by)
        # A name between hyphens is built in.
        others = [Name(name, not name.startswith("-")) for name in sorted(stored.difference(present))]
        return [Name(name, False) for name in present] + others

    settings = admin.settings
    return Names(
        await listed("agent", [*settings.agents]), await listed("peer", [*settings.peers, OPERATOR, ANONYMOUS])
    )


@operation("GET", "/api/audit")
async def audit(
    admin: AdminContext,
    kind: AuditKind = "",
    peer: str = "",
    agent: str = "",
    actor: str = "",
    action: str = "",
    since: str = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> AuditPage:
    from dsh_a2a.store import audit

    await admin.running.spool_reader.take()
    if kind or peer or agent:
        await audit.tag_earlier_entries(admin.engine.store)
    start = fields.scope(since=since).since
    wanted = audit.Filter(kind=kind, peer=peer, agent=agent, actor=actor, action=action, since=start)
    rows = await audit.page(
        admin.scans, wanted, fields.position(cursor, tuple[fields.Number, fields.Number]), limit + 1
    )
    return AuditPage(
        [AuditEntry(n, timestamp(e.at), e.kind, e.actor, e.action, e.detail) for n, e in rows[:limit]],
        fields.next_cursor(rows, limit, lambda row: (row[1].at, row[0])),
    )
