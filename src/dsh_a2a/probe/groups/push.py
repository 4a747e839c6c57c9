"""Push notifications. The only webhook ever registered is the probe's own receiver."""

import asyncio
import secrets
from typing import NamedTuple

from dsh_a2a.probe import shapes
from dsh_a2a.probe.checks import Group, Mismatch, Skip, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import TOO_QUICK, Interface
from dsh_a2a.probe.reply import Reply
from dsh_a2a.probe.webhook import Post
from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import ListPushConfigsResponse, StreamResponse, Task, TaskPushNotificationConfig

from .streams import state_of

PUSH = Group[Interface]("push")

CREATE, GET = "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig"
LIST, DELETE = "ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig"


class _Hook(NamedTuple):
    sent: TaskPushNotificationConfig
    id: str
    posts: asyncio.Queue[Post]

    @property
    def request(self) -> types.PushConfigRequest:
        return types.PushConfigRequest(self.sent.task_id, self.id)


def _reads(task_id: str) -> dict[str, types.Wire]:
    one = types.PushConfigRequest(task_id, new_id())
    return {GET: one, LIST: types.ListPushConfigsRequest(task_id), DELETE: one}


def _need_push(interface: Interface) -> None:
    need(interface.target.capabilities.push_notifications, "The card does not declare push notifications.")


def _expect_each(replies: dict[str, Reply], fault: Fault) -> None:
    for name, reply in replies.items():
        try:
            reply.expect_fault(fault)
        except Mismatch as mismatch:
            raise Mismatch(f"{name}: {mismatch}") from None


@PUSH.check("3.3.4", "Push that is not declared is refused by all four operations")
async def _(interface: Interface) -> None:
    need(not interface.target.capabilities.push_notifications, "The card declares push notifications.")
    # With no such task nothing can be posted, and the URL is the server's own.
    missing = new_id()
    requests = {CREATE: TaskPushNotificationConfig(str(interface.url.origin()), missing), **_reads(missing)}
    replies = {name: await interface.call(name, request) for name, request in requests.items()}
    _expect_each(replies, Fault.PUSH_NOTIFICATION_NOT_SUPPORTED)


@PUSH.check("3.1.8", "An unknown task's webhooks are not found")
async def _(interface: Interface) -> None:
    _need_push(interface)
    replies = {name: await interface.call(name, request) for name, request in _reads(new_id()).items()}
    need(
        not replies[LIST].is_fault(Fault.PUSH_NOTIFICATION_NOT_SUPPORTED) or interface.options.token,
        "It needs a token.",
    )
    _expect_each(replies, Fault.TASK_NOT_FOUND)


async def _register(interface: Interface, task: Task) -> _Hook:
    assert interface.receiver
    url, posts = interface.receiver.inbox()
    proof = types.AuthenticationInfo("Bearer", secrets.token_hex(16))
    sent = TaskPushNotificationConfig(url, task.id, new_id(), authentication=proof)
    reply = await interface.call(CREATE, sent)
    if reply.is_refusal:
        need((await interface.get(task.id)).status.state not in TERMINAL, TOO_QUICK)
        need(not reply.is_fault(Fault.INVALID_PARAMS), f"The server will not post to --webhook: {reply}")
    made = reply.result(TaskPushNotificationConfig)
    expect(made.id, "The webhook was given no id.")
    expect_equal("The URL and task", [made.url, made.task_id], [url, task.id])
    return _Hook(sent, made.id, posts)


async def _hook(interface: Interface) -> _Hook:
    _need_push(interface)
    if not interface.receiver:
        raise Skip("Give --webhook an address of this machine that the server may post to.")
    return await _register(interface, await interface.start_slow())


async def _listed(interface: Interface, hook: _Hook) -> list[str]:
    reply = await interface.call(LIST, types.ListPushConfigsRequest(hook.sent.task_id))
    return [config.id for config in reply.result(ListPushConfigsResponse).configs]


async def _need_running(interface: Interface, hook: _Hook) -> None:
    """A server may drop a task's webhooks when it ends."""
    need((await interface.get(hook.sent.task_id)).status.state not in TERMINAL, TOO_QUICK)


@PUSH.check("3.1.7", "A webhook is created")
async def _(interface: Interface) -> None:
    await interface.shared(_hook)


@PUSH.check("3.1.8", "It can be read back")
async def _(interface: Interface) -> None:
    hook = await interface.shared(_hook)
    reply = await interface.call(GET, hook.request)
    await _need_running(interface, hook)
    expect_equal("The URL", reply.result(TaskPushNotificationConfig).url, hook.sent.url)


@PUSH.check("3.1.9", "It is listed")
async def _(interface: Interface) -> None:
    hook = await interface.shared(_hook)
    listed = await _listed(interface, hook)
    await _need_running(interface, hook)
    expect_equal("The list of ids", listed, [hook.id])


@PUSH.check("3.1.10", "A deleted webhook is gone, and deleting it again succeeds")
async def _(interface: Interface) -> None:
    kept = await interface.shared(_hook)
    hook = await _register(interface, await interface.get(kept.sent.task_id))
    deletions = [await interface.call(DELETE, hook.request) for _ in range(2)]
    await _need_running(interface, hook)
    for reply in deletions:
        reply.payload()
    (await interface.call(GET, hook.request)).expect_fault(Fault.TASK_NOT_FOUND)
    expect(hook.id not in await _listed(interface, hook), "It is still listed.")


async def _delivered(interface: Interface) -> list[Post]:
    hook, posts = await interface.shared(_hook), list[Post]()
    await _need_running(interface, hook)
    task = await interface.end(hook.sent.task_id)
    try:
        while not posts or state_of(_frame(interface, posts[-1], task)) not in TERMINAL:
            posts.append(await asyncio.wait_for(hook.posts.get(), interface.options.patience * 3))
    except TimeoutError:
        raise Mismatch(f"The task ended, and {len(posts)} posts came, none of which said so.") from None
    return posts


def _frame(interface: Interface, post: Post, task: Task) -> StreamResponse:
    try:
        frame = shapes.read(codec.parse(post.body), StreamResponse, interface.strays)
    except A2AError:
        raise Mismatch(f"A post is not JSON: {quote(post.body)}") from None
    if update := frame.status_update or frame.artifact_update:
        expect_equal("A post's task", update.task_id, task.id)
    return frame


@PUSH.check("4.3.3", "The task's end is posted to it, as a stream frame")
async def _(interface: Interface) -> None:
    await interface.shared(_delivered)


@PUSH.check("13.2", "Each post carries the webhook's credentials")
async def _(interface: Interface) -> None:
    proof = (await interface.shared(_hook)).sent.authentication
    assert proof
    for post in await interface.shared(_delivered):
        expect_equal("Authorization", post.headers.get("Authorization"), f"{proof.scheme} {proof.credentials}")
