"""The report of model tokens and their cost. A cost is an exact decimal in text, or None if it is not known."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.time_and_ids import DAY_MS, days_of_month, now_ms, parse_timestamp, timestamp

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store.admin_queries import UsageRow


class Usage(Reply, kw_only=True):
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    cost: str | None


class ModelUsage(Usage):
    model: str | None  # None for usage that was stored without it


class DailyUsage(Usage):
    day: str
    agent: str
    peer: str
    budget: int
    models: list[ModelUsage]  # a model's calls with a price, and those without, are listed apart


class PeerBudget(Reply):
    peer: str
    tokens_per_day: int
    tokens_today: int
    cost_per_month: float
    cost_this_month: str  # of the calls that had a price


class UsageReport(Reply):
    usage: list[DailyUsage]
    budgets: list[PeerBudget]  # as they stand now, over all agents


@operation("GET", "/api/usage")
async def report(
    admin: AdminContext,
    days: Annotated[int, Meta(ge=1, le=3660)] = 30,
    month: str = "",
    agent: str = "",
    peer: str = "",
) -> UsageReport:
    from dsh_a2a.store import admin_queries

    # Another replica's clock may be ahead.
    period = _days_of(month) if month else range(now_ms() // DAY_MS - days + 1, admin_queries.LATEST)
    budgets = {name: each.budget.tokens_per_peer_per_day for name, each in admin.settings.agents.items()}
    found = await admin_queries.usage(admin.scans, agent, peer, period)
    return UsageReport(_by_day(found, budgets), await _budgets(admin, peer))


async def _budgets(admin: AdminContext, peer: str) -> list[PeerBudget]:
    from dsh_a2a import cost
    from dsh_a2a.store import usage
    from dsh_a2a.store.accounts import AccountId

    budgets = []
    for name, each in admin.settings.peers.items():
        if each.budget.is_set and peer in ("", name):
            spent = await usage.spending(admin.scans, AccountId("", name), now_ms())
            limits = each.budget
            budgets.append(
                PeerBudget(name, limits.tokens_per_day, spent.tokens, limits.cost_per_month, cost.text_of(spent.cost))
            )
    return budgets


def _by_day(found: list[UsageRow], budgets: dict[str, int]) -> list[DailyUsage]:
    daily = []
    for (day, (agent, peer)), group in groupby(found, lambda row: (row.day, row.account_id)):
        rows, date = list(group), timestamp(day * DAY_MS)[:10]
        models = [ModelUsage(model=row.model or None, **_sum([row])) for row in rows]
        budget = budgets.get(agent, 0)
        daily.append(DailyUsage(day=date, agent=agent, peer=peer, budget=budget, models=models, **_sum(rows)))
    return daily


def _days_of(month: str) -> range:
    try:
        return days_of_month(parse_timestamp(f"{month}-01T00:00:00Z") // DAY_MS)
    except ValueError:
        raise AdminError("invalid", Phrase("admin.month", "Write a month as 2027-01.")) from None


def _sum(rows: Sequence[UsageRow]) -> dict[str, Any]:
    from dsh_a2a import cost

    tokens, costs = cost.sum_of(row.tokens for row in rows), [row.cost for row in rows]
    return {f"{kind}_tokens": count for kind, count in tokens._asdict().items()} | {
        "cost": None if None in costs else cost.text_of(sum(filter(None, costs)))
    }
