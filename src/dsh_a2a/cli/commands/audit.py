"""`dsh-a2a audit`."""

import json
from typing import Annotated, Any

import typer

from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import CursorOption, LimitOption, SinceOption, admin
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def command(
    action: Annotated[str | None, typer.Option(help="Only this action or group: refused, peer, peer.add, …")] = None,
    peer: Annotated[str | None, typer.Option(metavar="NAME", help="Only this peer's refusals.")] = None,
    since: SinceOption = None,
    limit: LimitOption = 50,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Show refusals and admin actions, newest first.

    Example: dsh-a2a audit --action refused --since 1d
    """
    wanted = {"action": action, "actor": peer, "since": admin_calls.time_of(since)}
    reply = admin(home, config)("reports.audit", limit=limit, cursor=cursor, **wanted)
    if as_json:
        return output.print_json(reply)
    rows = [(output.moment(e["at"]), e["actor"], e["action"], _detail(e["detail"])) for e in reply["entries"]]
    output.table(("time", "actor", "action", "detail"), rows, "No entry matches.")
    output.more(reply)


def _detail(detail: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) and ' ' not in value else json.dumps(value, ensure_ascii=False)}"
        for key, value in detail.items()
        if value
    )
