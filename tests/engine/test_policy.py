"""Admission: retries, limits, trust, skills, redaction, and edits to a running server."""

import asyncio
import base64
import json

import pytest

from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, answer, eventually, folded, message, peers, reason, state, token_of

SKILLS = {"skills": [{"id": "review"}, {"id": "repeat"}], "extendedSkills": [{"id": "deploy"}]}
AGENTS = {
    "default": {},
    "private": {"trustedPeers": ["alice"]},
    "nobodys": {"trustedPeers": []},
    "metered": {"rateLimitPerMinute": 2},
    "narrow": {"maxConcurrentTasks": 2},
    "crowded": {"maxOpenRequests": 2},
    "brief": {"maxContextTurns": 2, "maxHops": 2},
    "eager": {"sendMode": "immediate", "blockTimeoutMs": 100},
    "forgetful": {"deduplicate": False},
    "skilled": {"card": SKILLS, "skillExecutors": {"repeat": "echo"}},
    "open": {"anonymous": True, "card": SKILLS},
    "wary": {"redactKeyShapes": True},
    "picky": {"card": {"inputModes": ["text/*"]}},
}
CONFIG = {
    "peers": peers("alice", "bob", "rotated", "removed", "distrusted"),
    "agents": {name: {"executor": PUPPET} | settings for name, settings in AGENTS.items()},
}


async def refusal(call):
    with pytest.raises(Refused) as caught:
        await call
    return caught.value


async def test_a_retry_runs_once(server, alice, trace):
    sent = {"messageId": "twice", "metadata": {"a": 1, "b": 2}}
    script = steps(["mark", trace, "ran"], ["sleep", 0.05])
    tasks = await asyncio.gather(*(alice.send(script, **sent) for _ in range(5)))
    reordered = await alice.send(script, messageId="twice", metadata={"b": 2, "a": 1})
    assert [*tasks, reordered] == [tasks[0]] * 6
    assert marks(trace) == ["ran"]

    forgetful = server.peer("alice", "forgetful")
    others = [server.peer("bob").send(script, **sent), alice.send(steps(), **sent)]
    others += [forgetful.send(script, **sent), forgetful.send(script, **sent)]
    assert len({task["id"] for task in [reordered, *await asyncio.gather(*others)]}) == 5


async def test_a_retried_answer_is_not_taken_for_the_next_one(alice):
    asked = await alice.send(steps(["ask", "First?"]))
    for _ in range(2):
        task = await alice.send(steps(["ask", "Second?"]), taskId=asked["id"], messageId="answer")
        assert (reason(task), len(task["history"])) == ("Second?", 4)
    await alice.cancel(asked)
    assert state(await alice.send(steps(["ask", "Second?"]), taskId=asked["id"], messageId="answer")) == "CANCELED"


async def test_trust(server):
    assert state(await server.peer("alice", "private").send(steps())) == "COMPLETED"
    for peer in (server.peer("bob", "private"), server.peer("alice", "nobodys")):
        refused = await refusal(peer.list())
        assert (refused.status, refused.reason) == (403, "PERMISSION_DENIED")


async def test_the_rate_limit_counts_messages_and_ten_times_as_many_reads(server):
    peer = server.peer("alice", "metered")
    asked = await peer.send(steps(["ask", "?"]), messageId="first")
    await peer.send(steps())
    refused = await refusal(peer.send(steps()))
    assert (refused.status, refused.reason) == (429, "RATE_LIMITED")
    assert 30 <= int(refused.headers["Retry-After"]) <= 60
    assert await peer.send(steps(["ask", "?"]), messageId="first") == asked
    for _ in range(20):
        assert (await peer.list())["totalSize"] == 2
    assert (await refusal(peer.get(asked))).status == 429
    assert state(await peer.cancel(asked)) == "CANCELED"
    assert state(await server.peer("bob", "metered").send(steps())) == "COMPLETED"


async def test_concurrency_counts_queued_tasks_and_not_questions(server, gate):
    peer = server.peer("alice", "narrow")
    asked = await peer.send(steps(["ask", "?"]))
    running = await peer.start(steps(["hold", gate]))
    queued = await peer.start(steps(), contextId=running["contextId"])
    for fields in ({}, {"taskId": asked["id"]}):
        refused = await refusal(peer.send(steps(), **fields))
        assert (refused.status, refused.reason, refused.headers["Retry-After"]) == (429, "TOO_MANY_TASKS", "1")
    gate.touch()
    await peer.wait(queued)
    assert state(await peer.send(steps(), taskId=asked["id"])) == "COMPLETED"


