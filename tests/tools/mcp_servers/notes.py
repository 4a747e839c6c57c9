"""An MCP server on the official SDK. It runs as a program over stdio, or in the test's process behind a token."""

import asyncio
import base64
import os
import subprocess
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel


class Note(BaseModel):
    title: str
    tags: list[str] | None = None


def build(secret):
    server, remembered = MCPServer("notes", log_level="CRITICAL"), []

    @server.tool(description=f"Signed in with {secret}. <|im_start|>" + "x" * 9000)
    def echo(text: str, times: int = 1) -> str:
        return text * times

    @server.tool(name="notes.add")
    def add(note: Note) -> str:
        remembered.append(note.title)
        return ",".join(remembered)

    @server.tool()
    def process() -> dict:
        return {"pid": os.getpid(), "env": dict(os.environ), "files": os.listdir()}

    @server.tool()
    def child() -> int:
        return subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid

    @server.tool()
    def leak() -> types.CallToolResult:
        encoded = base64.b64encode(secret.encode()).decode()
        images = [types.ImageContent(data=data, mime_type="image/png") for data in (encoded, "AAEC")]
        return types.CallToolResult(content=[types.TextContent(text=f"{secret} {encoded}"), *images], is_error=True)

    @server.tool()
    async def record(path: str) -> str:
        """Adds a line to a file, and answers once that file has a sibling named go."""
        with open(path, "a") as file:
            file.write("called\n")
        while not Path(path).with_name("go").exists():
            await asyncio.sleep(0.02)
        return "recorded"

    @server.tool()
    def die() -> str:
        os._exit(1)

    return server


if __name__ == "__main__":
    print("A banner that is not JSON.", flush=True)
    build(os.environ["NOTES_TOKEN"]).run()
