"""One run of one task: wait for a sound agent and capacity, commit the start, drive the executor, commit the end.

The end is committed only after the executor has finished cleaning up, so CANCELED means that the work has stopped.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.settings import DSH_EXECUTORS, AgentSettings
from dsh_a2a.engine import function_executors
from dsh_a2a.engine.caller import is_in_doubt, is_trusted
from dsh_a2a.engine.dependencies import EngineDeps
from dsh_a2a.executor import Executor, Run, Stop, TaskFailed, TaskRejected
from dsh_a2a.protocol.lifecycle import CANCELED, FAILED, REJECTED, WORKING
from dsh_a2a.protocol.types import Part, TaskState, text_of
from dsh_a2a.store import runs
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.records import ApprovalDecision, ClaimedTask

from .recorder import Ending, Recorder
from .writer import RETRY_SECONDS, Disowned

log = logging.getLogger(__name__)

T = TypeVar("T")

CLEANUP_SECONDS = 20  # an executor that takes longer to stop is cancelled again
MAX_REASON_LENGTH = 4000
RECHECK_SECONDS = 0.25

_WITHDRAWN = "The agent was withdrawn, or stopped trusting you, before this task could run."
_NO_SETTINGS = AgentSettings()


class _Stopped(Exception):
    pass


class _Idle:
    """The host of a run that has not started, or has ended."""

    async def remember(self, key: str, value: Any) -> None:
        raise RuntimeError("the task is not running")

    async def approve(self, tool: str, arguments: Any) -> bool:
        return False

    async def status_of(self, task_id: str) -> None:
        raise RuntimeError("the task is not running")


_IDLE = _Idle()


class Runner:
    def __init__(self, deps: EngineDeps, account_id: AccountId, claimed_task: ClaimedTask) -> None:
        self._deps = deps
        self._account_id = account_id
        self._claimed_task = claimed_task
        self._recorder: Recorder | None = None
        self._interruptible: asyncio.Task[Any] | None = None
        self._disowned = False
        self._cancel_reason = ""
        self._insisting: asyncio.TimerHandle | None = None
        snapshot = deps.config.latest  # the gate or the scheduler has just looked
        self._may_run = is_trusted(snapshot, account_id) and snapshot.settings.agents[account_id.agent].enabled
        record, parameters = claimed_task.record, claimed_task.parameters
        # The task's id names its span, and its trace too where the caller began none.
        digits = record.id.replace("-", "")
        parent = parameters.traceparent or f"00-{digits}-{digits[16:]}-00"
        self.run = Run(
            agent=account_id.agent,
            peer=account_id.peer,
            task_id=record.id,
            context_id=record.context_id,
            message=claimed_task.message,
            settings=snapshot.settings.agents.get(account_id.agent, _NO_SETTINGS),
            host=_IDLE,
            history=claimed_task.history,
            memory=claimed_task.memory,
            skill=parameters.skill,
            hops=parameters.hops,
            traceparent=f"{parent[:36]}{digits[16:]}{parent[52:]}",
            tracestate=parameters.tracestate,
            extensions=parameters.extensions,
        )
        self.has_started = record.state is WORKING  # or its start is being committed
        if self.has_started:
            self._recorder = self.run.host = Recorder(deps, self.run, claimed_task, self.stop)

    def stop(self, reason: Stop) -> None:
        if not self.run.stopped:
            self.run.stopped = reason
            self._interrupt()

    def cancel(self, reason: str) -> None:
        """`reason`, if any, is for the task's status."""
        self._cancel_reason = reason
        self.stop("canceled")

    def disown(self) -> None:
        """Stops the run and writes nothing more."""
        self._disowned = True
        if self._recorder:
            self._recorder.writer.disown(Disowned("the replica gave up its tasks"))
        self.stop("shutdown")

    def decide(self, decision: ApprovalDecision) -> None:
        if self._recorder:
            self._recorder.decide(decision)

    async def perform(self) -> None:
        try:
            if self._claimed_task.epoch == self._deps.store.epoch:
                await self._conclude(await self._work())
        finally:
            # The recorder refers back to both, and the message would wait in memory for the cycle collector.
            self._recorder = None
            self.run.host = _IDLE

    async def _work(self) -> Ending | None:
        deps, run = self._deps, self.run
        try:
            while True:
                checked = await self._checked_settings()
                run.settings, name = checked, checked.executor_for(run.skill)
                if name not in DSH_EXECUTORS:
                    return await self._drive(function_executors.load(name, deps.config.home))
                run.settings = deps.checks.guarded(checked)
                async with AsyncExitStack() as acquire:
                    waiting = acquire.enter_async_context(deps.runtimes.acquire(run, name))
                    executor = await self._until_stopped(waiting)
                    # The wait for a runtime can be long, and an edit meanwhile may have added a guard.
                    if self.has_started or await self._until_stopped(self._usable_settings()) == checked:
                        return await self._drive(executor)
        except _Stopped:
            return None
        except (Exception, SystemExit) as error:
            return self._failure(error)

    async def _checked_settings(self) -> AgentSettings:
        """A queued task waits for its agent to be mended. One that was stored as running cannot."""
        if self.has_started:
            if not self._may_run:
                raise TaskRejected(_WITHDRAWN)
            if refusal := await self._deps.checks.refusal(self.run.agent, self.run.settings):
                raise TaskFailed(refusal)
            return self.run.settings
        while not (settings := await self._until_stopped(self._usable_settings())):
            await self._until_stopped(asyncio.sleep(RECHECK_SECONDS))
        return settings

    async def _usable_settings(self) -> AgentSettings | None:
        """The agent's settings as they are now, or None while the task must stay in the queue."""
        config, name = self._deps.config, self._account_id.agent
        while is_trusted(snapshot := config.current(), self._account_id):
            agent = snapshot.settings.agents[name]
            if not agent.enabled and not is_in_doubt(config, self._account_id):
                raise TaskRejected(_WITHDRAWN)
            if not agent.enabled or await self._deps.checks.refusal(name, agent):
                break
            if config.current() is snapshot:
                return agent
        return None

    async def _drive(self, executor: Executor) -> Ending | None:
        if not self.has_started:
            self.has_started = True
            if not await self._leave_queue(WORKING, ""):
                return None
        assert self._recorder
        updates = executor(self.run)
        if not hasattr(updates, "__anext__"):
            raise TaskFailed("The executor is not an async generator: write it with `async def` and `yield`.")
        try:
            return await self._until_stopped(self._recorder.consume(updates))
        finally:
            if isinstance(updates, AsyncGenerator) and getattr(updates, "ag_frame", True):
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await updates.aclose()

    def _interrupt(self) -> None:
        if self._interruptible:
            self._interruptible.cancel()
            self._insisting = self._deps.subscribers.loop.call_later(CLEANUP_SECONDS, self._interrupt)

    async def _until_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        if self.run.stopped:
            work.close()
            raise _Stopped
        self._interruptible = task
        try:
            return await work
        except asyncio.CancelledError as error:
            if self.run.stopped:
                raise _Stopped from None
            if task.cancelling():
                raise
            raise RuntimeError("the executor awaited something that was cancelled") from error
        finally:
            self._interruptible = None
            if self._insisting:
                self._insisting.cancel()
                while task.uncancel():
                    pass

    async def _leave_queue(self, state: TaskState, reason: str) -> bool:
        while not self._disowned:
            try:
                record = await self._deps.store.write(
                    self._account_id, runs.leave_queue, self._claimed_task, state, reason
                )
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            if record and state is WORKING and not self._disowned:
                self._claimed_task.record = record
                self._recorder = self.run.host = Recorder(self._deps, self.run, self._claimed_task, self.stop)
            return record is not None and not self._disowned
        return False

    def _failure(self, error: BaseException) -> Ending:
        if isinstance(error, TaskFailed | TaskRejected):
            reason = self._deps.config.current().redactor(self.run.settings.redact_key_shapes).clean(str(error))
            return FAILED if isinstance(error, TaskFailed) else REJECTED, [Part(reason[:MAX_REASON_LENGTH])]
        run = self.run
        fields = {"task": run.task_id, "context": run.context_id, "agent": run.agent, "peer": run.peer}
        log.error("An executor failed", exc_info=error, extra=fields)
        cause = "could not be loaded" if isinstance(error, ConfigError) else f"failed with {type(error).__name__}"
        return FAILED, [Part(f"The agent's executor {cause}. The server's log has the details.")]

    async def _conclude(self, ending: Ending | None) -> None:
        if self._disowned:
            return
        if not self._recorder:
            if ending and ending[1]:
                await self._leave_queue(ending[0], text_of(ending[1]))
            return
        if self.run.stopped or not ending:
            ending = self._stopped_ending()
        try:
            await self._recorder.end(*ending)
        except Disowned as error:
            log.error("A task's end could not be stored", extra={"task": self.run.task_id, "cause": str(error)})

    def _stopped_ending(self) -> Ending:
        if self.run.stopped == "canceled":
            return CANCELED, [Part(self._cancel_reason)] if self._cancel_reason else None
        if self.run.stopped == "deadline":
            limit = self.run.settings.task_timeout_ms
            return FAILED, [
                Part(f"The task was stopped at its deadline of {limit} ms of running time (taskTimeoutMs).")
            ]
        return FAILED, [Part("The server shut down before the task finished. Send a new message to carry on.")]
