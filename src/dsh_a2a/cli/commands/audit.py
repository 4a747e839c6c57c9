"""`dsh-a2a audit`."""

import json
from typing import Annotated, Any

import typer

from dsh_a2a.admin.operations import reports
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, CursorOption, LimitOption, SinceOption, admin_command
from dsh_a2a.cli.options import JsonOption


@admin_command
def command(
    call: AdminCall,
    action: Annotated[str, typer.Option(help="Only this action or group: refused, peer, peer.add, …")] = "",
    peer: Annotated[str, typer.Option(metavar="NAME", help="Only this peer's refusals.")] = "",
    since: SinceOption = None,
    limit: LimitOption = 50,
    cursor: CursorOption = "",
    as_json: JsonOption = False,
) -> None:
    """Show refusals and admin actions, newest first.

    Example: dsh-a2a audit --action refused --since 1d
    """
    reply = call(reports.audit, actor=peer, action=action, since=admin_calls.time_of(since), limit=limit, cursor=cursor)
    if as_json:
        return output.print_json(reply)
    rows = [(output.moment(e.at), e.actor, e.action, _detail(e.detail)) for e in reply.entries]
    output.table(("time", "actor", "action", "detail"), rows, "No entry matches.")
    output.more(reply.next)


def _detail(detail: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) and ' ' not in value else json.dumps(value, ensure_ascii=False)}"
        for key, value in detail.items()
        if value
    )
