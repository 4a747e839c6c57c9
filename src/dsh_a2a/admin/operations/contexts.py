"""Operations on any peer's contexts. A peer chooses a contextId, so a context also goes by the ids of its tasks."""

from typing import Any

from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.interfaces import SESSION_KEY
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.store import admin_queries
from dsh_a2a.store.records import Record

from . import fields
from .tasks import row_view

_LATEST = 20


async def page(
    admin: AdminContext,
    agent: str = "",
    peer: str = "",
    since: str = "",
    until: str = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> dict[str, Any]:
    before = fields.position(cursor, tuple[fields.Number, fields.Number, str])
    rows = await admin_queries.contexts(admin.scans, fields.scope(agent, peer, since, until), limit + 1, before)
    return {
        "contexts": _views(admin, rows[:limit]),
        "next": fields.next_cursor(rows, limit, lambda row: (row.updated, row.account, row.id)),
    }


async def get(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> dict[str, Any]:
    row = await _find(admin, id, agent, peer)
    latest = await admin_queries.tasks(
        admin.scans, admin_queries.TaskFilter(admin_queries.Scope(*row.account_id), context_id=row.id), None, _LATEST
    )
    return _views(admin, [row])[0] | {"latest": [row_view(task) for task in latest]}


async def cancel(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> dict[str, Any]:
    row = await _find(admin, id, agent, peer)
    await _record(admin, "context.cancel", row)
    return _outcome(row, await admin.engine.control.cancel_all(row.account_id, row.id))


async def close(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> dict[str, Any]:
    row = await _find(admin, id, agent, peer)
    await _record(admin, "context.close", row)
    return _outcome(row, await admin.engine.control.close_context(row.account_id, row.id))


async def _find(admin: AdminContext, name: str, agent: str, peer: str) -> admin_queries.ContextRow:
    """With an agent and a peer, a contextId comes first. Without, a peer cannot make its context shadow a task."""
    rows = (
        await admin_queries.contexts(admin.scans, admin_queries.Scope(agent, peer), 5, context_id=name) if name else []
    )
    task = None if rows and agent and peer else await admin_queries.task(admin.scans, name)
    if task and agent in ("", task.account_id.agent) and peer in ("", task.account_id.peer):
        rows = await admin_queries.contexts(
            admin.scans, admin_queries.Scope(*task.account_id), 1, context_id=task.context_id
        )
    if not rows:
        raise Refusal("not-found", "There is no such context. See `dsh-a2a context list`.")
    if len(rows) > 1:
        choices = "; ".join(f"--agent {row.account_id.agent} --peer {row.account_id.peer}" for row in rows)
        raise Refusal("conflict", f"Several contexts have that id. Choose one: {choices}.")
    return rows[0]


async def _record(admin: AdminContext, action: str, row: admin_queries.ContextRow) -> None:
    context_id = admin.config.current().redactor(True).clean(row.id)
    await admin.record(action, context=context_id, agent=row.account_id.agent, peer=row.account_id.peer)


def _outcome(row: admin_queries.ContextRow, records: list[Record]) -> dict[str, Any]:
    if unstopped := [record.id for record in records if record.state not in TERMINAL]:
        raise Refusal("conflict", f"These tasks have been told to stop, and have not yet: {', '.join(unstopped)}.")
    tasks = [{"id": record.id, "state": record.state} for record in records]
    return {"agent": row.account_id.agent, "peer": row.account_id.peer, "tasks": tasks}


def _views(admin: AdminContext, rows: list[admin_queries.ContextRow]) -> list[dict[str, Any]]:
    resident = {
        (runtime["agent"], runtime["peer"], session["contextId"])
        for runtime in admin.running.runtimes.status()["runtimes"]
        for session in runtime["sessions"]
    }
    return [
        {
            "id": row.id,
            "agent": row.account_id.agent,
            "peer": row.account_id.peer,
            "turns": row.turns,
            "tasks": row.tasks,
            "openTasks": row.open_tasks,
            "lastTask": row.last_task,
            "updated": timestamp(row.updated),
            "session": row.memory.get(SESSION_KEY),
            "resident": (*row.account_id, row.id) in resident,
        }
        for row in rows
    ]
