"""Each group can fail: our server is put behind a proxy that breaks one thing."""

import asyncio
import json
import random

import pytest
from aiohttp import web

from dsh_a2a.client import Connections, Unreachable
from dsh_a2a.net.egress import Policy
from dsh_a2a.probe.groups import NAMES
from tests.probe.proxy import Proxy, header, rewrite, status
from tests.probe.runs import having, run
from tests.support.server import token_of

CARD = "agent-card.json"
ALICE = f"Bearer {token_of('alice')}"
REST = {"binding": "HTTP+JSON"}


def reverse_tasks(reply):
    if reply.call == "ListTasks" and "result" in (document := json.loads(reply.body)):
        document["result"]["tasks"].reverse()
        for index, task in enumerate(document["result"]["tasks"]):
            task["status"]["timestamp"] = f"2030-01-01T00:00:{index:02}Z"
        reply.body = json.dumps(document).encode()


def redirect_calls(request):
    if request.call == "GetTask":
        return web.Response(status=307, headers={"Location": "/elsewhere"})


def inward(tamper, **options):
    return {"requests": tamper}, options


def outward(tamper, **options):
    return {"replies": tamper}, options


# The group, words from the check that must fail, and the fault.
FAULTS = [
    ("discovery", "card is found", outward(status(200, 404))),
    ("discovery", "served as JSON", outward(header("content-type", "text/plain", CARD))),
    ("discovery", "required field", outward(rewrite('"defaultInputModes"', '"default_input_modes"'))),
    ("discovery", "interface for A2A 1.0", outward(rewrite('"protocolVersion":"1.0"', '"protocolVersion":"0.3"'))),
    ("discovery", "Security requirements", outward(rewrite('"schemes":', '"bearer":'))),
    ("discovery", "absolute URL", outward(rewrite(r"http://127[^/]*/a2a", "/a2a", CARD))),
    ("card-url", "no redirect", inward(redirect_calls)),
    ("card-url", "answers as an A2A", outward(rewrite("/a2a/default", "/a2a/missing", CARD))),
    ("card-url", "answers as an A2A", outward(rewrite("/a2a/default", "/a2a/missing", CARD), **REST)),
    ("authentication", "no token is refused", inward(header("authorization", ALICE))),
    ("authentication", "Every other operation", inward(header("authorization", ALICE, "ListTasks"))),
    ("authentication", "let in", inward(header("authorization", None))),
    ("sending", "valid task", outward(rewrite("TASK_STATE_COMPLETED", "completed"))),
    ("sending", "valid task", outward(rewrite(r"(\.\d{3})Z", r"\1"), **REST)),
    ("sending", "send waits", outward(rewrite("TASK_STATE_COMPLETED", "TASK_STATE_WORKING", "SendMessage"))),
    ("sending", "historyLength 0", inward(rewrite('"historyLength":0', '"historyLength":5'))),
    ("reading", "artifacts that the send gave", outward(rewrite('"text":"po', '"text":"pi', "GetTask"))),
    ("reading", "unknown task", outward(rewrite("-32001", "-32603"))),
    ("reading", "unknown task", outward(rewrite("TASK_NOT_FOUND", "NOT_THERE"), **REST)),
    ("continuation", "never swapped", inward(rewrite(',"contextId":"[^"]*"', ""))),
    ("continuation", "resumes that task", inward(rewrite(',"taskId":"[^"]*"', "", "SendMessage"))),
    ("continuation", "ended task", outward(rewrite("-32004", "-32602"))),
    ("listing", "empty page", outward(rewrite('"nextPageToken":"",', ""), **REST)),
    ("listing", "newest first", outward(reverse_tasks)),
    ("listing", "each task once", inward(rewrite(',"pageToken":"[^"]*"', ""))),
    ("listing", "status gives only", inward(rewrite(',"status":"[^"]*"', ""))),
    ("listing", "left out by default", outward(rewrite('"status":{', '"artifacts":[],"status":{', "ListTasks"))),
    ("buffering", "held back", ({"buffers": True}, {"patience": 0.2})),
    ("streaming", "opens with a task", outward(rewrite(r'(?s).*\{"task":.*', "", "SendStreamingMessage"))),
    ("streaming", "closes when", outward(rewrite("(?s).*TASK_STATE_COMPLETED.*", "", "SendStreamingMessage"))),
    ("streaming", "add up", outward(rewrite('"text":"po', '"text":"', "SendStreamingMessage"))),
    ("subscribing", "sees the task end", outward(rewrite("(?s).*TASK_STATE_CANCELED.*", "", "SubscribeToTask"))),
    ("subscribing", "ended task", outward(rewrite("UNSUPPORTED_OPERATION", "TASK_NOT_FOUND"), **REST)),
    ("cancel", "stays canceled", outward(rewrite("TASK_STATE_CANCELED", "TASK_STATE_COMPLETED", "GetTask"))),
    ("cancel", "not cancelable", outward(rewrite("-32002", "-32004"))),
    ("parts", "data part is kept", inward(rewrite("snake_case", "snakeCase"))),
    ("parts", "raw part is taken", inward(rewrite('"raw":', '"bytes":'))),
    ("non-ascii", "other scripts", inward(rewrite("你好", "??"))),
    ("non-ascii", "through a stream", outward(rewrite("🙂", "?", "SendStreamingMessage"))),
    ("push", "credentials", inward(rewrite(',"authentication":{[^}]*}', ""))),
    ("push", "not declared", outward(rewrite('"pushNotifications":true', '"pushNotifications":false'))),
    ("second-peer", "cannot read the first", inward(header("authorization", ALICE, "GetTask"))),
    ("second-peer", "in a list", inward(header("authorization", ALICE, "ListTasks"))),
    ("second-peer", "cannot cancel", inward(header("authorization", ALICE, "CancelTask"))),
    ("extended-card", "without a token", inward(header("authorization", ALICE, "GetExtendedAgentCard"))),
    ("extended-card", "not declared", outward(rewrite('"extendedAgentCard":true', '"extendedAgentCard":false'))),
    ("malformed", "not JSON", outward(rewrite("-32700", "-32603"))),
    ("malformed", "not JSON", outward(status(400, 500), **REST)),
    ("malformed", "comes back as that string", outward(rewrite('"id":"7"', '"id":7'))),
    ("retired", "method names", inward(rewrite('"tasks/get"', '"GetTask"'))),
    ("versions", "unknown version", inward(header("a2a-version", "1.0"))),
]