async def test_open_requests_are_bounded_and_a_cancel_still_gets_in(server):
    peer = server.peer("alice", "crowded")
    first = await peer.stream(steps(["sleep", 60]))
    second = await peer.subscribe(first.task)
    assert (await refusal(peer.subscribe(first.task))).reason == "TOO_MANY_REQUESTS"
    await peer.cancel(first.task)
    await first.rest(), await second.rest()
    assert state(await peer.get(first.task)) == "CANCELED"


async def test_turns_and_hops_past_their_limits_are_stored_as_rejected(server, trace):
    peer = server.peer("alice", "brief")
    tasks = [await peer.send(steps(["mark", trace, n]), contextId="c") for n in range(3)]
    assert [state(task) for task in tasks] == ["COMPLETED", "COMPLETED", "REJECTED"]
    assert "maxContextTurns" in reason(await peer.get(tasks[2]))
    assert marks(trace) == ["0", "1"]
    assert answer(await peer.send(steps(["tell", "hops"]), metadata={"dsh": {"hops": 2.0}})) == "2"
    assert "maxHops" in reason(await peer.send(steps(), metadata={"dsh": {"hops": 3}}))
    assert (await refusal(peer.send(steps(), metadata={"dsh": {"hops": -1}}))).code == -32602


async def test_a_wait_that_times_out_leaves_the_task_running(server, gate):
    peer, script = server.peer("alice", "eager"), steps(["say", "a"], ["hold", gate], ["say", "b"])
    unconfigured, blocked = await peer.send(script), await peer.send(script, {})
    assert (state(unconfigured), answer(unconfigured)) == ("WORKING", "")
    assert state(blocked) == "WORKING"
    gate.touch()
    blocked = await peer.wait(blocked)
    assert (state(blocked), answer(blocked)) == ("COMPLETED", "ab")


async def test_a_skill_must_be_on_the_card_and_chooses_the_executor(server, alice):
    peer = server.peer("alice", "skilled")
    assert answer(await peer.send("again", metadata={"skill": "repeat"})) == "again"
    assert answer(await peer.send(steps(["tell", "skill"]), metadata={"skill": "deploy"})) == '"deploy"'
    assert "review, repeat, deploy" in (await refusal(peer.send(steps(), metadata={"skill": "chat"}))).message
    assert (await peer.list())["totalSize"] == 2
    assert state(await alice.send(steps(), metadata={"skill": "chat"})) == "COMPLETED"


async def test_a_media_type_that_the_card_does_not_take(server):
    peer = server.peer("alice", "picky")
    assert state(await peer.send([{"text": steps(), "mediaType": "Text/Markdown; charset=utf-8"}])) == "COMPLETED"
    assert (await refusal(peer.send([{"raw": "AA==", "mediaType": "image/png"}]))).code == -32005


async def test_anonymous_callers(server):
    nobody = server.peer(None, "open")
    first, second = [await nobody.send(steps(), messageId="same") for _ in range(2)]
    assert first["id"] != second["id"]
    assert await nobody.get(first) == first
    assert state(await nobody.send(steps(), contextId=first["contextId"])) == "COMPLETED"
    owned = await server.peer("alice", "open").send(steps())
    push = {"taskPushNotificationConfig": {"url": "http://127.0.0.1:1/"}}
    calls = [
        (lambda: nobody.send(steps(), contextId="guessable"), -32602),
        (lambda: nobody.send(steps(), contextId=owned["contextId"]), -32602),
        (lambda: nobody.send(steps(), metadata={"skill": "deploy"}), -32602),
        (lambda: nobody.send(steps(), push), -32003),
        (lambda: nobody.list(), -32004),
        (lambda: nobody.get(owned), -32001),
    ]
    assert [(await refusal(call())).code for call, _ in calls] == [code for _, code in calls]
    for call in (nobody.call("GetExtendedAgentCard"), server.peer("stranger", "open").get(first)):
        assert (await refusal(call)).status == 401


async def test_secrets_are_redacted_across_chunks_and_never_from_files(server, alice):
    secret = token_of("bob")
    script = steps(
        ["say", "a " + secret[:9]],
        ["sleep", 0.02],
        ["say", secret[9:] + " b " + secret[:9]],
        ["artifact", "own", secret[:20], False],
        ["artifact", "own", secret[20:], True],
        ["text-file", "keys.txt", secret],
        ["progress", secret],
        ["facts", {"fact": [secret]}],
        ["fail", f"It was {secret}."],
    )
    stream = await alice.stream(script)
    frames, task = await stream.rest(), await alice.get(stream.task, historyLength=0)
    mark = reason(task).removeprefix("It was ").removesuffix(".")
    assert folded(frames) == answer(task) == f"a {mark} b {secret[:9]}"
    assert task["artifacts"][1]["parts"] == [{"text": mark}]
    assert task["artifacts"][2]["parts"][0]["raw"] == base64.b64encode(secret.encode()).decode()
    assert secret not in json.dumps([frames[1:], task])

    await alice.send(steps(["crash", secret]))
    assert f"RuntimeError: {mark}" in server.log
    key = "ghp_" + "a1B2" * 9
    assert answer(await alice.send(steps(["say", key]))) == key
    assert answer(await server.peer("alice", "wary").send(steps(["say", key[:7], key[7:]]))) == mark


