import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dsh_a2a.dsh.model import replies
from dsh_a2a.dsh.model.meter import Meter
from dsh_a2a.dsh.model.provider import Upstream

KEY = b"Z9-model-key-0123456789"
TEXT = b'data: {"text": "caf\xc3\xa9"}\n\n'


class Pieces:
    """A reply that arrives as these pieces."""

    connection = None

    def __init__(self, *pieces):
        self.content, self._pieces = self, iter(pieces)

    async def readany(self):
        return next(self._pieces, b"")


@pytest.mark.parametrize(
    ("streamed", "body"),
    [
        (True, TEXT + b'event: error\ndata: {"type": "error", "error": {"message": "bad key %b"}}\n\n' % KEY),
        (False, b'{\n "error": {\n  "message": "bad key %b"}}' % KEY),
    ],
    ids=["in a stream", "as JSON with the status 200"],
)
async def test_a_key_that_an_error_quotes_is_taken_out_wherever_the_reply_is_split(streamed, body):
    async def relay(request):
        at, meter, response = int(request.query["at"]), Meter(0, 0), web.StreamResponse()
        meter.streamed = streamed
        await response.prepare(request)
        await replies.stream(response, Pieces(body[:at], body[at:]), meter, lambda _: None, upstream.redact)
        return response

    upstream = Upstream("http://m", KEY.decode(), {})
    async with RawTestServer(relay) as server, aiohttp.ClientSession() as session:
        for at in range(1, len(body)):
            received = await (await session.get(server.make_url(f"/?at={at}"))).read()
            assert received == body.replace(KEY, b"[REDACTED]")
