"""Files to and from a remote. Every path goes through `FileAccess`, so neither a jail nor a remote chooses one."""

import asyncio
import mimetypes
from collections.abc import Iterable
from contextlib import aclosing, suppress
from itertools import takewhile
from pathlib import PurePath
from typing import BinaryIO
from urllib.parse import unquote

from dsh_a2a.client import ClientError
from dsh_a2a.client.operations import Operations
from dsh_a2a.protocol.types import Part
from dsh_a2a.sandbox.file_access import FileAccess, WorkspaceError, numbered

MAX_SENT_BYTES = 32 << 20
MAX_FILES = 100

_BYTES = "application/octet-stream"
_BLOCK_BYTES = 64 << 10


def read_files(files: Iterable[tuple[str, BinaryIO]]) -> list[Part]:
    """Closes each file. Raises `WorkspaceError` past the limits."""
    parts: list[Part] = []
    room = MAX_SENT_BYTES
    for path, file in files:
        with file:
            content = file.read(room + 1)
        room -= len(content)
        if room < 0 or len(parts) == MAX_FILES:
            raise WorkspaceError(
                f"One message carries at most {MAX_FILES} files, of {MAX_SENT_BYTES >> 20} MiB in all."
            )
        name = PurePath(path).name
        media_type, packing = mimetypes.guess_type(name)
        parts.append(Part(raw=content, filename=name, media_type=(not packing and media_type) or _BYTES))
    return parts


def name_of(part: Part) -> str:
    """The remote's word for the file, which is not safe as a path."""
    from_url = unquote((part.url or "").partition("?")[0].rpartition("/")[2])
    return part.filename or from_url[:300] or "file" + (mimetypes.guess_extension(part.media_type) or "")


class ReturnedFiles:
    """Saves the files of one answer, which together may be as large as one reply."""

    def __init__(self, client: Operations, workspace: FileAccess, folder: str, *, repeats: bool = False) -> None:
        """`repeats`: the answer may hold files that are saved already, as a task's does after a question."""
        self._client, self._workspace, self._folder, self._repeats = client, workspace, folder, repeats
        self._given: set[str] = set()
        self._room = client.transport.max_reply_bytes
        self._count = 0

    async def save(self, part: Part) -> tuple[str, int]:
        """One file's relative path and size. Raises `WorkspaceError` or `ClientError`, and then leaves no file."""
        self._count += 1
        if self._count > MAX_FILES or self._room <= 0:
            raise ClientError(f"The answer's files exceed {MAX_FILES} in number, or maxReplyBytes in size.")
        name = name_of(part)
        path, file = self._workspace.create(self._folder, name)
        try:
            with file:
                await self._write(part, file)
                size = file.tell()
            if self._repeats and (earlier := await asyncio.to_thread(self._earlier_copy, name, path, size)):
                self._workspace.remove(path)
                path = earlier
        except BaseException as error:
            with suppress(WorkspaceError):
                self._workspace.remove(path)
            if isinstance(error, OSError):
                raise WorkspaceError(f"Cannot write it: {error.strerror}.") from None
            raise
        self._given.add(path)
        return path, size

    def seen_as(self, path: str) -> str:
        return str(self._workspace.seen_as / path)

    def _earlier_copy(self, name: str, path: str, size: int) -> str | None:
        """Bytes are compared, since the remote or the agent may have changed a file between two rounds."""
        folder, _, given = path.rpartition("/")
        taken = [f"{folder}/{each}" for each in takewhile(lambda each: each != given, numbered(name))]
        others = (other for other in taken[-MAX_FILES:] if other not in self._given)
        return next((other for other in others if self._same(path, other, size)), None)

    def _same(self, path: str, other_path: str, size: int) -> bool:
        with suppress(WorkspaceError), self._workspace.open(path) as file, self._workspace.open(other_path) as other:
            return all(file.read(_BLOCK_BYTES) == other.read(_BLOCK_BYTES) for _ in range(size // _BLOCK_BYTES + 1))
        return False

    async def _write(self, part: Part, file: BinaryIO) -> None:
        if part.url is None:
            await asyncio.to_thread(file.write, (part.text or "").encode() if part.raw is None else part.raw)
            return
        async with aclosing(self._client.download(part.url, self._room)) as chunks:
            async for chunk in chunks:
                self._room -= file.write(chunk)
