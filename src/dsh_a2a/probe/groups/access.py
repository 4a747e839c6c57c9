"""Whether the card's URL works, and who is let in there."""

import secrets

from dsh_a2a.probe.checks import Group, Mismatch, Skip, expect, need
from dsh_a2a.probe.interface import Interface
from dsh_a2a.probe.reply import Reply
from dsh_a2a.protocol import types
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.time_and_ids import new_id

REACH = Group[Interface]("card-url")
AUTHENTICATION = Group[Interface]("authentication")
EXTENDED_CARD = Group[Interface]("extended-card")


@REACH.check("8.3.1", "The card's URL answers as an A2A endpoint, with no redirect", always=True)
async def _(interface: Interface) -> None:
    interface.blocked, origin = "The card's URL could not be used.", interface.url.origin()
    reply = await interface.get_missing()
    if reply.status == 404 and not reply.is_fault(Fault.TASK_NOT_FOUND):
        # It could be the task that is missing, or the endpoint.
        reply = await interface.call("ListTasks", types.ListTasksRequest(page_size=1))
        is_there = reply.status != 404
    else:
        is_there = True
    speaks = reply.error or reply.is_denial or (reply.status == 200 and reply.document)
    expect(is_there and speaks, f"{interface.url.with_query(None)} answers {reply}")
    is_trusted = interface.target.transport.trusts(interface.url)
    interface.blocked = "" if is_trusted else f"The card's URL is on another origin. Pass --allow-origin {origin}"


def _need_protection(interface: Interface) -> None:
    need(interface.target.wants_credential, "The card lets callers in without a credential.")


def _expect_denial(reply: Reply, what: str) -> None:
    expect(reply.is_denial, f"{what} got {reply}")


@AUTHENTICATION.check("7.4", "A message with no token is refused")
async def _(interface: Interface) -> None:
    _need_protection(interface)
    _expect_denial(await interface.send(interface.message(), token=""), "It")


@AUTHENTICATION.check("7.4", "A wrong token is refused")
async def _(interface: Interface) -> None:
    _need_protection(interface)
    _expect_denial(await interface.get_missing(token=secrets.token_urlsafe(24)), "It")


@AUTHENTICATION.check("13.1", "Every other operation needs the token too")
async def _(interface: Interface) -> None:
    _need_protection(interface)
    missing, capabilities = new_id(), interface.target.capabilities
    requests: dict[str, types.Wire] = {
        "GetTask": types.GetTaskRequest(missing),
        "ListTasks": types.ListTasksRequest(page_size=1),
        "CancelTask": types.CancelTaskRequest(missing),
    }
    if capabilities.streaming:
        requests["SendStreamingMessage"] = types.SendMessageRequest(interface.message(task_id=missing))
        requests["SubscribeToTask"] = types.SubscribeToTaskRequest(missing)
    if capabilities.push_notifications:
        requests["ListTaskPushNotificationConfigs"] = types.ListPushConfigsRequest(missing)
    for name, request in requests.items():
        _expect_denial(await interface.call(name, request, token=""), f"{name} with no token")


@AUTHENTICATION.check("3.3.2", "A refusal is a 401 with a challenge", advice=True)
async def _(interface: Interface) -> None:
    _need_protection(interface)
    reply = await interface.get_missing(token="")
    need(reply.is_denial, "The call was not refused.")
    expect(reply.status == 401 and "WWW-Authenticate" in reply.headers, f"No WWW-Authenticate came with {reply}")


# Last, since the checks above need no token.
@AUTHENTICATION.check("7.4", "The caller is let in on the card's terms", always=True)
async def _(interface: Interface) -> None:
    if not (reply := await interface.get_missing()).is_denial:
        return
    if interface.options.token:
        interface.blocked = "The token was refused."
        raise Mismatch(f"The token was refused: {reply}")
    interface.blocked = "The server wants a token. Pass --token-env or --token-stdin."
    expect(interface.target.wants_credential, f"The card asks for no credential, and the server answers {reply}")
    raise Skip(interface.blocked)


async def _extended_card(interface: Interface, token: str | None = None) -> Reply:
    return await interface.call("GetExtendedAgentCard", types.GetExtendedAgentCardRequest(), token=token)


@EXTENDED_CARD.check("3.3.4", "An extended card that is not declared is unsupported")
async def _(interface: Interface) -> None:
    need(not interface.target.capabilities.extended_agent_card, "The card declares an extended card.")
    (await _extended_card(interface)).expect_fault(Fault.UNSUPPORTED_OPERATION)


@EXTENDED_CARD.check("3.1.11", "A declared one is a valid card, or is said not to be configured")
async def _(interface: Interface) -> None:
    need(interface.target.capabilities.extended_agent_card, "The card declares no extended card.")
    need(interface.options.token, "It needs a token.")
    if (reply := await _extended_card(interface)).is_refusal:
        reply.expect_fault(Fault.EXTENDED_AGENT_CARD_NOT_CONFIGURED)
    else:
        reply.result(types.AgentCard)


@EXTENDED_CARD.check("13.3", "It is not shown without a token")
async def _(interface: Interface) -> None:
    need(interface.target.capabilities.extended_agent_card, "The card declares no extended card.")
    expect((await _extended_card(interface, "")).is_refusal, "A caller with no token was given it.")
