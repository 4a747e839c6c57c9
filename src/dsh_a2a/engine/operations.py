"""The eleven operations. Every binding comes through `call`, and gets back JSON or a stream of it."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import A2AError, Fault, invalid, task_not_found
from dsh_a2a.protocol.lifecycle import CANCELED, TERMINAL
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.store import accounts, list_tasks, reads, webhooks
from dsh_a2a.store.records import Record

from . import request_checks
from .access import Access, agent_not_found
from .admission_policy import check_webhook_room
from .caller import Caller
from .cards import Cards
from .control import Control
from .dependencies import EngineDeps
from .sending import PendingReply, Sending, check_push_is_on
from .subscribers import Stream

Result = bytes | PendingReply | Stream

_NOT_READS = frozenset({"SendMessage", "SendStreamingMessage", "CancelTask"})
# What a disabled agent still does for a peer, and for a caller without a credential.
_ON_OWN_TASKS = frozenset(OPERATIONS) - {"SendMessage", "SendStreamingMessage", "GetExtendedAgentCard"}
_BY_TASK_ID = frozenset({"GetTask", "SubscribeToTask", "CancelTask"})


class Operations:
    def __init__(self, deps: EngineDeps, access: Access, sending: Sending, control: Control, cards: Cards) -> None:
        self._deps = deps
        self._store = deps.store
        self._access = access
        self._sending = sending
        self._control = control
        self._cards = cards
        self._handlers: dict[str, Callable[[Caller, Any], Awaitable[Result]]] = {
            "SendMessage": sending.send,
            "SendStreamingMessage": sending.stream,
            "GetTask": self._get_task,
            "ListTasks": self._list_tasks,
            "CancelTask": self._cancel_task,
            "SubscribeToTask": self._subscribe,
            "CreateTaskPushNotificationConfig": self._create_push_config,
            "GetTaskPushNotificationConfig": self._get_push_config,
            "ListTaskPushNotificationConfigs": self._list_push_configs,
            "DeleteTaskPushNotificationConfig": self._delete_push_config,
            "GetExtendedAgentCard": self._extended_card,
        }

    def call(self, name: str, caller: Caller, request: Any) -> Awaitable[Result]:
        """`request` has the type that the operations table gives. Raises `A2AError`."""
        if not caller.settings.enabled and name not in (_BY_TASK_ID if caller.anonymous else _ON_OWN_TASKS):
            raise agent_not_found()
        self._access.check(caller, request.tenant, is_read=name not in _NOT_READS, is_cancel=name == "CancelTask")
        return self._handlers[name](caller, request)

    async def file(self, caller: Caller, task_id: str, artifact_id: str) -> tuple[Path, types.Part]:
        """A delivered file that was too large to go inline, for the peer whose task it is."""
        self._access.check(caller, "", is_read=True)
        record = await self._record(caller, task_id)
        for artifact in record.load_artifacts():
            if artifact.artifact_id == artifact_id and (path := self._deps.files.stored(record.id, artifact_id)):
                return path, artifact.parts[0]
        raise task_not_found()

    async def _record(self, caller: Caller, task_id: str) -> Record:
        request_checks.task_id("id", task_id)
        if record := await reads.task(self._store.reader, await self._store.account_number(caller.account_id), task_id):
            return record
        # Anyone can call without a credential, so there only a task's id marks its owner.
        raise agent_not_found() if caller.anonymous and not caller.settings.enabled else task_not_found()

    async def _get_task(self, caller: Caller, request: types.GetTaskRequest) -> bytes:
        length = request_checks.history_length(request.history_length)
        return (await self._record(caller, request.id)).json(length)

    async def _list_tasks(self, caller: Caller, request: types.ListTasksRequest) -> bytes:
        if caller.anonymous:
            raise A2AError(Fault.UNSUPPORTED_OPERATION, "Listing tasks needs a credential.")
        query, database = request_checks.query(request), self._store.database
        account = await accounts.find(database.reader, caller.account_id)
        page = (
            await list_tasks.page(database.reader, database.background, account, query)
            if account
            else list_tasks.Page([], None, 0)
        )
        values = (b",".join(page.tasks), request_checks.page_token(page.next), query.size, page.total)
        return b'{"tasks":[%b],"nextPageToken":"%b","pageSize":%d,"totalSize":%d}' % values

    async def _cancel_task(self, caller: Caller, request: types.CancelTaskRequest) -> bytes:
        record = await self._record(caller, request.id)
        if record.state not in TERMINAL:
            record = await self._control.cancel(caller.account_id, record.id, caller)
        if record.state in TERMINAL and record.state is not CANCELED:
            raise A2AError(
                Fault.TASK_NOT_CANCELABLE,
                Phrase("task.notCancelable", "The task has already ended ({state}).", state=record.state.name),
            )
        return record.json()

    async def _subscribe(self, caller: Caller, request: types.SubscribeToTaskRequest) -> Stream:
        # It subscribes before the snapshot is read, so that no event falls between them.
        stream = Stream(self._deps.subscribers, request.id, caller, TERMINAL)
        try:
            record = await self._record(caller, request.id)
            if record.state in TERMINAL:
                raise A2AError(Fault.UNSUPPORTED_OPERATION, f"The task has ended ({record.state.name}). Use GetTask.")
            await stream.begin(record)
        except BaseException:
            stream.close()
            raise
        return stream

    async def _create_push_config(self, caller: Caller, request: types.TaskPushNotificationConfig) -> bytes:
        await self._push_configs(caller, request.task_id)  # a missing task is named before a bad URL
        config = self._sending.webhook(caller, request)
        return await self._store.write(caller.account_id, webhooks.create, config, check_webhook_room)

    async def _push_configs(self, caller: Caller, task_id: str) -> dict[str, bytes]:
        check_push_is_on(caller)
        account = await self._store.account_number(caller.account_id)
        return await webhooks.configs(self._store.reader, account, request_checks.task_id("taskId", task_id))

    async def _get_push_config(self, caller: Caller, request: types.PushConfigRequest) -> bytes:
        if config := (await self._push_configs(caller, request.task_id)).get(request.id):
            return config
        raise A2AError(Fault.TASK_NOT_FOUND, "The task has no such push configuration.")

    async def _list_push_configs(self, caller: Caller, request: types.ListPushConfigsRequest) -> bytes:
        configs = await self._push_configs(caller, request.task_id)
        ids = list(configs)
        if request.page_size < 0:
            raise invalid("pageSize", "cannot be negative")
        if request.page_token and request.page_token not in configs:
            raise invalid("pageToken", "is not one that this server issued")
        start = ids.index(request.page_token) if request.page_token else 0
        end = start + (request.page_size or len(ids))
        page = b",".join(configs[webhook_id] for webhook_id in ids[start:end])
        return b'{"configs":[%b],"nextPageToken":%b}' % (page, codec.encode(ids[end] if end < len(ids) else ""))

    async def _delete_push_config(self, caller: Caller, request: types.PushConfigRequest) -> bytes:
        if request.id in await self._push_configs(caller, request.task_id):
            await self._store.write(caller.account_id, webhooks.delete, request.task_id, request.id)
        return b"{}"

    async def _extended_card(self, caller: Caller, request: types.GetExtendedAgentCardRequest) -> bytes:
        if caller.anonymous:
            raise A2AError(Fault.UNAUTHENTICATED, "The extended card needs a credential.")
        if not caller.settings.card.extended_skills:
            raise A2AError(Fault.UNSUPPORTED_OPERATION, "This agent has no extended card.")
        return await self._cards.render(caller.snapshot, caller.account_id.agent, caller.endpoint, extended=True)
