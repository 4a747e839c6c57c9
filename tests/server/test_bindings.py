"""Every test here runs over JSON-RPC, HTTP+JSON and gRPC, and expects the same of each (A2A §5.1)."""

import base64

import pytest

from tests.support.bindings import BINDINGS, connect, refused
from tests.support.puppet import steps
from tests.support.server import Refused, answer, eventually, folded, last_state, message, reason, state

HELLO = steps(["say", "hello"])
PARTS = [
    {"text": ""},
    {"text": "图表 \u2028\u0085 \x00 🙂", "mediaType": "text/markdown", "metadata": {"snake_case": {"a_b": []}}},
    {"raw": base64.b64encode(bytes(range(256))).decode(), "filename": "图.bin"},
    {"raw": ""},
    {"url": "http://localhost/a b"},
    {"data": None},
    {"data": {"": [1, -2.5, True, None, "x", {}, []], "task_id": 2**53}},
]


async def test_a_blocking_send_returns_the_finished_task(peer, unique):
    sent = message(steps(["say", "a", "b"]), contextId=unique)
    task = (await peer().call("SendMessage", message=sent))["task"]
    assert (state(task), answer(task), task["contextId"]) == ("COMPLETED", "ab", unique)
    assert task["history"] == [sent | {"taskId": task["id"]}]
    assert await peer().get(task) == task


async def test_content_arrives_as_sent_and_reads_alike_over_every_binding(server, peer):
    task = await peer().send([{"text": steps(["mirror"])}, *PARTS], metadata={"n": 1, "empty": {}})
    assert task["artifacts"] == [{"artifactId": "mirror", "parts": PARTS, "metadata": {"n": 1, "empty": {}}}]
    for other in BINDINGS:
        read = await connect(server, other).get(task)
        assert (read["artifacts"], read["history"]) == (task["artifacts"], task["history"])


async def test_while_a_send_waits_only_its_run_holds_the_parsed_data(peer):
    data = ["value"] * 23_456
    task = await peer().send([{"text": steps(["count-lists", len(data)])}, {"data": data}], {"historyLength": 0})
    assert answer(task) == "1"


async def test_a_retry_over_another_binding_runs_once(server, unique):
    fields = {"messageId": unique, "metadata": {"b": 1, "a": [2, 0.5]}}
    tasks = [await connect(server, binding).send(HELLO, **fields) for binding in BINDINGS]
    assert len({task["id"] for task in tasks}) == 1


async def test_a_stream_gives_the_task_and_then_each_update(peer):
    frames = await (await peer().stream(steps(["progress", "thinking"], ["count", 1, 50, 0]))).rest()
    assert "task" in frames[0]
    assert "thinking" in [reason(frame["statusUpdate"]) for frame in frames if "statusUpdate" in frame]
    assert folded(frames) == "".join(f"{number} " for number in range(1, 51))
    assert last_state(frames) == "COMPLETED"


async def test_a_subscriber_misses_nothing_after_the_sender_has_left(peer, gate):
    sent = await peer().stream(steps(["say", "one "], ["hold", gate], ["say", "two "]))
    await sent.until(lambda seen: folded(seen) == "one ")
    sent.close()
    followed = await peer().subscribe(sent.task)
    gate.touch()
    frames = await followed.rest()
    assert (folded(frames), last_state(frames)) == ("one two ", "COMPLETED")


async def test_a_question_ends_the_senders_stream_but_not_a_subscribers(peer):
    asked = await peer().stream(steps(["ask", "Which?"]))
    assert last_state(await asked.rest()) == "INPUT_REQUIRED"
    followed = await peer().subscribe(asked.task)
    task = await peer().send(HELLO, taskId=asked.task["id"])
    assert (task["id"], last_state(await followed.rest())) == (asked.task["id"], "COMPLETED")
    assert len((await peer().get(task))["history"]) == 3
    assert (await peer().get(task, historyLength=1))["history"] == task["history"][-1:]
    assert "history" not in await peer().get(task, historyLength=0)


async def test_cancel_ends_the_task_and_its_stream_and_can_be_repeated(peer, gate):
    frames = await peer().stream(steps(["hold", gate]))
    assert state(await peer().cancel(frames.task)) == "CANCELED"
    assert last_state(await frames.rest()) == "CANCELED"
    assert state(await peer().cancel(frames.task)) == "CANCELED"


async def test_a_bare_message_answers_a_blocking_send(peer):
    reply = await peer().call("SendMessage", message=message(steps(["reply", "just this"])))
    assert list(reply) == ["message"]
    assert (reply["message"]["role"], reply["message"]["parts"]) == ("ROLE_AGENT", [{"text": "just this"}])
    assert reply["message"]["contextId"]


