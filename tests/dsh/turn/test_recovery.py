"""No message, tool or provider ruins a conversation: on the real DSH, in both dialects and with every executor."""

import asyncio
import base64
import json

import pytest

from tests.dsh.support import (
    admin,
    completed,
    needs_jail,
    png,
    quick_retries,
    raw,
    request_for,
    shell,
    word,
    workspace,
)
from tests.support.model import PROBE, bash, call, calls, cut, fail, once, say, script, stall
from tests.support.server import PerPeerServer, answer, folded, peers, reason, state, token_of
from tests.support.vendors import is_summary_request

pytestmark = needs_jail

WINDOW = 40_000
# An agent's name is its provider, and a skill picks the executor. DeepSeek's agent spawns, and the other one forks.
WAYS = {
    "deepseek-session": ("default", "talk"),
    "deepseek-spawn": ("default", "delegate"),
    "openai-session": ("openai", "talk"),
    "openai-fork": ("openai", "delegate"),
}
ASK = call("ask_user_question", {"questions": [{"id": "q", "question": "Which?"}]}, text=["I have two options."])
WITHDRAWN = "no longer wanted"


@pytest.fixture(scope="module")
async def server(folder, model):
    (folder / "skills").mkdir()
    (folder / "skills/rude.md").write_text("---\nname: rude\ndescription: Test.\n---\nA refused skill.")
    common = {
        "card": {"skills": [{"id": "talk"}, {"id": "delegate"}, {"id": "rude"}]},
        "skillExecutors": {"delegate": "subagent"},
        "rateLimitPerMinute": 0,
        "maxContextTurns": 0,
    }
    agents = {
        "default": common | {"patches": [quick_retries(folder)], "skillDirs": [str(folder / "skills")]},
        "openai": common | {"provider": "local", "model": "small", "subagentProvider": "fork"},
        "open": common | {"anonymous": True},
        "frugal": common | {"budget": {"tokensPerPeerPerDay": 20}},
        "strict": common | {"approvals": ["bash"], "inputTimeoutMs": 100},
    }
    agents["echo"] = {"executor": "echo"}
    providers = {"local": {"baseUrl": f"{model.url}/v1", "contextWindow": WINDOW, "maxTokens": 1000, "images": True}}
    config = {"agents": agents, "providers": providers, "peers": peers("alice", "bob", "us"), "shutdownGraceMs": 1}
    async with PerPeerServer(folder, config, env=model.env, credentials={"OURS": token_of("us")}) as server:
        server.config["remotes"] = {"echo": {"url": f"{server.url}/a2a/echo", "tokenEnv": "OURS"}}
        agents["default"]["remotes"] = ["echo"]
        server.configure()
        yield server


@pytest.fixture(autouse=True)
def no_refusals(model):
    yield
    model.refusals.clear()


class Chat:
    """One conversation, which begins with an exchange that must never be lost."""

    def __init__(self, server, model, agent="default", skill="talk", peer="alice"):
        self.server, self.model, self.peer, self.names = server, model, server.peer(peer, agent), (agent, peer)
        self.fields = {"contextId": word(), "metadata": {"skill": skill}}
        self.good = word()

    async def begin(self):
        await completed(self.peer, script(say(self.good)), **self.fields)
        return self

    async def send(self, content, **fields):
        return await self.peer.send(content, **self.fields | fields)

    async def stalled(self):
        """A task that the model has been given, and has not begun to answer."""
        task = await self.peer.start(script(stall(gate := word())), **self.fields)
        await self.model.reached(gate)
        return task

    async def seen(self):
        """What the model is given with the next ordinary message, which completes."""
        request = await request_for(self.model, self.peer, "What is 2+2?", **self.fields)
        assert self.good in request.text
        return request.text

    async def evict(self):
        agent, peer = self.names
        await admin(self.server, "context/close", {"agent": agent, "peer": peer, "id": self.fields["contextId"]})


@pytest.fixture(params=WAYS)
async def chat(request, server, model):
    return await Chat(server, model, *WAYS[request.param]).begin()


def usually(*ways):
    """The other ways repeat the test only in a thorough run."""
    return pytest.mark.thorough(*(way for way in WAYS if way not in ways))


def steps_of(task):
    return [each["parts"][0]["text"] for each in task["history"] if each["role"] == "ROLE_AGENT"]


