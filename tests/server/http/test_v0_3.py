"""A2A 0.3 and its near-dialects, on the URLs and the engine of 1.0."""

import base64
import json
import uuid

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3 import a2a_v0_3_pb2 as proto
from a2a.compat.v0_3 import types as official
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import ParseDict
from jwt import PyJWK

from dsh_a2a.protocol import signing
from dsh_a2a.protocol.operations import SUCCESSORS
from tests.engine.test_adk_stream import adk_tool_result
from tests.server.conftest import PUPPETEER
from tests.support.puppet import steps
from tests.support.server import Server, answer, state, token_of

CARD = "/.well-known/agent-card.json"
PYTHON = {"User-Agent": "python-httpx/0.28.1"}
SDK = {"configuration": {"acceptedOutputModes": ["application/json"], "blocking": True}}
WORK = steps(
    ["say", "Let me ", "look."],
    ["end-step"],
    ["progress", "Running bash"],
    ["text-file", "fix.patch", "+one\n"],
    ["say", "The total is ", "1", "10", "0."],
)
ANSWER = "The total is 1100."


async def http(server, path, body=None, *, verb="POST", peer="alice", headers=None):
    """The response, and its JSON or that of each of its events."""
    headers = {"Authorization": f"Bearer {token_of(peer)}"} | (headers or {})
    async with server.http.request(verb, server.url + path, json=body, headers=headers) as response:
        text = await response.text()
    if response.content_type != "text/event-stream":
        return response, json.loads(text)
    return response, [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]


async def rpc(server, method, params=None, *, agent="default", request_id=1, **options):
    body = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    _, reply = await http(server, f"/a2a/{agent}", body, **options)
    return [event["result"] for event in reply] if isinstance(reply, list) else reply.get("result", reply.get("error"))


async def rest(server, verb, path, body=None, **options):
    return (await http(server, f"/a2a/default/v1{path}", body, verb=verb, **options))[1]


def sent(text, *parts, **fields):
    message = {"kind": "message", "messageId": uuid.uuid4().hex, "role": "user"}
    return {"message": message | {"parts": [{"kind": "text", "text": text}, *parts]} | fields}


def proto_sent(text, *parts):
    return {"message": {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "content": [{"text": text}, *parts]}}


def text(holder):
    return "".join(part.get("text", "") for part in (holder or {}).get("parts", ()))


def result_of(frames):
    """For a client that obeys `append`."""
    result = ""
    for frame in frames:
        if frame["kind"] == "artifact-update" and frame["artifact"]["artifactId"] == "result":
            result = (result if frame.get("append") else "") + text(frame["artifact"])
    return result


def added_up(frames):
    """As LiteLLM's `completion` reads a stream."""
    return "".join(
        text(frame.get("artifact") or frame["status"].get("message") or frame.get("artifacts", [None])[0])
        for frame in frames
    )


async def test_a_task_begun_in_one_version_is_read_and_answered_in_the_other(server):
    asked = await rpc(server, "message/send", sent(steps(["ask", "Which?"])))
    official.Task.model_validate(asked)
    assert (asked["kind"], asked["status"]["state"], text(asked["status"]["message"])) == (
        *("task", "input-required", "Which?"),
    )
    assert state(await server.peer().get(asked)) == "INPUT_REQUIRED"
    assert answer(await server.peer().send(steps(["say", "done"]), taskId=asked["id"])) == "done"
    task = await rpc(server, "tasks/get", {"id": asked["id"], "historyLength": 1}, headers={"A2A-Version": "0.3"})
    assert (task["status"]["state"], text(task["artifacts"][0]), len(task["history"])) == ("completed", "done", 1)
    task = ParseDict(await rest(server, "GET", f"/tasks/{asked['id']}"), proto.Task())
    assert (task.status.state, task.artifacts[0].parts[0].text) == (proto.TASK_STATE_COMPLETED, "done")
    assert [each["id"] for each in await rest(server, "GET", f"/tasks?contextId={task.context_id}")] == [task.id]


