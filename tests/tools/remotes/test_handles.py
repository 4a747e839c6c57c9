"""Remote tasks that outlast a tool call: waiting for them, cancelling them, and their bounds."""

import asyncio
import json

import pytest
from aiohttp import web

from dsh_a2a.tools.remotes import active_calls
from dsh_a2a.tools.remotes.handles import MAX_HANDLES
from tests.support.remote import Gate, MockRemote
from tests.support.server import eventually
from tests.tools.remotes.support import Host, field, words


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("streaming", [True, False])
async def test_a_long_call_gives_a_handle_and_is_sent_once(tmp_path, streaming, restart):
    gate = Gate()
    async with MockRemote(gate, streaming=streaming) as remote, Host(tmp_path, r=(remote, {"timeoutMs": 20})) as host:
        context = host.context()
        result = await context.call("r__ask", prompt="long")
        handle = field(result.text, "handle")

        async def wait_until(wanted):
            return wanted in (await context.call("wait", handle=handle)).text

        assert not result.is_error and await eventually(lambda: wait_until("still running"))
        assert (await host.context("bob").call("wait", handle=handle)).is_error
        if restart:
            await host.restart()
        gate.open.set()
        await eventually(lambda: wait_until("done: long"))
        assert len(remote.sends) == 1 and not remote.calls("CancelTask") and len(context.memory) == 1


async def test_a_handle_works_before_the_remote_has_named_a_task(tmp_path):
    release = asyncio.Event()

    async def behave(turn):
        await release.wait()
        await turn.reply("late")

    async with MockRemote(behave) as remote, Host(tmp_path, r=(remote, {"timeoutMs": 20})) as host:
        context = host.context()
        handle = field((await context.call("r__ask", prompt="long")).text, "handle")
        host.remotes["r"]["timeoutMs"] = 0
        host.save()
        release.set()
        assert words((await context.call("wait", handle=handle)).text) == "late"


async def test_the_cancel_tool_and_a_task_that_ended_first(tmp_path):
    gate = Gate()
    async with MockRemote(gate) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        first, second = [
            field((await context.call("r__ask", prompt=word, background=True)).text, "handle") for word in "ab"
        ]
        await host.restart()
        assert (await context.call("cancel", handle=first)).text == "The task is cancelled."
        gate.open.set()
        assert "it is COMPLETED" in (await context.call("cancel", handle=second)).text
        assert words((await context.call("wait", handle=second)).text) == "done: b"


async def test_authorization_is_waited_for_by_handle(tmp_path):
    async def behave(turn):
        await turn.begin()
        await turn.status("AUTH_REQUIRED", "Ask Sam.")
        await remote.called("SubscribeToTask")
        await turn.answer("approved")

    async with MockRemote(behave) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        result = await context.call("r__ask", prompt="go")
        assert "authorization" in result.text and words(result.text) == "Ask Sam."
        assert words((await context.call("wait", handle=field(result.text, "handle"))).text) == "approved"


async def test_calls_run_side_by_side(tmp_path):
    everyone = asyncio.Barrier(4)

    async def behave(turn):
        await everyone.wait()
        await turn.answer(turn.text)

    async with MockRemote(behave) as a, MockRemote(behave) as b, Host(tmp_path, a=a, b=b) as host:
        context = host.context()
        results = await asyncio.gather(
            *(context.call(f"{name[0]}__ask", prompt=name) for name in ("a1", "a2", "b1", "b2"))
        )
    assert [words(result.text) for result in results] == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_an_early_cancel_returns_at_once_and_still_reaches_the_remote_task(tmp_path, streaming):
    release = asyncio.Event()

    async def behave(turn):
        await release.wait()
        await turn.begin()

    async with MockRemote(behave, streaming=streaming) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        calling = asyncio.create_task(context.call("r__ask", prompt="go"))
        await remote.called("SendMessage", "SendStreamingMessage")
        calling.cancel()
        await asyncio.wait([calling])
        context.cancel()
        release.set()
        assert [(await remote.called("CancelTask")).params["id"]] == list(remote.tasks)


@pytest.mark.parametrize("restart", [False, True])
async def test_a_local_task_cancels_only_the_remote_tasks_that_it_started(tmp_path, restart):
    async with MockRemote(Gate()) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        for _ in range(2):
            context.next_task()
            await context.call("r__ask", prompt="go", background=True)
        if restart:
            await host.restart()
        context.cancel()
        await host.restart()
    assert [each.params["id"] for each in remote.calls("CancelTask")] == list(remote.tasks)[1:]


