"""What only the two HTTP bindings have: envelopes, spellings, events and framing."""

import asyncio
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from dsh_a2a.fairness import PEER_DISCARDS
from dsh_a2a.protocol.operations import SUCCESSORS
from tests.support.bindings import connect, refused
from tests.support.puppet import steps
from tests.support.server import answer, folded, message, state, token_of

HELLO = steps(["say", "hello"])
both = pytest.mark.parametrize("binding", ["jsonrpc", "rest"])


async def http(server, path, body=None, *, http_method="POST", peer="alice", headers=None):
    """The response, and its JSON."""
    headers = {"Authorization": f"Bearer {token_of(peer)}", "Content-Type": "application/json"} | (headers or {})
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    async with server.http.request(http_method, server.url + path, data=data, headers=headers) as response:
        return response, json.loads(await response.read())


def call(method, params=None, request_id=1):
    return {"jsonrpc": "2.0", "id": request_id, "method": method} | ({"params": params} if params else {})


def why(body):
    return (body["error"].get("data") or body["error"]["details"])[0]["reason"]


async def raw(server, request):
    """Everything that the server sends before it closes."""
    reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
    writer.write(request)
    try:
        return await reader.read()
    finally:
        writer.close()


@pytest.mark.parametrize("request_id", [1, "1", 0, "", -2.5, 2**70, "图\u2028", None])
async def test_the_id_comes_back_with_its_type(server, request_id):
    for request in call("ListTasks", {"pageSize": 1}, request_id), call("Nothing", None, request_id):
        _, body = await http(server, "/a2a/default", request)
        assert (body["id"], type(body["id"])) == (request_id, type(request_id))
    request = call("SendStreamingMessage", {"message": message(HELLO)}, request_id)
    async with server.http.post(f"{server.url}/a2a/default", json=request, headers=server.peer().headers) as response:
        events = [json.loads(line[5:]) for line in (await response.text()).splitlines() if line.startswith("data:")]
    assert {json.dumps([event["jsonrpc"], event["id"]]) for event in events} == {json.dumps(["2.0", request_id])}


@pytest.mark.parametrize("path", ["/a2a", "/a2a/", "/a2a/default", "/a2a/default/"])
async def test_json_rpc_is_served_at_each_spelling_of_its_path(server, path):
    _, body = await http(server, path, call("SendMessage", {"message": message(steps(["tell", "agent"]))}))
    assert answer(body["result"]["task"]) == '"default"'


async def test_a_bad_envelope_gets_its_own_code(server):
    for body, code in (
        (b"", -32700),
        (b'{"jsonrpc":', -32700),
        (b'{"jsonrpc":"\xff"}', -32700),
        (b'{"id":NaN}', -32700),
        ([call("ListTasks")], -32600),
        (b"7", -32600),
        (call("ListTasks") | {"jsonrpc": "1.0"}, -32600),
        (call(7), -32600),
        (call("ListTasks", None, {}), -32600),
        (call("listTasks"), -32601),
        (call("ListTasks", ["positional"]), -32602),
    ):
        response, reply = await http(server, "/a2a/default", body)
        assert (response.status, reply["error"]["code"]) == (200, code), body


async def test_a_method_of_0_3_under_version_1_0_is_refused_with_its_successor(server):
    assert SUCCESSORS["message/send"] == "SendMessage"
    for old, new in SUCCESSORS.items():
        _, body = await http(server, "/a2a/default", call(old), headers={"A2A-Version": "1.0"})
        assert body["error"]["code"] == -32601
        assert f"Call {new}," in body["error"]["message"]
    old_file = {"kind": "file", "file": {"bytes": "AA=="}}
    with refused("INVALID_PARAMS", "message.parts[0]"):
        await server.peer().send([old_file])


