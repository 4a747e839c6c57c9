"""The MCP SDK's client, over a program's pipes or over HTTP. Nothing that the server sends is read without a bound."""

import asyncio
import logging
import os
import shutil
import signal
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from subprocess import PIPE
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from yarl import URL

from dsh_a2a.i18n import Phrase
from dsh_a2a.net.proxies import proxy_for

from .endpoint import Endpoint, ServerFailed

_EXIT_SECONDS = 1  # for a program to end once its input is closed, and again after each signal
_STDERR_BYTES = 16 << 10
_MAX_LISTED = 2000
_UNLIMITED = 1 << 40

# What it logs quotes the server, secrets included. Each failure reaches us as an exception too.
logging.getLogger("mcp").setLevel(logging.CRITICAL)


class Connection:
    def __init__(self, endpoint: Endpoint, on_lost: Callable[[], None]) -> None:
        self._endpoint, self._on_lost = endpoint, on_lost
        self._limit = endpoint.settings.max_reply_bytes or _UNLIMITED
        self._too_large = Phrase(
            "mcp.tooLarge", "A reply is larger than maxReplyBytes, which is {limit}.", limit=f"{self._limit:,}"
        )
        self.cause = ""  # of a failure, where the SDK's exception would not say
        self.stderr = b""  # its end

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        transport = self._http() if self._endpoint.settings.url else self._stdio()
        # An output schema is the server's own, and its patterns could take any time to match.
        async with Client(transport, cache=None, validate_tool_results=False) as self._client:
            yield

    async def list_tools(self) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        cursor, size = None, 0
        while True:
            page = await self._client.list_tools(cursor=cursor)
            tools += map(_plain, page.tools)
            if not (cursor := page.next_cursor):
                return tools
            size += len(page.model_dump_json())
            if len(tools) > _MAX_LISTED or size > self._limit:
                raise ServerFailed(Phrase("mcp.longList", "Its list of tools is too long."))

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """The result as on the wire, or None if the server has forgotten the session and so did not take the call."""
        try:
            return _plain(await self._client.call_tool(tool, arguments))
        except SessionNotFoundError:
            return None
        except MCPError as error:
            if isinstance(error, ConnectionClosedError) or error.code == types.CONNECTION_CLOSED or self.cause:
                raise
            return {"isError": True, "content": [{"type": "text", "text": error.message}]}

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        settings = self._endpoint.settings
        headers = {"Accept-Encoding": "identity"}
        if token := self._endpoint.credentials.get(settings.token_env):
            headers |= (
                {settings.api_key_header: token} if settings.api_key_header else {"Authorization": f"Bearer {token}"}
            )
        client = httpx2.AsyncClient(
            headers=headers,
            timeout=None,
            verify=await asyncio.to_thread(_tls),
            trust_env=False,
            proxy=proxy_for(URL(settings.url)),
            event_hooks={"response": [self._inspect]},
        )
        # The SDK follows no redirect to another origin, so the token stays with this one.
        transport = streamable_http_client(settings.url, http_client=client, max_sse_event_size=self._limit)
        async with client, transport as streams:
            yield streams

    async def _inspect(self, response: httpx2.Response) -> None:
        status = response.status_code
        if response.request.method == "POST":
            # A 400 carries the server's own error, and is how an older one declines the newest version.
            self.cause = _refusal(status) if status > 400 else ""
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise ServerFailed(Phrase("mcp.compressed", "It compressed a reply, though it was asked not to."))
        if status >= 300 or not response.headers.get("Content-Type", "").startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._limit, self._too_large)

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        """The SDK's own transport reads a line of any length, and leaves the children of a program that exits."""
        endpoint = self._endpoint
        env = get_default_environment() | endpoint.settings.env | endpoint.credentials
        if not (program := shutil.which(endpoint.program, path=env.get("PATH"))):
            raise ServerFailed(
                Phrase(
                    "mcp.noProgram",
                    "There is no program {program}. Install it, or write its whole path.",
                    program=endpoint.program,
                )
            )
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

        async def read(stdout: asyncio.StreamReader) -> None:
            try:
                while line := await stdout.readline():
                    with suppress(ValueError):  # programs print banners too
                        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                        await to_client.send(SessionMessage(message))
                    await asyncio.sleep(0)
                self.cause = Phrase("mcp.ended", "Its program has ended.")
            except ValueError:
                self.cause = self._too_large
            self._on_lost()

        async def write(stdin: asyncio.StreamWriter) -> None:
            async for each in from_client:
                stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await stdin.drain()

        async def keep_end(stderr: asyncio.StreamReader) -> None:
            while chunk := await stderr.read(_STDERR_BYTES):
                self.stderr = (self.stderr + chunk)[-_STDERR_BYTES:]
                await asyncio.sleep(0)

        # A program that serves its working folder must find neither our files there, nor another peer's.
        folder = tempfile.TemporaryDirectory(prefix="dsh-a2a-mcp-", ignore_cleanup_errors=True)
        with folder, to_client, incoming, outgoing, from_client:
            with anyio.CancelScope(shield=True):
                process = await asyncio.create_subprocess_exec(
                    *(os.path.abspath(program), *endpoint.settings.command[1:]),
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    env=env,
                    cwd=folder.name,
                    limit=self._limit,
                    start_new_session=True,
                )
            assert process.stdin and process.stdout and process.stderr
            pipes = [*map(asyncio.create_task, (read(process.stdout), write(process.stdin), keep_end(process.stderr)))]
            try:
                yield incoming, outgoing
            finally:
                with anyio.CancelScope(shield=True):
                    pipes[0].cancel()
                    await _end(process)
                    for pipe in pipes:
                        pipe.cancel()
                    await asyncio.gather(*pipes, return_exceptions=True)


def _refusal(status: int) -> str:
    if status in (401, 403):
        return Phrase("mcp.unauthorized", "It answered HTTP {status}. Check its token.", status=status)
    return Phrase("mcp.status", "It answered HTTP {status}.", status=status)


async def _end(process: asyncio.subprocess.Process) -> None:
    """Ends the program, and whatever it started in its process group."""
    assert process.stdin
    process.stdin.close()
    for number in (0, signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError):
            os.killpg(process.pid, number)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, room: int, refusal: str) -> None:
        self._body, self._room, self._refusal = body, room, refusal

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            self._room -= len(chunk)
            if self._room < 0:
                raise ServerFailed(self._refusal)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _plain(model: types.Tool | types.CallToolResult) -> dict[str, Any]:
    return model.model_dump(by_alias=True, exclude_none=True)
