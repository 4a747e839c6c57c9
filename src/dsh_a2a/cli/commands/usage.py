"""`dsh-a2a usage`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from dsh_a2a.admin.operations import usage
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, AgentFilter, PeerFilter, admin_command
from dsh_a2a.cli.options import JsonOption

_HEADINGS = ("day", "agent", "peer", "model", "input", "cached", "output", "total", "cost", "budget")
_CSV_FIGURES = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "cost")


@admin_command
def command(
    call: AdminCall,
    days: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=3660, help="How many days, today included. The default is 30.")
    ] = None,
    month: Annotated[str, typer.Option(metavar="YYYY-MM", help="One calendar month, in place of --days.")] = "",
    agent: AgentFilter = "",
    peer: PeerFilter = "",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show model tokens and their cost by day (UTC), agent, peer and model, as the provider's replies counted them.

    Example: dsh-a2a usage --month 2027-01 --csv
    """
    if days and month:
        raise typer.BadParameter("Choose either --days or --month.")
    if as_csv and as_json:
        raise typer.BadParameter("Choose either --csv or --json.")
    reply = call(usage.report, days=days or 30, month=month, agent=agent, peer=peer)
    if as_json:
        output.print_json(reply)
    elif as_csv:
        output.print_csv(("day", "agent", "peer", "model", *_CSV_FIGURES), _csv_rows(reply.usage))
    else:
        output.table(_HEADINGS, _table_rows(reply.usage), "No usage matches.")
        if reply.budgets:
            output.say()
            output.table(("peer", "tokens today", "cost this month"), map(_budget_row, reply.budgets))


def _csv_rows(days: list[usage.DailyUsage]) -> Iterator[tuple[Any, ...]]:
    for day in days:
        for each in day.models:
            yield day.day, day.agent, day.peer, each.model, *(getattr(each, name) for name in _CSV_FIGURES)


def _table_rows(days: list[usage.DailyUsage]) -> Iterator[tuple[Any, ...]]:
    for day in days:
        spent = day.input_tokens + day.output_tokens
        share = f"{spent * 100 // day.budget}% of {day.budget:,}" if day.budget else None
        for each in day.models:
            yield day.day, day.agent, day.peer, each.model, *_figures([each]), share
    if len(models := [each for day in days for each in day.models]) > 1:
        yield "all", None, None, None, *_figures(models), None


def _figures(models: list[usage.ModelUsage]) -> tuple[int, int, int, int, str]:
    from dsh_a2a import cost

    read, written = sum(each.input_tokens for each in models), sum(each.output_tokens for each in models)
    known = [cost.amount_of(each.cost) for each in models if each.cost]
    money = [cost.text_of(sum(known))] * bool(known) + ["unknown"] * (len(known) < len(models))
    return read, sum(each.cached_input_tokens for each in models), written, read + written, " + ".join(money)


def _budget_row(budget: usage.PeerBudget) -> tuple[str, str | None, str | None]:
    tokens = f"{budget.tokens_today:,} of {budget.tokens_per_day:,}" if budget.tokens_per_day else None
    money = f"{budget.cost_this_month} of {budget.cost_per_month:.15g}" if budget.cost_per_month else None
    return budget.peer, tokens, money
