"""What DSH asks during one run. It asks before each tool call, and the host decides, and runs its own tools.

Both lists of tools name what is known to be safe, so a tool that DSH adds later fails closed.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from textwrap import shorten
from typing import Any

from dsh_a2a import tracing
from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, BridgeRefused
from dsh_a2a.dsh.pool import Pool, Reservation
from dsh_a2a.dsh.spec import Mode
from dsh_a2a.executor import Note, Progress, ToolNote
from dsh_a2a.i18n import Phrase, phrase_of, to_data
from dsh_a2a.interfaces import Toolbox, ToolResult
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.sandbox.workspace import Workspace

from . import prompt
from .progress import SavedProgress, WaitingCall
from .refused_content import Recovery

log = logging.getLogger(__name__)

MAX_PENDING = 64
_MAX_RUNNING = 1000
_ERROR_CHARS = 4000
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
_STANDS_ALONE = _RUNS_NO_CODE.union(_SHELLS)
# The shells of the preset `minimal` report their status only in their output.
_EXIT_MARK = re.compile(r"\[(?:Command finished with exit code|exit code:) (\d{1,9})\]\Z")
_DEFERRED = ""
_PAUSING = 0  # in place of a request's id, which DSH counts from 1


class _Denied(Exception):
    """The message is for the model."""


class _Deferred(Exception):
    """The run is being interrupted, and the call is made when it is resumed."""


class _RemoteRecord:
    """The `CallRecord` of one call."""

    def __init__(self, calls: "ToolCalls", request: messages.ToolRequest, earlier: object) -> None:
        self._calls, self._request = calls, request
        self.earlier = self._saved = earlier

    @property
    def will_be_picked_up(self) -> bool:
        return self._calls.resumption.is_interrupted and bool(self._saved)

    async def save(self, value: Any) -> None:
        self._saved = value
        self._calls.add_waiting(self._request, value)
        await self._calls.resumption.save()
        self._calls.begin_wait(self._request)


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
        progress: SavedProgress,
    ) -> None:
        assert reservation.run.resumption
        self.progress, self.resumption = progress, reservation.run.resumption
        self._pool, self._reservation, self._bridge = pool, reservation, bridge
        self._toolbox, self._workspace, self._report = toolbox, workspace, report
        self._run, self._recovery = reservation.run, recovery
        self._pending: dict[int, asyncio.Task[None]] = {}
        self._waits: dict[int, messages.ToolRequest] = {}  # requests that only wait, and so can be deferred
        self._running: dict[str, str] = {}  # the tools of the permitted calls, by key
        self._unapproved: set[str] = set()
        self._unreported: dict[str, str] = {}  # the tools of the calls that were made and have no result yet, by key
        self._spans: dict[str, tracing.Span] = {}  # of the calls that have not ended, by key
        self._changed = asyncio.Event()
        self._is_call_saved = progress.has_called
        self._interrupted = dict(progress.waiting)  # the calls that this run may take up, each once

    def receive(self, request: messages.Asked) -> None:
        if len(self._pending) >= MAX_PENDING or request.id in self._pending:
            self._bridge.answer(request, "Too many tool calls are waiting.", error=True)
            return
        self._pending[request.id] = task = asyncio.create_task(self._answer(request))
        task.add_done_callback(lambda _: (self._pending.pop(request.id), self._waits.pop(request.id, None)))

    def ended(self, key: str) -> None:
        if self._running.pop(key, None) is not None:
            if not (self.resumption.is_interrupted and key in self.progress.waiting):
                self.progress.crash_notice = ""
                self.resumption.progressed()
            self._tell_pool()

    def result(self, result: messages.CallResult) -> ToolNote | None:
        """None for a call that was refused, which has its note already."""
        if (tool := self._unreported.pop(result.call, None)) is None:
            return None
        exit_code = result.exit_code
        if exit_code is None and tool in _SHELLS and (marked := _EXIT_MARK.search(result.output[-50:])):
            exit_code = int(marked[1])
        self._end_span(result.call, "tool_error" if result.failed or exit_code else "")
        detail = {"call": result.call, "tool": tool, "output": result.output, "failed": result.failed}
        ending = {"exitCode": exit_code, "signal": result.signal, "background": result.background}
        return ToolNote("tool-result", detail | ending, result.clipped)

    def pause_on_request(self) -> None:
        self._pending[_PAUSING] = asyncio.create_task(self._pause())
        self.resumption.note_model_call(True)

    async def _pause(self) -> None:
        """Lets the running calls end, defers the others, and has DSH end the run without another step."""
        await self._reservation.pause_requested.wait()
        # A tool that may wait for other calls or for subagents would fail if they were paused.
        while not _STANDS_ALONE.union(self._host_tools()).issuperset(self._running.values()):
            self._changed.clear()
            await self._changed.wait()
        self.resumption.is_interrupted = True
        asyncio.get_running_loop().call_soon(self._defer_waits)  # after DSH has been told
        with suppress(BridgeLost, BridgeRefused):
            await self._bridge.call("pause", session=self._reservation.resident.session)

    def add_waiting(self, request: messages.ToolRequest, remote_task: object = None) -> None:
        self.progress.add_waiting(request, remote_task, self._running)

    def _take_up(self, request: messages.ToolRequest) -> WaitingCall | None:
        """What exactly this call was waiting for when the run was interrupted."""
        earlier = self._interrupted.pop(request.call, None)
        return earlier if earlier and earlier.is_of(request) else None

    def begin_wait(self, request: messages.ToolRequest) -> None:
        self._waits[request.id] = request
        if self.resumption.is_interrupted:
            self._defer_waits()

    def _defer_waits(self) -> None:
        while self._waits:
            number, request = self._waits.popitem()
            if self._pending[number].cancel():
                self._bridge.answer(request, _DEFERRED, error=True)

    def _tell_pool(self) -> None:
        reservation = self._reservation
        reservation.running_calls = len(self._running.keys() - self._unapproved)
        if not self.resumption.is_interrupted:
            reservation.waits_for_approval = bool(self._unapproved)
        self.resumption.note_model_call(not (self._running or self._unapproved))
        self._changed.set()
        self._pool.dispatch()

    def _host_tools(self) -> list[str]:
        return [tool.name for tool in self._reservation.pooled.runtime.tools]

    def withdraw(self, number: int) -> None:
        if task := self._pending.get(number):
            task.cancel()

    async def close(self) -> None:
        if tasks := list(self._pending.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for call in list(self._spans):
            self._end_span(call)

    async def _answer(self, request: messages.Asked) -> None:
        try:
            match request:
                case messages.Unsettled():
                    result = ToolResult(codec.encode(await prompt.notes(self._run, request.requests)).decode())
                case messages.CallFailed():
                    result = ToolResult(await self._recovery.answer(request))
                case messages.Resuming():
                    result = ToolResult(codec.encode(prompt.resuming(request, self.progress.crash_notice)).decode())
                case _:
                    result = await self._use_tool(request)
        except BridgeLost:
            return
        except Exception as error:
            log.exception("A call from DSH failed on the host.", extra={"task": self._run.task_id})
            self._report(Note("runtime-error", {"message": shorten(f"{type(error).__name__}: {error}", _ERROR_CHARS)}))
            result = ToolResult("The call failed on the host.", is_error=True)
        self._bridge.answer(request, result.text, error=result.is_error)

    async def _use_tool(self, request: messages.ToolRequest) -> ToolResult:
        self.resumption.note_model_call(False)
        if self._reservation.pause_requested.is_set():
            await asyncio.sleep(0)  # a pause that was put off until now comes first
        try:
            self._defer_if_interrupted()
            return await (self._serve(request) if isinstance(request, messages.ToolCall) else self._permit(request))
        except _Deferred:
            return ToolResult(_DEFERRED, is_error=True)
        except _Denied as denial:
            self._end_span(request.call, "denied")
            self._report(refusal_note(request, phrase_of(denial)))
            return ToolResult(str(denial), is_error=True)

    def _defer_if_interrupted(self) -> None:
        if self.resumption.is_interrupted:
            raise _Deferred

    async def _permit(self, request: messages.ToolRequest) -> ToolResult:
        # The host's own tools are checked when they are called, which a jail cannot skip.
        if request.tool not in self._host_tools():
            if self._reservation.spec.mode is Mode.NO_TOOLS and request.tool not in WITHOUT_MACHINE:
                raise _Denied(Phrase("refused.noTools", "This agent has no shell and no file tools."))
            await self._admit(request, self._take_up(request), served_by_host=False)
            self._reservation.pooled.runtime.used_tools = True
        else:
            self._count(request)
        return ToolResult("")

    async def _serve(self, request: messages.ToolRequest) -> ToolResult:
        if self._run.anonymous:
            raise _Denied(Phrase("refused.anonymous", "An anonymous caller's task cannot use the host's tools."))
        arguments, earlier = _arguments(request), self._take_up(request)
        record = _RemoteRecord(self, request, earlier and earlier.remote_task)
        if record.earlier:
            self._begin_span(request)
            self._expect_result(request)
            self.begin_wait(request)
        else:
            await self._admit(request, earlier, served_by_host=True)
        tracing.current.set(self._spans.get(request.call, tracing.NO_SPAN))  # for this call's asyncio task alone
        self._reservation.remote_calls += 1
        self._pool.dispatch()
        try:
            result = await self._toolbox.call(self._run, self._workspace, request.tool, arguments, record)
        finally:
            self._reservation.remote_calls -= 1
        if result.cause:
            self._report(Note("tool-error", {"tool": request.tool, "message": result.cause}))
        return result

    async def _admit(self, request: messages.ToolRequest, earlier: WaitingCall | None, *, served_by_host: bool) -> None:
        if not _TOOL_NAME.fullmatch(request.tool):
            raise _Denied(Phrase("refused.name", "That is not a tool's name."))
        self._begin_span(request)
        if refusal := await self._run.host.disk_refusal():
            raise _Denied(refusal)
        self._defer_if_interrupted()
        progress, approvals = self.progress, self._run.settings.approvals
        # The operator may have denied a call that waited, even if `approvals` no longer names its tool.
        is_gated = earlier is not None or needs_approval(approvals, request.tool, served_by_host=served_by_host)
        if is_gated and not await self._approve(request, _arguments(request)):
            self._defer_if_interrupted()  # then the approval has not been settled
            raise _Denied(
                Phrase("refused.notApproved", "The operator did not approve this call. Do not try it another way.")
            )
        self._count(request)
        self._expect_result(request)
        self._report(_note_of("tool", request, call=request.call))
        self._report(Progress(Phrase("progress.running", "Running {tool}", tool=request.tool)))
        if not request.subagent:
            progress.last_call = request.call
        # Before the call runs, the store must no longer say that it has not.
        if is_gated or request.call in progress.waiting or not self._is_call_saved:
            progress.waiting.pop(request.call, None)
            progress.has_called = True
            await self.resumption.save()
            self._is_call_saved = True

    async def _approve(self, request: messages.ToolRequest, arguments: Any) -> bool:
        self.add_waiting(request)
        self._unapproved.add(request.call)
        self._tell_pool()
        self.begin_wait(request)
        try:
            with self._spans.get(request.call, tracing.NO_SPAN).wait("approval"):
                return await self._run.host.approve(request.tool, arguments)
        finally:
            self._waits.pop(request.id, None)
            self._unapproved.discard(request.call)
            self._tell_pool()

    def _begin_span(self, request: messages.ToolRequest) -> None:
        if len(self._spans) < _MAX_RUNNING and request.call not in self._spans:
            self._spans[request.call] = tracing.of_task(self._run.task_id).tool_call(request.tool, request.call)

    def _end_span(self, call: str, failure: str = "") -> None:
        with self._spans.pop(call, tracing.NO_SPAN) as span:
            if failure:
                span.fail(failure)

    def _count(self, request: messages.ToolRequest) -> None:
        if len(self._running) < _MAX_RUNNING:
            self._running[request.call] = request.tool
        self._tell_pool()

    def _expect_result(self, request: messages.ToolRequest) -> None:
        if len(self._unreported) < _MAX_RUNNING:
            self._unreported[request.call] = request.tool


def refusal_note(request: messages.ToolRequest | messages.CallRejected, reason: str) -> ToolNote:
    phrase = {"phrase": to_data(reason)} if isinstance(reason, Phrase) else {}
    return _note_of("tool-refused", request, reason=reason, **phrase)


def _note_of(kind: str, request: messages.ToolRequest | messages.CallRejected, **more: Any) -> ToolNote:
    detail = {"tool": request.tool, "arguments": request.arguments, "subagent": bool(request.subagent)}
    session = {"session": request.subagent} if request.subagent else {}
    return ToolNote(kind, detail | session | more, request.clipped)


def _arguments(request: messages.ToolRequest) -> Any:
    if not request.clipped:
        with suppress(A2AError):
            return codec.parse(request.arguments.encode())
    raise _Denied(Phrase("refused.large", "The arguments are too large or too deeply nested. Make a smaller call."))


def needs_approval(approvals: Sequence[str], tool: str, *, served_by_host: bool) -> bool:
    def named(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in approvals)

    may_run_code = not served_by_host and tool not in _RUNS_NO_CODE
    return named(tool) or (may_run_code and any(map(named, _SHELLS)))


def covers_any(entry: str, tools: Sequence[str]) -> bool:
    """Whether this entry of `approvals` holds back any of DSH's `tools`."""
    return any(needs_approval([entry], tool, served_by_host=False) for tool in tools)