@both
async def test_every_spelling_of_protojson_is_read(peer, unique):
    sent = {
        "message_id": unique,
        "context_id": unique,
        "role": 1,
        "kind": "message",
        "task_id": None,
        "parts": [{"text": steps(["mirror"])}, {"raw": "-_8", "media_type": "a/b", "unknown": 1}],
        "metadata": {"left_alone": None},
    }
    task = (await peer().call("SendMessage", message=sent, configuration={"history_length": "0"}))["task"]
    assert task["artifacts"][0]["parts"] == [{"raw": "+/8=", "mediaType": "a/b"}]
    assert (task["artifacts"][0]["metadata"], "history" in task) == ({"left_alone": None}, False)
    page = await peer().list(context_id=unique, page_size="5", status="UNRECOGNIZED")
    assert ([listed["id"] for listed in page["tasks"]], page["pageSize"]) == ([task["id"]], 5)
    assert "artifacts" not in page["tasks"][0]


@both
async def test_an_empty_page_has_all_four_fields(peer):
    assert await peer("idle").list() == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}


async def test_numbers_keep_their_spelling_and_half_an_emoji_is_replaced(server):
    data = b"[1.10,12345678901234567890123,1e2,3.14159265358979323846]"
    sent = json.dumps({"message": message([{"text": steps(["mirror"])}, {"data": "DATA"}, {"text": "a\ud83db"}])})
    url, body = f"{server.url}/a2a/default/message:send", sent.encode().replace(b'"DATA"', data)
    headers = server.peer().headers | {"Content-Type": "application/json"}
    async with server.http.post(url, data=body, headers=headers) as response:
        assert b'[{"data":%b},{"text":"a\xef\xbf\xbdb"}]' % data in await response.read()


@both
async def test_a_stream_holds_only_small_data_lines_and_comments(peer, gate):
    frames = await peer().stream(steps(["say", "\u2028\u2029\u0085"], ["flood", 500_000, 1], ["hold", gate]))
    await frames.until(lambda seen: len(folded(seen)) == 500_003)
    while (line := await frames.response.content.readline()) != b": keep-alive\n":
        assert line == b"\n"
    gate.touch()
    await frames.rest()
    assert frames.response.headers["X-Accel-Buffering"] == "no"
    assert all(line.startswith((b"data: {", b":", b"\n")) for line in frames.lines)
    assert all(len(line.decode().splitlines()) == 1 and len(line) < 65_536 for line in frames.lines)
    assert frames.lines[-1] == b"\n"


async def test_rest_takes_the_forms_that_clients_send(server, gate):
    task = await server.peer().start(steps(["hold", gate]))
    base = f"/a2a/default/tasks/{task['id']}"
    async with server.http.get(f"{server.url}{base}:subscribe", headers=server.peer().headers) as response:
        assert json.loads((await response.content.readline())[5:])["task"]["id"] == task["id"]
    response, body = await http(server, f"/a2a/default/default/tasks/{task['id']}", http_method="GET")
    assert (body["id"], response.content_type) == (task["id"], "application/json")
    response, body = await http(server, f"{base}:cancel", headers={"Content-Type": "application/a2a+json"})
    assert (state(body), response.content_type) == ("CANCELED", "application/a2a+json")


async def test_a_request_for_something_else_is_refused(server):
    sent = {"message": message(HELLO)}
    for http_method, path, body, status, name in (
        ("POST", "/a2a/default/echo/message:send", sent, 400, "INVALID_PARAMS"),
        ("POST", "/a2a/default/default/message:send", sent | {"tenant": "echo"}, 400, "INVALID_PARAMS"),
        ("POST", "/a2a/default", call("SendMessage", sent | {"tenant": "echo"}), 200, "INVALID_PARAMS"),
        ("POST", "/a2a/default/v1/message/send?A2A-Version=1.0", sent, 404, "METHOD_NOT_FOUND"),
        ("PUT", "/a2a/default/message:send", sent, 404, "METHOD_NOT_FOUND"),
        ("POST", "/a2a/default/message:send", [sent], 400, "INVALID_REQUEST"),
        ("POST", "/a2a/default/message:send?A2A-Version=0.3", sent, 400, "VERSION_NOT_SUPPORTED"),
        ("POST", "/a2adefault", sent, 404, "AGENT_NOT_FOUND"),
        ("GET", "/api/status", None, 404, "AGENT_NOT_FOUND"),
        ("GET", "/metrics", None, 404, "AGENT_NOT_FOUND"),
    ):
        response, reply = await http(server, path, body, http_method=http_method, peer="idle")
        assert (response.status, why(reply)) == (status, name), path