def test_every_group_has_a_fault():
    assert {group for group, *_ in FAULTS} == set(NAMES)


@pytest.mark.parametrize(("group", "words", "fault"), FAULTS, ids=[f"{group}: {words}" for group, words, _ in FAULTS])
async def test_a_fault_fails_its_check(server, group, words, fault):
    tampering, options = fault
    async with Proxy(server.url, **tampering) as proxy:
        results = await run(proxy.url, group, **{"binding": "JSONRPC"} | options)

    failed = having([result for result in results if result.group == group], "fail")
    assert any(words in title for title in failed), results


async def test_the_proxy_alone_fails_nothing(server):
    async with Proxy(server.url) as proxy:
        assert having(await run(proxy.url, binding="JSONRPC"), "fail") == {}


async def test_a_failed_step_is_reported_once_and_what_builds_on_it_is_skipped(server):
    async with Proxy(server.url, replies=rewrite("TASK_STATE_COMPLETED", "completed")) as proxy:
        results = await run(proxy.url, "reading", binding="JSONRPC")

    assert list(having(results, "fail")) == ["GetTask gives the task after it has ended"]
    assert having(results, "skip")["Reading it again changes nothing"] == "It builds on a step that failed above."


async def test_a_server_that_goes_away_is_given_up_on(server):
    def hang_up(_):
        if any(request.call == "SendMessage" for request in proxy.seen):
            raise asyncio.CancelledError  # aiohttp then closes the connection

    async with Proxy(server.url, requests=hang_up) as proxy:
        results = await run(proxy.url, binding="JSONRPC")

    assert ["no HTTP reply" in detail for detail in having(results, "fail").values()] == [True] * 3
    assert (results[-1].verdict, results[-1].detail) == ("skip", "The server has stopped answering.")


async def test_a_gateway_error_is_unreachable(server):
    async with Proxy(server.url, requests=lambda _: web.Response(status=502)) as proxy:
        with pytest.raises(Unreachable, match="502"):
            await run(proxy.url)


async def test_a_token_goes_only_to_origins_that_were_given(server):
    async with (
        Proxy(server.url) as other,
        Proxy(server.url, replies=rewrite(r"http://127\.0\.0\.1:\d+", other.url, CARD)) as given,
    ):
        [refusal] = having(await run(given.url, binding="JSONRPC"), "fail").values()
        assert f"--allow-origin {other.url}" in refusal
        assert other.seen == []

        # As if the other origin were a public one: it is asked once, to see that the card's URL works.
        as_public = Connections(Policy([other.url.removeprefix("http://")], public=False))
        results = await run(given.url, binding="JSONRPC", connections=as_public)
        assert having(results, "fail") == {}
        assert "--allow-origin" in having(results, "skip")["A message gets a valid task or message"]
        assert [request.headers.get("authorization") for request in other.seen] == [None]

        results = await run(given.url, "reading", binding="JSONRPC", allow_origins=[other.url])
        assert "GetTask gives the task after it has ended" in having(results, "pass")


async def test_a_token_is_sent_as_the_card_asks(server):
    def to_bearer(request):
        key = request.headers.get("x-key")
        request.headers["authorization"] = f"Bearer {key}"

    scheme = '"apiKeySecurityScheme":{"location":"header","name":"X-Key"}'
    async with Proxy(
        server.url, requests=to_bearer, replies=rewrite('"httpAuthSecurityScheme":{[^}]*}', scheme)
    ) as proxy:
        results = await run(proxy.url, "authentication", binding="JSONRPC")

    assert {result.verdict for result in results} == {"pass"}


def _mangled(value, choices):
    """One value somewhere inside is replaced with one of another kind."""
    if value and isinstance(value, dict | list) and choices.random() < 0.85:
        key = choices.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _mangled(value[key], choices)
        return value
    return choices.choice([None, True, -1, 1e99, "", "\0/../é", [], [[]], {}, {"x": None}])


@pytest.mark.parametrize(("seed", "binding"), [(1, "JSONRPC"), (2, "HTTP+JSON")])
async def test_mangled_replies_give_verdicts_and_never_an_exception(server, seed, binding):
    def mangle(reply):
        if reply.body.startswith(b"{") and len(proxy.seen) > 15 and choices.random() < 0.4:
            reply.body = json.dumps(_mangled(json.loads(reply.body), choices)).encode()

    choices = random.Random(seed)
    async with Proxy(server.url, replies=mangle) as proxy:
        results = await run(proxy.url, binding=binding, timeout=2)

    assert having(results, "fail")