async def test_files_and_data_keep_their_content_in_each_spelling(server):
    content, mirror = b"deadbeef", steps(["mirror"])  # it reads as base64 itself
    once = base64.b64encode(content).decode()
    file, data = {"name": "a.bin", "mimeType": "a/b"}, {"kind": "text"}
    parts = [{"kind": "file", "file": file | {"bytes": once}}, {"kind": "data", "data": data}]
    tasks = [await rpc(server, "message/send", sent(mirror, *parts))]
    assert tasks[0]["artifacts"][0]["parts"] == parts
    twice = base64.b64encode(once.encode()).decode()
    for prefix, headers, encoded in (
        ("", {}, once),
        ("", PYTHON, once),
        ("/python-sdk", {}, once),
        ("/python-sdk", PYTHON, twice),
    ):
        parts = [{"file": file | {"fileWithBytes": encoded}}, {"data": {"data": data}}]
        path = f"/a2a/default{prefix}/v1/message:send"
        tasks.append((await http(server, path, proto_sent(mirror, *parts), headers=headers))[1]["task"])
        assert tasks[-1]["artifacts"][0]["parts"] == parts
    for task in tasks:
        stored = (await server.peer().get(task))["artifacts"][0]["parts"]
        assert stored == [{"raw": once, "filename": "a.bin", "mediaType": "a/b"}, {"data": data}]


async def test_a_send_waits_unless_its_binding_says_otherwise_and_can_be_cancelled(server, gate):
    slow, held = steps(["sleep", 0.02]), steps(["hold", gate])
    assert (await rpc(server, "message/send", sent(slow) | {"configuration": {}}))["status"]["state"] == "completed"
    task = await rpc(server, "message/send", sent(held) | {"configuration": {"blocking": False}})
    assert (await rpc(server, "tasks/cancel", {"id": task["id"]}))["status"]["state"] == "canceled"
    task = (await rest(server, "POST", "/message:send", proto_sent(held) | {"configuration": {}}))["task"]
    cancelled = await rest(server, "POST", f"/tasks/{task['id']}:cancel", {"name": f"tasks/{task['id']}"})
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELLED"


async def test_a_stream_for_the_official_client_ends_with_one_final_status_that_holds_the_answer(server):
    request = sent(WORK) | SDK
    for frames in await rpc(server, "message/stream", request), await rpc(server, "message/stream", request):  # a retry
        for frame in frames:
            official.SendStreamingMessageSuccessResponse.model_validate({"id": 1, "result": frame})
        assert [frame["kind"] == "task" for frame in frames] == [True] + [False] * (len(frames) - 1)
        assert [frame for frame in frames if frame.get("final")] == [frames[-1]]
        assert text(frames[-1]["status"]["message"]) == ANSWER
    frames = await rest(server, "POST", "/message:stream", proto_sent(WORK))
    *_, last = [ParseDict(frame, proto.StreamResponse()).status_update for frame in frames]
    assert (last.final, last.status.update.content[0].text) == (True, ANSWER)


async def test_a_resubscription_has_the_whole_answer_and_ends_at_a_question(server, gate):
    for last_step, ending, said in (["say", "b"], "completed", "ab"), (["ask", "Which?"], "input-required", "Which?"):
        gate.unlink(missing_ok=True)
        begun = await server.peer().start(steps(["say", "a"], ["hold", gate], last_step))
        body = {"jsonrpc": "2.0", "id": 1, "method": "tasks/resubscribe", "params": {"id": begun["id"]}}
        async with server.http.post(
            server.peer().url, json=body, headers=server.peer().headers | {"A2A-Version": ""}
        ) as response:
            gate.touch()
            last = json.loads((await response.text()).rpartition("data:")[2])["result"]
        assert (last["final"], last["status"]["state"], text(last["status"]["message"])) == (True, ending, said)


