"""`dsh-a2a usage`."""

from typing import Annotated, Any

import typer

from dsh_a2a.admin.operations import reports
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, AgentFilter, PeerFilter, admin_command
from dsh_a2a.cli.options import JsonOption


@admin_command
def command(
    call: AdminCall,
    days: Annotated[int, typer.Option(metavar="N", min=1, max=3660, help="How many days, today included.")] = 30,
    agent: AgentFilter = "",
    peer: PeerFilter = "",
    as_json: JsonOption = False,
) -> None:
    """Show model tokens by day (UTC), agent and peer, as the provider's replies counted them.

    Example: dsh-a2a usage --days 7 --peer alice
    """
    reply = call(reports.usage, days=days, agent=agent, peer=peer)
    if as_json:
        return output.print_json(reply)
    rows: list[tuple[Any, ...]] = []
    for row in reply.usage:
        total = row.input_tokens + row.output_tokens
        share = f"{total * 100 // row.budget}% of {row.budget:,}" if row.budget else None
        rows.append((row.day, row.agent, row.peer, row.input_tokens, row.output_tokens, total, share))
    if len(rows) > 1:
        rows.append(("all", None, None, *(sum(row[column] for row in rows) for column in (3, 4, 5)), None))
    output.table(("day", "agent", "peer", "input", "output", "total", "budget"), rows, "No usage matches.")
