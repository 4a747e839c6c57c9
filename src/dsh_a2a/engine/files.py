"""Files that executors deliver. Each is copied when it is delivered, so later changes do not reach the caller."""

import asyncio
import mimetypes
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from dsh_a2a import fairness
from dsh_a2a.config.files import sync
from dsh_a2a.executor import File, TaskFailed
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Artifact, Part
from dsh_a2a.sandbox.deletion import delete
from dsh_a2a.sandbox.file_access import safe_name
from dsh_a2a.store import reads, stored_bytes
from dsh_a2a.store.retry import until_available
from dsh_a2a.store.writer import Store

from .disk.quota import DiskQuotas, Taken
from .periodic import Periodic

SMALL_FILE_BYTES = 256 << 10
# The JS SDK refuses a frame of more than 4 MiB, and gRPC a message. The rest is for what follows the files.
INLINE_TASK_BYTES = 4_000_000
MAX_FILE_BYTES = 1 << 30
MAX_TASK_BYTES = 4 << 30
_BLOCK_BYTES = 2 << 20
_FLUSH_BYTES = 16 << 20
_RECOUNT_SECONDS = 86_400


def inline_limit(task_bytes: int, output_room: int, has_large_file: bool) -> int:
    """The largest file that may go inline, in a task whose JSON takes `task_bytes` so far.

    A large file must fit in a task that every client can read, and leaves half of `output_room` for later output.
    A small one need not, unless a large one has taken the room.
    """
    limit = max(0, min(INLINE_TASK_BYTES - task_bytes, output_room // 2)) * 3 // 4  # base64 makes 4 bytes of 3
    return limit if has_large_file else max(limit, SMALL_FILE_BYTES)


class Files:
    def __init__(self, root: Path, store: Store, quotas: DiskQuotas) -> None:
        self._root, self._store, self._quotas = root, store, quotas
        self.recounting = Periodic(self._recount, _RECOUNT_SECONDS)
        self.recounting.poke()

    def path(self, task_id: str, artifact_id: str) -> Path:
        """Both ids must be ones that we minted."""
        return self._root / task_id / artifact_id

    def stored(self, task_id: str, artifact_id: str) -> Path | None:
        """The file of an artifact, whose id an executor may have chosen. None unless it was delivered by URL."""
        is_plain = len(artifact_id.encode()) < 100 and artifact_id.replace("-", "").isalnum()
        return path if is_plain and (path := self.path(task_id, artifact_id)).is_file() else None

    async def snapshot(self, file: File, task_id: str, endpoint: str, inline_bytes: int) -> Artifact:
        """A file of more than `inline_bytes` is stored here, and the artifact holds its URL."""
        name, artifact_id = safe_name(file.name), new_id()
        media_type = file.media_type or _guess_type(name)
        start = await fairness.in_thread(file.content.read, inline_bytes + 1)
        if len(start) <= inline_bytes:
            part = Part(raw=start, filename=name, media_type=media_type)
            return Artifact(artifact_id, [part], name, metadata=file.metadata)
        try:
            size = await self._copy(start, file.content, self.path(task_id, artifact_id), name)
        except OSError as error:
            raise TaskFailed(
                Phrase(
                    "cause.notStored",
                    "The file {name} could not be stored: {why}.",
                    name=repr(name),
                    why=error.strerror,
                )
            ) from None
        url = f"{endpoint}/tasks/{task_id}/files/{artifact_id}"
        part = Part(url=url, filename=name, media_type=media_type, metadata={"size": size})
        return Artifact(artifact_id, [part], name, metadata=file.metadata)

    async def having_any(self, task_ids: list[str]) -> set[str]:
        """Those of the tasks that have files here. Most have none."""
        return await asyncio.to_thread(lambda: {task_id for task_id in task_ids if (self._root / task_id).exists()})

    async def remove(self, task_id: str) -> None:
        await asyncio.to_thread(delete, self._root / task_id)
        await asyncio.to_thread(sync, self._root)

    async def _copy(self, block: bytes, source: BinaryIO, path: Path, name: str) -> int:
        account_id = await until_available(partial(reads.account_of, self._store.reader, task_id := path.parent.name))
        assert account_id
        await self._quotas.refresh(disk := self._quotas.of(account_id), patiently=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier, taken = self._size(task_id), Taken(disk)
        room = min(MAX_FILE_BYTES, MAX_TASK_BYTES - earlier)
        try:
            with path.open("xb") as target:
                while block:
                    if taken.bytes + len(block) > room:
                        raise TaskFailed(_too_large(name))
                    taken.add(len(block), Phrase("disk.file", "The file {name}", name=repr(name)))
                    block = await fairness.in_thread(self._copy_block, block, source, target)
            await fairness.in_thread(sync, path, path.parent, self._root)
            size = taken.bytes
            count = partial(self._store.write, account_id, stored_bytes.set_file_bytes, task_id, earlier + size)
            disk.set_stored(await until_available(count))
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        finally:
            taken.release()
        return size

    def _copy_block(self, block: bytes, source: BinaryIO, target: BinaryIO) -> bytes:
        """Returns the next one."""
        target.write(block)
        if target.tell() % _FLUSH_BYTES < len(block):
            os.fsync(target)  # commits would wait behind one flush of the whole file
        self._quotas.home.read()
        return source.read(_BLOCK_BYTES)

    def _size(self, task_id: str) -> int:
        with suppress(OSError):
            return sum(file.stat().st_size for file in (self._root / task_id).iterdir())
        return 0

    async def _recount(self) -> None:
        """Counts the files that a crash left uncounted, or that were stored before any were counted."""

        def sizes() -> dict[str, int]:
            return {name: self._size(name) for name in os.listdir(self._root)} if self._root.exists() else {}

        found = await asyncio.to_thread(sizes)
        for account_id, task_id, counted in await stored_bytes.file_bytes(self._store.database.background, list(found)):
            if counted != found[task_id] and (size := await asyncio.to_thread(self._size, task_id)) != counted:
                await self._store.write(account_id, stored_bytes.set_file_bytes, task_id, size)


def _too_large(name: str) -> str:
    return Phrase(
        "cause.largeFile",
        "The file {name} is too large: the limits are 1 GiB a file and 4 GiB a task.",
        name=repr(name),
    )


def _guess_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(f"/{name}")
    if compression:  # the type would be that of what is inside
        return "application/gzip" if compression == "gzip" else "application/octet-stream"
    return media_type or "application/octet-stream"
