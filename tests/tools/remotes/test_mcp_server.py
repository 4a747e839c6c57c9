"""`dsh-a2a mcp` as a process, under the official MCP client."""

import asyncio

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.remote import Gate, MockRemote
from tests.tools.remotes.support import Host, asks_once, field, words


def connect(host, *options, **settings):
    command, *arguments = host.files.command("mcp", *options)
    return Client(StdioServerParameters(command=command, args=arguments, env=host.files.env), **settings)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return ("ERROR " if result.is_error else "") + result.content[0].text


async def listed(client):
    return {tool.name: tool.input_schema["properties"] for tool in (await client.list_tools()).tools}


async def test_strings_carry_conversations_questions_and_handles_to_the_next_process(tmp_path):
    gate = Gate()
    async with MockRemote(asks_once) as asker, MockRemote(gate) as slow:
        host = Host(tmp_path, asker=asker, slow=slow)
        (host.root / "in.txt").write_text("inside")
        async with connect(host) as client:
            tools = await listed(client)
            assert list(tools) == ["asker__ask", "slow__ask", "wait", "cancel"] and "files" not in tools["slow__ask"]
            assert "no workspace" in await call(client, "slow__ask", prompt="x", files=[str(host.root / "in.txt")])
            question = await call(client, "asker__ask", prompt="deploy")
            handle = field(await call(client, "slow__ask", prompt="long", background=True), "handle")

            abandoned = asyncio.create_task(call(client, "slow__ask", prompt="abandoned"))
            await slow.called("SendStreamingMessage", times=2)
            abandoned.cancel()
            assert (await slow.called("CancelTask")).params["id"] == list(slow.tasks)[1]

        gate.open.set()
        async with connect(host, "--files", str(host.root)) as client:
            assert words(await call(client, "wait", handle=handle)) == "done: long"
            assert "Copy it exactly" in await call(client, "wait", handle=handle[:20] + handle[21:])
            done = await call(client, "asker__ask", prompt="west", conversation=field(question, "conversation"))
            assert words(done) == "region: west"
            conversation = field(done, "conversation")
            assert "another agent" in await call(client, "slow__ask", prompt="x", conversation=conversation)
            assert "inside the workspace" in await call(client, "slow__ask", prompt="x", files=["../home/config.yaml"])
            again = await call(client, "asker__ask", prompt="new", conversation=conversation, files=["in.txt"])
            assert (
                words(await call(client, "asker__ask", prompt="east", handle=field(again, "handle"))) == "region: east"
            )
    assert len({task["contextId"] for task in asker.tasks.values()}) == 1 and len(asker.tasks) == 2
    assert asker.sends[2].message["parts"][1]["filename"] == "in.txt"
    assert len(slow.sends) == 2 and slow.sends[0].message["metadata"]["dsh"] == {"hops": 1}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.thorough("legacy")
async def test_the_host_is_told_when_the_config_changes(tmp_path, mode):
    changed = asyncio.Event()

    async def notice(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with MockRemote() as remote:
        host = Host(tmp_path)
        async with connect(host, mode=mode, message_handler=notice) as client:
            assert not await listed(client)
            host.remotes["new"] = {"url": remote.url}
            if mode == "legacy":
                host.files.configure()
                await changed.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    host.files.configure()
                    await anext(aiter(changes))
            assert "new__ask" in await listed(client)
