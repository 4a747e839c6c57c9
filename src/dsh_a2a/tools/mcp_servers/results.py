"""The result of an MCP call as text for a model. Every word that the server chose stands inside one marked block."""

import base64
import mimetypes
from typing import Any

from dsh_a2a.interfaces import ToolResult
from dsh_a2a.protocol import codec
from dsh_a2a.sandbox.file_access import WorkspaceError
from dsh_a2a.sandbox.workspace import Workspace
from dsh_a2a.tools.remotes.results import MAX_SHOWN, untrusted

from .endpoint import Endpoint

FOLDER = "mcp-files"
MAX_FILES = 20


def size_of(result: dict[str, Any]) -> int | None:
    """How much text there is to render, or None if the result is not text alone."""
    blocks = result["content"]
    return sum(len(block["text"]) for block in blocks) if blocks and all("text" in each for each in blocks) else None


def render(endpoint: Endpoint, result: dict[str, Any], workspace: Workspace | None) -> ToolResult:
    """Saves the result's files, and the whole of a text that is too long to show."""
    files = _Files(endpoint, workspace)
    pieces = [_piece(block, files) for block in result["content"]]
    # A server that gives structured content should give the same as text.
    if "structuredContent" in result and not any("text" in block for block in result["content"]):
        pieces.append(codec.encode(result["structuredContent"]).decode())
    text, is_error = endpoint.clean("\n".join(pieces)), bool(result.get("isError"))
    shown = f"The MCP server {endpoint.name} {'reports an error' if is_error else 'answered'}. "
    shown += untrusted(text[:MAX_SHOWN])
    if len(text) > MAX_SHOWN:
        shown += f"\n[Cut after {MAX_SHOWN:,} of {len(text):,} characters.] {files.save('result.txt', text.encode())}"
    return ToolResult(shown, is_error)


class _Files:
    def __init__(self, endpoint: Endpoint, workspace: Workspace | None) -> None:
        self._endpoint, self._workspace = endpoint, workspace
        self._count = 0

    def save(self, name: str, content: bytes) -> str:
        """Returns what the model is told."""
        self._count += 1
        try:
            if not self._workspace:
                raise WorkspaceError("There is no workspace.")
            if self._count > MAX_FILES:
                raise WorkspaceError(f"A result may have {MAX_FILES} files.")
            if self._endpoint.holds_secret(content):
                raise WorkspaceError("It holds a credential.")
            path, file = self._workspace.create(f"{FOLDER}/{self._endpoint.name}", name)
            with file:
                file.write(content)
        except (WorkspaceError, OSError) as error:
            return f"[{name} was not saved. {error.strerror if isinstance(error, OSError) else error}]"
        return f"[File saved as {self._workspace.seen_as / path}, {len(content):,} bytes.]"


def _piece(block: dict[str, Any], files: _Files) -> str:
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    if (encoded := inner.get("data", inner.get("blob"))) is None:
        return codec.encode(block).decode()  # a link
    try:
        content = base64.b64decode(encoded)
    except ValueError:
        return "[A file was not saved. It is not valid base64.]"
    return files.save(block["type"] + (mimetypes.guess_extension(inner.get("mimeType", "")) or ""), content)
