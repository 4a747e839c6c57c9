"""Small replies do not go through aiohttp's writer, and must be framed as if they did."""

import asyncio
import http.client
import io
import json
from email.utils import parsedate_to_datetime

import pytest

from tests.support.puppet import steps
from tests.support.server import answer, token_of


def request(task, number, version="1.1", header=""):
    body = json.dumps({"jsonrpc": "2.0", "id": number, "method": "GetTask", "params": {"id": task["id"]}})
    headers = f"Host: x\r\nAuthorization: Bearer {token_of('alice')}\r\n{header}Content-Length: {len(body)}"
    return f"POST /a2a/default HTTP/{version}\r\n{headers}\r\n\r\n{body}".encode()


async def reply(reader):
    status, _, head = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    headers = http.client.parse_headers(io.BytesIO(head))
    assert status.endswith(b" 200 OK")
    assert parsedate_to_datetime(headers["Date"]).tzinfo
    return headers, json.loads(await reader.readexactly(int(headers["Content-Length"])))


@pytest.fixture
async def connection(server):
    reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
    yield reader, writer
    writer.close()


@pytest.mark.parametrize("ending", [{"header": "Connection: close\r\n"}, {"version": "1.0"}])
async def test_a_connection_stays_open_until_a_request_ends_it(server, connection, ending):
    reader, writer = connection
    task = await server.peer().send(steps(["say", "图 hello"]))
    writer.write(request(task, 1) + request(task, 2, **ending))
    (direct, first), (usual, second) = await reply(reader), await reply(reader)
    assert (first["id"], second["id"]) == (1, 2)
    assert answer(first["result"]) == answer(second["result"]) == "图 hello"
    assert set(direct) == set(usual) - {"Connection"}
    assert await reader.read() == b""


async def test_replies_that_pile_up_unread_stay_whole_and_in_order(server, connection):
    reader, writer = connection
    task = await server.peer().send(steps(["say", "word " * 8000]))
    writer.write(b"".join(request(task, number) for number in range(200)))
    assert [(await reply(reader))[1]["id"] for _ in range(200)] == list(range(200))
