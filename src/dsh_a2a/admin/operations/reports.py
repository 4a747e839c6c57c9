"""Reports over time: how tasks ended, and the audit log."""

from __future__ import annotations

from collections import Counter
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

from . import fields

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store import outcomes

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
    """The period is exactly the last `hours`, so its first and last buckets are each only partly in it."""
    from dsh_a2a.store import admin_queries, outcomes

    now, span = now_ms(), hours * 60 * _MINUTE_MS
    width = next((width for width in _WIDTHS if span <= width * _MAX_BUCKETS), _WIDTHS[-1])
    groups = await outcomes.report(admin.scans, admin_queries.Scope(agent, peer, now - span), width, now)
    buckets: dict[int, list[outcomes.Group]] = {at: [] for at in range((now - span) // width * width, now + 1, width)}
    for group in groups:
        buckets[min(group.at, now - now % width)].append(group)  # another replica's clock may be ahead
    timed = [TimedOutcomes(timestamp(at), **asdict(_outcomes(bucket))) for at, bucket in buckets.items()]
    return Overview(width, _outcomes(groups), timed)


def _outcomes(groups: list[outcomes.Group]) -> Outcomes:
    """A percentile is the mean duration of the band that it falls in."""
    from dsh_a2a.store.outcomes import ENDINGS

    counts = {state.name.lower(): sum(each.tasks[at] for each in groups) for at, state in enumerate(ENDINGS)}
    tasks: Counter[int] = Counter()
    ms: Counter[int] = Counter()
    for group in groups:
        tasks[group.band] += sum(group.tasks)
        ms[group.band] += group.ms
    bands = sorted(tasks)
    ranks = list(accumulate(tasks[band] for band in bands))

    def percentile(share: float) -> int | None:
        reached = (band for band, rank in zip(bands, ranks, strict=True) if rank >= share * ranks[-1])
        return next((round(ms[band] / tasks[band]) for band in reached), None)

    return Outcomes(tasks=tasks.total(), **counts, p50_ms=percentile(0.5), p95_ms=percentile(0.95))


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
