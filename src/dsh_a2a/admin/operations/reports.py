"""Reports over time: how tasks ended, what they cost, and the audit log."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms, timestamp

from . import fields

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store import admin_queries

_MINUTE_MS = 60_000
_WIDTHS = [minutes * _MINUTE_MS for minutes in (1, 2, 5, 15, 30, 60, 180, 360, 720, 1440)]
_MAX_BUCKETS = 60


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


class DailyUsage(Reply):
    day: str
    agent: str
    peer: str
    input_tokens: int
    output_tokens: int
    budget: int


class UsageReport(Reply):
    usage: list[DailyUsage]


class AuditEntry(Reply):
    at: str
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
    from dsh_a2a.store import admin_queries

    span = hours * 60 * _MINUTE_MS
    width = next((width for width in _WIDTHS if span <= width * _MAX_BUCKETS), _WIDTHS[-1])
    end = (now_ms() // width + 1) * width
    start = end - -(-span // width) * width
    buckets = await admin_queries.buckets(admin.scans, admin_queries.Scope(agent, peer, start, end - 1), width)
    timed = [TimedOutcomes(timestamp(start + n * width), **asdict(_outcomes([each]))) for n, each in enumerate(buckets)]
    return Overview(width, _outcomes(buckets), timed)


def _outcomes(buckets: list[admin_queries.Bucket]) -> Outcomes:
    counts = {state.name.lower(): sum(each.counts.get(state, 0) for each in buckets) for state in TERMINAL}
    weighted = sorted((duration, each.stride) for each in buckets for duration in each.durations)
    ranks = list(accumulate(weight for _, weight in weighted))

    def percentile(share: float) -> int | None:
        return next((ms for (ms, _), rank in zip(weighted, ranks, strict=True) if rank >= share * ranks[-1]), None)

    return Outcomes(tasks=sum(counts.values()), **counts, p50_ms=percentile(0.5), p95_ms=percentile(0.95))


@operation("GET", "/api/usage")
async def usage(
    admin: AdminContext, days: Annotated[int, Meta(ge=1, le=3660)] = 30, agent: str = "", peer: str = ""
) -> UsageReport:
    from dsh_a2a.store import admin_queries

    rows = await admin_queries.usage(admin.scans, agent, peer, now_ms() // DAY_MS - days + 1)
    budgets = {name: each.budget.tokens_per_peer_per_day for name, each in admin.settings.agents.items()}
    return UsageReport(
        [
            DailyUsage(timestamp(day * DAY_MS)[:10], agent, peer, input_tokens, output_tokens, budgets.get(agent, 0))
            for day, agent, peer, input_tokens, output_tokens in rows
        ]
    )


@operation("GET", "/api/audit")
async def audit(
    admin: AdminContext,
    actor: str = "",
    action: str = "",
    since: str = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> AuditPage:
    from dsh_a2a.store import admin_queries

    await admin.running.spool_reader.take()
    before = fields.position(cursor, tuple[fields.Number, fields.Number])
    rows = await admin_queries.audit(admin.scans, actor, action, fields.scope(since=since).since, before, limit + 1)
    return AuditPage(
        [AuditEntry(timestamp(entry.at), entry.actor, entry.action, entry.detail) for _, entry in rows[:limit]],
        fields.next_cursor(rows, limit, lambda row: (row[1].at, row[0])),
    )
