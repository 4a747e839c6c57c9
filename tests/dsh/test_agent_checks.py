"""An agent that fails a check takes no task, hurts no other, and comes back when it is corrected."""

import json
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from dsh_a2a.admin import agent_checks
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh import listing
from dsh_a2a.dsh.profile import install
from dsh_a2a.dsh.spec import build_tool_listing_spec
from tests.admin.support import Api, Denied, run
from tests.dsh.support import completed, needs_jail, runtimes, word, workspace
from tests.support.model import bash, hold, say, script
from tests.support.server import PerPeerServer, Refused, answer, eventually, peers, state, token_of

pytestmark = needs_jail

PLUGIN = """\
export const inject = ['tools']
export function apply(ctx) {
  const output = { schema: { type: 'string' }, render: (_args, text) => [{ type: 'text', text }] }
  ctx.tools.register({ name: '%s', description: 'Ships.', parameters: { type: 'object' }, output, execute() {} })
}
"""
BROKEN = {
    "cased": ({"approvals": ["Bash"]}, "its approvals name a tool", "Did you mean bash?"),
    "joined": ({"approvals": ["bash, write"]}, "its approvals name a tool", "an entry of its own"),
    "wild": ({"approvals": ["bash", "shell_*"]}, "its approvals name a tool", "no tool shell_*"),
    "ungranted": ({"approvals": ["a2a__*"]}, "its approvals name a tool", "no tool a2a__*"),
    "scalar": ({"approvals": "bash"}, "its settings have a mistake", "Expected a list"),
    "keyless": ({"provider": "local", "model": "m"}, "no key for its model provider", "LOCAL_KEY is not set"),
    "unloadable": ({"executor": "not_written_yet:run"}, "its executor cannot be loaded", "not_written_yet"),
    "unknown": ({"preset": "nonesuch"}, "its preset", "Choose one of: standard"),
    "unpatched": ({"patches": ["absent.yml"]}, "its settings have a mistake", "absent.yml"),
}
SOUND = {
    "portable": {"approvals": ["bash", "pwsh", "write", "web_*", "subagent*", "todo_write"]},
    "waiting": {"remotes": ["down"], "approvals": ["a2a__down__translate", "a2a__wait"]},
    "function": {"executor": "echo", "approvals": ["whatever_it_calls"]},
    "live": {"preset": "minimal"},
}


@pytest.fixture(scope="module")
async def server(folder, model):
    config = {
        "agents": {name: entry for name, (entry, *_) in BROKEN.items()} | SOUND,
        "peers": peers("alice", "bob", "us"),
        "maxRuntimes": 1,
        "providers": {"local": {"baseUrl": "http://127.0.0.1:1/v1", "tokenEnv": "LOCAL_KEY"}},
        "remotes": {"down": {"url": "http://127.0.0.1:1"}},
    }
    async with PerPeerServer(folder, config, env=model.env, credentials={"OURS": token_of("us")}) as server:
        yield server


def set_agent(server, name, entry):
    server.config["agents"][name] = entry
    server.configure()


async def problems(server):
    return {each["agent"]: each["detail"] for each in (await Api(server).get("status"))["problems"]}


async def refusal(server, agent):
    with pytest.raises(Refused) as caught:
        await server.peer("alice", agent).send(script(bash("touch ran")))
    assert caught.value.reason == "AGENT_MISCONFIGURED"
    return caught.value.message


async def test_the_server_starts_and_tells_the_caller_the_cause_and_the_operator_the_fix(server):
    assert (await problems(server)).keys() == BROKEN.keys()
    places = [server.output, server.log, *[(await run(server, *words)).out for words in (["status"], ["doctor"])]]
    places.append((await run(server, "agent", "list")).out)
    for name, (_, cause, fix) in BROKEN.items():
        told = await refusal(server, name)
        assert cause in told and fix not in told and "/" not in told
        assert all(fix in place for place in places), name
    assert answer(await server.peer("alice", "function").send("hello")) == "hello"


async def test_a_key_and_an_executor_are_taken_up_when_they_come(server):
    (server.home / "not_written_yet.py").write_text("async def run(run):\n    yield 'written'\n")
    await Api(server).call("PUT", "credentials/LOCAL_KEY", value="a-key-0123456789abcdef")

    async def are_mended():
        return not {"keyless", "unloadable"} & (await problems(server)).keys()

    await eventually(are_mended)
    assert answer(await server.peer("alice", "unloadable").send("hello")) == "written"


async def test_an_edit_that_would_break_an_agent_is_refused_and_others_are_not(server):
    api = Api(server)
    with pytest.raises(Denied, match="Did you mean bash"):
        await api.call("PATCH", "agents/portable", settings={"approvals": ["Bash"]})
    await api.call("PATCH", "agents/unknown", settings={"isolation": {"maxProcesses": 99}})
    await api.call("PATCH", "agents/cased", settings={"approvals": ["bash"]})
    assert "cased" not in await problems(server)


