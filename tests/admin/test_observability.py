"""What one task on the real DSH leaves in the metrics, the log, the audit log and a remote's request."""

import json
import re
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dsh_a2a.config.edit import entries
from dsh_a2a.config.home import Home
from tests.admin.support import Api, Denied, run, succeed
from tests.support.model import INPUT_TOKENS, KEY, bash, call, echo, script
from tests.support.remote import MockRemote
from tests.support.server import ADMIN_TOKEN, Peer, Refused, Server, answer, eventually, token_of

TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "team=blue"}
REMOTE_TOKEN = "token-of-the-remote-0123456789"


@pytest.fixture(scope="module")
async def remote():
    async with MockRemote() as remote:
        yield remote


@pytest.fixture(scope="module")
async def server(model, tmp_path_factory):
    config = {"logLevel": "debug", "agents": {"default": {}, "echo": {"executor": "echo"}}}
    async with Server(tmp_path_factory.mktemp("seen"), config, env=model.env) as running:
        yield running


@pytest.fixture(scope="module")
async def task(server, remote):
    await Api(server).post("remotes", name="far", settings={"url": remote.url}, token=REMOTE_TOKEN, agents=["default"])
    alice = server.peer()
    alice.headers |= TRACE
    return await alice.send(script(call("a2a__far__ask", {"prompt": "hello"}), echo()))


async def test_trace_context_goes_from_inbound_to_outbound(api, remote, task):
    assert "echo: hello" in answer(task)
    [sent] = remote.sends
    version, trace, span, flags = TRACE["traceparent"].split("-")
    assert re.fullmatch(f"{version}-{trace}-(?!{span})[0-9a-f]{{16}}-{flags}", sent.headers["traceparent"])
    assert sent.headers["tracestate"] == TRACE["tracestate"]
    assert trace in (await api.get(f"tasks/{task['id']}"))["traceparent"]


async def test_an_agents_shell_cannot_reach_the_admin_listener(server, api, task):
    if not (await api.get("status"))["sandbox"]["works"]:
        pytest.skip("needs bubblewrap")
    attempt = f"(exec 3<>/dev/tcp/{server.addresses['adminUrl'][7:].replace(':', '/')}) && echo reached || echo blocked"
    assert subprocess.run(["bash", "-c", attempt], capture_output=True, text=True).stdout == "reached\n"
    said = answer(await server.peer("bob").send(script(bash(attempt), echo())))
    assert "blocked" in said and "reached" not in said


async def test_the_operator_sees_the_tool_call_the_session_and_the_cost(server, api, task):
    shown = await api.get(f"tasks/{task['id']}")
    assert [entry["detail"]["tool"] for entry in shown["timeline"] if entry["kind"] == "tool"] == ["a2a__far__ask"]
    [row] = (await run(server, "usage", "--peer", "alice", "--json")).json["usage"]
    assert (row["peer"], row["inputTokens"]) == ("alice", 2 * INPUT_TOKENS)
    assert shown["tokens"] == row["inputTokens"] + row["outputTokens"]
    assert f" {shown['tokens']} " in await succeed(server, "usage", "--peer", "alice")

    context = await api.get("context", id=task["id"])
    assert context["resident"] and context["session"] == shown["session"] is not None
    await api.post("context/close", id=task["id"])
    assert not (await api.get("context", id=task["id"]))["resident"]


async def test_presets_come_from_dsh(server):
    assert "standard" in [preset["id"] for preset in (await run(server, "presets", "--json")).json["presets"]]
    assert "Choose one of" in (await run(server, "presets", "unheard-of")).err
    assert {check["result"] for check in (await run(server, "doctor", "--json")).json["checks"]} <= {"ok", "warn"}


async def test_metrics_count_what_happened(server, api, task):
    with pytest.raises(Refused):
        await Peer(server, "echo", "wrong").send("hello")
    samples = {
        (sample.name.removeprefix("dsh_a2a_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(await api.metrics())
        for sample in family.samples
    }
    assert samples["tasks_ended_total", "default", "alice", "completed"] == 1
    assert samples["tasks", "default", "alice", "completed"] == 1
    assert samples["task_duration_seconds_bucket", "default", "+Inf"] >= 1
    assert samples["task_duration_seconds_sum", "default"] > 0
    assert samples["model_tokens_total", "default", "input", "alice"] == 2 * INPUT_TOKENS
    assert samples["refusals_total", "unauthenticated"] == samples["remote_up", "far"] == samples["ready",] == 1


async def test_no_secret_is_in_the_log_the_metrics_or_the_audit_log(server, api, task):
    added, rotated = await api.post("peers", name="carol"), await api.post("peers/carol/rotate")
    with pytest.raises(Refused):
        await Peer(server, "echo", added["token"]).send("hello")
    careless = await server.peer("bob", "echo").send(KEY, contextId=token_of("bob"))
    await api.post("context/close", id=careless["id"])
    await api.call("PUT", "credentials/LOCAL_KEY", value="a-local-key-0123456789")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = f"postgresql://a2a:a-password@127.0.0.1:{closed.getsockname()[1]}/a2a"
        with pytest.raises(Denied, match="Cannot connect") as refusal:
            await api.call("PATCH", "settings", settings={"store": store})
        entries.edit_settings(Home(server.home, server.home / "config.yaml"), {"store": store})
        findings = await api.post("doctor")
    code = (await api.post("codes"))["code"]
    session = (await api.post("session", code=code))["token"]
    await eventually(lambda: careless["id"] in server.log)

    written = server.log.splitlines()
    if not (await api.get("status"))["sandbox"]["works"]:
        assert written.pop(0).startswith("Warning: Agent 'default' has no shell")  # said before the log begins
    lines = [json.loads(line) for line in written]
    settled = next(line for line in lines if line.get("task") == task["id"] and "state" in line)
    assert (settled["context"], settled["agent"], settled["peer"]) == (task["contextId"], "default", "alice")
    views = [await api.get(path) for path in ("audit", "status", "settings", "agents", "peers", "remotes")]
    assert {"peer.add", "peer.rotate", "remote.add", "panel.signin"} <= {each["action"] for each in views[0]["entries"]}
    everything = json.dumps([views, findings, str(refusal.value), await api.metrics(), server.log])
    secrets = [ADMIN_TOKEN, KEY, REMOTE_TOKEN, token_of("alice"), token_of("bob"), added["token"], rotated["token"]]
    assert [secret for secret in (*secrets, code, session, "a-local-key", "a-password") if secret in everything] == []


async def test_a_remote_that_refuses_our_token_is_down_in_the_metrics(server, api):
    async def up():
        families = text_string_to_metric_families(await api.metrics())
        [family] = [each for each in families if each.name == "dsh_a2a_remote_up"]
        return {sample.labels["remote"]: sample.value for sample in family.samples}["翻译"]

    async with MockRemote() as remote:
        await api.post("remotes", name="翻译", settings={"url": remote.url}, token=REMOTE_TOKEN, agents=["default"])
        assert await up() == 1
        remote.require = {"Authorization": "Bearer another"}
        assert "UNAUTHENTICATED" in answer(
            await server.peer().send(script(call("a2a__a52a0833__ask", {"prompt": "hi"}), echo()))
        )
        assert await up() == 0
