"""The shapes that agent frameworks put on the wire, each replayed by a server that stores what the real one does."""

import json

import pytest
from aiohttp import web

from dsh_a2a.client import BadReply, Client, NoAnswer
from dsh_a2a.protocol.types import Message, Part, Role, TaskState
from tests.support.remote import MockRemote

CHUNKS = ["The", " total", " is", " ", "1", "10", "0", " eu", "ros", ".", "\n\n", "谢", "谢", "!"]
TEXT = "".join(CHUNKS)
THOUGHT = "Maybe 3, or perhaps 4"


def text(words, **metadata):
    return {"kind": "text", "text": words} | ({"metadata": metadata} if metadata else {})


def message(name, *parts, **fields):
    return {"kind": "message", "messageId": str(name), "role": "agent", "parts": list(parts), **fields}


def status(state, said=None):
    return {"kind": "status-update", "taskId": "t", "status": {"state": state, "message": said}}


def artifact(*parts, **fields):
    return {"kind": "artifact-update", "taskId": "t", "artifact": {"artifactId": "a", "parts": list(parts)}, **fields}


def task(state, **fields):
    return {"kind": "task", "id": "t", "contextId": "c", "status": {"state": state}, **fields}


async def replay(frames, version="0.3", stored=None, path="/rpc", **options):
    """With nothing `stored`, the server refuses every method but the send."""

    async def page(request):
        if (await request.json())["method"] in ("GetTask", "tasks/get"):
            return web.json_response({"result": stored}) if stored else web.Response(status=400)
        events = (each if isinstance(each, str) else json.dumps({"result": each}) for each in frames)
        return web.Response(text="".join(f"data: {each}\n\n" for each in events), content_type="text/event-stream")

    card = {"supportedInterfaces": [{"url": path, "protocolBinding": "JSONRPC", "protocolVersion": version}]}
    async with MockRemote(card=card) as remote, await Client.connect(remote.url, **options) as client:
        remote.pages[path] = page
        return await client.send("go").finish()


WORKING, COMPLETED = status("working"), status("completed")
ADK_PARTS = text(THOUGHT, adk_thought=True), text(TEXT)
ADK_CALL = {"data": {"name": "look_up", "args": {}}, "metadata": {"adk_type": "function_call"}}
AGNO_CHUNKS = [message("m", text(each), metadata={"agno_content_category": "content"}) for each in CHUNKS]
AGNO_THOUGHT = message("r", text(THOUGHT), metadata={"agno_content_category": "reasoning"})
DELTAS = [status("working", message(at, text(each))) for at, each in enumerate(CHUNKS)]
SHAPES = {
    "ADK": [status("working", message(1, text("Let me check."), ADK_CALL)), artifact(*ADK_PARTS), COMPLETED],
    "ADK, with no artifact": [
        status("working", message(1, ADK_CALL)),
        status("working", message(2, *ADK_PARTS)),
        COMPLETED,
    ],
    "Agno": [WORKING, AGNO_THOUGHT, *AGNO_CHUNKS, COMPLETED, task("completed", history=[message("m", text(TEXT))])],
    "Agno, with no task": [WORKING, AGNO_THOUGHT, *AGNO_CHUNKS, COMPLETED],
    "Agno, in statuses": [
        *(status("working", each) for each in AGNO_CHUNKS),
        task("completed", history=[message("m", text(TEXT))]),
    ],
    "CrewAI": [task("completed", artifacts=[artifact(text(TEXT))["artifact"]], history=[message(1, text(TEXT))])],
    "fasta2a": [artifact(text("Let me check."), append=True), artifact(text(TEXT), lastChunk=True), COMPLETED],
    "pydantic-ai's thinking": [task("completed", history=[message(1, text(THOUGHT, type="thinking"), text(TEXT))])],
    "LangGraph": [
        {"task": task("TASK_STATE_SUBMITTED")},
        *(status("TASK_STATE_WORKING", message(end, text(TEXT[:end]))) for end in (3, 9)),
        artifact(text(TEXT), lastChunk=True),
        status("TASK_STATE_COMPLETED"),
    ],
    "Microsoft": [status("working", message(1, text(TEXT))), COMPLETED],
    "Strands": [*DELTAS, artifact(text(TEXT)), COMPLETED],
    "Strands, with no artifact": [*DELTAS, COMPLETED],
    "Messages and no task": [message(at, text(each)) for at, each in enumerate(CHUNKS)],
    "reasoning in marked chunks": [
        artifact(text(THOUGHT), metadata={"adk_thought": True}),
        artifact(text(TEXT), append=True),
        COMPLETED,
    ],
}


