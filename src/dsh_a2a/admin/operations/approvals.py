"""The tool calls that wait for the operator, as a queue."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsh_a2a.admin.chat_filter import Shown
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.protocol.types import TaskState

from . import fields
from .tasks import TaskRow, row_view

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class WaitingCalls(Reply):
    tasks: Shown[list[TaskRow]]
    total: Shown[int]


@operation("GET", "/api/approvals")
async def oldest(admin: AdminContext, limit: fields.Limit = fields.PAGE) -> WaitingCalls:
    from dsh_a2a.store import admin_queries

    waiting = admin_queries.TaskFilter(admin_queries.Scope(), [TaskState.AUTH_REQUIRED])
    rows = await admin_queries.longest_unchanged(admin.scans, waiting, limit)
    return WaitingCalls(
        [row_view(row) for row in rows if row.approval], await admin_queries.count_tasks(admin.scans, waiting)
    )
