"""The subagent executor, on the real DSH."""

import json

import pytest

from tests.dsh.support import alive, completed, needs_jail, request_for, runtimes, word
from tests.support.model import bash, fail, hold, once, say, script
from tests.support.server import Server, answer, folded, reason, state

pytestmark = needs_jail

TALK = {"skill": "talk"}  # runs in the context's own session
WINDOW = 40_000


@pytest.fixture(scope="module")
async def server(folder, model):
    mixed = {"executor": "subagent", "card": {"skills": [{"id": "talk"}]}, "skillExecutors": {"talk": "session"}}
    forking = mixed | {"subagentProvider": "fork", "provider": "local", "model": "small", "preset": "minimal"}
    providers = {"local": {"baseUrl": f"{model.url}/v1", "contextWindow": WINDOW, "maxTokens": 100}}
    config = {"agents": {"default": mixed, "forking": forking}, "providers": providers}
    async with Server(folder, config, env=model.env) as server:
        yield server


async def test_the_subagent_executor_streams_fails_and_stops(server, model):
    alice, gate = server.peer("alice"), word()
    frames = await alice.stream(script(bash("true", text=["Looking."]), say("so ", hold(gate), "far")))
    await frames.until(lambda seen: folded(seen) == "so ")
    assert "subagent" in json.dumps(model.requests[-1].body["messages"])
    model.release(gate)
    assert folded(await frames.rest()) == "so far"

    task = await alice.send(script(fail(401)))
    assert state(task) == "FAILED" and "AUTH" in reason(task)

    task = await alice.start(script(say(hold(gate := word()))))
    await model.reached(gate)
    processes = runtimes(server)
    bystander = await alice.start(script(say(hold(other := word()), "spared")))
    await model.reached(other)
    assert state(await alice.cancel(task)) == "CANCELED"
    await model.left(gate)
    assert alive(processes) == processes
    model.release(other)
    assert answer(await alice.wait(bystander)) == "spared"


@pytest.mark.thorough
async def test_a_conversation_remembers_through_both_executors_a_cancel_and_a_kill(server, model):
    peers, context = [server.peer("alice"), server.peer("alice", "forking")], word()
    said = {peer: [] for peer in peers}

    async def exchange(peer, **metadata):
        question, reply = word(), word()
        task = await completed(peer, question + script(say(reply)), contextId=context, metadata=metadata)
        request = model.calls(question)[0].text
        if peer.agent == "default":  # the other's preset does not say so
            assert ("delegated" in json.dumps(model.calls(question)[0].body["messages"])) == (metadata != TALK)
        assert not reason(task) and [request.count(each) for each in said[peer]] == [1] * len(said[peer])
        assert sorted(said[peer], key=request.index) == said[peer]
        said[peer] += [question, reply]

    async def begin(peer):
        said[peer].append(gate := word())
        task = await peer.start(gate + script(once(say(hold(gate)), then=say("ok"))), contextId=context)
        await model.reached(gate)
        return task

    for peer in peers:
        for metadata in ({}, {}, TALK, {}):
            await exchange(peer, **metadata)
        assert state(await peer.cancel(await begin(peer))) == "CANCELED"
        await begin(peer)
    await server.restart(kill=True)
    for peer in peers:
        for metadata in ({}, TALK, TALK, {}):
            await exchange(peer, **metadata)
        assert said[peer][0] not in (await request_for(model, peer, "in another context")).text


@pytest.mark.thorough
async def test_only_a_forked_subagent_sees_the_sessions_tool_steps(server, model):
    for agent in ("default", "forking"):
        peer, context = server.peer("alice", agent), word()
        await completed(peer, script(bash("echo step-$((6*7))"), say("Done.")), contextId=context, metadata=TALK)
        delegated = json.dumps((await request_for(model, peer, "go", contextId=context)).body["messages"])
        assert "Done." in delegated and ("step-42" in delegated) == (agent == "forking")


async def test_a_conversation_too_long_for_the_model_is_recalled_from_its_end(server, model):
    peer, context = server.peer("alice", "forking"), word()
    for chunks in (("oldest ", "x" * (WINDOW // 4)), ("x" * (WINDOW // 4), " newest")):
        await completed(peer, script(say(*chunks)), contextId=context)
    request = (await request_for(model, peer, "go", contextId=context)).text
    assert "newest" in request and "oldest" not in request and "left out" in request