async def test_listing_filters_and_pages(peer, unique):
    alice = peer()
    ids = [(await alice.send(script, contextId=unique))["id"] for script in (HELLO, HELLO, steps(["fail", "no"]))]
    first = await alice.list(contextId=unique, pageSize=2)
    second = await alice.list(contextId=unique, pageSize=2, pageToken=first["nextPageToken"], includeArtifacts=True)
    assert sorted(task["id"] for task in first["tasks"] + second["tasks"]) == sorted(ids)
    assert (first["pageSize"], first["totalSize"], second.get("nextPageToken", "")) == (2, 3, "")
    assert [answer(task) for task in first["tasks"] + second["tasks"]] == ["", "", "hello"]
    [failed] = (await alice.list(contextId=unique, status="TASK_STATE_FAILED"))["tasks"]
    assert failed["id"] == ids[2]
    assert not (await alice.list(contextId=unique, statusTimestampAfter="2999-01-01T00:00:00Z")).get("tasks")


async def test_a_large_file_is_served_at_its_url_to_its_peer_alone(server, peer, tmp_path):
    (tmp_path / "big").write_bytes(content := bytes(range(256)) * 12_000)
    [part] = (await peer().send(steps(["file", "图表.pdf", tmp_path / "big"])))["artifacts"][0]["parts"]
    async with server.http.get(part["url"], headers=peer().headers) as response:
        assert (await response.read(), response.content_type) == (content, "application/pdf")
    async with server.http.get(part["url"], headers=peer("bob").headers) as response:
        assert response.status == 404


async def test_the_extended_card_adds_skills_for_a_peer(server, peer):
    async with server.http.get(f"{server.url}/a2a/default/agent-card.json?A2A-Version=1.0") as response:
        public = await response.json()
    card = await peer().call("GetExtendedAgentCard")
    assert [skill["id"] for skill in card["skills"]] == ["chat", "hidden"]
    assert card["supportedInterfaces"] == public["supportedInterfaces"]
    assert card["securitySchemes"] == public["securitySchemes"]
    with refused("UNAUTHENTICATED"):
        await peer(None, "open").call("GetExtendedAgentCard")


async def ended(alice):
    return await alice.send(HELLO)


async def cancel_ended(peer):
    await peer().cancel(await ended(peer()))


async def subscribe_to_ended(peer):
    await peer().subscribe(await ended(peer()))


async def continue_ended(peer):
    await peer().stream(HELLO, taskId=(await ended(peer()))["id"])


