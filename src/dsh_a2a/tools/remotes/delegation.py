"""Runs a tool call against a remote, for either door.

A remote task is never left without an owner: the model gets its result or its handle, or else it is cancelled.
"""

import asyncio
import os
import time
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from dsh_a2a.client import Call, Client, ClientError, Refused, user_message
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.interfaces import ToolResult
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, CANCELED, COMPLETED, INPUT_REQUIRED, TERMINAL
from dsh_a2a.protocol.types import Part, TaskState, text_of
from dsh_a2a.sandbox.workspace import Workspace, WorkspaceError

from .active_calls import Flight, Flights
from .definitions import CANCEL, PREFIX, WAIT, Ask, Handle, Skill, ToolError, read_arguments, slug
from .directory import Directory
from .files import Inbox, read_files
from .handles import MAX_THREADS, Thread, Threads
from .remote import Remote
from .results import render, untrusted

FOLDER = "remote-files"

_RECHECK_CARD_S = 5
_MAX_PROGRESS = 2000


class Caller(NamedTuple):
    """Who calls a tool, as far as the two doors differ."""

    granted: Collection[str]
    threads: Threads
    workspace: Workspace | None
    redactor: Redactor
    owner: Hashable = "host"  # tells one local task from every other
    task_id: str = ""
    hops: int = 0
    headers: dict[str, str] | None = None


class Delegation:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.flights = Flights()

    async def skills(self, granted: Collection[str]) -> dict[str, Skill]:
        return {name: skill for remote in await self.directory.usable(granted) for name, skill in remote.skills.items()}

    async def call(self, caller: Caller, tool: str, arguments: Any) -> ToolResult:
        """`tool` has no prefix."""
        try:
            if tool in (WAIT, CANCEL):
                thread = caller.threads.find(read_arguments(arguments, Handle).handle)
                thread = replace(thread, task_id=thread.task_id or self.flights.late_id(thread.key))
                exchange = _Exchange(caller, await self._remote_of(caller, thread), self)
                return await (exchange.wait(thread) if tool == WAIT else exchange.cancel(thread))
            for remote in await self.directory.usable(n for n in caller.granted if tool.startswith(f"{slug(n)}__")):
                if tool in remote.skills:
                    return await _Exchange(caller, remote, self).send(tool, read_arguments(arguments, Ask))
            raise ToolError("There is no such tool. The operator may have switched it off.")
        except (ToolError, WorkspaceError) as error:
            return ToolResult(str(error), is_error=True)

    def abandon(self, thread: Thread) -> None:
        """Cancels the thread's remote task in the background."""
        remote = self.directory.remotes().get(thread.remote)
        task_id = thread.task_id or self.flights.late_id(thread.key)
        if self.flights.get(thread.key):
            self.flights.abort(thread.key)
        elif task_id and remote and remote.client and remote.site == thread.site:
            self.flights.cancel(remote.client.follow(task_id))

    async def _remote_of(self, caller: Caller, thread: Thread) -> Remote:
        for remote in await self.directory.usable({thread.remote} & set(caller.granted)):
            if remote.site == thread.site and remote.client:
                return remote
        raise ToolError("The remote agent of this handle is not available. The operator may have changed it.")