@pytest.mark.parametrize(
    ("script", "shown", "result"),
    [
        (WORK, f"Let me look.\n\n{ANSWER}", ANSWER),
        (steps(["say", "a", "b"], ["sleep", 0.02], ["artifact", "result", "abc", False]), "abc", "abc"),
        (steps(["flood", 9000, 2]), "x" * 18_000, "x" * 18_000),
        (steps(["say", "wrong"], ["sleep", 0.05], ["restart"], ["say", "right"]), "wrong\n\nright", "right"),
        (steps(["say", "half"], ["fail", "No."]), "half\n\nNo.", "half"),
    ],
    ids=["steps", "repeated", "long", "restarted", "failed"],
)
async def test_litellm_adds_up_a_stream_and_has_each_text_once(server, script, shown, result):
    frames = await rpc(server, "message/stream", sent(script))
    assert (added_up(frames), result_of(frames)) == (shown, result)


async def test_a_notice_in_the_last_status_does_not_hide_the_answer(server):
    script = steps(["say", "Most of it"], ["done", "Cut short."])
    task = await rpc(server, "message/send", sent(script) | SDK)
    *_, last = await rpc(server, "message/stream", sent(script) | SDK)
    assert text(task["status"]["message"]) == text(last["status"]["message"]) == "Most of it\n\nCut short."


async def test_litellm_finds_the_answer_in_the_first_artifact(server):
    script = steps(["text-file", "fix.patch", "+one"], ["say", "a", "b"])
    task = await rpc(server, "message/send", sent(script) | {"configuration": {"blocking": True}})
    assert ("message" in task["status"], task["artifacts"][0]["parts"]) == (False, [{"kind": "text", "text": "ab"}])


@pytest.mark.parametrize("paths", [("/", "/"), ("/v1/message:send", "/v1/message:stream")], ids=["json-rpc", "rest"])
async def test_agno_finds_the_answer_or_why_there_is_none_in_the_history(server, paths):
    async def ask(method, path, script, **ids):
        params = sent(script, **ids)
        del params["message"]["kind"]
        body = {"jsonrpc": "2.0", "method": method, "id": params["message"]["messageId"], "params": params}
        return await http(server, f"/a2a/default{path}", body)

    def said(task):
        return [text(message) for message in task["history"] if message["role"] == "agent"]

    for script, expected in (
        (WORK, ANSWER),
        (steps(["say", "Hm."], ["ask", "Which?"]), "Which?"),
        (steps(["reply", "Hello."]), "Hello."),
        (steps(["say", "Most of it"], ["done", "Cut short."]), "Most of it\n\nCut short."),
        (steps(["say", "half"], ["fail", "No."]), "There is no answer: the task's state is FAILED. No."),
    ):
        assert said((await ask("message/send", paths[0], script))[1]["result"]) == [expected]
        *updates, task = [event["result"] for event in (await ask("message/stream", paths[1], script))[1]]
        assert not any(update["kind"] == "task" or update.get("final") for update in updates)
        assert said(task) == [expected]
    asked = (await ask("message/send", paths[0], steps(["ask", "Which?"])))[1]["result"]
    for is_the_answer in True, False:
        task = (await ask("message/send", paths[0], steps(), contextId=asked["contextId"]))[1]["result"]
        assert (task["id"] == asked["id"]) == is_the_answer
    assert (await ask("message/send", paths[0], " "))[0].status == 400


@pytest.mark.parametrize("agent", ["default", "open"])
async def test_agno_answers_by_context_and_a_repeated_message_counts_once(server, agent):
    async def ask(script, message_id, peer="alice", **ids):
        params = sent(script, messageId=message_id, **ids)
        del params["message"]["kind"]
        body = {"jsonrpc": "2.0", "method": "message/send", "id": message_id, "params": params}
        headers = {"Authorization": f"Bearer {token_of(peer)}"} if peer else {}
        async with server.http.post(f"{server.url}/a2a/{agent}", json=body, headers=headers) as response:
            return (await response.json())["result"]

    question, reply = steps(["ask", "Which?"]), steps(["say", "West."])
    if agent == "open":
        asked = await ask(question, "1", None)
        assert (await ask(reply, "2", None, contextId=asked["contextId"]))["id"] == asked["id"]
        return
    context = {"contextId": uuid.uuid4().hex}
    asked = await ask(question, "1", **context)
    assert await ask(question, "1", **context) == asked  # it is no answer to its own question
    assert (await ask(reply, "2", "bob", **context))["id"] != asked["id"]
    answered = await ask(reply, "2", **context)
    assert (answered["id"], answered["status"]["state"]) == (asked["id"], "completed")
    assert await ask(reply, "2", **context) == answered


