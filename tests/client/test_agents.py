"""The client against real servers, and the official 0.3 client against ours."""

import asyncio
import json

import pytest

from dsh_a2a.cli.call_display import CallDisplay
from dsh_a2a.client import Bearer, Client, Refused, user_message
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.protocol import types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.types import Part, TaskState
from dsh_a2a.tools.remotes.results import render
from tests.support.puppet import PUPPET, steps
from tests.support.sdk import sdk_agent, start_python
from tests.support.server import Server, token_of


@pytest.fixture(scope="module")
async def sdk_urls():
    async with sdk_agent("1.3") as new, sdk_agent("0.3") as old:
        yield {"1.3": new, "0.3": old}


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    config = {"heartbeatMs": 200, "agents": {"default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}}}}
    async with Server(tmp_path_factory.mktemp("ours"), config) as running:
        yield running


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("version", "binding"), [("1.3", "JSONRPC"), ("1.3", "HTTP+JSON"), ("0.3", "JSONRPC"), ("0.3", "HTTP+JSON")]
)
async def test_the_official_servers(sdk_urls, version, binding, streams):
    async with await Client.connect(sdk_urls[version], binding=binding) as client:
        client.streams = streams
        extras = [Part(raw=bytes(range(256)), filename="图.bin", media_type="image/png"), Part(data={"kind": "text"})]
        echoed = await client.send(user_message("你好", *extras)).finish()
        assert (echoed.text, echoed.answer[1]) == (f"sdk {version} heard: 你好", extras)
        again = await client.follow(echoed.task_id).finish()
        assert (again.text, again.answer[1]) == (echoed.text, extras)

        asked = await client.send(user_message("ask", context_id=echoed.context_id)).finish()
        assert (asked.state, asked.text) == (TaskState.INPUT_REQUIRED, "Which region?")
        done = await client.send(user_message("west", task_id=asked.task_id)).finish()
        assert (done.text, done.task_id) == (f"sdk {version} heard: west", asked.task_id)
        assert done.context_id == echoed.context_id

        failed = await client.send("fail").finish()
        assert (failed.state, failed.text) == (TaskState.FAILED, "The disk is full.")

        hanging = client.send("hang")
        async for _ in hanging:
            if hanging.state is TaskState.WORKING:
                break
        subscriber = client.follow(hanging.task_id)
        following = asyncio.create_task(subscriber.finish())
        await subscriber.acknowledged.wait()
        assert await hanging.cancel() is (await following).state is TaskState.CANCELED

        with pytest.raises(Refused) as refusal:
            await client.get_task("no such?task")
        assert refusal.value.fault is Fault.TASK_NOT_FOUND


async def test_an_old_agent_may_end_with_a_message_and_never_close_its_task(sdk_urls):
    async with await Client.connect(sdk_urls["0.3"]) as client:
        call = await client.send("remark").finish()
        assert (call.state, call.text) == (TaskState.COMPLETED, "Only this.")
        assert (await client.get_task(call.task_id)).status.state is TaskState.WORKING


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_our_own_server(server, binding, tmp_path):
    content = bytes(range(256)) * 20_000
    (tmp_path / "big").write_bytes(content)
    async with await Client.connect(server.peer().url, credential=Bearer(token_of("alice")), binding=binding) as client:
        call = await client.send(
            steps(["say", "x"], ["restart"], ["say", "a", "b"], ["file", "f", tmp_path / "big"])
        ).finish()
        assert call.text == "ab"
        assert b"".join([chunk async for chunk in client.download(call.answer[1][0].url)]) == content

        request = types.ListTasksRequest(call.context_id, TaskState.COMPLETED, page_size=1, include_artifacts=True)
        assert [task.artifacts for task in (await client.list_tasks(request)).tasks] == [call.artifacts]
        deleting = types.PushConfigRequest(call.task_id, "none")
        assert not await client.request("DeleteTaskPushNotificationConfig", deleting, object)
        with pytest.raises(Refused) as refusal:
            await client.send(user_message("more", task_id=call.task_id)).finish()
        assert refusal.value.fault is Fault.UNSUPPORTED_OPERATION


async def test_the_official_old_client_reads_our_keep_alives_and_gets_its_answer(server):
    script = steps(["say", "a"], ["sleep", 2.3], ["say", "b"])
    process = await start_python("0.3", "sdk_old_caller", server.peer().url, token_of("alice"), script)
    report = json.loads((await process.communicate())[0])
    assert report == {"files": ["AP8=", "b3Vycw=="], "sent": "hi", "streamed": "ab", "state": "completed"}


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_question_comes_with_its_lead_up_once(server, streaming, capfd):
    lead_up = "I have two options: east or west."
    script = steps(["say", *lead_up.partition(":")], ["end-step"], ["progress", "Running bash"], ["ask", "Which?"])
    credential = Bearer(token_of("alice"))
    async with await Client.connect(server.peer().url, credential=credential, streaming=streaming) as client:
        asked = client.send(script)
        await CallDisplay(asked, live=True, json=False).watch()
        assert asked.text == await render(asked, None, Redactor([], key_shapes=False)) == f"{lead_up}\n\nWhich?"
        assert capfd.readouterr().out.split() == asked.text.split()
        assert (await client.follow(asked.task_id).finish()).text == asked.text
        answer = steps(["say", "Checking."], ["end-step"], ["say", "West."])
        assert (await client.send(user_message(answer, task_id=asked.task_id)).finish()).text == "West."


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_our_own_server_in_the_old_version(server, binding):
    async with await Client.connect(server.peer().url, credential=Bearer(token_of("alice"))) as found:
        found.card.supported_interfaces = [
            each for each in found.card.supported_interfaces if each.protocol_version == "0.3"
        ]
        client, file = Client(found.transport, found.card, binding=binding), Part(raw=bytes(range(256)), filename="f")
        call = await client.send(user_message(steps(["say", "1", "1"], ["mirror"]), file)).finish()
    assert client.binding.version == "0.3" and call.text == "11"
    assert [part.raw for parts in call.answer for part in parts if part.raw] == [file.raw]
