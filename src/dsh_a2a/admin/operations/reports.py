"""Figures over time: how tasks ended, what they cost, and the audit trail."""

from itertools import accumulate
from typing import Annotated, Any

from msgspec import Meta

from dsh_a2a.admin.context import AdminContext
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms, timestamp
from dsh_a2a.store import admin_queries

from . import fields

_MINUTE_MS = 60_000
_WIDTHS = [minutes * _MINUTE_MS for minutes in (1, 2, 5, 15, 30, 60, 180, 360, 720, 1440)]
_MAX_BUCKETS = 60


async def overview(
    admin: AdminContext, hours: Annotated[int, Meta(ge=1, le=2160)] = 24, agent: str = "", peer: str = ""
) -> dict[str, Any]:
    span = hours * 60 * _MINUTE_MS
    width = next((width for width in _WIDTHS if span <= width * _MAX_BUCKETS), _WIDTHS[-1])
    end = (now_ms() // width + 1) * width
    start = end - -(-span // width) * width
    buckets = await admin_queries.buckets(admin.scans, admin_queries.Scope(agent, peer, start, end - 1), width)
    return {
        "bucketMs": width,
        "total": _figures(buckets),
        "buckets": [{"at": timestamp(start + n * width), **_figures([bucket])} for n, bucket in enumerate(buckets)],
    }


def _figures(buckets: list[admin_queries.Bucket]) -> dict[str, int | None]:
    counts = {state.name.lower(): sum(each.counts.get(state, 0) for each in buckets) for state in sorted(TERMINAL)}
    weighted = sorted((duration, each.stride) for each in buckets for duration in each.durations)
    ranks = list(accumulate(weight for _, weight in weighted))

    def percentile(share: float) -> int | None:
        return next((ms for (ms, _), rank in zip(weighted, ranks, strict=True) if rank >= share * ranks[-1]), None)

    return {"tasks": sum(counts.values()), **counts, "p50Ms": percentile(0.5), "p95Ms": percentile(0.95)}


async def usage(
    admin: AdminContext, days: Annotated[int, Meta(ge=1, le=3660)] = 30, agent: str = "", peer: str = ""
) -> dict[str, Any]:
    rows = await admin_queries.usage(admin.scans, agent, peer, now_ms() // DAY_MS - days + 1)
    budgets = {name: each.budget.tokens_per_peer_per_day for name, each in admin.settings.agents.items()}
    return {
        "usage": [
            {
                "day": timestamp(day * DAY_MS)[:10],
                "agent": agent,
                "peer": peer,
                "inputTokens": input_tokens,
                "outputTokens": output_tokens,
                "budget": budgets.get(agent, 0),
            }
            for day, agent, peer, input_tokens, output_tokens in rows
        ]
    }


async def audit(
    admin: AdminContext,
    actor: str = "",
    action: str = "",
    since: str = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> dict[str, Any]:
    await admin.running.spool_reader.take()
    before = fields.position(cursor, tuple[fields.Number, fields.Number])
    rows = await admin_queries.audit(admin.scans, actor, action, fields.scope(since=since).since, before, limit + 1)
    return {
        "entries": [
            {"at": timestamp(entry.at), "actor": entry.actor, "action": entry.action, "detail": entry.detail}
            for _, entry in rows[:limit]
        ],
        "next": fields.next_cursor(rows, limit, lambda row: (row[1].at, row[0])),
    }