@pytest.mark.parametrize("version", ["0.3", "1.0"])
@pytest.mark.parametrize("name", SHAPES)
async def test_the_answer_is_exact(name, version):
    call = await replay(SHAPES[name], version)
    assert (call.state, call.text, len(call.answer), call.notes) == (TaskState.COMPLETED, TEXT, 1, [])


async def test_agno_gives_the_reason_for_a_failure_after_the_last_status():
    call = await replay([WORKING, status("failed"), task("failed", history=[message(1, text("No key."))])])
    assert (call.state, call.text) == (TaskState.FAILED, "No key.")


async def test_agno_takes_a_send_at_another_route_and_only_a_blocking_one():
    async def send(request):
        assert (await request.json())["params"]["configuration"]["blocking"] is True
        return web.json_response({"result": task("completed", history=[message(1, text(TEXT))])})

    async with MockRemote(card={"supportedInterfaces": [], "url": "/clerk/v1/message:stream"}) as remote:
        remote.pages["/clerk/v1/message:send"] = send
        async with await Client.connect(remote.url, streaming=False) as client:
            assert (await client.send("go").finish()).text == TEXT


async def test_langgraph_is_called_in_the_version_that_takes_files():
    extension = {"uri": "https://langchain.com/a2a/extensions/history-scope/v1"}
    card = {"url": "/rpc", "capabilities": {"extensions": [extension]}}
    async with MockRemote(card=card) as remote, await Client.connect(remote.url) as client:
        assert client.binding.version == "0.3"


async def test_a_stock_phrase_in_the_stored_task_is_not_added_to_the_answer():
    stored = task("completed", history=[message(1, text(TEXT))])
    stored["status"]["message"] = message(2, text("Task completed successfully"))
    assert (await replay([*DELTAS, COMPLETED], stored=stored)).text == TEXT


async def test_an_answer_that_only_the_stored_status_holds_is_delivered():
    stored = task("completed")
    stored["status"]["message"] = message(2, text("It is 42."))
    call = await replay([status("working", message(1, text("One moment."))), COMPLETED], stored=stored)
    assert call.text == "One moment.\n\nIt is 42."


@pytest.mark.parametrize("part", [{"data": {"total": 0}}, {"file": {"name": "empty", "bytes": ""}}])
async def test_data_or_a_file_alone_is_an_answer(part):
    for frames in ([artifact(part), COMPLETED], [status("completed", message(1, part))], [message(1, part)]):
        call = await replay(frames)
        assert (call.state, call.text, len(call.answer)) == (TaskState.COMPLETED, "", 1)


async def test_0_3_is_called_over_json_rpc_if_it_can_be_and_otherwise_a_file_gets_a_note():
    async def send(request):
        return web.json_response({"message": {"messageId": "1", "role": "ROLE_AGENT", "content": [{"text": "ok"}]}})

    card = {"supportedInterfaces": [], "url": "/rest", "preferredTransport": "REST", "protocolVersion": "0.3.0"}
    async with MockRemote(card=card, streaming=False) as remote:
        remote.pages["/rest/v1/message:send"] = send
        async with await Client.connect(remote.url) as client:
            assert (await client.send("go").finish()).notes == []
            call = await client.send(Message(message_id="m", role=Role.USER, parts=[Part(raw=b"1")])).finish()
            assert call.text == "ok" and "base64 twice" in call.notes[0]
        card["additionalInterfaces"] = [{"url": "/rpc", "transport": "JSONRPC"}]
        async with await Client.connect(remote.url) as client:
            assert client.binding.url.path == "/rpc"


UNREADABLE = [
    "{broken",
    "plain words",
    {"kind": "delta", "text": "2"},
    artifact({"video": "2"}, append=True),
    '{"a": 1}',
    {"kind": "delta", "text": "ping the host"},
    "then ping the host",
]


@pytest.mark.parametrize("version", ["0.3", "1.0"])
@pytest.mark.parametrize("unreadable", UNREADABLE)
async def test_an_unreadable_frame_is_made_up_for_or_reported(unreadable, version):
    frames = [WORKING, artifact(text("4")), unreadable, COMPLETED]
    stored = task("completed", artifacts=[artifact(text("42"))["artifact"]])
    assert (await replay(frames, version, stored)).text == "42"
    for stored in (None, task("completed")):
        with pytest.raises(NoAnswer, match=r"was lost.*could not be read"):
            await replay(frames, version, stored)
    with pytest.raises(BadReply, match="could not be read"):
        await replay([unreadable], version)


async def test_a_cut_that_the_stored_task_does_not_make_up_for_is_no_success():
    with pytest.raises(NoAnswer, match="was lost"):
        await replay(DELTAS[:5], stored=task("completed"))
