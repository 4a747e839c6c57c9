"""`RunDriver` takes a task through one run: it waits for a sound agent and for capacity, drives the executor, and
hands what that yields to an `UpdateConsumer`. It is also the run's `Host`.

The end is committed only after the executor has finished cleaning up, so CANCELED means that the work has stopped.
A run that is paused or crashes commits no end, and the scheduler claims its task again as it would after a restart.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from dsh_a2a import executor as api
from dsh_a2a import fairness, tracing
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.config.trust import is_in_doubt, is_trusted
from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.engine.disk.quota import Taken
from dsh_a2a.executor import Executor, Interrupted, Run, Stop, TaskFailed, TaskRejected
from dsh_a2a.i18n import Phrase
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.lifecycle import COMPLETED, RUNNING
from dsh_a2a.protocol.time_and_ids import new_id, now_ms
from dsh_a2a.protocol.types import Message, Part, TaskStatus
from dsh_a2a.store import reads
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.records import Approval, ApprovalDecision, ClaimedTask
from dsh_a2a.store.retry import until_available

from . import endings, run_span
from .approvals import Approvals
from .checkpoints import Checkpoints
from .clock import RunClock
from .endings import Ending
from .large_message import LargeMessage
from .output_checks import OutputChecks
from .tool_notes import ToolNotes
from .updates import UpdateConsumer
from .writer import Disowned, RunWriter

log = logging.getLogger(__name__)

T = TypeVar("T")

CLEANUP_SECONDS = 20  # an executor that takes longer to stop is cancelled again
RECHECK_SECONDS = 0.25

_WAITING_FOR_CAPACITY = Phrase("waiting.capacity", "Waiting for capacity: the server is busy with other tasks.")
_WAITING_FOR_AGENT = Phrase("waiting.agent", "Waiting for the operator to correct this agent's settings.")
_NO_SETTINGS = AgentSettings()
_NOT_DECODED = Message()


class _Stopped(Exception):
    pass


class RunDriver:
    _output: OutputChecks  # from when the executor starts
    _span: tracing.Span  # from `perform`

    def __init__(self, deps: EngineDeps, account_id: AccountId, claimed_task: ClaimedTask) -> None:
        self._deps = deps
        self.account_id = account_id
        self._claimed_task = claimed_task
        self._disk = deps.disk.of(account_id)
        self._disk_taken = Taken(self._disk)  # for output, until that is stored
        snapshot = deps.config.latest  # the access check or the scheduler has just refreshed it
        settings = snapshot.settings.agents.get(account_id.agent, _NO_SETTINGS)
        self._may_run = is_trusted(snapshot, account_id) and settings.enabled
        self._run = _new_run(account_id, claimed_task, settings, self)
        self._clock = RunClock(deps.subscribers.loop, claimed_task.parameters.ran_ms)  # only while the executor works
        self._writer = RunWriter(deps, account_id, claimed_task, settings, self._clock, self._stop_disowned)
        self._tool_notes = ToolNotes(self._writer, self._disk_taken)
        self._is_running = claimed_task.record.state in RUNNING  # the store says so, and the run has not ended
        self._has_started = self._is_running  # or its start is being committed
        self._is_disowned = self._is_reply = False
        self._cancel_reason = ""
        self._interruptible: asyncio.Task[Any] | None = None
        self._next_interrupt: asyncio.TimerHandle | None = None
        self._checkpoints: Checkpoints | None = None  # if the run can be resumed
        self._approvals: Approvals | None = None
        self._is_resuming = claimed_task.parameters.checkpoint is not None  # until the executor is called
        self._crash = ""
        self._large_message: LargeMessage | None = None
        self.is_suspended = False  # the task is left running, to be claimed again
        if self._is_resuming:
            self._checkpoints = Checkpoints(self._writer, claimed_task)
        if claimed_task.approval:
            self._approvals_of_run().expect(claimed_task.approval)

    # What the scheduler asks.

    async def perform(self) -> None:
        self._span = run_span.begin(self._run, self._claimed_task, self._deps.config)
        try:
            if self._claimed_task.epoch == self._deps.store.epoch:
                await self._end(await self._work())
        finally:
            run_span.end(self._span, self._run.task_id)
            self._writer.close()
            if self._large_message:
                self._large_message.release()
            if self._disk_taken.bytes:
                await self._deps.disk.give_back(self._disk_taken)
            if self._checkpoints:
                self._checkpoints.close()
            self._run.host = _ENDED  # no cycle is left to keep the message in memory

    def stop(self, reason: Stop) -> None:
        if not self._run.stopped:
            self._run.stopped = reason
            self._interrupt()

    def pause(self) -> None:
        """Leaves the task to the next process, at once or after its running step. Other kinds of run go on."""
        if self._can_wait:
            self.stop("shutdown")
        elif self._checkpoints:
            self._checkpoints.request_pause()

    def pause_after_model_call(self) -> bool:
        """False, and nothing is done, if the run is not in one."""
        return bool(self._checkpoints and self._checkpoints.put_pause_off())

    def cancel(self, reason: str) -> None:
        """`reason`, if any, is for the task's status."""
        self._cancel_reason = reason
        self.stop("canceled")

    def disown(self) -> None:
        """Stops the run and writes nothing more."""
        self._is_disowned = True
        self._writer.disown(Disowned("the replica gave up its tasks"))

    def decide(self, decision: ApprovalDecision) -> None:
        if self._approvals:
            self._approvals.decide(decision)

    # What the executor asks: the methods of `Host`.

    async def remember(self, key: str, value: Any) -> None:
        if self._has_started and not self._is_running:
            raise RuntimeError("the run has ended")
        memory = {name: kept for name, kept in (self._run.memory | {key: value}).items() if kept is not None}
        self._writer.set_memory(memory)
        self._run.memory.clear()
        self._run.memory.update(memory)
        if self._is_running:
            await self._writer.committed()

    async def disk_refusal(self) -> str:
        return await self._deps.disk_watcher.tool_refusal(self._disk)

    def workspace_room(self, size: int) -> AbstractAsyncContextManager[str]:
        return self._deps.disk_watcher.workspace_room(self._disk, size)

    async def status_of(self, task_id: str) -> TaskStatus | None:
        db, record = self._deps.store.reader, self._claimed_task.record
        return await until_available(partial(reads.status, db, record.account, record.context_id, task_id))

    async def approve(self, tool: str, arguments: Any) -> bool:
        approvals = self._approvals_of_run()
        async with approvals.turn:
            if not self._is_running or self._run.stopped:
                return False
            approval, size = self._output.checked(Approval(new_id(), tool, arguments, now_ms()), Approval)
            if (allowed := approvals.take_decision(approval)) is not None:
                return allowed
            approvals.ask(approval, size)
            self._clock.stop()
            try:
                await approvals.wait(self._run.settings.approval_timeout_ms)
            finally:
                if self._is_running and not (self._checkpoints and self._checkpoints.is_interrupted):
                    self._start_clock()
                    allowed = approvals.settle()
            return bool(allowed) and not self._run.stopped

    def _approvals_of_run(self) -> Approvals:
        if not self._approvals:
            decided = self._checkpoints.checkpoint.decided if self._checkpoints else []
            self._approvals = Approvals(self._writer, self._tool_notes, decided)
        return self._approvals

    # From the queue to the executor.

    async def _work(self) -> Ending | None:
        """None if the run was stopped or interrupted, or its task was no longer there to start."""
        run = self._run
        try:
            if len(self._claimed_task.record.messages) > fairness.LARGE_BYTES:
                self._large_message = LargeMessage(self._deps.access, run.peer, self._claimed_task)
            if self._checkpoints:
                await self._until_stopped(self._prepare_to_resume(self._checkpoints))
            while True:
                settings = await self._checked_settings()
                run.settings, name = self._deps.checks.guarded(settings), settings.executor_for(run.skill)
                if self._checkpoints and name != self._checkpoints.checkpoint.executor:
                    raise TaskFailed(endings.OTHER_EXECUTOR)
                kind = self._deps.executors.kind_of(name)
                if self._large_message:
                    run.message = await self._until_stopped(self._large_message.load(parses_data=kind.parses_data))
                acquiring = kind.acquire(run, name, self._say_waiting_for_capacity)
                if not kind.has_limited_capacity:
                    async with acquiring as executor:
                        return await self._drive(executor, name, kind.can_resume)
                async with AsyncExitStack() as capacity:
                    executor = await self._until_stopped(capacity.enter_async_context(acquiring))
                    # The wait can be long, and an edit meanwhile may have added a guard.
                    if not self._can_wait or await self._until_stopped(self._usable_settings()) == settings:
                        return await self._drive(executor, name, kind.can_resume)
        except _Stopped:
            return None
        except Interrupted as interruption:
            self._crash = interruption.crash
            return None
        except (Exception, SystemExit) as error:
            if not isinstance(error, TaskFailed | TaskRejected):
                self._writer.add_note("executor-error", endings.detail_of(run, error, self._deps.config))
            return endings.of_error(run, error, self._deps.config, may_reject=not self._is_resuming)

    @property
    def _can_wait(self) -> bool:
        return self._is_resuming or not self._has_started

    async def _prepare_to_resume(self, checkpoints: Checkpoints) -> None:
        """The wait for an approval goes on here, where it holds none of the executor's capacity."""
        if refusal := checkpoints.refusal(self._run.settings.task_timeout_ms):
            raise TaskFailed(refusal)
        checkpoints.beat()
        if self._approvals:
            await self._approvals.wait(self._run.settings.approval_timeout_ms)
            self._approvals.settle_for_later()

    async def _say_waiting_for_capacity(self) -> None:
        await self._writer.say_waiting(_WAITING_FOR_CAPACITY)

    async def _checked_settings(self) -> AgentSettings:
        """A queued or interrupted task waits for its agent to be mended. One that was admitted as running cannot."""
        if not self._can_wait:
            if not self._may_run:
                raise TaskRejected(endings.WITHDRAWN)
            if refusal := await self._deps.checks.refusal(self._run.agent, self._run.settings):
                raise TaskFailed(refusal)
            return self._run.settings
        while not (settings := await self._until_stopped(self._usable_settings())):
            await self._until_stopped(self._writer.say_waiting(_WAITING_FOR_AGENT))
            await self._until_stopped(asyncio.sleep(RECHECK_SECONDS))
        return settings

    async def _usable_settings(self) -> AgentSettings | None:
        """The agent's settings as they are now, or None while the task must stay in the queue."""
        config, name = self._deps.config, self.account_id.agent
        while is_trusted(snapshot := config.current(), self.account_id):
            agent = snapshot.settings.agents[name]
            is_broken = not agent.enabled and is_in_doubt(config, self.account_id)
            if not (agent.enabled or is_broken or self._is_resuming):  # a disabled agent finishes what it has begun
                raise TaskRejected(endings.WITHDRAWN)
            if is_broken or await self._deps.checks.refusal(name, agent):
                break
            if config.current() is snapshot:
                return agent
        return None

    async def _drive(self, executor: Executor, name: str, can_resume: bool) -> Ending | None:
        checkpoints = None
        if can_resume:
            checkpoints = self._checkpoints or Checkpoints(self._writer, self._claimed_task)
            self._run.resumption = self._checkpoints = checkpoints
            checkpoints.begin(name)
        if not self._has_started:
            self._has_started = True
            if not await self._writer.start(self._run.settings, checkpoints.checkpoint if checkpoints else None):
                return None
            self._is_running = True
            if checkpoints:
                checkpoints.beat()
        elif self._is_resuming:
            assert checkpoints
            await self._until_stopped(checkpoints.save())
            self._is_resuming = False
        self._output = OutputChecks(self._claimed_task, self._run.settings.max_output_bytes, self._disk_taken)
        self._span.leave_queue()
        updates = executor(self._run)
        if not hasattr(updates, "__anext__"):
            raise TaskFailed(endings.NOT_A_GENERATOR)
        consumer = UpdateConsumer(
            self._deps, self._run, self._claimed_task, self._writer, self._output, checkpoints, self._tool_notes
        )
        try:
            self._start_clock()
            ending = await self._until_stopped(fairness.run(self._run.peer, consumer.consume(updates)))
            self._is_reply = consumer.is_reply
            may_be_full = self._disk.room() < 0 and not self._is_reply
            if may_be_full and ending and ending[0] is COMPLETED and await self._deps.disk.is_full(self._disk):
                return COMPLETED, [*(ending[1] or ()), Part(self._disk.explain())]
            return ending
        finally:
            if isinstance(updates, AsyncGenerator) and getattr(updates, "ag_frame", True):
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await updates.aclose()

    # Stopping and ending.

    def _start_clock(self) -> None:
        self._clock.start(self._run.settings.task_timeout_ms, partial(self.stop, "deadline"))

    def _stop_disowned(self) -> None:
        self.stop("shutdown")  # work that cannot be recorded must not go on

    def _interrupt(self) -> None:
        if self._interruptible:
            self._interruptible.cancel()
            self._next_interrupt = self._deps.subscribers.loop.call_later(CLEANUP_SECONDS, self._interrupt)

    async def _until_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """`stop` cancels only what is awaited through this, so it never cuts a clean-up or a final commit short."""
        task = asyncio.current_task()
        assert task
        if self._run.stopped:
            work.close()
            raise _Stopped
        self._interruptible = task
        try:
            return await work
        except asyncio.CancelledError as error:
            if self._run.stopped:
                raise _Stopped from None
            if task.cancelling():
                raise
            raise RuntimeError("the executor awaited something that was cancelled") from error
        finally:
            self._interruptible = None
            if self._next_interrupt:
                self._next_interrupt.cancel()
                while task.uncancel():
                    pass

    async def _end(self, ending: Ending | None) -> None:
        run, checkpoints = self._run, self._checkpoints
        was_running, self._is_running = self._is_running, False
        self._clock.stop()
        if self._approvals:
            self._approvals.refuse()
        if self._is_disowned:
            return
        if not was_running:
            if ending and ending[1]:
                await self._writer.end_queued(ending[0], ending[1][0].text or "")
            return
        try:
            if checkpoints and (run.stopped == "shutdown" or not (run.stopped or ending)):
                if self._crash:
                    self._span.fail("crashed")
                    log.warning("A task was interrupted by a crash", extra={"task": run.task_id, "agent": run.agent})
                await checkpoints.suspend(self._crash)
                self.is_suspended = True
                return
            if checkpoints and (self._is_resuming or (checkpoints.is_interrupted and not ending)):
                context = ContextRef(run.agent, run.peer, run.context_id, run.memory)
                await self._deps.executors.abandon(context, run.task_id)
            if self._approvals:
                self._approvals.withdraw()
            state, parts = endings.of_stop(run, self._cancel_reason) if run.stopped or not ending else ending
            await self._writer.end(state, parts, self._is_reply)
        except Disowned as error:
            log.error("A task's end could not be stored", extra={"task": self._run.task_id, "cause": str(error)})


