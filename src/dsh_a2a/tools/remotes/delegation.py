"""Runs a tool call against a remote, for a published agent or an MCP host.

A remote task is never left without an owner: the model gets its result or its handle, or else it is cancelled.
"""

import asyncio
import os
import time
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from dsh_a2a import tracing
from dsh_a2a.client import Call, Client, ClientError, NoAnswer, Refused, user_message
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.interfaces import CallRecord, ToolResult
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, CANCELED, COMPLETED, INPUT_REQUIRED, TERMINAL
from dsh_a2a.protocol.types import Part, TaskState, text_of
from dsh_a2a.sandbox.file_access import FileAccess, WorkspaceError

from .active_calls import ActiveCall, ActiveCalls
from .definitions import CANCEL, PREFIX, WAIT, HandleArguments, Skill, SkillArguments, ToolError, read_arguments, slug
from .directory import Directory
from .files import ReturnedFiles, read_files
from .handles import MAX_HANDLES, Handles, RemoteTask
from .remote import Remote
from .results import render, untrusted

FOLDER = "remote-files"

_RECHECK_CARD_S = 5
_MAX_PROGRESS = 2000


class ToolCaller(NamedTuple):
    """Who calls a tool, as far as a published agent and an MCP host differ."""

    granted: Collection[str]
    handles: Handles
    workspace: FileAccess | None
    redactor: Redactor
    owner: Hashable = "host"  # tells one local task from every other
    task_id: str = ""
    hops: int = 0
    headers: dict[str, str] | None = None
    record: CallRecord | None = None
    span: tracing.Span = tracing.NO_SPAN


class Delegation:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.active_calls = ActiveCalls()

    async def skills(self, granted: Collection[str]) -> dict[str, Skill]:
        return {name: skill for remote in await self.directory.usable(granted) for name, skill in remote.skills.items()}

    async def call(self, caller: ToolCaller, tool: str, arguments: Any) -> ToolResult:
        """`tool` has no prefix."""
        try:
            if caller.record and caller.record.earlier:
                remote_task, background = msgspec.convert(caller.record.earlier, tuple[RemoteTask, bool])
                return await _ToolCall(caller, await self._remote_of(caller, remote_task), self).wait(
                    remote_task, background
                )
            if tool in (WAIT, CANCEL):
                remote_task = caller.handles.find(read_arguments(arguments, HandleArguments).handle)
                remote_task = replace(
                    remote_task, task_id=remote_task.task_id or self.active_calls.late_id(remote_task.key)
                )
                tool_call = _ToolCall(caller, await self._remote_of(caller, remote_task), self)
                return await (tool_call.wait(remote_task) if tool == WAIT else tool_call.cancel(remote_task))
            for remote in await self.directory.usable(n for n in caller.granted if tool.startswith(f"{slug(n)}__")):
                if tool in remote.skills:
                    return await _ToolCall(caller, remote, self).send(tool, read_arguments(arguments, SkillArguments))
            raise ToolError("There is no such tool. The operator may have switched it off.")
        except (ToolError, WorkspaceError) as error:
            return ToolResult(str(error), is_error=True)

    def abandon(self, remote_task: RemoteTask) -> None:
        """Cancels the remote task in the background."""
        remote = self.directory.remotes().get(remote_task.remote)
        task_id = remote_task.task_id or self.active_calls.late_id(remote_task.key)
        if self.active_calls.get(remote_task.key):
            self.active_calls.abort(remote_task.key)
        elif task_id and remote and remote.client and remote.site == remote_task.site:
            self.active_calls.cancel(remote.client.follow(task_id))

    async def _remote_of(self, caller: ToolCaller, remote_task: RemoteTask) -> Remote:
        for remote in await self.directory.usable({remote_task.remote} & set(caller.granted)):
            if remote.site == remote_task.site and remote.client:
                return remote
        raise ToolError("The remote agent of this handle is not available. The operator may have changed it.")