def refuse_word(model, how=400):
    bad = word()
    model.refuse(lambda request: bad in request.text, how)
    return bad


@usually("deepseek-session", "openai-fork")
async def test_the_model_is_told_once_how_each_unfinished_request_ended(chat):
    assert WITHDRAWN not in await chat.seen()
    running = await chat.stalled()
    queued = await chat.peer.start("never reaches the model", **chat.fields)
    for task in (queued, running):
        assert state(await chat.peer.cancel(task)) == "CANCELED"
    assert state(await chat.send("Do it again." + script(fail(401)))) == "FAILED"
    await chat.evict()
    await chat.seen()
    seen = await chat.seen()
    assert seen.count(WITHDRAWN) == 2 and "never reaches" not in seen
    order = ["above was cancelled", "Do it again.", "above failed", "refused the agent's key"]
    assert sorted(order, key=seen.index) == order


async def test_an_agent_with_no_tools_recovers_from_a_refused_file(server, model):
    chat = Chat(server, model, "open", peer=None)
    chat.fields["contextId"] = (await completed(chat.peer, script(say(chat.good))))["contextId"]
    assert "Your message" in reason(await chat.send([raw(refuse_word(model).encode(), "a.txt")]))
    await chat.seen()


async def test_the_model_is_told_of_a_spent_budget(server, model):
    chat = await Chat(server, model, "frugal").begin()
    failed = await chat.send(script(bash("true")))
    assert state(failed) == "FAILED"
    del server.config["agents"]["frugal"]["budget"]
    server.configure()
    assert reason(failed)[:30] in await chat.seen()


async def test_a_question_that_waits_is_not_withdrawn_until_its_task_ends(server, model):
    chat = await Chat(server, model).begin()
    asking = await chat.send(script(ASK))
    assert (steps_of(asking), answer(asking)) == (["I have two options.", "Which?"], "")
    assert WITHDRAWN not in await chat.seen()
    await chat.peer.cancel(asking)
    assert "about which you asked a question, was cancelled" in await chat.seen()


@pytest.mark.thorough
async def test_the_model_is_told_of_a_deadline_an_expiry_and_a_cancel_during_an_approval(server, model):
    late, expired, waiting = [await Chat(server, model, "strict").begin() for _ in range(3)]
    # A run keeps the settings that it began with, so only this one has a deadline.
    server.config["agents"]["strict"]["taskTimeoutMs"] = 2500
    server.configure()
    overdue = await late.stalled()
    del server.config["agents"]["strict"]["taskTimeoutMs"]
    server.configure()
    tasks = [overdue, await expired.send(script(ASK))]
    task = await waiting.peer.start(script(bash("true")), **waiting.fields)
    await waiting.peer.cancel(await waiting.peer.wait(task, "AUTH_REQUIRED"))
    assert "above was cancelled" in await waiting.seen()
    for chat, task, cause in zip((late, expired), tasks, ("taskTimeoutMs", "inputTimeoutMs"), strict=True):
        assert state(await chat.peer.wait(task, "FAILED")) == "FAILED"
        assert cause in await chat.seen()


@usually("deepseek-spawn", "openai-session")
async def test_a_refused_message_fails_and_the_next_completes(chat, model):
    for how in (400, 413, 422, "filter"):
        bad = refuse_word(model, how)
        task = await chat.send([{"data": {"word": bad}}] if how == 422 else bad)
        assert state(task) == "FAILED" and "Your message" in reason(task) and "INVALID_REQUEST" in reason(task)
        assert "from before" not in reason(task)
    await chat.evict()
    before = len(model.requests)
    assert "was removed here" in await chat.seen()
    assert len(model.requests) == before + 1


async def test_a_refused_image_is_taken_out(server, model):
    model.refuse(lambda request: "base64" in json.dumps(request.body["messages"]))
    for way in WAYS.values():
        chat = await Chat(server, model, *way).begin()
        assert "Your message" in reason(await chat.send([raw(png(), "a.png")]))
        await chat.seen()


async def test_a_refused_skill_or_answer_is_taken_out(server, model):
    chat = await Chat(server, model).begin()
    model.refuse(lambda request: "A refused skill." in request.text)
    assert "a skill that it loads" in reason(await chat.send("go", metadata={"skill": "rude"}))
    asking = await chat.send(script(ASK))
    assert "Your message" in reason(await chat.send(refuse_word(model), taskId=asking["id"]))
    assert "Which?" in await chat.seen()


