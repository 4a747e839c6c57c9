"""Operations on any peer's tasks. Of a webhook, only its origin and its progress are shown."""

from typing import Any, Literal

import msgspec
from yarl import URL

from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.interfaces import SESSION_KEY
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, REJECTED, SUBMITTED, TERMINAL
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.protocol.types import Task, text_of
from dsh_a2a.store import admin_queries, reads, task_control
from dsh_a2a.store.records import Record

from . import fields

_STATUS_CHARS = 200
_PART_CHARS = 100_000
_MAX_NOTES = 2000


async def page(
    admin: AdminContext,
    agent: str = "",
    peer: str = "",
    context: str = "",
    state: str = "",
    since: str = "",
    until: str = "",
    push: Literal["", "failing"] = "",
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> dict[str, Any]:
    wanted = admin_queries.TaskFilter(
        fields.scope(agent, peer, since, until), fields.states(state), context, bool(push)
    )
    before = fields.position(cursor, tuple[fields.Number, fields.Number])
    rows = await admin_queries.tasks(admin.scans, wanted, before, limit + 1)
    return {
        "tasks": [row_view(row) for row in rows[:limit]],
        "total": await admin_queries.count_tasks(admin.scans, wanted),
        "next": fields.next_cursor(rows, limit, lambda row: (row.updated, row.n)),
    }


async def get(admin: AdminContext, id: str) -> dict[str, Any]:
    db, row = admin.scans, await _find(admin, id)
    account = await admin.engine.store.account_number(row.account_id)
    if not (record := await reads.task(db, account, row.n)):
        raise _not_found()
    origin, (task, clipped) = record.load_parameters(), _content(record)
    row.head = record.load_head()
    memory = await task_control.memory_of(db, account, row.context_id) or {}
    return {
        **row_view(row),
        "cause": _status_text(row.head)[:_PART_CHARS] if row.state in (FAILED, REJECTED) else None,
        "session": memory.get(SESSION_KEY),
        "skill": origin.skill or None,
        "traceparent": origin.traceparent or None,
        "task": task,
        "clipped": clipped,
        "timeline": _timeline(row, await admin_queries.notes(db, row.n, _MAX_NOTES)),
        "webhooks": [_webhook(each) for each in await admin_queries.webhooks(db, row.n)],
    }


async def cancel(admin: AdminContext, id: str) -> dict[str, Any]:
    row = await _find(admin, id)
    if row.state not in TERMINAL:
        await admin.record("task.cancel", task=row.id, agent=row.account_id.agent, peer=row.account_id.peer)
        await admin.engine.control.cancel(row.account_id, row.id)
        row = await _find(admin, id)
    if row.state not in TERMINAL:
        raise Refusal("conflict", "The task has been told to stop, and has not stopped yet. Look at it again shortly.")
    if row.state is not CANCELED:
        raise Refusal("conflict", f"The task has already ended ({row.state.name}).")
    return row_view(row)


async def approve(admin: AdminContext, id: str, approval_id: str = "") -> dict[str, Any]:
    return await _decide(admin, id, approval_id, allow=True)


async def deny(admin: AdminContext, id: str, approval_id: str = "") -> dict[str, Any]:
    return await _decide(admin, id, approval_id, allow=False)


async def _decide(admin: AdminContext, task_id: str, approval_id: str, *, allow: bool) -> dict[str, Any]:
    row = await _find(admin, task_id)
    approval = await admin.engine.control.decide(row.id, allow=allow, approval_id=approval_id)
    agent, peer = row.account_id
    await admin.record(
        "task.approve" if allow else "task.deny", task=row.id, agent=agent, peer=peer, tool=approval.tool
    )
    return {"id": approval.id, "tool": approval.tool}


async def _find(admin: AdminContext, task_id: str) -> admin_queries.TaskRow:
    if row := await admin_queries.task(admin.engine.store.reader, task_id):
        return row
    raise _not_found()


def _not_found() -> Refusal:
    return Refusal("not-found", "There is no task with that id. See `dsh-a2a task list`.")


def row_view(row: admin_queries.TaskRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "agent": row.account_id.agent,
        "peer": row.account_id.peer,
        "contextId": row.context_id,
        "state": row.state,
        "created": timestamp(row.created),
        "updated": timestamp(row.updated),
        "durationMs": row.updated - row.created if row.state in TERMINAL else None,
        "statusText": _status_text(row.head)[:_STATUS_CHARS] if row.head else "",
        "tokens": _tokens(row.head) if row.head else None,
        "approval": row.approval,
    }


def _status_text(task: Task) -> str:
    return text_of(task.status.message.parts, "\n") if task.status.message else ""


def _tokens(task: Task) -> int | None:
    match task.metadata:
        case {"dsh": {"usage": {"inputTokens": int(read), "outputTokens": int(written)}}}:
            return read + written
    return None


def _content(record: Record) -> tuple[dict[str, Any], bool]:
    """The task without what a page or a terminal could not show, and whether any text was cut."""
    task = codec.load(record.json(), Task)
    view: dict[str, Any] = msgspec.to_builtins(task, builtin_types=(bytes,), enc_hook=float)
    holders = [*view.get("history", ()), *view.get("artifacts", ()), view["status"].get("message", {})]
    clipped = False
    for part in (part for holder in holders for part in holder.get("parts", ())):
        if "raw" in part:
            part["size"] = len(part.pop("raw"))
        elif len(part.get("text", "")) > _PART_CHARS:
            part["text"], clipped = part["text"][:_PART_CHARS], True
    return view, clipped


def _timeline(row: admin_queries.TaskRow, notes: list[tuple[int, str, Any]]) -> list[dict[str, Any]]:
    """A task's first and newest states are in its row, and cost it no note."""
    entries = [(row.created, "state", {"state": SUBMITTED}), *notes]
    if [detail for _, kind, detail in entries if kind == "state"][-1].get("state") != row.state:
        entries.append((row.updated, "state", {"state": row.state}))
    entries.sort(key=lambda entry: entry[0])
    return [{"at": timestamp(at), "kind": kind, "detail": detail} for at, kind, detail in entries]


def _webhook(row: admin_queries.WebhookRow) -> dict[str, Any]:
    status = "abandoned" if row.abandoned else "failing" if row.attempts else "pending" if row.owed else "delivered"
    return {
        "id": row.id,
        "origin": str(URL(row.url).origin()),
        "status": status,
        "attempts": row.attempts,
        "nextAttempt": fields.when(row.due) if status == "failing" else None,
        "error": row.error or None,
    }
