"""Small windows, wrong settings, rate limits and silence, through the real DSH."""

import itertools
import json
import shutil
import subprocess

import pytest

from tests.dsh.support import admin, completed, needs_jail, word
from tests.support.model import KEY, bash, calls, fail, hold, keep_alives, once, say, script, stall
from tests.support.server import PerPeerServer, answer, eventually, folded, reason, state
from tests.support.vendors import SUMMARY, VendorModel, is_summary_request

pytestmark = needs_jail

IN_URL = "a-secret-in-the-url"


@pytest.fixture(scope="module")
async def vendors():
    async with VendorModel() as running:
        yield running


@pytest.fixture(scope="module")
async def server(folder, model, vendors):
    providers = {
        "small": vendors.provider("vllm", contextWindow=8192, maxTokens=1024),
        "usual": vendors.provider("llama.cpp"),
        "ollama": vendors.provider("ollama", contextWindow=16_384, maxTokens=1024),
        "hasty": vendors.provider("responses", timeoutMs=2000, maxRetries=1),
    }
    providers["hasty"]["baseUrl"] += f"?subscription={IN_URL}"
    agents = {name: {"provider": name, "model": "m", "preset": "minimal"} for name in providers}
    agents["usual"]["preset"] = "standard"
    agents["crowded"] = {"provider": "small", "model": "m"}
    agents["hasty"] |= {"preset": "standard", "approvals": ["bash"]}
    agents["default"] = {"preset": "minimal", "taskTimeoutMs": 60_000}
    config = {"providers": providers, "agents": agents, "shutdownGraceMs": 1}
    async with PerPeerServer(folder, config, env=model.env, credentials={"KEY": KEY}) as server:
        yield server


async def notes(server, task):
    return json.dumps(await admin(server, f"tasks/{task['id']}"))