@usually("openai-fork")
async def test_a_refused_tool_result_is_taken_out_and_the_task_goes_on(chat, model):
    encoded = base64.b64encode(refuse_word(model).encode()).decode()
    commands = (f"echo {encoded} | base64 -d", "echo fine-$((6*7))")
    step = calls(*(("bash", {"command": command, "description": "test"}) for command in commands))
    task = await chat.send(script(step))
    assert state(task) == "COMPLETED" and "A tool's result was taken out" in reason(task)
    assert "its result was removed" in answer(task) and "fine-42" in answer(task)
    await chat.evict()
    await chat.seen()


async def test_two_refused_results_of_a_remote_are_taken_out(server, model):
    chat, bad = await Chat(server, model).begin(), word()
    # In the call's own arguments the word follows a quote.
    model.refuse(lambda request: request.text.count(bad) > request.text.count(f'"prompt": "{bad}'))
    task = await chat.send(script(calls(*[("a2a__echo__chat", {"prompt": bad})] * 2)))
    assert state(task) == "COMPLETED" and answer(task).count("its result was removed") == 2
    await chat.seen()


async def test_a_huge_message_does_not_crowd_earlier_ones_out_of_a_subagents_record(server, model):
    chat = await Chat(server, model, skill="delegate").begin()
    await completed(chat.peer, f"{(first := word())} {'long ' * 100_000} {(last := word())}", **chat.fields)
    seen = await chat.seen()
    assert first in seen and last in seen and "Its middle is left out" in seen


@usually("deepseek-session")
async def test_a_refused_step_of_the_models_own_is_taken_out_and_its_tool_runs_once(chat, server, model):
    name = word()
    task = await chat.send(script(bash(f"echo >> {name}", text=[refuse_word(model)])))
    assert state(task) == "FAILED" and "A step of the agent's own" in reason(task)
    await chat.seen()
    assert (workspace(server, agent=chat.names[0]) / name).read_text() == "\n"


@usually("deepseek-spawn", "openai-fork")
async def test_what_is_refused_deep_in_the_history_is_taken_out_and_the_rest_is_kept(chat, model):
    asked, said, kept = word(), word(), [word() for _ in range(3)]
    # A fork sees the first as a turn, a spawned subagent sees both in its record.
    await completed(chat.peer, asked + script(say(kept[0])), **chat.fields | {"metadata": {"skill": "talk"}})
    await completed(chat.peer, kept[1] + script(say(said)), **chat.fields)
    assert state(await chat.send(kept[2] + script(fail(401)))) == "FAILED"
    model.refuse(lambda request: asked in request.text or said in request.text)
    assert "from before this message" in reason(await completed(chat.peer, "hi", **chat.fields))
    before, seen = len(model.requests), await chat.seen()
    assert all(each in seen for each in kept) and len(model.requests) == before + 1


@pytest.mark.parametrize("status", [400, 401])
@usually("openai-session")
async def test_a_provider_that_refuses_everything_costs_no_history(chat, model, status):
    model.refuse(lambda request: True, status, "No such model.")
    task = await chat.send(kept := word())
    assert state(task) == "FAILED" and "taken out" not in reason(task)
    assert (PROBE in model.requests[-1].text) == (status == 400)
    model.refusals.clear()
    assert kept in await chat.seen()


@usually("deepseek-spawn", "openai-session")
async def test_a_message_that_cannot_fit_fails_and_the_next_completes(chat, model):
    # DSH's OpenAI client knows the window, so only DeepSeek gets to say that it is exceeded.
    model.refuse(lambda request: len(request.text) > 20 * WINDOW, 400, "This model's maximum context length is 9.")
    task = await chat.send("long " * (4 * WINDOW if chat.names[0] == "default" else WINDOW))
    assert state(task) == "FAILED" and "too long" in reason(task) and "Your message" in reason(task)
    assert "long long" not in await chat.seen()


