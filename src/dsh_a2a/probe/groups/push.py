"""Push notifications. The only webhook ever registered is the probe's own receiver."""

import asyncio
import secrets
from typing import NamedTuple

from dsh_a2a.probe import shapes
from dsh_a2a.probe.checks import Group, Mismatch, Skip, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import TOO_QUICK, Trial
from dsh_a2a.probe.reply import Reply
from dsh_a2a.probe.webhook import Post
from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import mint_id
from dsh_a2a.protocol.types import ListPushConfigsResponse, StreamResponse, Task, TaskPushNotificationConfig

from .streams import state_of

PUSH = Group[Trial]("push")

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
    one = types.PushConfigRequest(task_id, mint_id())
    return {GET: one, LIST: types.ListPushConfigsRequest(task_id), DELETE: one}


def _need_push(trial: Trial) -> None:
    need(trial.site.capabilities.push_notifications, "The card does not declare push notifications.")


def _expect_each(replies: dict[str, Reply], fault: Fault) -> None:
    for name, reply in replies.items():
        try:
            reply.expect_fault(fault)
        except Mismatch as mismatch:
            raise Mismatch(f"{name}: {mismatch}") from None


@PUSH.check("3.3.4", "Push that is not declared is refused by all four operations")
async def _(trial: Trial) -> None:
    need(not trial.site.capabilities.push_notifications, "The card declares push notifications.")
    # With no such task nothing can be posted, and the URL is the server's own.
    missing = mint_id()
    requests = {CREATE: TaskPushNotificationConfig(str(trial.url.origin()), missing), **_reads(missing)}
    replies = {name: await trial.call(name, request) for name, request in requests.items()}
    _expect_each(replies, Fault.PUSH_NOTIFICATION_NOT_SUPPORTED)


@PUSH.check("3.1.8", "An unknown task's webhooks are not found")
async def _(trial: Trial) -> None:
    _need_push(trial)
    replies = {name: await trial.call(name, request) for name, request in _reads(mint_id()).items()}
    need(not replies[LIST].is_fault(Fault.PUSH_NOTIFICATION_NOT_SUPPORTED) or trial.options.token, "It needs a token.")
    _expect_each(replies, Fault.TASK_NOT_FOUND)


async def _register(trial: Trial, task: Task) -> _Hook:
    assert trial.receiver
    url, posts = trial.receiver.inbox()
    proof = types.AuthenticationInfo("Bearer", secrets.token_hex(16))
    sent = TaskPushNotificationConfig(url, task.id, mint_id(), authentication=proof)
    reply = await trial.call(CREATE, sent)
    if reply.is_refusal:
        need((await trial.get(task.id)).status.state not in TERMINAL, TOO_QUICK)
        need(not reply.is_fault(Fault.INVALID_PARAMS), f"The server will not post to --webhook: {reply}")
    made = reply.result(TaskPushNotificationConfig)
    expect(made.id, "The webhook was given no id.")
    expect_equal("The URL and task", [made.url, made.task_id], [url, task.id])
    return _Hook(sent, made.id, posts)


async def _hook(trial: Trial) -> _Hook:
    _need_push(trial)
    if not trial.receiver:
        raise Skip("Give --webhook an address of this machine that the server may post to.")
    return await _register(trial, await trial.start_slow())


async def _listed(trial: Trial, hook: _Hook) -> list[str]:
    reply = await trial.call(LIST, types.ListPushConfigsRequest(hook.sent.task_id))
    return [config.id for config in reply.result(ListPushConfigsResponse).configs]


async def _need_running(trial: Trial, hook: _Hook) -> None:
    """A server may drop a task's webhooks when it ends."""
    need((await trial.get(hook.sent.task_id)).status.state not in TERMINAL, TOO_QUICK)


@PUSH.check("3.1.7", "A webhook is created")
async def _(trial: Trial) -> None:
    await trial.shared(_hook)


@PUSH.check("3.1.8", "It can be read back")
async def _(trial: Trial) -> None:
    hook = await trial.shared(_hook)
    reply = await trial.call(GET, hook.request)
    await _need_running(trial, hook)
    expect_equal("The URL", reply.result(TaskPushNotificationConfig).url, hook.sent.url)


@PUSH.check("3.1.9", "It is listed")
async def _(trial: Trial) -> None:
    hook = await trial.shared(_hook)
    listed = await _listed(trial, hook)
    await _need_running(trial, hook)
    expect_equal("The list of ids", listed, [hook.id])


@PUSH.check("3.1.10", "A deleted webhook is gone, and deleting it again succeeds")
async def _(trial: Trial) -> None:
    kept = await trial.shared(_hook)
    hook = await _register(trial, await trial.get(kept.sent.task_id))
    deletions = [await trial.call(DELETE, hook.request) for _ in range(2)]
    await _need_running(trial, hook)
    for reply in deletions:
        reply.payload()
    (await trial.call(GET, hook.request)).expect_fault(Fault.TASK_NOT_FOUND)
    expect(hook.id not in await _listed(trial, hook), "It is still listed.")


async def _delivered(trial: Trial) -> list[Post]:
    hook, posts = await trial.shared(_hook), list[Post]()
    await _need_running(trial, hook)
    task = await trial.end(hook.sent.task_id)
    try:
        while not posts or state_of(_frame(trial, posts[-1], task)) not in TERMINAL:
            posts.append(await asyncio.wait_for(hook.posts.get(), trial.options.patience * 3))
    except TimeoutError:
        raise Mismatch(f"The task ended, and {len(posts)} posts came, none of which said so.") from None
    return posts


def _frame(trial: Trial, post: Post, task: Task) -> StreamResponse:
    try:
        frame = shapes.read(codec.parse(post.body), StreamResponse, trial.strays)
    except A2AError:
        raise Mismatch(f"A post is not JSON: {quote(post.body)}") from None
    if update := frame.status_update or frame.artifact_update:
        expect_equal("A post's task", update.task_id, task.id)
    return frame


@PUSH.check("4.3.3", "The task's end is posted to it, as a stream frame")
async def _(trial: Trial) -> None:
    await trial.shared(_delivered)


@PUSH.check("13.2", "Each post carries the webhook's credentials")
async def _(trial: Trial) -> None:
    proof = (await trial.shared(_hook)).sent.authentication
    assert proof
    for post in await trial.shared(_delivered):
        expect_equal("Authorization", post.headers.get("Authorization"), f"{proof.scheme} {proof.credentials}")
