"""The MCP servers as tools of published agents. The grant is checked on the host, and no credential enters a jail.

A call leaves no `CallRecord`. So a pause waits for it to end, and after a crash it is not made again.
"""

import asyncio
import logging
from functools import partial
from typing import Any

from dsh_a2a import fairness, tracing
from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.config.trust import Settling, is_trusted
from dsh_a2a.executor import Run
from dsh_a2a.i18n import phrase_of
from dsh_a2a.interfaces import CallRecord, ContextRef, Tool, ToolResult
from dsh_a2a.sandbox.workspace import Workspace

from . import results
from .catalog import Catalog, KnownServer
from .definitions import server_of
from .endpoint import Endpoint, ServerFailed
from .sessions import Account, Sessions

log = logging.getLogger(__name__)

_TIDY_SECONDS = 0.5
_NO_TOOL = "There is no such tool. The operator may have switched it off."
_NOT_MADE = "The MCP server cannot be reached now, so the call was not made."
_UNKNOWN = (
    "No result came: the MCP server took too long, ended, or sent too much. The call may have taken effect, "
    "so check that before you repeat it."
)


class McpToolbox:
    def __init__(self, config: Config) -> None:
        self.catalog = Catalog(config)
        self._config, self._settling = config, Settling(config)
        self._sessions = Sessions()
        self._background = BackgroundTasks("The MCP servers are no longer looked after.")

    def start(self) -> None:
        self._background.start(self._tidy())

    async def close(self) -> None:
        await self._background.cancel()
        await asyncio.gather(self.catalog.aclose(), self._sessions.close())

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        servers = await self.catalog.tried(settings.mcp_servers) if settings.mcp_servers else []
        return [tool for server in servers if server.offer for tool in server.offer.tools]

    async def call(
        self, run: Run, workspace: Workspace | None, name: str, arguments: Any, record: CallRecord | None = None
    ) -> ToolResult:
        account, wanted = (run.agent, run.peer), server_of(name)
        # The run's `approvals` were checked only against the servers that it began with.
        is_granted = wanted in run.settings.mcp_servers and self._granted(wanted, account)
        server = next(iter(await self.catalog.tried([wanted])), None) if is_granted else None
        if not (server and server.offer and name in server.offer.own_names):
            return ToolResult(_NO_TOOL, is_error=True)
        if not isinstance(arguments, dict):
            return ToolResult("The arguments must be an object.", is_error=True)
        result = await self._call(server, account, server.offer.own_names[name], arguments)
        if isinstance(result, ToolResult):
            return result
        render, size = partial(results.render, server.endpoint, result, workspace), results.size_of(result)
        return await (asyncio.to_thread(render) if size is None else fairness.compute(size, render))

    def cancel(self, context: ContextRef, task_id: str) -> None:
        """No call outlives its run."""

    async def _call(
        self, server: KnownServer, account: Account, tool: str, arguments: dict[str, Any]
    ) -> dict[str, Any] | ToolResult:
        outcome, cause = _NOT_MADE, ""
        try:
            for _ in range(2):
                async with self._sessions.use(server.endpoint, account) as session:
                    outcome = _UNKNOWN
                    if (result := await session.call(tool, arguments)) is not None:
                        return result
                    outcome, session.is_retired = _NOT_MADE, True
        except ServerFailed as error:
            fields = {"server": server.endpoint.name, "agent": account[0], "peer": account[1], "reason": error}
            log.warning("A call to an MCP server failed.", extra=fields | tracing.log_fields())
            cause = phrase_of(error)
        server.doubt()
        return ToolResult(outcome, is_error=True, cause=cause)

    def _granted(self, name: str, account: Account) -> Endpoint | None:
        snapshot, (agent, peer) = self._config.current(), account
        if peer == ANONYMOUS or not is_trusted(snapshot, account):
            return None
        server = self.catalog.servers().get(name)
        return server.endpoint if server and name in snapshot.settings.agents[agent].mcp_servers else None

    async def _tidy(self) -> None:
        while True:
            self.catalog.refresh()
            self._sessions.end_idle()
            if self._settling.has_settled():
                self._sessions.end_outdated(self._granted)
            await asyncio.sleep(_TIDY_SECONDS)
