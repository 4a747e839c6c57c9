"""Operations on any peer's contexts. A peer chooses a contextId, so a context also goes by the ids of its tasks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import msgspec

from dsh_a2a.admin.chat_filter import ContextId, InChat, SessionId, Shown
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.protocol.types import TaskState

from . import fields
from .tasks import TaskRow, row_view

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store import admin_queries
    from dsh_a2a.store.records import Record

_LATEST = 20


class Context(Reply):
    id: ContextId
    agent: Shown[str]
    peer: Shown[str]
    turns: Shown[int]
    tasks: Shown[int]
    open_tasks: Shown[int]
    last_task: Shown[str | None]
    asked: str  # of that task
    updated: Shown[str]
    session: SessionId
    resident: Shown[bool]


class ContextDetail(Context):
    folder: Shown[str | None]  # in the peer's workspace
    latest: Shown[list[TaskRow]]


class ContextPage(Reply):
    contexts: Shown[list[Context]]
    next: Annotated[str | None, InChat(lambda _: None)]  # the cursor holds a contextId


class StoppedTask(Reply):
    id: Shown[str]
    state: Shown[TaskState]


class Stopped(Reply):
    agent: Shown[str]
    peer: Shown[str]
    tasks: Shown[list[StoppedTask]]


class Deleted(Reply):
    agent: Shown[str]
    peer: Shown[str]
    tasks: Shown[int]


@operation("GET", "/api/contexts")
async def page(
    admin: AdminContext,
    agent: str = "",
    peer: str = "",
    since: str = "",
    until: str = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> ContextPage:
    from dsh_a2a.store import admin_queries

    before = fields.position(cursor, tuple[fields.Number, fields.Number, str])
    rows = await admin_queries.contexts(admin.scans, fields.scope(agent, peer, since, until), limit + 1, before)
    return ContextPage(
        contexts=await _views(admin, rows[:limit]),
        next=fields.next_cursor(rows, limit, lambda row: (row.updated, row.account, row.id)),
    )


@operation("GET", "/api/context")
async def get(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> ContextDetail:
    from dsh_a2a.dsh.conversation_folder import within
    from dsh_a2a.store import admin_queries

    row = await find(admin, id, agent, peer)
    latest = await admin_queries.tasks(
        admin.scans, admin_queries.TaskFilter(admin_queries.Scope(*row.account_id), context_id=row.id), None, _LATEST
    )
    return ContextDetail(
        **msgspec.structs.asdict((await _views(admin, [row]))[0]),
        folder="/".join(within(row.memory)) or None,
        latest=[row_view(task) for task in latest],
    )


@operation("POST", "/api/context/cancel")
async def cancel(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> Stopped:
    row = await find(admin, id, agent, peer)
    await _record(admin, "context.cancel", row)
    return _outcome(row, await admin.engine.control.cancel_all(row.account_id, row.id))


@operation("POST", "/api/context/close")
async def close(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> Stopped:
    row = await find(admin, id, agent, peer)
    await _record(admin, "context.close", row)
    return _outcome(row, await admin.engine.control.close_context(row.account_id, row.id))


@operation("POST", "/api/context/delete")
async def delete(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> Deleted:
    row = await find(admin, id, agent, peer)
    await _record(admin, "context.delete", row)
    if not await admin.engine.control.delete_context(row.account_id, row.id):
        raise AdminError(
            "conflict",
            Phrase("context.busy", "A task of the context has not stopped, or has just come. Try again shortly."),
        )
    return Deleted(row.account_id.agent, row.account_id.peer, row.tasks)


async def find(admin: AdminContext, name: str, agent: str, peer: str) -> admin_queries.ContextRow:
    """With an agent and a peer, a contextId comes first. Without, a peer cannot make its context shadow a task."""
    from dsh_a2a.store import admin_queries

    rows = (
        await admin_queries.contexts(admin.scans, admin_queries.Scope(agent, peer), 5, context_id=name) if name else []
    )
    task = None if rows and agent and peer else await admin_queries.task(admin.scans, name)
    if task and agent in ("", task.account_id.agent) and peer in ("", task.account_id.peer):
        rows = await admin_queries.contexts(
            admin.scans, admin_queries.Scope(*task.account_id), 1, context_id=task.context_id
        )
    if not rows:
        raise not_found()
    if len(rows) > 1:
        choices = "; ".join(f"--agent {row.account_id.agent} --peer {row.account_id.peer}" for row in rows)
        raise AdminError(
            "conflict",
            Phrase("context.several", "Several contexts have that id. Choose one: {choices}.", choices=choices),
        )
    return rows[0]


def not_found() -> AdminError:
    return AdminError("not-found", Phrase("context.missing", "There is no such context. See `dsh-a2a context list`."))


async def _record(admin: AdminContext, action: str, row: admin_queries.ContextRow) -> None:
    context_id = admin.config.current().redactor(True).clean(row.id)
    await admin.record(action, context=context_id, agent=row.account_id.agent, peer=row.account_id.peer)


def _outcome(row: admin_queries.ContextRow, records: list[Record]) -> Stopped:
    if unstopped := [record.id for record in records if record.state not in TERMINAL]:
        raise AdminError(
            "conflict",
            Phrase(
                "context.notStopped", "These tasks have been told to stop, and have not yet: {tasks}.", tasks=unstopped
            ),
        )
    tasks = [StoppedTask(record.id, record.state) for record in records]
    return Stopped(row.account_id.agent, row.account_id.peer, tasks)


async def _views(admin: AdminContext, rows: list[admin_queries.ContextRow]) -> list[Context]:
    from dsh_a2a.interfaces import SESSION_KEY
    from dsh_a2a.store import conversations

    latest = await conversations.tasks_by_id(admin.scans, [row.last_task for row in rows if row.last_task])
    asked = {task.id: row_view(task).asked for task in latest}
    resident = {
        (runtime.agent, runtime.peer, session.context_id)
        for runtime in admin.running.runtimes.status().runtimes
        for session in runtime.sessions
    }
    return [
        Context(
            id=row.id,
            agent=row.account_id.agent,
            peer=row.account_id.peer,
            turns=row.turns,
            tasks=row.tasks,
            open_tasks=row.open_tasks,
            last_task=row.last_task,
            asked=asked.get(row.last_task or "", ""),
            updated=timestamp(row.updated),
            session=row.memory.get(SESSION_KEY),
            resident=(*row.account_id, row.id) in resident,
        )
        for row in rows
    ]