async def test_open_calls_and_memory_are_bounded(tmp_path):
    async with MockRemote(Gate()) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        results = [await context.call("r__ask", prompt="go", background=True) for _ in range(MAX_HANDLES + 1)]
        assert [result.is_error for result in results] == [False] * MAX_HANDLES + [True]
        for _ in range(50):
            context.next_task()
            await context.call("r__ask", prompt="go", background=True)
        assert len(context.memory) == MAX_HANDLES + 1 and len(json.dumps(context.memory)) < 8000


@pytest.mark.parametrize("restart", [False, True])
async def test_the_task_of_a_handle_that_gives_way_is_cancelled(tmp_path, restart):
    async with MockRemote(Gate()) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        results = [await context.call("r__ask", prompt="go", background=True) for _ in range(MAX_HANDLES)]
        if restart:
            await host.restart()
        context.next_task()
        await context.call("r__ask", prompt="go", background=True)
        gone = await context.call("cancel", handle=field(results[0].text, "handle"))
        await host.restart()
    assert [each.params["id"] for each in remote.calls("CancelTask")] == list(remote.tasks)[:1]
    assert gone.is_error and "cancelled" in gone.text


class LateGate(Gate):
    """Names its task only once `name` is set."""

    def __init__(self):
        super().__init__()
        self.name = asyncio.Event()

    async def __call__(self, turn):
        await self.name.wait()
        await super().__call__(turn)


async def named_late(host, gate):
    """A context, and a handle that was given before the remote named the task."""
    context = host.context()
    await host.tools()
    result = await context.call("r__ask", prompt="long")
    assert "a restart would lose this handle" in result.text
    handle = field(result.text, "handle")
    gate.name.set()
    await host.toolbox._delegation.active_calls.get(handle).call.acknowledged.wait()
    return context, handle


async def test_an_early_handle_still_works_once_nothing_follows_its_task(tmp_path, monkeypatch):
    gate = LateGate()
    monkeypatch.setattr(active_calls, "_MAX_NAMED", 1)
    async with MockRemote(gate) as remote, Host(tmp_path, r=(remote, {"timeoutMs": 20})) as host:
        context, handle = await named_late(host, gate)
        host.remotes["r"]["timeoutMs"] = 0
        host.save()
        for _ in range(2):  # another peer's calls push it out
            await host.context("bob").call("r__ask", prompt="other", background=True)
        assert not host.toolbox._delegation.active_calls.get(handle)
        gate.open.set()
        assert words((await context.call("wait", handle=handle)).text) == "done: long"


async def test_a_restart_that_loses_an_early_handle_cancels_its_task_and_says_so(tmp_path):
    gate = LateGate()
    async with MockRemote(gate) as remote, Host(tmp_path, r=(remote, {"timeoutMs": 20})) as host:
        context, handle = await named_late(host, gate)
        await host.restart()
        result = await context.call("wait", handle=handle)
        assert result.is_error and "restart" in result.text and "may have run" in result.text
        assert [(await remote.called("CancelTask")).params["id"]] == list(remote.tasks)


@pytest.mark.parametrize("restart", [False, True])
async def test_closing_a_context_cancels_all_its_remote_tasks_and_no_others(tmp_path, restart):
    async with MockRemote(Gate()) as remote, Host(tmp_path, r=remote) as host:
        alice, bob = host.context(), host.context("bob")
        for context in (alice, alice, bob):
            context.next_task()
            await context.call("r__ask", prompt="go", background=True)
        if restart:
            await host.restart()
        alice.cancel(every_task=True)
        await host.restart()
    assert {each.params["id"] for each in remote.calls("CancelTask")} == set(list(remote.tasks)[:2])


async def test_a_refusal_to_cancel_does_not_bring_the_token_to_the_model(tmp_path):
    async def refuse(request):
        return web.json_response({"error": {"message": request.headers["Authorization"]}}, status=403)

    async with MockRemote(Gate()) as remote, Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN"})) as host:
        context = host.context()
        handle = field((await context.call("r__ask", prompt="go", background=True)).text, "handle")
        remote.pages["/rpc"] = refuse
        result = await context.call("cancel", handle=handle)
    assert result.is_error and words(result.text) == "PERMISSION_DENIED: Bearer ***"
