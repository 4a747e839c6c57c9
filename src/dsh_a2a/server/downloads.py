"""Serves the files that are too large to go inline."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import BinaryIO
from urllib.parse import quote

from aiohttp import web

from ..engine.caller import Caller
from .exchange import Exchange
from .rest import Rest

PATH = re.compile(r"/tasks/([^/]+)/files/([^/]+)")

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_BLOCK = 1 << 20


class Download(Rest):
    """It fails as the HTTP+JSON binding does."""

    __slots__ = ("_artifact_id", "_task_id")

    def __init__(self, task_id: str, artifact_id: str) -> None:
        self._task_id = task_id
        self._artifact_id = artifact_id

    async def serve(self, exchange: Exchange, caller: Caller) -> web.StreamResponse:
        path, part = await exchange.engine.operations.file(caller, self._task_id, self._artifact_id)
        with path.open("rb") as file:
            # An agent chose these bytes, so a browser must never run them.
            exchange.headers |= {
                "Content-Type": part.media_type
                if _MEDIA_TYPE.fullmatch(part.media_type)
                else "application/octet-stream",
                "Content-Disposition": f"attachment; filename*=UTF-8''{quote(part.filename, safe='')}",
                "Content-Security-Policy": "sandbox",
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "private",
            }
            return await exchange.download(_blocks(file), path.stat().st_size)


async def _blocks(file: BinaryIO) -> AsyncIterator[bytes]:
    while block := await asyncio.to_thread(file.read, _BLOCK):
        yield block
