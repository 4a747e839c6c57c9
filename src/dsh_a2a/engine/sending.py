"""SendMessage and SendStreamingMessage."""

import asyncio
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from dsh_a2a import fairness
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault, task_not_found
from dsh_a2a.protocol.lifecycle import INTERRUPTED, SUBMITTED, TERMINAL
from dsh_a2a.protocol.types import (
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from dsh_a2a.store import admission, reads
from dsh_a2a.store.admission import Admitted, IncomingMessage
from dsh_a2a.store.records import Record

from . import request_checks
from .adk_stream import AdkStream, is_from_adk
from .admission_policy import AdmissionPolicy
from .budget import budgets_of
from .caller import Caller
from .cards import Cards
from .dependencies import EngineDeps
from .push import delivery
from .run import large_message
from .scheduler import Scheduler
from .subscribers import ENDS_A_SEND, Stream, Waiter

F = TypeVar("F", Stream, Waiter)

SETTLED = TERMINAL | INTERRUPTED

_MANY_VALUES = 10_000
_NO_CONFIGURATION = SendMessageConfiguration()


class SendByContext(SendMessageRequest):
    """From a client that names no task. It answers the context's newest task, if that waits for input."""


def check_push_is_on(caller: Caller) -> None:
    if caller.anonymous or not caller.settings.push.enabled:
        problem = "need a credential" if caller.settings.push.enabled else "are off for this agent"
        raise A2AError(Fault.PUSH_NOTIFICATION_NOT_SUPPORTED, f"Push notifications {problem}.")


def _encoded(message: Message) -> Message:
    metadata = message.metadata and codec.encoded(message.metadata)
    return replace(message, parts=codec.encoded(message.parts), metadata=metadata)


def _reply(record: Record, history_length: int | None, *, has_waited: bool) -> bytes:
    if has_waited and not record.artifacts and record.load_parameters().replied:
        return b'{"message":%b}' % record.messages.rpartition(b"\n")[2]
    return b'{"task":%b}' % record.json(history_length)


class PendingReply(Struct):
    """That of a blocking send. The task may take hours, so a binding lets go of the request and must then `wait`."""

    waiter: Waiter
    account: int
    seconds: float
    history_length: int | None

    async def wait(self) -> bytes:
        try:
            record = await self.waiter.settled(self.account, self.seconds)
        finally:
            self.waiter.close()
        return _reply(record, self.history_length, has_waited=True)


class Sending:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler, cards: Cards, check_url: delivery.UrlCheck) -> None:
        self._deps = deps
        self._scheduler = scheduler
        self._cards = cards
        self._check_url = check_url

    async def send(self, caller: Caller, request: SendMessageRequest) -> bytes | PendingReply:
        settings, configuration = caller.settings, request.configuration
        waits = not configuration.return_immediately if configuration else settings.send_mode == "block"
        record, waiter = await self._admit(caller, request, Waiter, SETTLED)
        history_length = configuration.history_length if configuration else None
        if waits and record.state not in SETTLED:
            return PendingReply(waiter, record.account, settings.block_timeout_ms / 1000, history_length)
        waiter.close()
        return _reply(record, history_length, has_waited=waits)

    async def stream(self, caller: Caller, request: SendMessageRequest) -> Stream:
        record, stream = await self._admit(caller, request, Stream, ENDS_A_SEND)
        try:
            await stream.begin(record, (request.configuration or _NO_CONFIGURATION).history_length)
        except BaseException:
            stream.close()
            raise
        if is_from_adk(record.messages):
            stream.rewrite = AdkStream().rewrite
        return stream

    def webhook(self, caller: Caller, config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
        """The configuration, once it has been checked."""
        check_push_is_on(caller)
        delivery.check_config(config, caller.settings.push, self._check_url)
        return config

    async def _admit(
        self, caller: Caller, request: SendMessageRequest, kind: type[F], until: frozenset[TaskState]
    ) -> tuple[Record, F]:
        subscribers, store = self._deps.subscribers, self._deps.store
        budgets = budgets_of(caller.snapshot.settings, caller.account_id)
        policy = AdmissionPolicy(
            caller.settings, caller.anonymous, self._deps.disk.of(caller.account_id), caller.held_bytes, budgets
        )
        incoming = await self._incoming(caller, request)
        answer: asyncio.Future[tuple[Admitted, F]] = subscribers.loop.create_future()

        def admitted(result: Admitted | Exception) -> None:
            # This runs even if the caller has gone, and before any later event of the task is published.
            if isinstance(result, Admitted) and (result.claimed_task or result.record.state is SUBMITTED):
                self._scheduler.wake(caller.account_id, result.record.context_id, result.claimed_task)
            if answer.done():
                return
            if isinstance(result, Exception):
                answer.set_exception(result)
                return
            subscriber = kind(subscribers, result.record.id, caller, until)
            subscriber.cursor = result.record.seq  # earlier events of the same commit are published after this
            if store.database.shared and not result.claimed_task:
                subscriber.poke()  # another replica's signal may have come first
            answer.set_result((result, subscriber))

        store.submit(caller.account_id, admission.admit, (incoming, policy), admitted)
        try:
            result, subscriber = await answer
            if incoming.is_encoded:  # from here on its values count only if its run parses them
                self._deps.access.hold(caller, policy.request_bytes - caller.held_bytes)
            if not result.is_retry:
                return result.record, subscriber
            if record := await reads.task(store.reader, result.record.account, result.record.id):
                return record, subscriber
            raise task_not_found()
        except BaseException:
            if answer.done() and not answer.cancelled() and not answer.exception():
                answer.result()[1].close()
            raise
        finally:
            fairness.release()  # the task may take hours, and the next large message need not wait for it

    async def _incoming(self, caller: Caller, request: SendMessageRequest) -> IncomingMessage:
        message, settings = request.message, caller.settings
        configuration = request.configuration or _NO_CONFIGURATION
        request_checks.check_message(message)
        request_checks.history_length(configuration.history_length)
        parameters = request_checks.parameters(caller, request)
        fingerprint = b""
        if settings.deduplicate and not caller.anonymous:
            fingerprint = await fairness.compute(caller.held_bytes, codec.fingerprint, message)
        incoming = IncomingMessage(message, fingerprint, parameters, None, False, None, type(request) is SendByContext)
        if (size := caller.held_bytes) > fairness.LARGE_BYTES:
            await self._set_data_aside(caller, incoming, size)
        # These depend on settings, which may have changed since a message that is now being retried was accepted.
        try:
            if reason := await self._deps.checks.refusal(caller.account_id.agent, settings):
                raise A2AError(Fault.AGENT_MISCONFIGURED, reason)
            kind = self._deps.executors.kind_of(settings.executor_for(parameters.skill))
            incoming.can_start = not kind.has_limited_capacity
            if self._scheduler.paused or not self._deps.store.epoch:
                raise A2AError(
                    Fault.UNAVAILABLE,
                    Phrase("server.restarting", "The server is restarting. Send the message again."),
                    retry_after=1,
                )
            if parameters.skill:
                await self._check_skill(caller, parameters.skill)
            if settings.card.input_modes:
                request_checks.check_media_types(message, settings.card.input_modes)
            if configuration.task_push_notification_config:
                incoming.webhook = self.webhook(caller, configuration.task_push_notification_config)
        except A2AError as refusal:
            incoming.refusal = refusal
        return incoming

    async def _set_data_aside(self, caller: Caller, incoming: IncomingMessage, size: int) -> None:
        """Many values take far more memory than their text, and too long to encode inside a transaction."""
        self._deps.access.check_held(caller, for_run=large_message.COPIES * size)
        values = await fairness.compute(size, codec.count_values, incoming.message.plain_values())
        if values > _MANY_VALUES:
            self._deps.access.hold(caller, values * codec.VALUE_BYTES)
            incoming.message, incoming.is_encoded = await fairness.compute(size, _encoded, incoming.message), True

    async def _check_skill(self, caller: Caller, skill: str) -> None:
        skills = await self._cards.skills(caller.account_id.agent, caller.settings, extended=not caller.anonymous)
        if skill not in (offered := [known.id for known in skills]):
            problem = Phrase(
                "message.skill",
                "message.metadata.skill is not a skill of this agent, which offers {offered}.",
                offered=offered,
            )
            raise A2AError(Fault.INVALID_PARAMS, problem, field="message.metadata.skill")
