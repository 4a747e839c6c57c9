"""What a second caller can learn of the first one's task, or do to it. The task is one that the probe started."""

from collections.abc import Callable

from dsh_a2a.probe.checks import Group, expect, expect_equal, need
from dsh_a2a.probe.interface import TOO_QUICK, Interface
from dsh_a2a.probe.reply import Reply
from dsh_a2a.protocol import types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import CANCELED, TERMINAL
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import ListTasksResponse, Task

from . import listing, push

SECOND_PEER = Group[Interface]("second-peer")


async def _second_token(interface: Interface) -> str:
    token = interface.options.second_token
    need(interface.options.token and token, "Give another peer's token with --second-token-env.")
    reply = await interface.get_missing(token=token)
    expect(not reply.is_denial, f"It was refused: {reply}")
    return token


async def _as_other(interface: Interface, name: str, request: Callable[[Task], types.Wire]) -> Reply:
    token = await interface.shared(_second_token)
    return await interface.call(name, request(await interface.ended_task()), token=token)


def _expect_hidden(reply: Reply) -> None:
    """The spec asks for a not-found error in one place, and for an authorization error in another."""
    if not reply.is_denial:
        reply.expect_fault(Fault.TASK_NOT_FOUND)


@SECOND_PEER.check("7.4", "The second token is accepted")
async def _(interface: Interface) -> None:
    await interface.shared(_second_token)


@SECOND_PEER.check("13.1", "It cannot read the first peer's task")
async def _(interface: Interface) -> None:
    _expect_hidden(await _as_other(interface, "GetTask", lambda task: types.GetTaskRequest(task.id)))


@SECOND_PEER.check("3.3.2", "That task looks exactly like a missing one", advice=True)
async def _(interface: Interface) -> None:
    token, task_id, missing = await interface.shared(_second_token), (await interface.ended_task()).id, new_id()
    seen = []
    for each in (task_id, missing):
        reply = await interface.call("GetTask", types.GetTaskRequest(each), token=token)
        seen.append([reply.status, reply.error.get("code"), str(reply.error.get("message")).replace(each, "ID")])
    expect_equal("The error", *seen)


@SECOND_PEER.check("13.1", "It does not see the task in a list")
async def _(interface: Interface) -> None:
    token, task = await interface.shared(_second_token), await interface.ended_task()
    for context in ("", task.context_id):
        reply = await listing.ask(interface, token=token, context_id=context, page_size=100, history_length=0)
        if not (context and reply.is_refusal):
            expect(all(each.id != task.id for each in reply.result(ListTasksResponse).tasks), "It is listed.")


@SECOND_PEER.check("13.1", "It cannot send a message to the task")
async def _(interface: Interface) -> None:
    def request(task: Task) -> types.Wire:
        return types.SendMessageRequest(interface.message(task_id=task.id))

    _expect_hidden(await _as_other(interface, "SendMessage", request))


@SECOND_PEER.check("13.1", "It cannot read the task's webhooks")
async def _(interface: Interface) -> None:
    need(interface.target.capabilities.push_notifications, "The card does not declare push notifications.")
    _expect_hidden(await _as_other(interface, push.LIST, lambda task: types.ListPushConfigsRequest(task.id)))


@SECOND_PEER.check("13.1", "It cannot subscribe to the task")
async def _(interface: Interface) -> None:
    interface.need_streaming()
    _expect_hidden(await _as_other(interface, "SubscribeToTask", lambda task: types.SubscribeToTaskRequest(task.id)))


@SECOND_PEER.check("13.1", "It cannot cancel a running task")
async def _(interface: Interface) -> None:
    token = await interface.shared(_second_token)
    task = await interface.start_slow()
    reply = await interface.cancel(task.id, token=token)
    state = (await interface.get(task.id)).status.state
    await interface.cancel(task.id)
    expect(state is not CANCELED, "It canceled the task.")
    _expect_hidden(reply)
    need(state not in TERMINAL, TOO_QUICK)