class _ToolCall:
    """One tool call."""

    def __init__(self, caller: ToolCaller, remote: Remote, delegation: Delegation) -> None:
        assert remote.client is not None
        self._caller, self._handles, self._remote = caller, caller.handles, remote
        self._delegation, self._active_calls = delegation, delegation.active_calls
        self._client: Client = remote.client
        self._who = f"The remote agent {remote.name}"

    async def send(self, tool: str, arguments: SkillArguments) -> ToolResult:
        caller, remote = self._caller, self._remote
        parts = await self._parts(arguments)
        remote_task = await self._question(tool, arguments)
        if remote_task is None:
            context_id = self._handles.context_id(remote, arguments)
            remote_task = RemoteTask(remote.name, remote.site, context_id, key=os.urandom(6).hex(), tool=tool)
        elif self._active_calls.get(remote_task.key):
            raise ToolError("This question is being answered already.")
        if self._active_calls.count(caller.owner) >= MAX_HANDLES:
            raise ToolError(f"{MAX_HANDLES} remote tasks are running already. Wait for one, or cancel one.")
        skill = remote.skills[tool].id if tool in remote.skills else ""
        metadata = {"dsh": {"hops": caller.hops + 1}} | ({"skill": skill} if skill else {})
        message = user_message(
            *parts, context_id=remote_task.context_id, task_id=remote_task.task_id, metadata=metadata
        )
        span = caller.span.remote_call(remote.name, remote.settings.url)
        headers = {**(caller.headers or {}), "traceparent": span.traceparent} if span.traceparent else caller.headers
        active = self._active_calls.start(
            remote_task.key, self._client.send(message, headers=headers), caller.owner, span
        )
        remote_task = replace(
            remote_task, rounds=remote_task.rounds + remote_task.asking, asking=False, owner=caller.task_id
        )
        try:
            return await self._wait_for(remote_task, active, background=bool(arguments.background), sent=True)
        except BaseException:
            if not (caller.record and caller.record.will_be_picked_up):
                self._active_calls.abort(remote_task.key)  # the model will never get a handle for it
            raise

    async def wait(self, remote_task: RemoteTask, background: bool = False) -> ToolResult:
        active = self._active_calls.get(remote_task.key)
        if active is None:
            call = await self._follow(remote_task)
            span = self._caller.span.remote_call(self._remote.name, self._remote.settings.url)
            active = self._active_calls.start(remote_task.key, call, (self._caller.owner, "follows"), span)
        return await self._wait_for(remote_task, active, background)

    async def cancel(self, remote_task: RemoteTask) -> ToolResult:
        active = self._active_calls.get(remote_task.key)
        if active and not active.call.task_id:
            self._active_calls.abort(remote_task.key)
            await self._handles.forget(remote_task)
            return ToolResult(f"{self._who} has not named its task yet. It will be cancelled as soon as it does.")
        try:
            state = await (active.call if active else await self._follow(remote_task)).cancel()
        except ClientError as error:
            await self._remote.record_call(error)
            return ToolResult(self._say(remote_task, "did not cancel the task.", str(error)), is_error=True)
        if state is not CANCELED:
            text = f"The task was not cancelled: it is {state.name}. {PREFIX}{WAIT} gives its result."
            return ToolResult(text, is_error=state not in TERMINAL)
        self._active_calls.drop(remote_task.key)
        await self._handles.forget(remote_task)
        return ToolResult("The task is cancelled.")

    async def _follow(self, remote_task: RemoteTask) -> Call:
        if not remote_task.task_id:
            await self._handles.forget(remote_task)
            raise ToolError(
                f"{self._who} had not named its task when this handle was given, and the call has been closed since, "
                "as a restart does. The task cannot be found again. It may have run, or may still be running: "
                "send the work again only if doing it twice is harmless."
            )
        return self._client.follow(remote_task.task_id, headers=self._caller.headers)

    async def _parts(self, arguments: SkillArguments) -> list[Part]:
        redactor, workspace = self._caller.redactor, self._caller.workspace
        parts = [Part(redactor.clean(arguments.prompt))] if arguments.prompt.strip() else []
        if arguments.data is not None:
            try:
                codec.check_depth(arguments.data)
            except A2AError as error:
                raise ToolError(error.message) from None
            parts.append(Part(data=_redacted(arguments.data, redactor)))
        if arguments.files:
            if workspace is None:
                raise ToolError("There is no workspace to send files from. Put the content in the prompt.")
            parts += await asyncio.to_thread(read_files, ((path, workspace.open(path)) for path in arguments.files))
        if not parts:
            raise ToolError("The prompt is empty.")
        return parts

    async def _question(self, tool: str, arguments: SkillArguments) -> RemoteTask | None:
        """The question that this call answers, if it answers one."""
        if arguments.handle:
            questions = [self._handles.find(arguments.handle)]
            if not questions[0].asking:
                raise ToolError(f"This handle's task has asked nothing. Use {PREFIX}{WAIT}, or leave the handle out.")
        else:
            questions = [
                each for each in self._handles.questions(self._remote, tool, arguments) if await self._open(each)
            ]
            if arguments.new_conversation:
                for question in questions:
                    await self._cancel_question(question)
                return None
        if len(questions) > 1:
            handles = ", ".join(question.key for question in questions)
            raise ToolError(f"Several of this agent's questions are open. Pass the handle of one: {handles}.")
        if questions and (questions[0].remote, questions[0].site) != (self._remote.name, self._remote.site):
            raise ToolError("This question came from another agent. Answer it with that agent's tool.")
        return questions[0] if questions else None

    async def _open(self, question: RemoteTask) -> bool:
        """A question from an earlier local task may have been cancelled, or may have expired."""
        if question.owner != self._caller.task_id:
            try:
                task = await self._client.get_task(question.task_id, 0, headers=self._caller.headers)
                closed = task.status.state is not INPUT_REQUIRED
            except ClientError as error:
                closed = _is_gone(error)
            if closed:
                await self._handles.forget(question)
                return False
        return self._active_calls.get(question.key) is None

    async def _cancel_question(self, remote_task: RemoteTask) -> None:
        self._active_calls.cancel(self._client.follow(remote_task.task_id, headers=self._caller.headers))
        await self._handles.forget(remote_task)

    async def _wait_for(
        self, remote_task: RemoteTask, active: ActiveCall, background: bool = False, sent: bool = False
    ) -> ToolResult:
        timeout = self._remote.settings.timeout_ms / 1000
        deadline = asyncio.get_running_loop().time() + timeout if timeout else None
        active.waiters += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await active.call.acknowledged.wait()
            if not active.task.done():
                # The task's id is committed before the long wait, so that a crash does not lose it.
                remote_task = await self._with_ids(remote_task, active.call)
                await self._keep(remote_task)
                active.findable = bool(remote_task.task_id)
                if self._caller.record and active.findable and active.call.message is None:
                    await self._caller.record.save(msgspec.to_builtins((remote_task, background)))
            if not background:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await asyncio.wait([active.task])
            remote_task = await self._with_ids(remote_task, active.call)
            if not active.task.done():
                if active.call.acknowledged.is_set():
                    await self._remote.record_call(None)
                active.findable, active.named_late = (
                    bool(remote_task.task_id),
                    active.named_late or not remote_task.task_id,
                )
                return await self._unfinished(remote_task, active.call)
            if active.task.cancelled():
                raise ToolError("The task was cancelled.")
            error = active.task.result()
            await self._remote.record_call(error)
            result = await (
                self._failed(remote_task, active.call, error, sent) if error else self._ended(remote_task, active.call)
            )
        finally:
            active.waiters -= 1
        if self._active_calls.get(remote_task.key) is active:
            self._active_calls.drop(remote_task.key)
        return result

    async def _keep(self, remote_task: RemoteTask) -> str:
        """Gives the task's handle. Older tasks that must give way lose theirs."""
        handle = await self._handles.keep(remote_task)
        for oldest in self._handles.surplus(remote_task):
            active = self._active_calls.get(oldest.key)
            if not (active and active.waiters):  # a call that waits for it will get its result or a handle
                self._delegation.abandon(oldest)
            await self._handles.forget(oldest)
        return handle

    async def _with_ids(self, remote_task: RemoteTask, call: Call) -> RemoteTask:
        learned = replace(remote_task, task_id=call.task_id, context_id=call.context_id or remote_task.context_id)
        if learned.context_id != remote_task.context_id:
            await self._handles.adopt(learned)
        return learned

    async def _unfinished(self, remote_task: RemoteTask, call: Call) -> ToolResult:
        heard = call.status.message and text_of(call.status.message.parts)[:_MAX_PROGRESS]
        if call.state is AUTH_REQUIRED:
            news = "waits for an authorization that must be given outside this conversation. Tell the user."
        else:
            news = "is still running the task." if call.state is not TaskState.UNSPECIFIED else "has not answered yet."
        advice = f"Do not send it again. Pass the handle to {PREFIX}{WAIT} for the result, or to {PREFIX}{CANCEL}."
        if not remote_task.task_id:
            advice += " Do not put that off: until the agent has named its task, a restart would lose this handle."
        return await self._with_handle(replace(remote_task, asking=False), news, heard or "", advice)

    async def _ended(self, remote_task: RemoteTask, call: Call) -> ToolResult:
        if call.state is AUTH_REQUIRED:
            return await self._unfinished(remote_task, call)
        workspace, limit = self._caller.workspace, self._remote.settings.max_rounds
        folder, has_asked = f"{FOLDER}/{slug(self._remote.name)}", remote_task.asking or remote_task.rounds > 0
        returned = ReturnedFiles(call.client, workspace, folder, repeats=has_asked) if workspace else None
        words = await render(call, returned, self._caller.redactor)
        if call.state is INPUT_REQUIRED and not 0 < limit <= remote_task.rounds:
            advice = f"To answer, call the same tool with the handle and the answer as prompt. Or use {PREFIX}{CANCEL}."
            return await self._with_handle(replace(remote_task, asking=True), "asks a question.", words, advice)
        remote_task = replace(remote_task, asking=False)
        if call.state is INPUT_REQUIRED:
            await self._cancel_question(remote_task)
            news = f"kept asking after {limit} answers, which is the limit (maxRounds). Its task is being cancelled."
        else:
            await self._handles.forget(remote_task)
            news = "answered." if call.state is COMPLETED else f"ended the task as {call.state.name}."
        text = self._say(remote_task, news + ("" if words else " It said nothing."), words)
        return ToolResult(text, is_error=call.state is not COMPLETED)

    async def _failed(self, remote_task: RemoteTask, call: Call, error: ClientError, sent: bool) -> ToolResult:
        self._remote.due = min(self._remote.due, time.monotonic() + _RECHECK_CARD_S)  # its endpoint may have moved
        unheard = sent and call.state is TaskState.UNSPECIFIED
        if remote_task.task_id and not (_is_gone(error) or isinstance(error, NoAnswer)):
            if unheard and remote_task.rounds:
                remote_task = replace(remote_task, rounds=remote_task.rounds - 1, asking=True)
            advice = f"Its task may still be open. Pass the handle to {PREFIX}{WAIT} to see, or to {PREFIX}{CANCEL}."
            return replace(await self._with_handle(remote_task, "failed.", str(error), advice), is_error=True)
        await self._handles.forget(remote_task)
        refused_context = unheard and remote_task.context_id and isinstance(error, Refused) and not error.passing
        advice = "If it has ended this conversation, start a new one." if refused_context else ""
        return ToolResult(self._say(replace(remote_task, asking=False), "failed.", str(error), advice), is_error=True)

    async def _with_handle(self, remote_task: RemoteTask, news: str, words: str, advice: str) -> ToolResult:
        return ToolResult(self._say(remote_task, news, words, f"{advice}\nhandle: {await self._keep(remote_task)}"))

    def _say(self, remote_task: RemoteTask, news: str, words: str, advice: str = "") -> str:
        conversation = self._handles.conversation(remote_task)
        opening = f"{self._who} {news}" + (f" {untrusted(self._caller.redactor.clean(words))}" if words else "")
        return "\n".join(filter(None, [opening, advice, conversation and f"conversation: {conversation}"]))


def _is_gone(error: ClientError) -> bool:
    """The task is unknown, or has ended and takes no message."""
    return isinstance(error, Refused) and error.fault in (Fault.TASK_NOT_FOUND, Fault.UNSUPPORTED_OPERATION)


def _redacted(value: Any, redactor: Redactor) -> Any:
    if isinstance(value, dict):
        return {redactor.clean(key): _redacted(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redactor) for item in value]
    return redactor.clean(value) if isinstance(value, str) else value