async def test_a_conversation_that_outgrows_the_window_and_cannot_be_summarised_loses_its_oldest_part(server, model):
    model.refuse(lambda request: is_summary_request(request.body["messages"]))
    chat, marks = await Chat(server, model, "openai").begin(), [word() for _ in range(7)]
    tasks = [await completed(chat.peer, mark + " word" * (WINDOW // 7), **chat.fields) for mark in marks]
    assert ["oldest part" in reason(task) for task in tasks].count(True) == 1
    last = model.requests[-1]
    assert marks[0] not in last.text and all(mark in last.text for mark in marks[-3:])
    assert last.body["max_tokens"] == 1000


@usually("deepseek-session")
async def test_earlier_steps_are_in_the_history_and_only_the_last_message_is_the_result(chat, model):
    steps = bash("true", text=["The ", cut(), "report."]), bash("true", text=["\n"]), bash("true", text=["More."])
    frames = await chat.peer.stream((marker := word()) + script(*steps, say("Done.")), **chat.fields)
    seen, task = await frames.rest(), await chat.peer.get(frames.task)
    assert (steps_of(task), answer(task), folded(seen)) == (["The report.", "More."], "Done.", "Done.")
    first, *_, last = [request.body["messages"] for request in model.calls(marker)]
    assert "only your last message" in json.dumps(first) and last[: len(first)] == first

    task = await chat.send(script(bash("true", text=["Let me check."]), fail(401)))
    assert (state(task), steps_of(task), answer(task)) == ("FAILED", ["Let me check."], "")


BLANK = {
    "blank": say("\n\n"),
    "thinking": say(thinking="Hmm."),
    "cut-off-thinking": say(thinking="Hmm.", stop="max_tokens"),
    "cut-off-call": bash("true", text=["Let me see."]) | {"stop": "max_tokens"},
}


@pytest.mark.parametrize("blank", BLANK)
async def test_a_reply_with_no_answer_is_retried_and_then_fails(server, model, blank):
    for skill, before in (("talk", []), ("delegate", [bash("true", text=["Let me check."])])):
        chat = await Chat(server, model, skill=skill).begin()
        task = await chat.send((marker := word()) + script(*before, BLANK[blank]))
        assert state(task) == "FAILED" and "gave no answer" in reason(task)
        assert len(model.calls(marker)) == len(before) + 2
        assert not answer(task) and steps_of(task) == ["Let me check."] * len(before)
        assert "Hmm." not in await chat.seen()


async def test_a_reply_with_no_answer_is_retried_in_the_openai_dialect(server, model):
    async def attempt(skill, blank):
        chat = await Chat(server, model, "openai", skill).begin()
        step = once(blank, then=say("At last."))
        assert answer(await chat.send(script(bash("true"), step))) == "At last."

    await asyncio.gather(*(attempt(skill, blank) for skill in ("talk", "delegate") for blank in BLANK.values()))


async def test_files_that_come_with_no_message_are_delivered_but_are_no_success(server):
    present = call("present", {"files": [{"path": "made.txt"}]})
    task = await server.peer("alice").send(script(bash("echo made > made.txt"), present, say(" ")))
    assert state(task) == "FAILED" and "gave no answer" in reason(task)
    assert "made.txt" in [artifact["name"] for artifact in task["artifacts"]]


@pytest.mark.parametrize(
    "command",
    ["chmod -R 644 .", "chmod 000 inbox . /var/dsh/*", "find /var/dsh/*/* . -depth -exec chmod 000 {} +"],
)
@pytest.mark.thorough("chmod -R 644 .", "chmod 000 inbox . /var/dsh/*")
async def test_locked_folders_do_not_ruin_the_next_message(server, model, command):
    chats = [await Chat(server, model, skill=skill, peer="bob").begin() for skill in ("talk", "delegate")]
    await completed(chats[0].peer, [raw(png(), "a.png")], **chats[0].fields)
    await chats[0].send(script(bash(command)))
    for chat in chats:
        await chat.seen()
        assert not reason(await completed(chat.peer, [raw(png(), "a.png")], **chat.fields))
    assert await shell(server.peer("bob"), f"echo ok > {word()} && echo ok") == "ok\n"


@pytest.mark.parametrize("command", ["rm -r $PWD", "chmod 000 .", "chmod 000 .."])
async def test_a_working_folder_that_is_gone_or_locked_is_left(server, model, command):
    chat, name = await Chat(server, model, peer="bob").begin(), f"{word()}/inner"
    task = await chat.send(script(bash(f"mkdir -p {name}"), call("working_directory", {"cd": name}), bash("pwd")))
    assert answer(task) == f"/workspace/{name}\n"
    await chat.send(script(bash(command)))
    assert await shell(chat.peer, "pwd", **chat.fields) == "/workspace\n"
