"""The remotes as tools of an MCP host, over stdio. It needs no server, and a restart loses nothing."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from dsh_a2a.config.reload import Config
from dsh_a2a.interfaces import Tool
from dsh_a2a.sandbox.file_access import FileAccess

from .definitions import Skill, definitions
from .delegation import Delegation, ToolCaller
from .directory import Directory
from .handles import EncodedHandles

SERVER_NAME = "a2a"  # a host puts it before each tool's name, which is why the names here have no prefix

_WATCH_S = 0.25

Context = ServerRequestContext[Any, Any]


class _McpTools:
    def __init__(self, config: Config, workspace: FileAccess | None) -> None:
        self._config, self._workspace = config, workspace
        self._directory = Directory(config)
        self._delegation = Delegation(self._directory)
        self._changes = InMemorySubscriptionBus()
        self._session: ServerSession | None = None  # a host that shook hands; newer ones listen on the bus instead
        self._listed: dict[str, Skill] | None = None

    async def serve(self) -> None:
        server: Server[Any] = Server(
            SERVER_NAME,
            version=version("dsh-a2a"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        server.add_notification_handler("notifications/initialized", types.NotificationParams, self._greeted)
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        await self._directory.start()
        watcher = asyncio.create_task(self._watch())
        try:
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, options)
        finally:
            watcher.cancel()
            await asyncio.gather(watcher, return_exceptions=True)
            await self._delegation.active_calls.close()
            await self._directory.close()

    async def _greeted(self, context: Context, _: types.NotificationParams) -> None:
        self._session = context.session

    async def _list_tools(self, context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        self._listed = await self._delegation.skills(list(self._directory.remotes()))
        tools = definitions(self._listed, "", files=self._workspace is not None, conversations=True)
        return types.ListToolsResult(tools=[_as_mcp(tool) for tool in tools])

    async def _call_tool(self, context: Context, request: types.CallToolRequestParams) -> types.CallToolResult:
        snapshot = self._config.current()
        caller = ToolCaller(snapshot.settings.remotes, EncodedHandles(), self._workspace, snapshot.redactor(False))
        result = await self._delegation.call(caller, request.name, request.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=result.is_error)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_S)
            enabled = [remote for remote in self._directory.remotes().values() if remote.settings.enabled]
            skills = {name: skill for remote in enabled for name, skill in remote.skills.items()}
            if self._listed is not None and skills != self._listed:
                self._listed = skills
                await self._changes.publish(ToolsListChanged())
                if self._session:
                    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                        await self._session.send_tool_list_changed()


def _as_mcp(tool: Tool) -> types.Tool:
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)


async def serve(config: Config, workspace: FileAccess | None) -> None:
    """Returns when the host closes stdin."""
    await _McpTools(config, workspace).serve()