@pytest.mark.parametrize(("agent", "vendor", "window"), [("small", "vllm", 8192), ("usual", "llama.cpp", 32_768)])
@pytest.mark.thorough("usual")
async def test_a_conversation_goes_past_its_window_with_whole_answers(
    server, vendors, monkeypatch, agent, vendor, window
):
    alice, context = server.peer("alice", agent), word()
    vendors.windows[vendor] = window
    vendors.requests.clear()
    monkeypatch.setattr(vendors, "bytes_per_token", 5)
    for turn in range(8):
        # Prose has more characters to a token than DSH's client supposes.
        task = await completed(alice, script(say(f"answer {turn}")) + "text " * (window // 7), contextId=context)
        assert answer(task) == f"answer {turn}" and "message" not in task["status"]
    assert min(each.body["max_tokens"] for each in vendors.requests) >= window // 16  # half of the longest reply
    assert SUMMARY in vendors.requests[-1].text and "HTTP 400" not in server.log


async def test_a_summary_that_fails_for_a_passing_reason_costs_no_history(server, vendors, monkeypatch):
    alice, context, summaries = server.peer("alice", "small"), word(), itertools.count()
    vendors.windows["vllm"] = 8192
    monkeypatch.setattr(vendors, "refusals", [])
    vendors.refuse(lambda call: is_summary_request(call.body["messages"]) and next(summaries) == 0, 500)
    for words in (1500, 1500, 1500, 1800):
        task = await completed(alice, "text " * words, contextId=context)
    assert not reason(task) and SUMMARY in vendors.requests[-1].text and next(summaries) == 2


async def test_a_window_that_the_preset_does_not_fit_in_is_refused_with_the_fix(server, vendors):
    task = await server.peer("alice", "crowded").send(text := word())
    assert state(task) == "FAILED" and "contextWindow" in reason(task) and not vendors.calls(text)
    for told in (server.log, await notes(server, task)):
        assert "in a window of 8,192. Raise the provider's contextWindow to" in told


async def test_an_answer_to_a_request_that_ollama_has_cut_is_not_acted_on(server, vendors, monkeypatch):
    alice, context, name = server.peer("alice", "ollama"), word(), word()
    vendors.windows["ollama"] = 4096
    await completed(alice, "short", contextId=context)
    task = await alice.send(script(bash(f"touch {name}")) + "text " * 5000, contextId=context)
    assert state(task) == "FAILED" and "WINDOW_TOO_SMALL" in reason(task) and not list(server.home.rglob(name))
    assert "OLLAMA_CONTEXT_LENGTH=16384" in await notes(server, task)
    vendors.windows["ollama"] = 16_384
    await completed(alice, "again", contextId=context)
    assert "text " * 5000 in vendors.requests[-1].text
    # With the right window, a request that it has cut is made again after a summary.
    monkeypatch.setattr(vendors, "bytes_per_token", 2)
    await completed(alice, "1 2 3 4 5 " * 800, contextId=context)
    assert SUMMARY in vendors.requests[-1].text


async def test_a_wrong_model_has_a_plain_cause_and_the_operator_gets_the_providers_words(server):
    words = f"That is not served here: /v1/responses?subscription={IN_URL}"
    task = await server.peer("alice", "hasty").send(script(fail(404, message=words)))
    assert "does not know the agent's model or URL" in reason(task) and "served here" not in json.dumps(task)
    for told in (server.log, await notes(server, task)):
        assert "is not served here" in told and IN_URL not in told


@pytest.mark.skipif(not shutil.which("zstd"), reason="zstd is not installed")
@pytest.mark.parametrize("agent", ["default", "hasty"])
async def test_a_providers_words_never_enter_the_jail(server, model, vendors, agent):
    def history():
        logs = server.home.glob(f"runtimes/{agent}/alice/sessions/*/*/*.zstd")
        return subprocess.run(["zstd", "-dc", *logs], input=b"", capture_output=True, check=False).stdout.decode()

    asked, account = word(), word()
    for provider in (model, vendors):
        provider.refuse(lambda call: asked in call.text, 401, f"The account {account} is suspended")
    task = await server.peer("alice", agent).send(asked)
    assert "refused the agent's key" in reason(task) and account in await notes(server, task)
    await eventually(lambda: '"AUTH"' in history())
    assert account not in history()


@pytest.mark.parametrize("agent", ["default", "hasty"])
async def test_a_stream_of_only_keep_alives_is_tried_again(server, agent):
    assert answer(await completed(server.peer("alice", agent), script(once(keep_alives(), say("late"))))) == "late"


async def test_a_silent_model_is_tried_twice(server, vendors):
    task = await server.peer("alice", "hasty").send(script(stall(word())) + (text := word()))
    assert "did not answer in time" in reason(task) and len(vendors.calls(text)) == 2


async def test_a_wait_that_is_longer_than_the_longest_silence_uses_up_no_retries(server, vendors):
    step = fail(429, retry_after=2.2, times=1, then=say("at last"))
    task = await completed(server.peer("alice", "hasty"), script(step) + (text := word()))
    assert answer(task) == "at last" and len(vendors.calls(text)) == 2


async def test_a_rate_limit_that_names_no_wait_uses_up_no_retries_unless_the_account_is_empty(server, vendors):
    alice = server.peer("alice", "hasty")
    frames = await (await alice.stream(script(fail(429, times=2, then=say("at last"))))).rest()
    assert folded(frames) == "at last" and "is taking requests again" in json.dumps(frames)
    task = await alice.send(script(fail(429, message="insufficient_quota")) + (text := word()))
    assert "has run out" in reason(task) and len(vendors.calls(text)) == 1


async def test_a_wait_holds_back_every_call_and_shows_in_the_status(server, model):
    alice, bob, gate = server.peer("alice"), server.peer("bob"), word()
    other = await bob.stream(script(bash("true", text=[hold(gate)]), say("bob's")) + (bobs := word()))
    await model.reached(gate)
    limited = await alice.stream(script(fail(429, retry_after=20)))
    await limited.until(lambda seen: "Waiting 20 s, as the model provider is limiting" in json.dumps(seen))
    model.release(gate)
    await other.until(lambda seen: "as the model provider is limiting" in json.dumps(seen))
    [call] = model.calls(bobs)
    assert call.body["metadata"]["user_id"] != model.requests[-1].body["metadata"]["user_id"]
    for peer, frames in ((alice, limited), (bob, other)):
        assert state(await peer.cancel(frames.task)) == "CANCELED"
        frames.close()


async def test_each_request_begins_with_the_last_one_across_a_restart_that_splits_a_step(server, vendors):
    alice, context = server.peer("alice", "hasty"), word()
    await completed(alice, script(say("one")) + (text := word()), contextId=context)
    step = calls(("glob", {"pattern": "*"}), *bash("true")["tools"]) | {"thinking": "Hm."}
    task = await alice.send(script(step, say("two")), contextId=context)
    assert state(task) == "AUTH_REQUIRED"
    await server.restart()
    await admin(server, f"tasks/{task['id']}/approve", {})
    await eventually(lambda: len(vendors.calls(text)) == 3 or vendors.faults)
    assert not vendors.faults and state(await alice.wait(task)) == "COMPLETED"
    await completed(alice, "three", contextId=context)
    for before, after in itertools.pairwise(each.body for each in vendors.calls(text)):
        assert after | {"input": after["input"][: len(before["input"])]} == before
