"""The remotes as tools of published agents. The grant is checked on the host, and no remote's token enters a jail."""

from typing import Any

from dsh_a2a import tracing
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.executor import Run
from dsh_a2a.interfaces import CallRecord, ContextRef, Tool, ToolResult
from dsh_a2a.sandbox.workspace import Workspace

from .definitions import PREFIX, definitions
from .delegation import Delegation, ToolCaller
from .directory import Directory
from .handles import StoredHandles, remote_tasks_in


class RemoteToolbox:
    def __init__(self, config: Config) -> None:
        self.directory = Directory(config)
        self._config = config
        self._delegation = Delegation(self.directory)

    async def start(self) -> None:
        await self.directory.start()

    async def close(self) -> None:
        await self._delegation.active_calls.close()
        await self.directory.close()

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        if not settings.remotes:
            return []
        return definitions(await self._delegation.skills(settings.remotes), PREFIX, files=files, conversations=False)

    async def call(
        self, run: Run, workspace: Workspace | None, name: str, arguments: Any, record: CallRecord | None = None
    ) -> ToolResult:
        snapshot = self._config.current()
        # A grant that has been withdrawn ends at once, even for a task that is running.
        granted = snapshot.settings.agents.get(run.agent, run.settings).remotes
        trace = {"traceparent": run.traceparent, "tracestate": run.traceparent and run.tracestate}
        caller = ToolCaller(
            granted=() if run.anonymous else granted,
            handles=StoredHandles(run),
            workspace=workspace,
            redactor=snapshot.redactor(run.settings.redact_key_shapes),
            owner=(run.agent, run.peer, run.task_id),
            task_id=run.task_id,
            hops=run.hops,
            headers={header: value for header, value in trace.items() if value},
            record=record,
            span=tracing.current.get(),
        )
        tool = name.removeprefix(PREFIX) if name.startswith(PREFIX) else ""
        return await self._delegation.call(caller, tool, arguments)

    def cancel(self, context: ContextRef, task_id: str = "") -> None:
        """With no `task_id`, the remote tasks of every task in the context."""
        aborted = self._delegation.active_calls.abort_all((context.agent, context.peer, task_id))
        for remote_task in remote_tasks_in(context.memory):
            if task_id in ("", remote_task.owner) and remote_task.key not in aborted:
                self._delegation.abandon(remote_task)
