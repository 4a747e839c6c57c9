"""The usual reply, a small JSON body with the usual headers, written straight to the connection.

aiohttp's own way to send it takes about a sixth of the time of a GetTask. Every other reply still goes that way.
"""

import time
from email.utils import formatdate
from functools import lru_cache

from aiohttp import web
from aiohttp.http import HttpVersion11

USUAL_HEADERS = {"Content-Type": "application/json", "Server": "dsh-a2a"}


class _Sent(web.StreamResponse):
    """Tells aiohttp that it has nothing to write, and that the connection stays open."""

    @property
    def keep_alive(self) -> bool:
        return True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = _Sent()


@lru_cache(maxsize=1)
def _head(second: int) -> bytes:
    headers = USUAL_HEADERS | {"Date": formatdate(second, usegmt=True)}
    return "".join(["HTTP/1.1 200 OK\r\n", *(f"{name}: {value}\r\n" for name, value in headers.items())]).encode()


def send(request: web.BaseRequest, headers: dict[str, str], body: bytes) -> web.StreamResponse:
    """Returns what the handler must return."""
    transport = request.transport
    is_usual = request.version == HttpVersion11 and request.keep_alive and request.method != "HEAD"
    # Only aiohttp's writer makes a caller wait who goes on sending requests and does not read the replies.
    if (
        is_usual
        and headers == USUAL_HEADERS
        and transport
        and not (transport.is_closing() or transport.get_write_buffer_size())
    ):
        transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (_head(int(time.time())), len(body), body))
        return _SENT
    return web.Response(body=body, headers=headers)
