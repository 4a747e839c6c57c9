"""What the panel's page of a conversation needs: its stream, its files, and the console's messages."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Download, MessageText, Reply, Stream, operation
from dsh_a2a.admin.operations import agents, contexts, tasks
from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Role, SendMessageRequest

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext

MAX_MESSAGE_BYTES = 16 << 20


class Attachment(Reply, forbid_unknown_fields=True):
    filename: str
    raw: bytes
    media_type: str = ""


class Webhooks(Reply):
    webhooks: list[tasks.Webhook]


@operation("GET", "/api/conversation", streams=True)
async def follow(admin: AdminContext, id: str, agent: str = "", peer: str = "") -> Stream:
    from dsh_a2a.store import admin_queries

    from .feed import Feed

    context, task = await contexts.find(admin, id, agent, peer), await admin_queries.task(admin.scans, id)
    is_its_own = task and (task.account_id, task.context_id) == (context.account_id, context.id)
    return Feed(admin.scans, admin.engine.files, context, task.n if task and is_its_own else None)


@operation("GET", "/api/tasks/{id}/webhooks")
async def webhooks(admin: AdminContext, id: str) -> Webhooks:
    from dsh_a2a.store import admin_queries

    row = await tasks.find(admin, id)
    return Webhooks([tasks.webhook_view(each) for each in await admin_queries.webhooks(admin.scans, row.n)])


@operation("GET", "/api/tasks/{id}/part")
async def download(admin: AdminContext, id: str, place: str) -> Download:
    from dsh_a2a.store import reads

    from .parts import Parts

    row = await tasks.find(admin, id)
    record = await reads.task(admin.scans, await admin.engine.store.account_number(row.account_id), row.n)
    if record and (found := await asyncio.to_thread(Parts(admin.engine.files, record).download, place)):
        return found
    raise AdminError("not-found", Phrase("conversation.noPart", "The task has no such part."))


@operation("POST", "/api/agents/{name}/console", streams=True, max_body_bytes=MAX_MESSAGE_BYTES)
async def send(
    admin: AdminContext,
    name: str,
    text: MessageText = "",
    files: tuple[Attachment, ...] = (),
    context_id: str = "",
    task_id: str = "",
    skill: str = "",
) -> Stream:
    from dsh_a2a.config.trust import OPERATOR
    from dsh_a2a.engine import subscribers
    from dsh_a2a.engine.caller import Caller
    from dsh_a2a.store.accounts import AccountId

    agent = admin.agent(name)
    if not agent.enabled:
        raise AdminError(
            "conflict", Phrase("console.disabled", "The agent {name} is disabled. Enable it first.", name=name)
        )
    # A peer would be told only that something is wrong.
    if await admin.engine.checks.refusal(name, agent):
        problems = await admin.engine.checks.problems(name, agent)
        raise AdminError("unavailable", joined([problem.detail for problem in problems], "\n"))
    required = ",".join(extension.uri for extension in agent.card.extensions if extension.required)
    await admin.record("agent.console", name=name)
    url = agents.url_of(admin, name)
    caller = Caller(AccountId(name, OPERATOR), admin.config.current(), url, lambda _: True, "", required)
    caller.held_bytes = len(text) + sum(len(file.raw) for file in files)
    parts = [Part(text)] if text else []
    parts += [Part(**msgspec.structs.asdict(file)) for file in files]
    message = Message(new_id(), Role.USER, parts, context_id, task_id, {"skill": skill} if skill else None)
    stream = await admin.engine.operations.call("SendStreamingMessage", caller, SendMessageRequest(message))
    assert isinstance(stream, subscribers.Stream)
    return stream