async def test_tasks_queued_before_a_guard_is_garbled_wait_and_then_run_under_it(server, model):
    alice, bob = server.peer("alice", "live"), server.peer("bob", "live")
    first = await alice.start(script(say("Working", hold(marker := word()))))
    await model.reached(marker)
    behind = await alice.start(script(bash("touch ran")), contextId=first["contextId"])
    for_a_runtime = await bob.start(script(bash("touch ran")))
    await eventually(lambda: _waits_for_a_runtime(server))
    for garbled in ({"aprovals": ["bash"]}, {"approvals": ["Bash"]}):
        set_agent(server, "live", {"preset": "minimal"} | garbled)
        assert "takes no task" in await refusal(server, "live")
    assert state(await alice.cancel(first)) == "CANCELED"
    await eventually(lambda: _waits_for_a_runtime(server, 0))
    assert [state(await alice.get(behind)), state(await bob.get(for_a_runtime))] == ["SUBMITTED"] * 2

    set_agent(server, "live", {"preset": "minimal", "approvals": ["bash"]})
    waiting = {behind["id"]: alice, for_a_runtime["id"]: bob}
    while waiting:
        [task] = await eventually(lambda: _approvals(server))
        await waiting.pop(task["id"]).cancel(task)
    assert not [*workspace(server, "alice", "live").glob("ran"), *workspace(server, "bob", "live").glob("ran")]


async def _waits_for_a_runtime(server, count=1):
    return (await Api(server).get("status"))["waiting"] == count


async def _approvals(server):
    return (await Api(server).get("tasks", state="TASK_STATE_AUTH_REQUIRED"))["tasks"]


@pytest.mark.thorough
async def test_a_tool_of_a_patch_counts_for_as_long_as_the_patch_has_it(server, folder):
    (folder / "ship.mjs").write_text(PLUGIN % "ship")
    (folder / "ship.yml").write_text(json.dumps([{"insert": [{"id": "ship", "name": "./ship.mjs"}]}]))
    set_agent(server, "patched", {"preset": "minimal", "patches": ["../ship.yml"], "approvals": ["ship"]})
    await completed(server.peer("alice", "patched"), "hello")
    warm = runtimes(server)
    await completed(server.peer("alice", "patched"), "hello")
    assert runtimes(server) == warm
    (folder / "ship.mjs").write_text(PLUGIN % "deploy")
    assert "its approvals" in await refusal(server, "patched")
    (folder / "ship.yml").unlink()
    assert "patches" in await refusal(server, "patched")


@pytest.mark.thorough
async def test_the_tools_of_a_shipped_preset_are_asked_for_once_and_kept_on_disk(tmp_path, model, monkeypatch):
    for name, value in (model.env | {"DSH_HOME": str(tmp_path / "user-dsh")}).items():
        monkeypatch.setenv(name, value)
    config = Config(Home.locate(tmp_path / "home"))
    installed = replace(await install.load(config.home), tool_lists=tmp_path / "lists")
    monkeypatch.setattr(install, "load", AsyncMock(return_value=installed))
    monkeypatch.setattr(listing, "ask_once", boots := AsyncMock(wraps=listing.ask_once))

    async def tools(**agent):
        spec = build_tool_listing_spec(config.home, config.current().settings, AgentSettings(**agent))
        return await listing.list_tools(config, spec)

    minimal = await tools(preset="minimal")
    assert await tools(preset="minimal", instructions="Be brief.") == minimal and boots.await_count == 1
    [saved] = installed.tool_lists.iterdir()
    saved.write_text('["ba')
    assert await tools(preset="minimal") == json.loads(saved.read_text()) == minimal
    assert "write" in await tools() and "write" not in minimal


async def test_a_remotes_tools_are_checked_once_its_card_is_known(server):
    server.config["remotes"]["up"] = {"url": f"{server.url}/a2a/function", "tokenEnv": "OURS"}
    server.config["agents"]["right"] = {"remotes": ["up"], "approvals": ["a2a__up__chat"]}
    set_agent(server, "wrong", {"remotes": ["up"], "approvals": ["a2a__up__caht"]})
    await Api(server).post("remotes/up/refresh")
    found = await problems(server)
    assert "Did you mean a2a__up__chat?" in found["wrong"] and not {"right", "waiting"} & found.keys()


async def test_a_remote_that_was_never_seen_is_gated_whole(tmp_path):
    home = Home.locate(tmp_path)
    home.config_file.write_text("""
        agents: {a: {remotes: [down], approvals: [bash, a2a__down__translate]}}
        remotes: {down: {url: "http://127.0.0.1:1"}}
    """)
    async with agent_checks.without_server(config := Config(home)) as checks:
        approvals = checks.guarded(config.current().settings.agents["a"]).approvals
    assert approvals == ["bash", "a2a__down__translate", "a2a__down__*"]