async def test_fasta2a_gets_the_shapes_of_1_0_with_the_words_of_0_3(server, unique):
    file = {"raw": "AA==", "filename": "a"}
    message = {"role": "user", "messageId": unique, "parts": [{"text": steps(["mirror"])}, file]}
    task = (await rpc(server, "message/send", {"message": message}))["task"]
    assert (task["status"]["state"], task["history"][0]["role"]) == ("completed", "user")
    assert task["artifacts"][0]["parts"] == [file]
    assert await rpc(server, "tasks/get", {"id": task["id"]}, request_id=None) == task
    frames = await rpc(server, "message/stream", {"message": message | {"messageId": f"{unique}-2"}})
    assert [name for frame in frames for name in frame][-2:] == ["artifactUpdate", "statusUpdate"]


async def test_crewai_carries_on_by_naming_a_finished_task_as_its_own_and_as_a_reference(server):
    first = await rpc(server, "message/send", sent(steps()))
    ids = {"contextId": first["contextId"], "taskId": first["id"]}
    assert (await rpc(server, "message/send", sent(steps(), **ids)))["code"] == -32004
    second = await rpc(server, "message/send", sent(steps(), **ids, referenceTaskIds=[first["id"]]))
    assert (second["contextId"], second["id"] != first["id"]) == (first["contextId"], True)


async def test_a_refused_stream_is_one_event_because_the_official_client_reads_nothing_else(server):
    done = await rpc(server, "message/send", sent(steps()))
    for method, params, code in (
        ("tasks/resubscribe", {"id": "unknown"}, -32001),
        ("tasks/resubscribe", {"id": done["id"]}, -32004),
        ("message/stream", sent("x", taskId=done["id"]), -32004),
    ):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        response, [event] = await http(server, "/a2a/default", body)
        assert (response.content_type, event["id"], event["error"]["code"]) == ("text/event-stream", 7, code)


async def test_a_message_with_the_mark_of_adk_has_its_answer_once(server):
    marked = {"kind": "text", "text": "x", "metadata": {"is_user_input": True}}
    frames = await rpc(server, "message/stream", sent(WORK, marked) | SDK)
    assert text(frames[-1]["status"]["message"]) == ANSWER


async def test_adk_gets_its_ending_when_a_gateway_drops_the_version(server):
    parts = [{"text": steps(["say", "a"], ["sleep", 0.02], ["say", "b"]), "metadata": {"is_user_input": True}}]
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts}
    frames = await rpc(server, "SendStreamingMessage", {"message": message})
    assert adk_tool_result(frames) == "ab"


