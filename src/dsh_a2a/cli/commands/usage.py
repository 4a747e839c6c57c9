"""`dsh-a2a usage`."""

from typing import Annotated, Any

import typer

from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AgentFilter, PeerFilter, admin
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def command(
    days: Annotated[int, typer.Option(metavar="N", min=1, max=3660, help="How many days, today included.")] = 30,
    agent: AgentFilter = None,
    peer: PeerFilter = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Show model tokens by day (UTC), agent and peer, as the provider's replies counted them.

    Example: dsh-a2a usage --days 7 --peer alice
    """
    reply = admin(home, config)("reports.usage", days=days, agent=agent, peer=peer)
    if as_json:
        return output.print_json(reply)
    rows: list[tuple[Any, ...]] = []
    for row in reply["usage"]:
        total = row["inputTokens"] + row["outputTokens"]
        share = f"{total * 100 // row['budget']}% of {row['budget']:,}" if row["budget"] else None
        rows.append((row["day"], row["agent"], row["peer"], row["inputTokens"], row["outputTokens"], total, share))
    if len(rows) > 1:
        rows.append(("all", None, None, *(sum(row[column] for row in rows) for column in (3, 4, 5)), None))
    output.table(("day", "agent", "peer", "input", "output", "total", "budget"), rows, "No usage matches.")
