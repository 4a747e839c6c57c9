"""`dsh-a2a audit`."""

import json
from typing import Annotated, Any, get_args

import typer

from dsh_a2a.admin.operations import reports
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, CursorOption, LimitOption, SinceOption, admin_command
from dsh_a2a.cli.options import JsonOption

_KINDS = ", ".join(filter(None, get_args(reports.AuditKind)))


@admin_command
def command(
    call: AdminCall,
    action: Annotated[str, typer.Option(help="Only this action or group: refused, peer, peer.add, …")] = "",
    peer: Annotated[str, typer.Option(metavar="NAME", help="Only what concerns this peer.")] = "",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Only what concerns this agent.")] = "",
    kind: Annotated[reports.AuditKind, typer.Option(metavar="KIND", help=f"Only one of: {_KINDS}.")] = "",
    since: SinceOption = None,
    limit: LimitOption = 50,
    cursor: CursorOption = "",
    as_json: JsonOption = False,
) -> None:
    """Show refusals and admin actions, newest first.

    Example: dsh-a2a audit --action refused --since 1d
    """
    start = admin_calls.time_of(since)
    reply = call(reports.audit, kind, peer, agent, action=action, since=start, limit=limit, cursor=cursor)
    if as_json:
        return output.print_json(reply)
    rows = [(output.moment(e.at), e.actor, e.action, _detail(e.detail)) for e in reply.entries]
    output.table(("time", "actor", "action", "detail"), rows, "No entry matches.")
    output.more(reply.next)


def _detail(detail: dict[str, Any]) -> str:
    said_better = ("changes", "settings") if "changes" in detail else ()
    pairs = [f"{key}={_value(value)}" for key, value in detail.items() if value and key not in said_better]
    return " ".join([*pairs, *map(_change, detail.get("changes", ()))])


def _change(change: dict[str, Any]) -> str:
    sides = [_value(change[side]) if side in change else "" for side in ("from", "to")]
    return f"{'.'.join(change['path'])}={'(changed)' if change.get('hidden') else '→'.join(sides)}"


def _value(value: Any) -> str:
    return value if isinstance(value, str) and value and " " not in value else json.dumps(value, ensure_ascii=False)