async def test_policy_and_errors_are_those_of_1_0_under_the_codes_of_0_3(server, receiver):
    done = await rpc(server, "message/send", sent(steps()))
    no_scheme = {"url": receiver.url("a"), "authentication": {"schemes": [], "credentials": "c"}}
    for method, params, options, code in (
        ("tasks/get", {"id": done["id"]}, {"peer": "bob"}, -32001),
        ("tasks/cancel", {"id": done["id"]}, {}, -32002),
        ("tasks/pushNotificationConfig/list", {"id": "x"}, {"agent": "quiet"}, -32003),
        ("message/send", sent("x", {"kind": "file", "file": {"bytes": "AA=="}}), {"agent": "echo"}, -32005),
        ("agent/getAuthenticatedExtendedCard", None, {"agent": "echo"}, -32007),
        ("tasks/get", {"id": "x"}, {"agent": "extended"}, -32600),
        ("tasks/get", {"id": "x"}, {"agent": "extended", "headers": {"X-A2A-Extensions": "urn:test:needed"}}, -32001),
        ("tasks/get", {"id": "x"}, {"agent": "private", "peer": "bob"}, -32000),
        ("tasks/get", {"id": "x"}, {"headers": {"A2A-Version": "1.0"}}, -32601),
        ("tasks/list", None, {}, -32601),
        ("message/send", sent("x", role="agent"), {}, -32602),
        ("message/send", sent("x", {"kind": "file", "file": {"name": "empty"}}), {}, -32602),
        ("message/send", sent("x", {"kind": "text", "text": "lost", "file": {"bytes": "AA=="}}), {}, -32602),
        ("message/send", sent("x") | {"configuration": {"blocking": "perhaps"}}, {}, -32602),
        ("message/send", sent("x") | {"configuration": {"pushNotificationConfig": no_scheme}}, {}, -32602),
        ("tasks/pushNotificationConfig/delete", {"id": done["id"]}, {}, -32602),
        ("message/send", {"message": 7}, {}, -32602),
        ("message/send", ["positional"], {}, -32602),
        ("tasks/pushNotificationConfig/set", {"taskId": done["id"], "pushNotificationConfig": 7}, {}, -32602),
    ):
        assert (await rpc(server, method, params, **options))["code"] == code, (method, params)
    for path, peer, status, code in (
        (f"/tasks/{done['id']}:cancel", "alice", 409, -32002),
        (f"/tasks/{done['id']}:cancel", "bob", 404, -32001),
        ("/nothing", "alice", 404, -32601),
        ("/message:send", "nobody", 401, -32000),
    ):
        response, body = await http(server, f"/a2a/default/v1{path}", {}, peer=peer)
        assert (response.status, body["code"]) == (status, code)


async def test_webhooks_are_set_read_listed_and_deleted_in_each_spelling(server, receiver):
    task = await server.peer().send(steps(["ask", "Wait."]))
    config = {"id": "a", "url": receiver.url("a"), "authentication": {"schemes": ["Bearer"], "credentials": "c"}}
    named, method = {"taskId": task["id"], "pushNotificationConfig": config}, "tasks/pushNotificationConfig/"
    assert await rpc(server, method + "set", named) == named
    assert await rpc(server, method + "get", {"id": task["id"]}) == named
    assert await rpc(server, method + "list", {"id": task["id"]}) == [named]
    shown = await server.peer().call("GetTaskPushNotificationConfig", taskId=task["id"], id="a")
    assert shown == config | {"taskId": task["id"], "authentication": {"scheme": "Bearer", "credentials": "c"}}
    one = {"id": task["id"], "pushNotificationConfigId": "a"}
    assert await rpc(server, method + "delete", one) is None
    assert (await rpc(server, method + "get", one))["code"] == -32001

    path = f"/tasks/{task['id']}/pushNotificationConfigs"
    resource = {"name": f"{path[1:]}/a", "pushNotificationConfig": config}
    for body in resource, {"parent": f"tasks/{task['id']}", "configId": "a", "config": resource}:
        assert await rest(server, "POST", path, body) == resource
    assert (await rest(server, "GET", f"{path}/a"), (await rest(server, "GET", path))["configs"]) == (
        *(resource, [resource]),
    )
    assert await rest(server, "DELETE", f"{path}/a") == {}
    assert await rpc(server, method + "list", {"id": task["id"]}) == []