class _Exchange:
    """One tool call."""

    def __init__(self, caller: Caller, remote: Remote, delegation: Delegation) -> None:
        assert remote.client is not None
        self._caller, self._threads, self._remote = caller, caller.threads, remote
        self._delegation, self._flights = delegation, delegation.flights
        self._client: Client = remote.client
        self._who = f"The remote agent {remote.name}"

    async def send(self, tool: str, ask: Ask) -> ToolResult:
        caller, remote = self._caller, self._remote
        parts = await self._parts(ask)
        thread = await self._question(tool, ask)
        if thread is None:
            context_id = self._threads.context_id(remote, ask)
            thread = Thread(remote.name, remote.site, context_id, key=os.urandom(6).hex(), tool=tool)
        elif self._flights.get(thread.key):
            raise ToolError("This question is being answered already.")
        if self._flights.count(caller.owner) >= MAX_THREADS:
            raise ToolError(f"{MAX_THREADS} remote tasks are running already. Wait for one, or cancel one.")
        skill = remote.skills[tool].id if tool in remote.skills else ""
        metadata = {"dsh": {"hops": caller.hops + 1}} | ({"skill": skill} if skill else {})
        message = user_message(*parts, context_id=thread.context_id, task_id=thread.task_id, metadata=metadata)
        flight = self._flights.start(thread.key, self._client.send(message, headers=caller.headers), caller.owner)
        thread = replace(thread, rounds=thread.rounds + thread.asking, asking=False, owner=caller.task_id)
        try:
            return await self._attend(thread, flight, background=bool(ask.background), sent=True)
        except BaseException:
            self._flights.abort(thread.key)  # the model will never get a handle for it
            raise

    async def wait(self, thread: Thread) -> ToolResult:
        flight = self._flights.get(thread.key)
        if flight is None:
            flight = self._flights.start(thread.key, await self._follow(thread), (self._caller.owner, "follows"))
        return await self._attend(thread, flight)

    async def cancel(self, thread: Thread) -> ToolResult:
        flight = self._flights.get(thread.key)
        if flight and not flight.call.task_id:
            self._flights.abort(thread.key)
            await self._threads.forget(thread)
            return ToolResult(f"{self._who} has not named its task yet. It will be cancelled as soon as it does.")
        try:
            state = await (flight.call if flight else await self._follow(thread)).cancel()
        except ClientError as error:
            return ToolResult(self._say(thread, "did not cancel the task.", str(error)), is_error=True)
        if state is not CANCELED:
            text = f"The task was not cancelled: it is {state.name}. {PREFIX}{WAIT} gives its result."
            return ToolResult(text, is_error=state not in TERMINAL)
        self._flights.drop(thread.key)
        await self._threads.forget(thread)
        return ToolResult("The task is cancelled.")

    async def _follow(self, thread: Thread) -> Call:
        if not thread.task_id:
            await self._threads.forget(thread)
            raise ToolError(
                f"{self._who} had not named its task when this handle was given, and the call has been closed since, "
                "as a restart does. The task cannot be found again. It may have run, or may still be running: "
                "send the work again only if doing it twice is harmless."
            )
        return self._client.follow(thread.task_id, headers=self._caller.headers)

    async def _parts(self, ask: Ask) -> list[Part]:
        redactor, workspace = self._caller.redactor, self._caller.workspace
        parts = [Part(redactor.clean(ask.prompt))] if ask.prompt.strip() else []
        if ask.data is not None:
            try:
                codec.check_depth(ask.data)
            except A2AError as error:
                raise ToolError(error.message) from None
            parts.append(Part(data=_redacted(ask.data, redactor)))
        if ask.files:
            if workspace is None:
                raise ToolError("There is no workspace to send files from. Put the content in the prompt.")
            parts += await asyncio.to_thread(read_files, ((path, workspace.open(path)) for path in ask.files))
        if not parts:
            raise ToolError("The prompt is empty.")
        return parts

    async def _question(self, tool: str, ask: Ask) -> Thread | None:
        """The question that this call answers, if it answers one."""
        if ask.handle:
            questions = [self._threads.find(ask.handle)]
            if not questions[0].asking:
                raise ToolError(f"This handle's task has asked nothing. Use {PREFIX}{WAIT}, or leave the handle out.")
        else:
            questions = [each for each in self._threads.questions(self._remote, tool, ask) if await self._open(each)]
            if ask.new_conversation:
                for question in questions:
                    await self._give_up(question)
                return None
        if len(questions) > 1:
            handles = ", ".join(question.key for question in questions)
            raise ToolError(f"Several of this agent's questions are open. Pass the handle of one: {handles}.")
        if questions and (questions[0].remote, questions[0].site) != (self._remote.name, self._remote.site):
            raise ToolError("This question came from another agent. Answer it with that agent's tool.")
        return questions[0] if questions else None

    async def _open(self, question: Thread) -> bool:
        """A question from an earlier local task may have been cancelled, or may have expired."""
        if question.owner != self._caller.task_id:
            try:
                task = await self._client.get_task(question.task_id, 0, headers=self._caller.headers)
                closed = task.status.state is not INPUT_REQUIRED
            except ClientError as error:
                closed = _is_gone(error)
            if closed:
                await self._threads.forget(question)
                return False
        return self._flights.get(question.key) is None

    async def _give_up(self, thread: Thread) -> None:
        self._flights.cancel(self._client.follow(thread.task_id, headers=self._caller.headers))
        await self._threads.forget(thread)

    async def _attend(self, thread: Thread, flight: Flight, background: bool = False, sent: bool = False) -> ToolResult:
        timeout = self._remote.settings.timeout_ms / 1000
        deadline = asyncio.get_running_loop().time() + timeout if timeout else None
        flight.waiters += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await flight.call.acknowledged.wait()
            if not flight.task.done():
                # The task's id is committed before the long wait, so that a crash does not lose it.
                thread = await self._learn(thread, flight.call)
                await self._keep(thread)
                flight.findable = bool(thread.task_id)
            if not background:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await asyncio.wait([flight.task])
            thread = await self._learn(thread, flight.call)
            if not flight.task.done():
                flight.findable, flight.named_late = bool(thread.task_id), flight.named_late or not thread.task_id
                return await self._unfinished(thread, flight.call)
            if flight.task.cancelled():
                raise ToolError("The task was cancelled.")
            error = flight.task.result()
            result = await (
                self._failed(thread, flight.call, error, sent) if error else self._ended(thread, flight.call)
            )
        finally:
            flight.waiters -= 1
        if self._flights.get(thread.key) is flight:
            self._flights.drop(thread.key)
        return result

    async def _keep(self, thread: Thread) -> str:
        """Gives the thread's handle. Older threads that must give way lose theirs."""
        handle = await self._threads.keep(thread)
        for oldest in self._threads.surplus(thread):
            flight = self._flights.get(oldest.key)
            if not (flight and flight.waiters):  # a call that waits for it will get its result or a handle
                self._delegation.abandon(oldest)
            await self._threads.forget(oldest)
        return handle

    async def _learn(self, thread: Thread, call: Call) -> Thread:
        learned = replace(thread, task_id=call.task_id, context_id=call.context_id or thread.context_id)
        if learned.context_id != thread.context_id:
            await self._threads.adopt(learned)
        return learned

    async def _unfinished(self, thread: Thread, call: Call) -> ToolResult:
        heard = call.status.message and text_of(call.status.message.parts)[:_MAX_PROGRESS]
        if call.state is AUTH_REQUIRED:
            news = "waits for an authorization that must be given outside this conversation. Tell the user."
        else:
            news = "is still running the task." if call.state is not TaskState.UNSPECIFIED else "has not answered yet."
        advice = f"Do not send it again. Pass the handle to {PREFIX}{WAIT} for the result, or to {PREFIX}{CANCEL}."
        if not thread.task_id:
            advice += " Do not put that off: until the agent has named its task, a restart would lose this handle."
        return await self._with_handle(replace(thread, asking=False), news, heard or "", advice)

    async def _ended(self, thread: Thread, call: Call) -> ToolResult:
        if call.state is AUTH_REQUIRED:
            return await self._unfinished(thread, call)
        workspace, limit = self._caller.workspace, self._remote.settings.max_rounds
        folder, has_asked = f"{FOLDER}/{slug(self._remote.name)}", thread.asking or thread.rounds > 0
        inbox = Inbox(call.client, workspace, folder, repeats=has_asked) if workspace else None
        words = await render(call.answer, inbox, self._caller.redactor)
        if call.state is INPUT_REQUIRED and not 0 < limit <= thread.rounds:
            advice = f"To answer, call the same tool with the handle and the answer as prompt. Or use {PREFIX}{CANCEL}."
            return await self._with_handle(replace(thread, asking=True), "asks a question.", words, advice)
        thread = replace(thread, asking=False)
        if call.state is INPUT_REQUIRED:
            await self._give_up(thread)
            news = f"kept asking after {limit} answers, which is the limit (maxRounds). Its task is being cancelled."
        else:
            await self._threads.forget(thread)
            news = "answered." if call.state is COMPLETED else f"ended the task as {call.state.name}."
        text = self._say(thread, news + ("" if words else " It said nothing."), words)
        return ToolResult(text, is_error=call.state is not COMPLETED)

    async def _failed(self, thread: Thread, call: Call, error: ClientError, sent: bool) -> ToolResult:
        self._remote.due = min(self._remote.due, time.monotonic() + _RECHECK_CARD_S)  # its endpoint may have moved
        unheard = sent and call.state is TaskState.UNSPECIFIED
        if thread.task_id and not _is_gone(error):
            if unheard and thread.rounds:
                thread = replace(thread, rounds=thread.rounds - 1, asking=True)
            advice = f"Its task may still be open. Pass the handle to {PREFIX}{WAIT} to see, or to {PREFIX}{CANCEL}."
            return replace(await self._with_handle(thread, "failed.", str(error), advice), is_error=True)
        await self._threads.forget(thread)
        refused_context = unheard and thread.context_id and isinstance(error, Refused) and not error.passing
        advice = "If it has ended this conversation, start a new one." if refused_context else ""
        return ToolResult(self._say(replace(thread, asking=False), "failed.", str(error), advice), is_error=True)

    async def _with_handle(self, thread: Thread, news: str, words: str, advice: str) -> ToolResult:
        return ToolResult(self._say(thread, news, words, f"{advice}\nhandle: {await self._keep(thread)}"))

    def _say(self, thread: Thread, news: str, words: str, advice: str = "") -> str:
        conversation = self._threads.conversation(thread)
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
