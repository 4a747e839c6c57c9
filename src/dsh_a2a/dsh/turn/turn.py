"""One run on DSH, as the updates that the engine takes. When the generator has closed, the work has stopped.

A run that is paused or loses its runtime raises `Interrupted`. A new `Turn` then carries it on from the session's log.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, ExitStack, aclosing, suppress
from functools import partial
from pathlib import PurePosixPath

from msgspec import Struct

from dsh_a2a import fairness, tracing
from dsh_a2a.cost import Tokens, usage_with
from dsh_a2a.dsh import conversation_folder
from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, BridgeRefused, Inbox
from dsh_a2a.dsh.model.provider import vendor_of
from dsh_a2a.dsh.model.relay import RelayDeps
from dsh_a2a.dsh.model.relay_tasks import RelayTask
from dsh_a2a.dsh.model.vendors import endpoint_of
from dsh_a2a.dsh.pool import Pool, Reservation
from dsh_a2a.dsh.runtime import session_files
from dsh_a2a.dsh.runtime.launch import mirror_mounts
from dsh_a2a.dsh.runtime.process import OverMemory
from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.executor import (
    Done,
    EndStep,
    Facts,
    File,
    Interrupted,
    Note,
    Progress,
    Restart,
    TaskFailed,
    ToolNote,
    Update,
)
from dsh_a2a.i18n import Phrase, from_data, joined, phrase_of, to_data
from dsh_a2a.interfaces import Checkouts, ContextRef, Repositories, Toolbox, WorkingFolder
from dsh_a2a.sandbox.file_access import WorkspaceError
from dsh_a2a.sandbox.workspace import Workspace

from . import outcome, progress, prompt
from .programs import run_program
from .refused_content import Recovery
from .session import SIZE_KEY, open_session, restore_access
from .tool_calls import ToolCalls, refusal_note

log = logging.getLogger(__name__)

STOP_SECONDS = 5
MAX_STATUSES = 2000  # in one run
MAX_NOTES = 10_000
MAX_FILES = 100
MAX_CHILDREN = 10_000
DEEPSEEK_RECAP_CHARS = 400_000


class TurnDeps(Struct):
    pool: Pool
    relay_deps: RelayDeps
    toolbox: Toolbox
    repositories: Repositories | None


def _recap_chars(spec: RuntimeSpec) -> int:
    """A recap cannot be compacted, so it must leave room for the work even at one token a character."""
    return endpoint_of(spec.provider).context_window // 2 if spec.provider else DEEPSEEK_RECAP_CHARS


class Turn:
    def __init__(self, deps: TurnDeps, reservation: Reservation, executor: str, skills: list[str]) -> None:
        """`skills` are those that the message's text may load."""
        self._deps, self._reservation, self._skills = deps, reservation, skills
        self._run = run = reservation.run
        self._runtime = reservation.pooled.runtime
        self._delegate = run.settings.subagent_provider if executor == "subagent" else None
        self._data = deps.relay_deps.config.home.runtime_data(run.agent, run.peer)
        self._workspace: Workspace | None = None
        self._checkouts: Checkouts | None = None
        self._until_started, self._until_end = AsyncExitStack(), ExitStack()
        self._inbox = Inbox[messages.Event | Note | Progress]()
        self._statuses = self._notes = self._children = 0
        self._presented: dict[str, None] = {}
        self._end: messages.End | None = None
        self._succeeded = self._cut_short = False
        self._has_timed_out = False  # a model call of this step did
        self._has_answer = False  # the text so far is not blank
        assert run.resumption
        self._resumption = run.resumption
        self._resumption.pause_by(reservation.pause_requested)
        self._progress = saved = progress.load(run.resumption)
        self._usage = run.resumption.facts.get("usage", {"inputTokens": 0, "outputTokens": 0})
        self._notices: list[str] = from_data(saved.notices)  # for the final status message
        self._request = f"{run.task_id}/{len(run.history)}"  # names the run in the session's log
        tracing.of_task(run.task_id).set_model(vendor_of(reservation.spec.provider), reservation.spec.model)

    async def updates(self) -> AsyncIterator[Update]:
        run, failure, is_resumable = self._run, outcome.NOT_STARTED, False
        preparation = self._until_end.enter_context(tracing.of_task(run.task_id).wait("prepare"))
        try:
            bridge = await self._runtime.bridge()
            failure = outcome.CRASHED
            self._workspace = conversation_folder.prepare(self._reservation.spec, run.memory, prompt.INBOX)
            await restore_access(self._reservation, self._data)
            if run.settings.repositories:
                async with aclosing(self._check_out(bridge)) as updates:
                    async for update in updates:
                        yield update
            lost = await open_session(self._reservation, bridge, self._data)
            is_recorded = self._resumption.is_resumed and await self._is_recorded(bridge)
            preparation.end()
            if lost and not is_recorded:
                self._tell(outcome.HISTORY_LOST)
                yield Facts({"historyLost": True})
            if not self._reservation.pause_requested.is_set():
                content = None if is_recorded else await self._prompt()
                async with aclosing(self._work(bridge, content)) as updates:
                    async for update in updates:
                        yield update
            if not self._end or (self._end.paused and not (self._end.questions or self._end.error)):
                is_resumable, self._progress.crash_notice = True, ""
                raise Interrupted
            async with aclosing(self._conclude()) as updates:
                async for update in updates:
                    yield update
        except BridgeLost as error:
            yield Note("runtime-error", {"message": phrase_of(error)})
            is_resumable, self._progress.crash_notice = True, error.NOTICE if isinstance(error, OverMemory) else ""
            raise Interrupted(self._progress.crash_notice or failure) from None
        except BridgeRefused as error:
            self._reservation.pooled.outdated = True
            log.error("DSH refused a call.", extra={"task": run.task_id, "agent": run.agent, "reason": str(error)})
            yield Note("runtime-error", {"message": phrase_of(error)})
            raise TaskFailed(outcome.NOT_OPENED) from None
        finally:
            await self._until_started.aclose()
            self._until_end.close()
            if run.stopped == "shutdown" or (is_resumable and not run.stopped):
                self._resumption.is_interrupted = True
            else:
                self._clean_up()

    def _clean_up(self) -> None:
        run = self._run
        if run.stopped or not self._succeeded:
            self._deps.toolbox.cancel(ContextRef(run.agent, run.peer, run.context_id, run.memory), run.task_id)
        if (run.stopped or self._cut_short) and self._runtime.used_tools:
            self._reservation.pooled.tainted = True

    async def _check_out(self, bridge: Bridge) -> AsyncGenerator[Update]:
        reservation, spec = self._reservation, self._reservation.spec
        assert self._deps.repositories
        if not (workspace := await conversation_folder.for_checkouts(spec, self._run)):
            raise TaskFailed(outcome.NO_SANDBOX)
        mirrors = {name: spec.sandbox.path_inside(mount) for name, mount in mirror_mounts(spec).items()}
        folder = WorkingFolder(workspace, mirrors, partial(run_program, reservation, bridge))
        self._checkouts = checkouts = self._until_end.enter_context(
            self._deps.repositories.checkouts(self._run, folder)
        )
        reservation.running_calls = 1  # like a tool call, a set-up holds up a pause
        try:
            async with aclosing(checkouts.prepare()) as updates:
                async for update in updates:
                    yield update
        finally:
            reservation.running_calls = 0
        while checkouts.notices:
            self._tell(checkouts.notices.pop(0))

    async def _is_recorded(self, bridge: Bridge) -> bool:
        """Whether the session's log ends with this run. If not, it begins anew, so it must have called no tool."""
        place = await bridge.call("locate", session=self._reservation.resident.session, request=self._request)
        if place == "earlier" or (place != "latest" and self._progress.has_called):
            raise TaskFailed(outcome.NOT_RESUMABLE)
        return bool(place == "latest")

    async def _prompt(self) -> list[prompt.Block]:
        """It saves the message's files in the workspace, so call it only when DSH is about to be given it."""
        lost = outcome.HISTORY_LOST in self._notices  # perhaps found before a pause
        await self._until_started.enter_async_context(self._runtime.room_for_prompts.holding(prompt.size(self._run)))
        content = await self._message(lost)
        self._until_started.callback(content.clear)  # it may be large, and the turn long
        if self._checkouts:
            briefing = await self._checkouts.briefing(is_first=lost or not self._run.memory.get(SIZE_KEY))
            content.append(prompt.text_block([briefing]))
        return content

    async def _message(self, lost: bool) -> list[prompt.Block]:
        parts, build = self._run.message.parts, partial(prompt.build, self._run, self._workspace, history_lost=lost)
        if any(part.raw is not None for part in parts):
            return await fairness.in_thread(build)
        # The size of data is not known until it has been written.
        size = sum(len(part.text) if part.text is not None else fairness.LARGE_BYTES + 1 for part in parts)
        return await fairness.compute(size, build)

    async def _work(self, bridge: Bridge, content: list[prompt.Block] | None) -> AsyncGenerator[Update]:
        """With no `content`, it carries on from the log."""
        deps, session, saved = self._deps, self._reservation.resident.session, self._progress
        await self._register_host_tools(bridge)
        recovery = Recovery(bridge, session, self._tell, self._deserves_retry)
        calls = ToolCalls(
            deps.pool, self._reservation, bridge, deps.toolbox, self._workspace, self._report, recovery, saved
        )
        params: dict[str, object] = {"task": self._run.task_id, "request": self._request, "content": content}
        params |= {
            "skills": self._skills,
            "delegate": self._delegate,
            "recapChars": _recap_chars(self._reservation.spec),
        }
        if self._resumption.is_resumed:
            params["resume"] = {
                "steps": self._resumption.steps,
                "waiting": [*saved.waiting],
                "lastCall": saved.last_call,
            }
        async with self._runtime.relay.task(self._relay_task()):
            try:
                with bridge.run(self._inbox) as number:
                    await bridge.call("start", session=session, run=number, **params)
                    await self._until_started.aclose()
                    calls.pause_on_request()
                    while not self._end:
                        if (update := self._translate(await self._inbox.get(), calls)) is not None:
                            yield update
            except BridgeLost:
                self._resumption.is_interrupted = True
                raise
            finally:
                if self._run.stopped == "shutdown" and not self._end:
                    # A call that DSH aborted would be recorded as such, though its outcome is unknown.
                    self._resumption.is_interrupted = True
                    self._runtime.stop()
                await calls.close()
                if not (self._end or self._runtime.lost):
                    await self._stop(bridge, session)

    async def _register_host_tools(self, bridge: Bridge) -> None:
        run = self._run
        tools = [] if run.anonymous else await self._deps.toolbox.tools(run.settings, files=bool(self._workspace))
        if tools != self._runtime.tools:
            self._runtime.tools = tools
            await bridge.call("tools", tools=tools)

    async def _stop(self, bridge: Bridge, session: str) -> None:
        self._cut_short, stopped = True, False
        try:
            with suppress(BridgeLost, BridgeRefused, TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await bridge.call("stop", session=session)
                stopped = True
        finally:
            if not stopped:
                self._runtime.stop()

    def _deserves_retry(self, failure: messages.Failure) -> bool:
        """Beside the retries that DSH counts."""
        if failure.code == "TIMEOUT":
            is_first, self._has_timed_out = not self._has_timed_out, True
            return is_first
        return failure.code == "RATE_LIMIT" and self._runtime.relay.is_held_back

    def _relay_task(self) -> RelayTask:
        deadline = time.monotonic() + (self._run.settings.task_timeout_ms / 1000 or math.inf)
        return RelayTask(
            self._run.task_id, deadline, self._report, self._add_usage, lambda: self._reservation.running_calls > 0
        )

    def _add_usage(self, tokens: Tokens, cost: int | None) -> None:
        self._usage = usage_with(self._usage, tokens, cost)
        self._resumption.save_facts({"usage": self._usage})

    def _report(self, update: Note | Progress) -> None:
        if isinstance(update, Progress):
            self._statuses += 1
            if self._statuses <= MAX_STATUSES:
                self._inbox.put(update)
        elif note := self._within_limit(update):
            self._inbox.put(note, len(note.detail.get("arguments", "")))

    def _within_limit(self, note: Note | None) -> Note | None:
        """The first note past the limit is replaced by one that says so."""
        self._notes += note is not None
        if note is None or self._notes <= MAX_NOTES:
            return note
        return Note("notes-cut", {"limit": MAX_NOTES}) if self._notes == MAX_NOTES + 1 else None

    def _for_operator(self, failure: messages.Failure) -> dict[str, str]:
        return {"code": failure.code, "message": self._runtime.relay.provider_errors.restore(failure.message)}

    def _tell(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.append(notice)
            self._progress.notices.append(to_data(notice))
            self._inbox.put(Progress(notice))

    def _translate(self, event: messages.Event | Note | Progress, calls: ToolCalls) -> Update | None:
        match event:
            case messages.Text():
                self._has_answer = self._has_answer or bool(event.text.strip())
                return event.text
            case messages.Restart() | messages.EndStep():
                is_kept, self._has_answer = self._has_answer and isinstance(event, messages.EndStep), False
                return EndStep() if is_kept else Restart()
            case Note() | Progress():
                return event
            case messages.Resuming(forgets=True):
                raise TaskFailed(outcome.NOT_RESUMABLE)
            case messages.Request():
                calls.receive(event)
            case messages.CallEnded():
                self._has_timed_out = False
                calls.ended(event.call)
            case messages.CallResult():
                return self._within_limit(calls.result(event))
            case messages.CallRejected():
                return self._within_limit(refusal_note(event, event.reason))
            case messages.SubagentSaid():
                said = {"session": event.subagent, "output": event.text}
                return self._within_limit(ToolNote("subagent-text", said, event.clipped))
            case messages.SubagentFailed():
                failure = {"session": event.subagent} | self._for_operator(event.failure)
                return self._within_limit(Note("subagent-error", failure))
            case messages.Withdrawn():
                calls.withdraw(event.id)
            case messages.Retry():
                self._report(Note("model-retry", self._for_operator(event.failure)))
            case messages.Presented():
                self._presented |= dict.fromkeys(event.paths[: MAX_FILES + 1 - len(self._presented)])
            case messages.Child():
                self._children += 1
                if self._children <= MAX_CHILDREN:
                    session_files.relate(self._data, self._reservation.resident.session, event.session)
            case messages.End():
                self._end = event
        return None

    async def _conclude(self) -> AsyncGenerator[Update]:
        run, end = self._run, self._end
        assert end
        if not self._has_answer and outcome.stop_reason(end) in ("completed", "max-tokens"):
            end.failure = outcome.NO_ANSWER
        reason = outcome.stop_reason(end)
        is_unanswered = end.failure is not None and end.failure.code == outcome.NO_ANSWER.code
        if is_unanswered:
            yield Restart()
        yield Facts({"stopReason": reason, "usage": self._usage})
        if end.error:
            # A session that cannot be written stays so until it is opened anew.
            self._reservation.pooled.outdated = True
        else:
            await run.host.remember(SIZE_KEY, end.history_size)
        has_failed = reason not in ("completed", "max-tokens", "question")
        if has_failed and not is_unanswered:
            self._presented.clear()
        for path in list(self._presented)[:MAX_FILES] if self._workspace else ():
            if file := self._open(path):
                with file.content:
                    yield file
        if len(self._presented) > MAX_FILES:
            self._notices.append(
                Phrase("notice.manyFiles", "Only the first {count} files were delivered.", count=MAX_FILES)
            )
        if has_failed:
            if cause := end.failure or end.error:
                message = self._runtime.relay.provider_errors.restore(cause.message)
                yield Note("model-error" if end.failure else "runtime-error", {"message": message})
            raise TaskFailed(joined([await self._failure(end), *self._notices]))
        if self._checkouts and not end.questions:
            async with aclosing(self._checkouts.patches()) as patches:
                async for patch in patches:
                    yield patch
            self._notices += self._checkouts.notices
        if reason == "max-tokens":
            self._notices.append(outcome.TOKEN_LIMIT)
        self._succeeded = True
        if end.questions:
            question = outcome.question(end.questions)
            if self._notices:
                question.text = joined([*self._notices, question.text], "\n")
            yield question
        elif self._notices:
            yield Done(joined(self._notices))

    async def _failure(self, end: messages.End) -> str:
        """The relay refuses a call over budget as a provider would refuse an empty account."""
        run, budget = self._run, self._deps.relay_deps.budget
        if end.failure and (refusal := await budget.reason_to_stop(run.agent, run.peer, run.task_id)):
            return refusal
        return outcome.failure(end)

    def _open(self, path: str) -> File | None:
        assert self._workspace
        name = PurePosixPath(path).name
        try:
            return File(name, self._workspace.open(path))
        except WorkspaceError:
            self._notices.append(
                Phrase(
                    "notice.notDelivered",
                    "{name} was not delivered: it is not a regular file in the workspace.",
                    name=repr(name[:200]),
                )
            )
            return None
