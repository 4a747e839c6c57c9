"""Servers that keep to the spec, each in its own way."""

from aiohttp import web

from dsh_a2a.probe.groups import NAMES
from tests.probe.conftest import FULL
from tests.probe.proxy import Proxy, rewrite
from tests.probe.runs import having, run
from tests.support.sdk import sdk_agent
from tests.support.server import TERMINAL, Server, state

NO_VERSION = "A request with no version is read as 0.3, and so refused"


async def test_our_server_passes_every_group_on_both_bindings_and_is_left_idle(server):
    earlier = {task["id"] for task in (await server.peer().list(pageSize=100))["tasks"]}
    results = await run(server.url)

    assert having(results, "fail") == {}
    assert list(having(results, "warn")) == [NO_VERSION]
    assert not any(result.blocked for result in results)
    for binding in ("JSONRPC", "HTTP+JSON"):
        passed = [result for result in results if result.verdict == "pass" and result.binding in ("", binding)]
        assert {result.group for result in passed} == set(NAMES)
        assert len(passed) > 110
    assert set(having(results, "skip").values()) == {
        "The server is on this machine.",
        "The card requires no extension.",
        "The card declares streaming.",
        "The card takes any media type.",
        "The card declares push notifications.",
        "The card declares an extended card.",
    }
    made = [task for task in (await server.peer().list(pageSize=100))["tasks"] if task["id"] not in earlier]
    assert 0 < len(made) <= 2 * 20
    assert {state(task) for task in made} <= TERMINAL


async def test_our_server_gets_no_warning_when_it_also_serves_0_3(tmp_path):
    async with Server(tmp_path, {"agents": {"default": FULL}}) as server:
        results = await run(server.url)

    assert having(results, "fail") == having(results, "warn") == {}
    assert having(results, "skip")[NO_VERSION] == "The card also offers A2A 0.3."
    assert len([result for result in results if result.verdict == "pass"]) > 200


async def test_an_agent_with_fewer_features_is_judged_by_its_own_card(server):
    groups = "sending", "parts", "push", "cancel"
    results = await run(f"{server.url}/a2a/narrow", *groups, binding="JSONRPC")

    assert having(results, "fail") == having(results, "warn") == {}
    assert {
        "A required extension that is not asked for is refused",
        "A media type that the card does not list is refused",
        "Push that is not declared is refused by all four operations",
    } <= having(results, "pass").keys()
    skipped = having(results, "skip")
    assert skipped["A data part is kept as it was sent"] == "The agent does not take it."
    assert skipped["A webhook is created"] == "The card does not declare push notifications."


async def test_an_open_agent_is_probed_without_a_token(server):
    groups = "authentication", "listing", "continuation", "push", "second-peer"
    results = await run(f"{server.url}/a2a/open", *groups, token="", second_token="", binding="HTTP+JSON")

    assert having(results, "fail") == {}
    assert "A message with no token is refused" in having(results, "skip")
    assert "A message with a contextId stays in that context" in having(results, "pass")


async def test_with_no_token_only_the_card_and_the_lock_are_checked(server):
    results = await run(server.url, token="", second_token="")

    assert having(results, "fail") == {}
    assert {result.group for result in results if result.verdict == "pass"} == set(NAMES[:3])
    assert "--token-env" in having(results, "skip")["A message gets a valid task or message"]
    assert {result.group for result in results if result.blocked} == set(NAMES[3:])
    asked_for_less = await run(server.url, *NAMES[:3], token="", second_token="")
    assert not any(result.blocked for result in asked_for_less)


async def test_a_card_with_no_http_interface_blocks_the_probe(server):
    async with Proxy(server.url, replies=rewrite(r'"(JSONRPC|HTTP\+JSON)"', '"GRPC"')) as proxy:
        results = await run(proxy.url)

    assert (results[-1].verdict, results[-1].blocked) == ("skip", True)


async def test_an_agent_that_makes_no_tasks_has_their_checks_skipped(server):
    bare = '"result":{"message":{"messageId":"m","contextId":"c","role":"ROLE_AGENT","parts":[{"text":"pong"}]}}}'
    async with Proxy(server.url, replies=rewrite(r'"result":\{"task":.*', bare, "SendMessage")) as proxy:
        results = await run(proxy.url, "sending", "reading", binding="JSONRPC", slow_text="quick")

    assert having(results, "fail") == {}
    assert "A message gets a valid task or message" in having(results, "pass")
    assert "makes no task" in having(results, "skip")["GetTask gives the task after it has ended"]


async def test_a_rate_limit_is_waited_out_unless_the_wait_is_long(server):
    def limit(request):
        if request.call == "GetTask" and (wait := next(waits, None)):
            return web.Response(status=429, headers={"Retry-After": wait})

    async with Proxy(server.url, requests=limit) as proxy:
        for asked, verdict in ((["0", "0"], "pass"), (["3600"], "skip")):
            waits = iter(asked)
            results = await run(proxy.url, "card-url", binding="JSONRPC")
            [result] = [result for result in results if result.group == "card-url"]
            assert (result.verdict, result.blocked) == (verdict, verdict == "skip")


async def test_the_official_sdk_passes_and_is_warned_of_what_it_lets_through():
    async with sdk_agent("1.3") as url:
        results = await run(url, token="", second_token="", slow_text="hang")

    assert having(results, "fail") == {}
    assert {"A part with no content is invalid", "The card says how long it may be cached"} <= set(
        having(results, "warn")
    )
    for binding in ("JSONRPC", "HTTP+JSON"):
        passed = {result.group for result in results if result.verdict == "pass" and result.binding in ("", binding)}
        assert passed == set(NAMES) - {"second-peer"}
    assert {"A wrong token is refused", "A webhook is created"} <= having(results, "skip").keys()