class _EndedHost:
    async def remember(self, key: str, value: Any) -> None:
        raise RuntimeError("the task is not running")

    async def approve(self, tool: str, arguments: Any) -> bool:
        return False

    async def disk_refusal(self) -> str:
        return ""

    def workspace_room(self, size: int) -> AbstractAsyncContextManager[str]:
        raise RuntimeError("the task is not running")

    async def status_of(self, task_id: str) -> None:
        raise RuntimeError("the task is not running")


_ENDED = _EndedHost()


def _new_run(account_id: AccountId, claimed_task: ClaimedTask, settings: AgentSettings, host: api.Host) -> Run:
    record, parameters = claimed_task.record, claimed_task.parameters
    own = tracing.own_traceparent(record.id)
    callers = parameters.traceparent
    return Run(
        agent=account_id.agent,
        peer=account_id.peer,
        task_id=record.id,
        context_id=record.context_id,
        message=_NOT_DECODED if isinstance(claimed_task.message, bytes) else claimed_task.message,
        settings=settings,
        host=host,
        history=claimed_task.history,
        memory=claimed_task.memory,
        skill=parameters.skill,
        ref=parameters.ref,
        hops=parameters.hops,
        traceparent=f"{callers[:36]}{own[36:52]}{callers[52:]}" if callers else own,
        tracestate=parameters.tracestate,
        extensions=parameters.extensions,
    )
