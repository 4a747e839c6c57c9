"""Passes a provider's reply on to the jail: a stream as it comes, and an error in a form that DSH's clients read."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

import aiohttp
import msgspec
from aiohttp import web

from .meter import Meter
from .pacer import pacer_of

UNPACED_READS = 8  # of a reply, before it is paced. What follows a silence is still read at once.

_FULL_READ_BYTES = 16 << 10  # after a read this large more is probably waiting, and a pause would hold the provider up
_ERROR_BYTES = 64 << 10
_MAX_LINE_BYTES = 8 << 20

Rewriter = Callable[[bytes], Awaitable[bytes]]  # of the data of each frame


async def stream(
    response: web.StreamResponse,
    reply: aiohttp.ClientResponse,
    meter: Meter,
    rewriter_for: Callable[[bytes], Rewriter | None],
    redact: Callable[[bytes], bytes],
) -> None:
    """`rewriter_for` is shown the reply's first piece. What may hold an error goes through `redact`."""

    async def write(lines: bytes) -> None:
        await response.write(redact(lines) if not meter.streamed or b'"error"' in lines else lines)

    rewrite, unfinished, pacer = None, bytearray(), pacer_of(asyncio.get_running_loop())
    for reads in itertools.count(1):
        if not (chunk := await reply.content.readany()):
            break
        transport = reply.connection and reply.connection.transport  # it has none once the whole reply is in
        if reads == 1:
            rewrite = rewriter_for(chunk)
        elif transport and reads >= UNPACED_READS and len(chunk) < _FULL_READ_BYTES:
            pacer.pause(transport)
        try:
            lines = _whole_lines(unfinished, chunk, meter.streamed)
            await write(await _rewritten(lines, rewrite) if rewrite else lines)
        finally:
            meter.feed(chunk)
    await write(bytes(unfinished))


def _whole_lines(unfinished: bytearray, chunk: bytes, is_streamed: bool) -> bytes:
    """The lines that `chunk` completes. The rest is left in `unfinished`. A JSON reply counts as one line."""
    if not (is_streamed and (end := chunk.rfind(b"\n") + 1)):
        unfinished += chunk
        if len(unfinished) > _MAX_LINE_BYTES:
            raise aiohttp.ClientPayloadError("A line of the reply is too long.")
        return b""
    lines, unfinished[:] = bytes(unfinished) + chunk[:end], chunk[end:]
    return lines


async def _rewritten(lines: bytes, rewrite: Rewriter) -> bytes:
    each = lines.split(b"\n")
    return b"\n".join([b"data: " + await rewrite(line[5:].strip()) if line[:5] == b"data:" else line for line in each])


async def refusal_body(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as short:
        return short.partial


def is_completion(reply: aiohttp.ClientResponse) -> bool:
    """A wrong base URL often leads to a web page."""
    return reply.status == 200 and reply.content_type != "text/html"


def words_of(body: bytes) -> str:
    return " ".join(body.decode(errors="replace").split())[:1000]


def error_body(message: str, kind: str = "relay_error") -> bytes:
    return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})


def error_frame(error: bytes) -> bytes:
    """It can follow any line of a stream, in any of the APIs."""
    return b"event: error\ndata: %b\n\n" % error