PRECONDITION = 400, "FAILED_PRECONDITION"
BAD_PARAMS = "INVALID_PARAMS", -32602, 400, "INVALID_ARGUMENT"
ERRORS = {
    "unknown task": (lambda peer: peer().get({"id": "none"}), "TASK_NOT_FOUND", -32001, 404, "NOT_FOUND"),
    "unknown task, streaming": (lambda peer: peer().subscribe({"id": "x"}), "TASK_NOT_FOUND", -32001, 404, "NOT_FOUND"),
    "cancel too late": (cancel_ended, "TASK_NOT_CANCELABLE", -32002, *PRECONDITION),
    "push off": (
        lambda peer: peer("alice", "quiet").call("ListTaskPushNotificationConfigs", taskId="x"),
        *("PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, *PRECONDITION),
    ),
    "subscribe too late": (subscribe_to_ended, "UNSUPPORTED_OPERATION", -32004, *PRECONDITION),
    "continue too late": (continue_ended, "UNSUPPORTED_OPERATION", -32004, *PRECONDITION),
    "media type": (
        lambda peer: peer("alice", "echo").send([{"raw": "AA==", "mediaType": "image/png"}]),
        *("CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, "INVALID_ARGUMENT"),
    ),
    "no extended card": (
        lambda peer: peer("alice", "echo").call("GetExtendedAgentCard"),
        *("UNSUPPORTED_OPERATION", -32004, *PRECONDITION),
    ),
    "extension": (lambda peer: peer("alice", "extended").list(), "EXTENSION_SUPPORT_REQUIRED", -32008, *PRECONDITION),
    "version 9.9": (
        lambda peer: peer(headers={"A2A-Version": "9.9"}).send(HELLO),
        *("VERSION_NOT_SUPPORTED", -32009, *PRECONDITION),
    ),
    "version 0.3": (
        lambda peer: peer(headers={"A2A-Version": "0.3"}).stream(HELLO),
        *("VERSION_NOT_SUPPORTED", -32009, *PRECONDITION),
    ),
    "page size": (lambda peer: peer().list(pageSize=101), *BAD_PARAMS),
    "page size of 0": (lambda peer: peer().list(pageSize=0), *BAD_PARAMS),
    "page token": (lambda peer: peer().list(pageToken="图"), *BAD_PARAMS),
    "unknown state": (lambda peer: peer().list(status=99), *BAD_PARAMS),
    "history length": (lambda peer: peer().get({"id": "x"}, historyLength=-1), *BAD_PARAMS),
    "no token": (lambda peer: peer(None).stream(HELLO), "UNAUTHENTICATED", -32000, 401, "UNAUTHENTICATED"),
    "wrong token": (lambda peer: peer(token="a.b.c").list(), "UNAUTHENTICATED", -32000, 401, "UNAUTHENTICATED"),
    "wrong token where none is needed": (
        lambda peer: peer(agent="open", token="wrong").send(HELLO),
        *("UNAUTHENTICATED", -32000, 401, "UNAUTHENTICATED"),
    ),
    "wrong scheme": (
        lambda peer: peer(headers={"Authorization": f"Basic {peer().token}"}).list(),
        *("UNAUTHENTICATED", -32000, 401, "UNAUTHENTICATED"),
    ),
    "untrusted": (lambda peer: peer("bob", "private").list(), "PERMISSION_DENIED", -32000, 403, "PERMISSION_DENIED"),
    "unknown agent": (lambda peer: peer("alice", "nobody").list(), "AGENT_NOT_FOUND", -32000, 404, "NOT_FOUND"),
    "disabled agent": (lambda peer: peer("alice", "off").list(), "AGENT_NOT_FOUND", -32000, 404, "NOT_FOUND"),
}


@pytest.mark.parametrize("case", ERRORS)
async def test_an_error_has_its_bindings_code_and_the_same_details(server, case):
    provoke, name, code, http_status, grpc_status = ERRORS[case]
    errors = {}
    for binding in BINDINGS:
        with refused(name) as caught:
            await provoke(lambda *who, binding=binding, **more: connect(server, binding, *who, **more))
        errors[binding] = caught.value
    rpc, rest, grpc = errors.values()
    assert (rpc.code, rpc.status) == (code, http_status if code == -32000 else 200)
    assert (rest.code, rest.status, rest.error["status"]) == (http_status, http_status, grpc_status)
    assert grpc.status == grpc_status
    assert rpc.error["data"][0] == {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": name,
        "domain": "dsh-a2a" if code == -32000 else "a2a-protocol.org",
    }
    assert (rpc.message, rpc.error["data"]) == (grpc.message, grpc.error["data"])
    assert rest.error["data"][0] == rpc.error["data"][0]
    if http_status == 401:
        assert rpc.headers["WWW-Authenticate"] == rest.headers["WWW-Authenticate"] == 'Bearer realm="a2a"'


@pytest.mark.parametrize("version", [None, "", "1.0.1"])
async def test_no_version_and_a_patch_version_are_served(peer, version):
    alice = peer(headers={"A2A-Version": version})
    if version is None:
        del alice.headers["A2A-Version"]
    assert state(await alice.send(HELLO)) == "COMPLETED"


async def test_extensions_reach_the_executor_and_are_echoed(peer, binding):
    alice = peer("alice", "extended", headers={"A2A-Extensions": "urn:test:unknown , urn:test:needed"})
    frames = await alice.stream(steps(["tell", "extensions"]))
    assert folded(await frames.rest()) == '["urn:test:needed"]'
    headers = await frames.response.initial_metadata() if binding == "grpc" else frames.response.headers
    assert headers["a2a-extensions"] == "urn:test:needed"
    assert answer(await alice.send(steps(["tell", "extensions"]))) == '["urn:test:needed"]'


async def test_identity_comes_from_the_credential_alone(peer):
    claims = {"metadata": {"peer": "bob", "dsh": {"peer": "bob"}}}
    assert answer(await peer(headers={"X-Forwarded-User": "bob"}).send(steps(["tell", "peer"]), **claims)) == '"alice"'
    assert answer(await peer(None, "open").send(steps(["tell", "peer"]), **claims)) == '"-anonymous-"'
    assert answer(await peer("bob", "open").send(steps(["tell", "peer"]))) == '"bob"'


async def attempts(bob, task_id, url):
    """How each way of reaching a task is refused."""
    config = {"taskId": task_id, "id": "hook"}
    outcomes = []
    for method, params in (
        ("GetTask", {"id": task_id}),
        ("SubscribeToTask", {"id": task_id}),
        ("CancelTask", {"id": task_id}),
        ("SendMessage", {"message": message(HELLO, taskId=task_id)}),
        ("SendStreamingMessage", {"message": message(HELLO, taskId=task_id)}),
        ("CreateTaskPushNotificationConfig", config | {"url": url}),
        ("GetTaskPushNotificationConfig", config),
        ("ListTaskPushNotificationConfigs", {"taskId": task_id}),
        ("DeleteTaskPushNotificationConfig", config),
    ):
        with refused("TASK_NOT_FOUND") as caught:
            await bob.call(method, **params)
        outcomes.append((caught.value.status, caught.value.message, caught.value.error))
    return outcomes


async def test_another_peers_task_looks_like_a_missing_one(peer, gate, receiver):
    alice, bob = peer(), peer("bob")
    await bob.send(HELLO)
    hook = {"id": "hook", "url": receiver.url("hook")}
    task = await alice.send(
        steps(["hold", gate], ["say", "mine"]), {"returnImmediately": True, "taskPushNotificationConfig": hook}
    )
    theirs = receiver.url("theirs")
    missing = await attempts(bob, "0" * len(task["id"]), theirs)
    assert await attempts(bob, task["id"], theirs) == missing
    followed = await alice.subscribe(task)
    gate.touch()
    assert (folded(await followed.rest()), last_state(followed.seen)) == ("mine", "COMPLETED")
    assert await attempts(bob, task["id"], theirs) == missing
    assert await attempts(peer("alice", "impatient"), task["id"], theirs) == missing
    assert task["id"] not in [listed["id"] for listed in (await bob.list())["tasks"]]
    assert (await alice.call("GetTaskPushNotificationConfig", taskId=task["id"], id="hook"))["url"] == hook["url"]
    await receiver.until(lambda: "COMPLETED" in str(receiver.accepted("hook")))
    assert not receiver.arrivals["theirs"]


async def test_the_rate_limit_says_when_to_retry_and_is_audited(server, peer, binding, admin):
    greedy = peer(binding, "metered")
    await greedy.send("one")
    await greedy.send("two")
    with refused("RATE_LIMITED") as caught:
        await greedy.send("three")
    wait = caught.value.error["data"][0]["metadata"]["retryAfterSeconds"]
    assert 0 < int(wait) <= 61
    assert binding == "grpc" or (caught.value.status, caught.value.headers["Retry-After"]) == (429, wait)

    async def audited():
        entries = (await admin(server, f"/api/audit?actor={binding}"))["entries"]
        return [entry["detail"] for entry in entries if entry["detail"]["agent"] == "metered"]

    assert await eventually(audited) == [
        {"reason": "RATE_LIMITED", "agent": "metered", "source": "127.0.0.1", "count": 1}
    ]


async def test_too_many_tasks_are_refused(peer, binding, gate):
    await peer(binding, "busy").start(steps(["hold", gate]))
    with refused("TOO_MANY_TASKS"):
        await peer(binding, "busy").start(HELLO)


async def test_open_requests_are_limited_and_a_closed_stream_frees_its_place(peer, binding, gate):
    greedy = peer(binding, "narrow")

    async def subscribed(task):
        try:
            return await greedy.subscribe(task)
        except Refused:
            return None

    first = await greedy.stream(steps(["hold", gate]))
    second = await greedy.subscribe(first.task)
    with refused("TOO_MANY_REQUESTS"):
        await greedy.subscribe(first.task)
    assert state(await peer("bob", "narrow").send(HELLO)) == "COMPLETED"
    second.close()
    third = await eventually(lambda: subscribed(first.task))
    assert state(await greedy.cancel(first.task)) == "CANCELED"
    assert last_state(await third.rest()) == "CANCELED"


def nested(depth):
    return [nested(depth - 1)] if depth else 0


BAD_MESSAGES = {
    "no message": (None, "INVALID_PARAMS"),
    "no id": (message("x", messageId=""), "INVALID_PARAMS"),
    "no parts": (message([]), "INVALID_PARAMS"),
    "blank": (message(" \n"), "INVALID_PARAMS"),
    "a part with nothing in it": (message([{"filename": "a"}]), "INVALID_PARAMS"),
    "the agent's role": (message("x", role="ROLE_AGENT"), "INVALID_PARAMS"),
    "an unknown role": (message("x", role=7), "INVALID_PARAMS"),
    "a long context id": (message("x", contextId="c" * 300), "INVALID_PARAMS"),
    "an unknown skill": (message("x", metadata={"skill": "juggling"}), "INVALID_PARAMS"),
    "too deep": (message([{"data": nested(65)}]), "INVALID_REQUEST"),
}


async def test_a_bad_message_is_refused_and_makes_no_task(peer):
    idle = peer("idle")
    for case, (bad, name) in BAD_MESSAGES.items():
        for method in ("SendMessage", "SendStreamingMessage"):
            with pytest.raises(Refused) as caught:
                await idle.call(method, message=bad)
            assert caught.value.reason == name, case
    assert not (await idle.list()).get("tasks")


async def test_a_request_over_the_limit_is_refused_and_makes_no_task(peer):
    with refused("REQUEST_TOO_LARGE", "16 MiB"):
        await peer("idle").send("x" * (16 << 20))
    assert not (await peer("idle").list()).get("tasks")


async def test_a_request_just_under_the_limit_is_served(peer):
    task = await peer().send([{"text": HELLO}, {"text": "x" * ((16 << 20) - 1000)}], {"historyLength": 0})
    assert answer(task) == "hello"