async def test_health_needs_no_token(server):
    for path in "/healthz", "/readyz":
        async with server.http.get(server.url + path) as response:
            assert (response.status, await response.text()) == (200, "ok\n")


@pytest.mark.parametrize("path", ["/a2a/default", "/a2a/default/message:send"])
async def test_a_bad_body_is_refused_and_makes_no_task(server, path):
    def wrapped(sent):
        params = {"message": sent}
        return json.dumps(params if ":" in path else call("SendMessage", params)).encode()

    async def without_length():
        for _ in range(17):
            yield b" " * (1 << 20)

    good = wrapped(message(HELLO))
    for body, headers, name in (
        (good[:-1], {}, "PARSE_ERROR"),
        (good.decode().encode("utf-16"), {}, "PARSE_ERROR"),
        (wrapped(message([{"text": 5}])), {}, "INVALID_PARAMS"),
        (wrapped(message([{"text": "a", "url": "b"}])), {}, "INVALID_PARAMS"),
        (wrapped(message([{"raw": "!!!"}])), {}, "INVALID_PARAMS"),
        (wrapped(message(HELLO, role=True)), {}, "INVALID_PARAMS"),
        (wrapped(message(HELLO, parts="hello")), {}, "INVALID_PARAMS"),
        (wrapped("hello"), {}, "INVALID_PARAMS"),
        (b"[" * 200_000, {}, "INVALID_REQUEST"),
        (good, {"Content-Type": "text/plain"}, "CONTENT_TYPE_NOT_SUPPORTED"),
        (without_length(), {}, "REQUEST_TOO_LARGE"),
        (gzip.compress(good + b" " * (17 << 20), 1), {"Content-Encoding": "gzip"}, "REQUEST_TOO_LARGE"),
    ):
        _, reply = await http(server, path, body, peer="idle", headers=headers)
        assert why(reply) == name, reply
    assert not (await server.peer("idle").list())["tasks"]


async def test_a_large_body_is_refused_before_it_is_sent(server):
    head = "POST /a2a/default HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 99999999\r\n"
    for credential, status in ("", b"401"), (f"Authorization: Bearer {token_of('idle')}\r\n", b"413"):
        reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
        writer.write(f"{head}{credential}\r\n".encode())
        assert (await reader.readline()).split()[1] == status
        writer.close()


async def test_a_caller_that_reads_nothing_until_it_has_sent_all_still_hears_its_refusal(server):
    def send():
        connection = HTTPConnection(server.url.removeprefix("http://"))
        with closing(connection):
            connection.request("POST", "/a2a/default", bytes(8 << 20), {"Authorization": "Bearer wrong"})
            return connection.getresponse().status

    with ThreadPoolExecutor(count := PEER_DISCARDS + 4) as threads:
        sends = (asyncio.wrap_future(threads.submit(send)) for _ in range(count))
        assert await asyncio.gather(*sends) == [401] * count


async def test_a_request_that_is_not_http_leaves_none_of_its_text_in_the_log(server):
    reply = await raw(
        server, b"GET / HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer private-" + b"x" * 33_000 + b"\r\n\r\n"
    )
    assert reply.split()[1] == b"400"
    await connect(server, "rest").send(steps(["fail", "flush"]))
    assert "private-" not in server.log


async def test_bytes_that_are_not_text_in_a_url_or_a_header_are_no_internal_error(server):
    for target in (
        b"/tasks/\xff",
        b"/tasks/%ff%00",
        b"/tasks?contextId=\xff",
        b"/tasks?pageToken=\xff",
        b"/tasks/\xff/files/\xff",
        b"/tasks/\xff/pushNotificationConfigs",
        b"/\xff/tasks",
        b"/\xff",
        b"/agent-card.json",
    ):
        for header in b"X: y", b"A2A-Version: \xff", b"A2A-Extensions: \xff", b"traceparent: \xff":
            lines = [b"GET /a2a/default%b HTTP/1.1" % target, b"Host: \xff", header, b"Connection: close"]
            lines.append(f"Authorization: Bearer {token_of('alice')}".encode())
            reply = await raw(server, b"\r\n".join([*lines, b"", b""]))
            assert reply.split()[1] in (b"200", b"400", b"404"), (target, header, reply)
