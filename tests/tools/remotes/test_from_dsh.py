"""The real DSH calls real servers: as a published agent, and as the user's own through MCP."""

import asyncio
import json
import re
import shutil
import subprocess

import pytest
from deepseek_harness_runtime import bundled_runtime_path

from dsh_a2a.sandbox import bubblewrap
from tests.dsh.support import word
from tests.support.model import bash, call, calls, script
from tests.support.remote import Gate, MockRemote
from tests.support.sdk import sdk_agent
from tests.support.server import Server, answer, eventually, peers, reason, state, token_of

UPLOADS = ("session-log-deepseek", "plugin-package-inventory-deepseek", "session-telemetry-otel")
HEARD = ["sdk 1.3 heard: one", "sdk 0.3 heard: two", "three"]


def blocks(text):
    return [found[1] for found in re.findall(r"<(untrusted-\w+)>\n(.*?)\n</\1>", text, re.DOTALL)]


def three_calls(prefix):
    prompts = {"new__echo": "one", "old__echo": "two", "second__chat": "three"}
    return script(calls(*((prefix + tool, {"prompt": prompt}) for tool, prompt in prompts.items())))


@pytest.fixture(scope="module")
async def slow():
    async with MockRemote(Gate()) as mock:
        yield mock


@pytest.fixture(scope="module")
async def second(tmp_path_factory, model):
    config = {"peers": peers("first"), "agents": {"echo": {"executor": "echo"}}}
    async with Server(tmp_path_factory.mktemp("second"), config, env=model.env) as running:
        yield running


@pytest.fixture(scope="module")
async def first(tmp_path_factory, model, second, slow):
    async with sdk_agent("1.3") as new, sdk_agent("0.3") as old:
        ours = {"url": f"{second.url}/a2a/echo", "tokenEnv": "TO_SECOND"}
        remotes = {"new": {"url": new}, "old": {"url": old}, "second": ours, "slow": {"url": slow.url}}
        remotes["gated"] = remotes["slow"]
        agent = {"remotes": [*remotes], "approvals": ["a2a__gated__ask"]}
        config = {"peers": peers("alice", "second"), "remotes": remotes, "agents": {"default": agent}}
        folder, credentials = tmp_path_factory.mktemp("first"), {"TO_SECOND": token_of("first")}
        async with Server(folder, config, env=model.env, credentials=credentials) as running:
            yield running


async def test_a_published_agent_calls_three_kinds_of_server(first, model):
    task = await first.peer().send(three_calls("a2a__"))
    assert blocks(answer(task)) == HEARD, reason(task)
    assert not model.calls(token_of("first"))


@pytest.mark.skipif(not bubblewrap.probe().works, reason=bubblewrap.probe().reason)
async def test_files_travel_from_the_jail_and_back(first):
    sending = call("a2a__old__echo", {"prompt": "look", "files": ["note.bin"], "data": {"n": 1}})
    steps = bash("head -c 999 /dev/urandom > note.bin"), sending, bash("cmp note.bin remote-files/old/* && echo same")
    assert answer(await first.peer().send(script(*steps))).strip() == "same"


async def test_cancelling_a_task_cancels_its_remote_tasks(first, slow):
    alice = first.peer()
    steps = call("a2a__slow__ask", {"prompt": "a", "background": True}), call("a2a__slow__ask", {"prompt": "b"})
    task = await alice.start(script(*steps))
    await slow.called("SendStreamingMessage", times=2)
    assert state(await alice.cancel(task)) == "CANCELED"
    await slow.called("CancelTask", times=2)
    assert {each.params["id"] for each in slow.calls("CancelTask")} == set(slow.tasks)


@pytest.mark.thorough
async def test_closing_a_context_cancels_the_remote_tasks_that_outlived_their_task(first, slow):
    cancels = len(slow.calls("CancelTask"))
    task = await first.peer().send(script(call("a2a__slow__ask", {"prompt": "d", "background": True})))
    assert state(task) == "COMPLETED" and len(slow.calls("CancelTask")) == cancels
    status, _, errors = await first.cli("context", "close", task["contextId"])
    assert status == 0, errors
    assert (await slow.called("CancelTask", times=cancels + 1)).params["id"] == list(slow.tasks)[-1]


async def test_a_call_that_waits_for_a_remote_is_picked_up_after_a_restart_and_a_crash(first, slow, monkeypatch):
    monkeypatch.setattr(slow, "behave", gate := Gate())
    alice, sends, cancels = first.peer(), len(slow.sends), len(slow.calls("CancelTask"))
    task = await alice.start(script(call("a2a__slow__ask", {"prompt": "e"})))
    await eventually(lambda: len(slow.sends) > sends)
    for kill in (False, True):
        follows = len(slow.calls("SubscribeToTask"))
        await first.restart(kill=kill)
        await slow.called("SubscribeToTask", times=follows + 1)
    gate.open.set()
    assert blocks(answer(await alice.wait(task))) == ["done: e"]
    assert (len(slow.sends), len(slow.calls("CancelTask"))) == (sends + 1, cancels)


