"""All that the host runs for published agents, as one toolbox. The start of a tool's name says whose it is."""

from collections.abc import Mapping
from typing import Any

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.executor import Run
from dsh_a2a.interfaces import CallRecord, ContextRef, Tool, Toolbox, ToolResult
from dsh_a2a.sandbox.workspace import Workspace


class CombinedToolbox:
    def __init__(self, sources: Mapping[str, Toolbox]) -> None:
        """Each source is given by the prefix of its tools' names."""
        self._sources = sources

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        return [tool for source in self._sources.values() for tool in await source.tools(settings, files=files)]

    async def call(
        self, run: Run, workspace: Workspace | None, name: str, arguments: Any, record: CallRecord | None = None
    ) -> ToolResult:
        for prefix, source in self._sources.items():
            if name.startswith(prefix):
                return await source.call(run, workspace, name, arguments, record)
        return ToolResult("The host has no such tool.", is_error=True)

    def cancel(self, context: ContextRef, task_id: str) -> None:
        for source in self._sources.values():
            source.cancel(context, task_id)