async def test_both_generations_read_the_card_and_1_0_verifies_it(server):
    [key] = (await http(server, "/.well-known/jwks.json", verb="GET"))[1]["keys"]
    _, card = await http(server, CARD, verb="GET")
    assert (await http(server, CARD, verb="GET", headers=PYTHON))[1] == card
    extended = await rpc(server, "agent/getAuthenticatedExtendedCard")
    assert (extended["skills"][-1]["id"], await rest(server, "GET", "/card")) == ("hidden", extended)
    assert all(skill["inputModes"] and skill["outputModes"] for skill in card["skills"])
    for each in card, extended:
        old = official.AgentCard.model_validate(each)
        assert (old.url, old.security, old.supports_authenticated_extended_card) == (
            *(server.peer().url, [{"bearer": []}], True),
        )
        assert [(each.transport, each.url.removeprefix(old.url)) for each in old.additional_interfaces] == [
            *(("JSONRPC", ""), ("HTTP+JSON", ""), ("HTTP+JSON", "/python-sdk"))
        ]
        assert old.security_schemes["bearer"].root.scheme == "Bearer"
        assert signing.verify_card(each, [key])["supportedInterfaces"] == card["supportedInterfaces"]
        assert signing.verify_card(each, [key])["securityRequirements"] == [{"schemes": {"bearer": {}}}]
        new = parse_agent_card(json.loads(json.dumps(each)))
        create_signature_verifier(lambda key_id, url: PyJWK(key), ["ES256"])(new)
        assert list(new.security_requirements[0].schemes) == ["bearer"]


async def test_an_agents_url_with_no_final_slash_never_leads_to_another_agent(server):
    response, body = await http(server, f"/a2a{CARD}", verb="GET")
    assert (response.status, "final slash" in body["error"]["message"]) == (404, True)
    for path in f"/a2a/echo{CARD}", f"/a2a/echo/{CARD}":
        assert (await http(server, path, verb="GET"))[1]["name"] == "echo"


async def test_a_webhook_of_0_3_is_posted_tasks_after_a_restart_and_the_version_can_be_switched_off(tmp_path, receiver):
    agents = {"default": PUPPETEER | {"push": {"allowHosts": ["127.0.0.1"]}}}
    async with Server(tmp_path, {"agents": agents}) as server:
        configuration = {"pushNotificationConfig": {"url": receiver.url("hook"), "token": "t"}}
        task = await rpc(server, "message/send", sent(steps(["ask", "Which?"])) | {"configuration": configuration})
        await server.restart()
        again = {"taskPushNotificationConfig": configuration["pushNotificationConfig"]}
        await server.peer().send(steps(["say", "do", "ne"]), again, taskId=task["id"])
        await receiver.until(lambda: '"completed"' in json.dumps(receiver.accepted("hook")))
        posts = {int(each.headers["X-A2A-Delivery"]): each for each in receiver.arrivals["hook"]}
        assert list(posts) == list(range(1, len(posts) + 1))
        bodies = [official.Task.model_validate(post.body) for post in posts.values()]
        assert [body.status.state for body in bodies][-4:] == ["input-required", "submitted", "working", "completed"]
        assert posts[len(posts)].body == await rpc(server, "tasks/get", {"id": task["id"]})
        assert (posts[1].headers["Content-Type"], posts[1].headers["X-A2A-Notification-Token"]) == (
            *("application/json", "t"),
        )

        assert (await http(server, f"/a2a{CARD}", verb="GET"))[1]["name"] == "default"  # there is no other
        agents["other"] = {"executor": "echo"}
        server.configure(server.config | {"agents": agents, "basePath": "/"})
        assert (await http(server, CARD, verb="GET"))[0].status == 200
        assert (await http(server, CARD, verb="GET", headers={"Sec-Fetch-Mode": "cors"}))[0].status == 404

        server.configure(server.config | {"basePath": "/a2a", "protocolVersions": ["1.0"]})
        for old, new in SUCCESSORS.items():
            error = await rpc(server, old)
            assert (error["code"], f"Call {new}," in error["message"]) == (-32601, True)
        assert (await http(server, f"/a2a/default/v1/tasks/{task['id']}", verb="GET"))[0].status == 400
        card = json.dumps((await http(server, CARD, verb="GET"))[1] | {"signatures": []})
        assert '"0.3' not in card and "preferredTransport" not in card
