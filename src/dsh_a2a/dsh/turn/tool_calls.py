"""What DSH asks during one run. It asks before each tool call, and the host decides, and runs its own tools.

Both lists of tools name what is known to be safe, so a tool that DSH adds later fails closed.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost
from dsh_a2a.dsh.pool import Pool, Reservation
from dsh_a2a.dsh.spec import Mode
from dsh_a2a.executor import Note, Progress
from dsh_a2a.interfaces import Toolbox, ToolResult
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.sandbox.workspace import Workspace

from . import prompt
from .refused_content import Recovery

log = logging.getLogger(__name__)

MAX_PENDING = 64
_NOTE_CHARS = 2000
_TOOL_NAME = re.compile(r"[\w.:-]+", re.ASCII)
# They touch neither files nor the network. What a subagent then calls is checked in its turn.
WITHOUT_MACHINE = frozenset(
    {
        *("ask_user_question", "todo_write", "skill", "create_goal", "get_goal", "update_goal"),
        *("subagent", "subagent_fork", "list_agents", "send_message", "interrupt_agent"),
    }
)
_RUNS_NO_CODE = WITHOUT_MACHINE | {
    *("read", "read_image", "write", "edit", "glob", "grep", "present", "working_directory"),
    *("job_list", "job_output", "job_kill", "web_fetch", "web_search", "exit_plan_mode"),
}
_SHELLS = ("bash", "pwsh")


class _Denied(Exception):
    """The message is for the model."""


class ToolCalls:
    def __init__(
        self,
        pool: Pool,
        reservation: Reservation,
        bridge: Bridge,
        toolbox: Toolbox,
        workspace: Workspace | None,
        report: Callable[[Note | Progress], None],
        recovery: Recovery,
    ) -> None:
        self._pool, self._reservation, self._bridge = pool, reservation, bridge
        self._toolbox, self._workspace, self._report = toolbox, workspace, report
        self._run, self._recovery = reservation.run, recovery
        self._pending: dict[int, asyncio.Task[None]] = {}
        self._approving = asyncio.Lock()

    def receive(self, request: messages.Asked) -> None:
        if len(self._pending) >= MAX_PENDING or request.id in self._pending:
            self._bridge.answer(request, "Too many tool calls are waiting.", error=True)
            return
        self._pending[request.id] = task = asyncio.create_task(self._answer(request))
        task.add_done_callback(lambda _: self._pending.pop(request.id))

    def withdraw(self, number: int) -> None:
        if task := self._pending.get(number):
            task.cancel()

    async def close(self) -> None:
        if tasks := list(self._pending.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _answer(self, request: messages.Asked) -> None:
        try:
            match request:
                case messages.Unsettled():
                    result = ToolResult(codec.encode(await prompt.notes(self._run, request.requests)).decode())
                case messages.CallFailed():
                    result = ToolResult(await self._recovery.answer(request))
                case _:
                    result = await self._use_tool(request)
        except BridgeLost:
            return
        except Exception:
            log.exception("A call from DSH failed on the host.", extra={"task": self._run.task_id})
            result = ToolResult("The call failed on the host.", is_error=True)
        self._bridge.answer(request, result.text, error=result.is_error)

    async def _use_tool(self, request: messages.ToolRequest) -> ToolResult:
        try:
            return await (self._serve(request) if isinstance(request, messages.ToolCall) else self._permit(request))
        except _Denied as denial:
            self._note("tool-refused", request, reason=str(denial))
            return ToolResult(str(denial), is_error=True)

    async def _permit(self, request: messages.ToolRequest) -> ToolResult:
        # The host's own tools are checked when they are called, which a jail cannot skip.
        if not any(tool.name == request.tool for tool in self._reservation.pooled.runtime.tools):
            if self._reservation.spec.mode is Mode.NO_TOOLS and request.tool not in WITHOUT_MACHINE:
                raise _Denied("This agent has no shell and no file tools.")
            await self._admit(request, served_by_host=False)
            self._reservation.pooled.runtime.used_tools = True
        return ToolResult("")

    async def _serve(self, request: messages.ToolRequest) -> ToolResult:
        if self._run.anonymous:
            raise _Denied("An anonymous caller's task cannot call remotes.")
        arguments = _arguments(request)
        await self._admit(request, served_by_host=True)
        self._reservation.remote_calls += 1
        self._pool.dispatch()
        try:
            return await self._toolbox.call(self._run, self._workspace, request.tool, arguments)
        finally:
            self._reservation.remote_calls -= 1

    async def _admit(self, request: messages.ToolRequest, *, served_by_host: bool) -> None:
        if not _TOOL_NAME.fullmatch(request.tool):
            raise _Denied("That is not a tool's name.")
        if needs_approval(self._run.settings.approvals, request.tool, served_by_host=served_by_host):
            arguments = _arguments(request)
            async with self._approving:
                if not await self._run.host.approve(request.tool, arguments):
                    raise _Denied("The operator did not approve this call. Do not try it another way.")
        self._note("tool", request)
        self._report(Progress(f"Running {request.tool}"))

    def _note(self, kind: str, request: messages.ToolRequest, **more: str) -> None:
        detail = {"tool": request.tool, "arguments": request.arguments[:_NOTE_CHARS], "subagent": request.subagent}
        self._report(Note(kind, detail | more))


def _arguments(request: messages.ToolRequest) -> Any:
    if not request.clipped:
        with suppress(A2AError):
            return codec.parse(request.arguments.encode())
    raise _Denied("The arguments are too large or too deeply nested. Make a smaller call.")


def needs_approval(approvals: Sequence[str], tool: str, *, served_by_host: bool) -> bool:
    def named(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in approvals)

    may_run_code = not served_by_host and tool not in _RUNS_NO_CODE
    return named(tool) or (may_run_code and any(map(named, _SHELLS)))


def covers_any(entry: str, tools: Sequence[str]) -> bool:
    """Whether this entry of `approvals` holds back any of DSH's `tools`."""
    return any(needs_approval([entry], tool, served_by_host=False) for tool in tools)
