"""`metricsListen`, and the token that opens it and nothing else."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.support import Api
from tests.support.server import ADMIN_TOKEN, Peer, Refused, Server, eventually, token_of

TOKEN = "Z9-metrics-token-0123456789abcdef"


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    config = {"metricsListen": "127.0.0.1:0", "agents": {"default": {"executor": "echo"}}}
    async with Server(tmp_path_factory.mktemp("metrics"), config) as running:
        yield running


def set_token(server, token):
    server.credentials["A2A_METRICS_TOKEN"] = token
    server.configure()


async def status(server, token, url=None):
    headers = {} if token is None else {"Authorization": f"Bearer {token}"}
    async with server.http.get(url or server.addresses["metricsUrl"], headers=headers) as response:
        return response.status


async def test_with_no_token_it_says_so_and_refuses_everyone(server):
    assert "metricsListen refuses everyone, because A2A_METRICS_TOKEN has no value" in server.log
    assert [await status(server, token) for token in (None, "", ADMIN_TOKEN)] == [401] * 3


async def test_its_token_gives_the_metrics_to_another_machine_until_it_is_replaced(server):
    set_token(server, TOKEN)
    await server.peer().send("hello")
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "replica-1.example:9903", "X-Forwarded-For": "192.0.2.1"}
    async with server.http.get(server.addresses["metricsUrl"], headers=headers) as response:
        families = {family.name: family for family in text_string_to_metric_families(await response.text())}
    assert [sample.value for sample in families["dsh_a2a_tasks_ended"].samples] == [1]
    assert f"Metrics at {server.addresses['metricsUrl']}" in server.output

    set_token(server, f"new-{TOKEN}")
    assert [await status(server, token) for token in (TOKEN, f"new-{TOKEN}")] == [401, 200]


async def test_its_token_opens_nothing_else_and_no_other_opens_it(server):
    set_token(server, TOKEN)
    assert [await status(server, token) for token in (ADMIN_TOKEN, token_of("alice"), TOKEN[:-1])] == [401] * 3
    origin = server.addresses["metricsUrl"].removesuffix("/metrics")
    for path in ("/", "/api/status", "/a2a/default/agent-card.json"):
        assert [await status(server, token, origin + path) for token in (TOKEN, ADMIN_TOKEN)] == [404, 404]
    for path in ("/api/status", "/metrics"):
        assert await status(server, TOKEN, server.addresses["adminUrl"] + path) == 401
    with pytest.raises(Refused, match="not valid"):
        await Peer(server, "default", TOKEN).send("hello")
    assert TOKEN not in str(await server.peer().send(f"It is {TOKEN}", {"historyLength": 0}))

    async def is_audited():
        return any(entry["detail"].get("agent") == "-metrics-" for entry in (await Api(server).get("audit"))["entries"])

    await eventually(is_audited)


@pytest.mark.parametrize("shared", [ADMIN_TOKEN, token_of("alice")], ids=["admin", "peer"])
async def test_a_value_that_it_shares_opens_neither_door(server, shared):
    set_token(server, shared)
    urls = server.addresses["metricsUrl"], f"{server.addresses['adminUrl']}/api/status", f"{server.peer().url}/tasks"
    assert [await status(server, shared, url) for url in urls] == [401] * 3
    assert "Give A2A_METRICS_TOKEN a new value" in server.log