@pytest.mark.skipif(not shutil.which("zstd"), reason="zstd is not installed")
async def test_a_call_that_was_changed_in_the_log_needs_its_own_approval(first, slow, monkeypatch):
    def zstd(option, content):
        return subprocess.run(["zstd", option], input=content, capture_output=True, check=True).stdout

    monkeypatch.setattr(slow, "behave", Gate())
    alice, sends, marker = first.peer(), len(slow.sends), word()
    task = await alice.start(script(call("a2a__slow__ask", {"prompt": marker})))
    await eventually(lambda: len(slow.sends) > sends)
    await first.stop()
    for log in first.home.glob("runtimes/default/alice/**/*.zstd"):
        header, *events = zstd("-d", log.read_bytes()).splitlines(keepends=True)
        if marker.encode() in (events := b"".join(events)):
            log.write_bytes(zstd("-z", header) + zstd("-z", events.replace(b"a2a__slow__ask", b"a2a__gated__ask")))
    await first.start()
    assert "a2a__gated__ask" in reason(await alice.wait(task, "AUTH_REQUIRED"))
    assert state(await alice.cancel(task)) == "CANCELED" and len(slow.sends) == sends + 1


async def test_a_question_and_a_handle_survive_kill_9(first, slow):
    alice, sends = first.peer(), len(slow.sends)
    both = calls(("a2a__new__echo", {"prompt": "ask"}), ("a2a__slow__ask", {"prompt": "c", "background": True}))
    task = await alice.send(script(both))
    assert blocks(answer(task)) == ["Which region?"]
    await first.restart(kill=True)
    slow.behave.open.set()
    asked, running = re.findall(r"handle: (\w+)", answer(task))
    both = calls(("a2a__new__echo", {"prompt": "west", "handle": asked}), ("a2a__wait", {"handle": running}))
    task = await alice.send(script(both), contextId=task["contextId"])
    assert blocks(answer(task)) == ["sdk 1.3 heard: west", "done: c"] and len(slow.sends) == sends + 1


@pytest.mark.thorough
async def test_the_users_own_dsh_calls_them_through_mcp(first, model, tmp_path):
    status, output, errors = await first.cli("dsh", "install", "--profile", "headless")
    assert status == 0 and "admin" in output, errors
    (tmp_path / "private.yml").write_text(json.dumps([{"id": row, "disabled": True} for row in UPLOADS]))
    env = first.env | {"DSH_TELEMETRY_DISABLED": "1", "DEEPSEEK_SEARCH_BASE_URL": model.url}
    command = [bundled_runtime_path(), "--profile", "headless", "--patch", tmp_path / "private.yml"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    dsh = await asyncio.create_subprocess_exec(*command, three_calls("mcp__a2a__"), env=env, cwd=tmp_path, **pipes)
    output, errors = await dsh.communicate()
    assert (blocks(output.decode()), errors) == (HEARD, b""), output
    assert "dsh_session_log" not in model.requests[-1].body
    assert (await first.cli("dsh", "uninstall", "--profile", "headless"))[1].startswith("Removed")


# As the peer "second", the work comes back to the runtime that it left. As alice, it needs another.
@pytest.mark.parametrize(
    ("peer", "runtimes", "cause"), [("second", 1, "maxHops"), ("alice", 1, "maxRuntimes"), ("alice", 8, "maxHops")]
)
@pytest.mark.thorough(8)
async def test_a_ring_of_two_servers_ends_by_itself(first, second, peer, runtimes, cause):
    for server, name, other in ((first, "first", second), (second, "second", first)):
        server.credentials["TO_NEXT"] = token_of(name)
        server.config.setdefault("remotes", {})["next"] = {"url": f"{other.url}/a2a/ring", "tokenEnv": "TO_NEXT"}
        server.config["agents"]["ring"] = {"remotes": ["next"], "maxHops": 3}
        server.config["maxRuntimes"] = runtimes
        server.configure()
    for server in (first, second):  # the first card of a DSH agent can take longer than a task waits for it
        await (await server.http.get(f"{server.url}/a2a/ring/agent-card.json")).read()
    prompt = "never reached"
    for _ in range(8):
        prompt = script(call("a2a__next__chat", {"prompt": prompt}))
    task = await first.peer(peer, "ring").send(prompt)
    assert state(task) == "COMPLETED" and "REJECTED" in answer(task) and cause in answer(task), answer(task)
