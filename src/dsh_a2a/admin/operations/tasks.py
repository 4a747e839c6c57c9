"""Operations on any peer's tasks. Of a webhook, only its origin and its progress are shown."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from dsh_a2a import tracing
from dsh_a2a.admin.chat_filter import HIDDEN, ContextId, InChat, SessionId, Shown
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.i18n import Phrase, cleaned
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, REJECTED, SUBMITTED, TERMINAL
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.protocol.types import Task, TaskState, text_of

from . import fields

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.store import admin_queries
    from dsh_a2a.store.records import Record

_ASKED_CHARS = 200
_STATUS_CHARS = 200
_PART_CHARS = 100_000
MAX_TIMELINE = 6000  # a tool call takes two entries
_OUR_KINDS = (
    *("state", "tool", "tool-result", "tool-refused", "approval", "resumed", "notes-cut"),
    *("subagent-text", "subagent-error", "tool-error"),
    *("model-retry", "model-error", "runtime-error", "executor-error"),
)


def _kind_in_chat(kind: str) -> str:
    return kind if kind in _OUR_KINDS else HIDDEN


def _detail_in_chat(detail: dict[str, Any]) -> dict[str, Any]:
    """An executor's note may hold anything, even in its keys."""
    return {"state": detail["state"]} if detail.get("state") in list(TaskState) else {}


class PendingApproval(Reply):
    id: Shown[str]
    tool: str
    arguments: Any


class TaskRow(Reply):
    id: Shown[str]
    agent: Shown[str]
    peer: Shown[str]
    context_id: ContextId
    state: Shown[TaskState]
    created: Shown[str]
    updated: Shown[str]
    duration_ms: Shown[int | None]
    asked: str
    status_text: str
    tokens: Shown[int | None]
    cost: Shown[str | None]
    approval: Shown[PendingApproval | None]


class TaskPage(Reply):
    tasks: Shown[list[TaskRow]]
    total: Shown[int | None]  # None for a search
    next: Shown[str | None]


class TimelineEntry(Reply):
    at: Shown[str]
    kind: Annotated[str, InChat(_kind_in_chat)]
    detail: Annotated[Any, InChat(_detail_in_chat)]


class Webhook(Reply):
    id: str
    origin: str
    status: Shown[str]
    attempts: Shown[int]
    next_attempt: Shown[str | None]
    error: str | None


class TaskDetail(TaskRow):
    cause: str | None
    session: SessionId
    skill: str | None
    traceparent: str | None
    task: dict[str, Any] | None  # an A2A task with sizes in place of bytes, or None in a chat
    clipped: Shown[bool]
    timeline: Shown[list[TimelineEntry]]
    timeline_omitted: Shown[int]  # entries that are missing after its first
    webhooks: Shown[list[Webhook]]


class Deleted(Reply):
    tasks: Shown[int]


class Decided(Reply):
    id: str
    tool: str


@operation("GET", "/api/tasks")
async def page(
    admin: AdminContext,
    agent: str = "",
    peer: str = "",
    context: str = "",
    state: str = "",
    since: str = "",
    until: str = "",
    push: Literal["", "failing"] = "",
    search: Annotated[str, msgspec.Meta(max_length=200)] = "",
    count_to: fields.Number = 0,
    limit: fields.Limit = fields.PAGE,
    cursor: str = "",
) -> TaskPage:
    from dsh_a2a.store import admin_queries
    from dsh_a2a.store.search import query, words

    wanted = admin_queries.TaskFilter(
        fields.scope(agent, peer, since, until), fields.states(state), context, bool(push)
    )
    before = fields.position(cursor, tuple[fields.Number, fields.Number])
    if search.strip():
        found = await query.page(admin.scans, words.Search(search), wanted, before, limit)
        return TaskPage([row_view(row) for row in found.rows], None, found.next and fields.cursor_of(found.next))
    rows = await admin_queries.tasks(admin.scans, wanted, before, limit + 1)
    return TaskPage(
        tasks=[row_view(row) for row in rows[:limit]],
        total=await admin_queries.count_tasks(admin.scans, wanted, count_to or admin_queries.LATEST),
        next=fields.next_cursor(rows, limit, lambda row: row.key),
    )


@operation("GET", "/api/tasks/{id}")
async def get(admin: AdminContext, id: str) -> TaskDetail:
    from dsh_a2a.interfaces import SESSION_KEY
    from dsh_a2a.store import admin_queries, reads, task_control

    db, row = admin.scans, await find(admin, id)
    account = await admin.engine.store.account_number(row.account_id)
    if not (record := await reads.task(db, account, row.n)):
        raise _not_found()
    origin, (task, clipped) = record.load_parameters(), _content(record)
    row.head = record.load_head()
    memory = await task_control.memory_of(db, account, row.context_id) or {}
    omitted, notes = await admin_queries.timeline(db, row.n, MAX_TIMELINE)
    return TaskDetail(
        **msgspec.structs.asdict(row_view(row)),
        cause=_status_text(row, _PART_CHARS) if row.state in (FAILED, REJECTED) else None,
        session=memory.get(SESSION_KEY),
        skill=origin.skill or None,
        traceparent=tracing.traceparent_of(record.id, origin.traceparent) or None,
        task=task,
        clipped=clipped,
        timeline=_timeline(row, notes),
        timeline_omitted=omitted,
        webhooks=[webhook_view(each) for each in await admin_queries.webhooks(db, row.n)],
    )