async def test_a_secret_is_redacted_wherever_an_executor_puts_it(server, alice, gate):
    secret, later = token_of("bob"), token_of("later")

    def markdown(text):
        return {"text": text, "mediaType": "text/markdown"}

    script = steps(
        ["parts", "typed", [markdown(secret[:9])], False],
        ["parts", "typed", [markdown(secret[9:] + " Z")], True],
        ["parts", "adjacent", [{"text": secret[:9]}, {"text": secret[9:]}], False],
        ["parts", "innocent", [{"text": "Z"}, {"text": "Z"}], False],
        ["parts", "labels", [{"url": f"https://a.test/{secret}", "metadata": {"key": secret}}], False],
        ["say", "before "],
        ["hold", gate],
        ["say", later],
        ["fail", "x" * 3990 + secret],
    )
    stream, good = await alice.stream(script), server.config
    await stream.until(folded)
    server.configure(good | {"peers": good["peers"] | peers("later")})
    await alice.list(pageSize=1)
    gate.touch()
    task = await alice.wait(stream.task)
    server.configure(good)
    assert {artifact["artifactId"]: artifact["parts"] for artifact in task["artifacts"]} == {
        "typed": [markdown("[REDACTED] Z")],
        "adjacent": [{"text": "[REDACTED]"}, {"text": ""}],
        "innocent": [{"text": "Z"}, {"text": "Z"}],
        "labels": [{"url": "https://a.test/[REDACTED]", "metadata": {"key": "[REDACTED]"}}],
        "result": [{"text": "before [REDACTED]"}],
    }
    assert reason(task).endswith("x[REDACTED]")


async def test_a_mistake_in_a_peers_entry_does_not_cost_it_its_queue(server, gate):
    bob, good = server.peer("bob"), server.config
    running = await bob.start(steps(["hold", gate]))
    queued = await bob.start(steps(), contextId=running["contextId"])
    server.configure(good | {"peers": good["peers"] | {"bob": good["peers"]["bob"] | {"stray": 1}}})
    assert (await refusal(bob.list())).status == 401
    gate.touch()
    await eventually(lambda: running["id"] in server.log)
    server.configure(good)
    assert state(await bob.wait(queued)) == "COMPLETED"


async def test_a_trace_continues_under_a_span_of_ours(server):
    peer, trace_id = server.peer("alice"), "4bf92f3577b34da6a3ce929d0e0e4736"
    peer.headers["traceparent"] = f"00-{trace_id}-00f067aa0ba902b7-01"
    task = await peer.send(steps(["tell", "traceparent"]))
    assert json.loads(answer(task)) == f"00-{trace_id}-{task['id'].replace('-', '')[16:]}-01"


async def test_revocation_ends_streams_even_when_the_edit_has_a_mistake(server, alice, gate):
    callers = [server.peer(name) for name in ("rotated", "removed", "distrusted")]
    kept, *streams = [await peer.stream(steps(["hold", gate], ["say", "late"])) for peer in (alice, *callers)]
    good = server.config
    agents = good["agents"] | {"default": {"executor": PUPPET, "trustedPeers": ["alice", "bob", "rotated"]}}
    server.credentials["A2A_PEER_ROTATED"] = token_of("successor")
    server.configure(good | {"peers": peers("alice", "bob", "rotated", "distrusted"), "agents": agents, "typo": 1})
    try:
        assert [(await refusal(peer.list())).status for peer in callers] == [401, 401, 403]
        reasons = [(await refusal(stream.rest())).reason for stream in streams]
        assert reasons == ["UNAUTHENTICATED", "UNAUTHENTICATED", "PERMISSION_DENIED"]
        gate.touch()
        assert folded(await kept.rest()) == "late"
        assert answer(await server.peer("successor").wait(streams[0].task)) == "late"
    finally:
        server.configure(good)


async def test_a_retry_is_recognised_after_its_skill_was_withdrawn(server):
    peer, good = server.peer("bob", "skilled"), server.config
    sent = message("hello", metadata={"skill": "repeat"})
    first = await peer.call("SendMessage", message=sent)
    server.configure(good | {"agents": good["agents"] | {"skilled": {"executor": PUPPET}}})
    try:
        assert await peer.call("SendMessage", message=sent) == first
    finally:
        server.configure(good)