@operation("POST", "/api/tasks/{id}/cancel")
async def cancel(admin: AdminContext, id: str) -> TaskRow:
    row = await find(admin, id)
    if row.state not in TERMINAL:
        await admin.record("task.cancel", task=row.id, agent=row.account_id.agent, peer=row.account_id.peer)
        await admin.engine.control.cancel(row.account_id, row.id)
        row = await find(admin, id)
    if row.state not in TERMINAL:
        raise AdminError(
            "conflict",
            Phrase(
                "task.notStopped", "The task has been told to stop, and has not stopped yet. Look at it again shortly."
            ),
        )
    if row.state is not CANCELED:
        raise AdminError(
            "conflict", Phrase("task.ended", "The task has already ended ({state}).", state=row.state.name)
        )
    return row_view(row)


@operation("POST", "/api/tasks/delete")
async def delete(admin: AdminContext, agent: str, peer: str, until: str) -> Deleted:
    from dsh_a2a.store import accounts

    if not until:
        raise AdminError("invalid", Phrase("task.noUntil", "until must say up to when tasks are deleted."))
    account_id, ended_before = accounts.AccountId(agent, peer), fields.scope(until=until).until
    if not await accounts.find(admin.scans, account_id):
        raise AdminError(
            "not-found", Phrase("task.noAccount", "That peer has stored nothing with that agent. See `dsh-a2a status`.")
        )
    await admin.record("task.delete", agent=agent, peer=peer, until=timestamp(ended_before))
    return Deleted(await admin.engine.control.delete_tasks(account_id, ended_before))


@operation("POST", "/api/tasks/{id}/approve")
async def approve(admin: AdminContext, id: str, approval_id: str = "") -> Decided:
    return await _decide(admin, id, approval_id, allow=True)


@operation("POST", "/api/tasks/{id}/deny")
async def deny(admin: AdminContext, id: str, approval_id: str = "") -> Decided:
    return await _decide(admin, id, approval_id, allow=False)


async def _decide(admin: AdminContext, task_id: str, approval_id: str, *, allow: bool) -> Decided:
    row = await find(admin, task_id)
    approval = await admin.engine.control.decide(row.id, allow=allow, approval_id=approval_id)
    agent, peer = row.account_id
    await admin.record(
        "task.approve" if allow else "task.deny", task=row.id, agent=agent, peer=peer, tool=approval.tool
    )
    return Decided(approval.id, approval.tool)


async def find(admin: AdminContext, task_id: str) -> admin_queries.TaskRow:
    from dsh_a2a.store import admin_queries

    if row := await admin_queries.task(admin.engine.store.reader, task_id):
        return row
    raise _not_found()


def _not_found() -> AdminError:
    return AdminError("not-found", Phrase("task.missing", "There is no task with that id. See `dsh-a2a task list`."))


def row_view(row: admin_queries.TaskRow) -> TaskRow:
    return TaskRow(
        id=row.id,
        agent=row.account_id.agent,
        peer=row.account_id.peer,
        context_id=row.context_id,
        state=row.state,
        created=timestamp(row.created),
        updated=timestamp(row.updated),
        duration_ms=row.updated - row.created if row.state in TERMINAL else None,
        asked=_start_of(row.asked),
        status_text=_status_text(row, _STATUS_CHARS),
        tokens=_tokens(row.head) if row.head else None,
        cost=_cost(row.head) if row.head else None,
        approval=PendingApproval(row.approval.id, row.approval.tool, row.approval.arguments) if row.approval else None,
    )


def _start_of(asked: str) -> str:
    line = " ".join(asked.split(maxsplit=_ASKED_CHARS))
    return _at_most(line, _ASKED_CHARS)


def _at_most(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _status_text(row: admin_queries.TaskRow, length: int) -> str:
    message = row.head.status.message if row.head else None
    text = text_of(message.parts, "\n") if message else ""
    return cleaned(row.reason if row.reason == text else text, lambda each: _at_most(each, length))


def _tokens(task: Task) -> int | None:
    match task.metadata:
        case {"dsh": {"usage": {"inputTokens": int(read), "outputTokens": int(written)}}}:
            return read + written
    return None


def _cost(task: Task) -> str | None:
    match task.metadata:
        case {"dsh": {"usage": {"cost": str(cost)}}} if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cost):
            return cost
    return None


def _content(record: Record) -> tuple[dict[str, Any], bool]:
    """The task without what a page or a terminal could not show, and whether any text was cut."""
    from dsh_a2a.protocol import codec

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


def _timeline(row: admin_queries.TaskRow, notes: list[tuple[int, str, Any]]) -> list[TimelineEntry]:
    """A task's first and newest states are in its row, and cost it no note."""
    entries = [(row.created, "state", {"state": SUBMITTED}), *notes]
    if [detail for _, kind, detail in entries if kind == "state"][-1].get("state") != row.state:
        entries.append((row.updated, "state", {"state": row.state}))
    entries.sort(key=lambda entry: entry[0])
    return [TimelineEntry(timestamp(at), kind, detail) for at, kind, detail in entries]


def webhook_view(row: admin_queries.WebhookRow) -> Webhook:
    from yarl import URL

    status = "abandoned" if row.abandoned else "failing" if row.attempts else "pending" if row.owed else "delivered"
    return Webhook(
        id=row.id,
        origin=str(URL(row.url).origin()),
        status=status,
        attempts=row.attempts,
        next_attempt=fields.when(row.due) if status == "failing" else None,
        error=row.error or None,
    )
