"""Which messages are taken, and the words in which the others are refused.

These are functions of the settings and of what the store's transaction has read under the account's lock. They change
nothing in the store and never wait, so every limit is exact.
"""

from msgspec import Struct

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault, invalid, task_not_found
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, INPUT_REQUIRED, SUBMITTED, TERMINAL, WORKING
from dsh_a2a.protocol.types import Message
from dsh_a2a.store.accounts import NUMBERS, Counters
from dsh_a2a.store.admission import AdmissionFacts, IncomingMessage
from dsh_a2a.store.records import Record
from dsh_a2a.store.usage import Spending

from .budget import Budgets
from .disk.quota import AccountDisk

MAX_HISTORY_BYTES = 32 << 20  # each follow-up rewrites the whole history
MAX_WEBHOOKS_PER_TASK = 16

_SUBMITTED, _WORKING, _AUTH_REQUIRED = NUMBERS[SUBMITTED], NUMBERS[WORKING], NUMBERS[AUTH_REQUIRED]


class AdmissionPolicy(Struct):
    """The store's `admission.AdmissionRules`, for one caller."""

    settings: AgentSettings
    is_anonymous: bool
    disk: AccountDisk | None = None
    request_bytes: int = 0
    budgets: Budgets | None = None

    def decide(self, incoming: IncomingMessage, facts: AdmissionFacts) -> str:
        message = incoming.message
        if message.task_id:
            _check_follow_up(message, facts.task)
        if self.is_anonymous and message.context_id and facts.is_new_context:
            raise invalid("message.contextId", "must be one that this server issued; leave it out to start a context")
        _check_load(self.settings, facts.counters, facts.now)
        if self.disk:
            self.disk.check_message(facts.stored_bytes, self.request_bytes)
        return _rejection(self.settings, incoming.parameters.hops, facts.turn)

    def has_budget(self) -> bool:
        return self.budgets is not None

    def check_budget(self, spent: Spending) -> None:
        assert self.budgets
        self.budgets.check(spent)

    def check_webhook_room(self, others: int) -> None:
        check_webhook_room(others)


def check_webhook_room(others: int) -> None:
    if others >= MAX_WEBHOOKS_PER_TASK:
        message = f"A task can have {MAX_WEBHOOKS_PER_TASK} push configurations. Delete one first."
        raise A2AError(Fault.INVALID_PARAMS, message)


def _check_follow_up(message: Message, task: Record | None) -> None:
    if not task:
        raise task_not_found()
    if message.context_id not in ("", task.context_id):
        raise invalid("message.contextId", "is not the context of that task")
    if task.state is INPUT_REQUIRED:
        if len(task.messages) + len(codec.encode(message)) > MAX_HISTORY_BYTES:
            problem = f"With this message the task's history would pass {MAX_HISTORY_BYTES >> 20} MiB"
            raise A2AError(Fault.REQUEST_TOO_LARGE, f"{problem}. Send less, or cancel the task and start another.")
        return
    if task.state in TERMINAL:
        problem = f"The task has ended ({task.state.name})"
    elif task.state is AUTH_REQUIRED:
        problem = "The task waits for the operator, and no message can settle that"
    else:
        problem = "The task is not waiting for input"
    raise A2AError(Fault.UNSUPPORTED_OPERATION, f"{problem}. Send the contextId without the taskId to carry on.")


def _check_load(settings: AgentSettings, counters: Counters, now: int) -> None:
    limit = settings.rate_limit_per_minute
    if limit and (wait := counters.messages.seconds_until_below(limit, now)):
        message = Phrase(
            "console.rate",
            "Rate limit reached: {limit} messages a minute (rateLimitPerMinute). Retry in {wait} s.",
            limit=limit,
            wait=wait,
        )
        raise A2AError(Fault.RATE_LIMITED, message, retry_after=wait)
    limit = settings.max_concurrent_tasks
    if limit and counters.tasks[_SUBMITTED] + counters.tasks[_WORKING] + counters.tasks[_AUTH_REQUIRED] >= limit:
        message = Phrase(
            "console.busy",
            "You have {limit} tasks running or queued (maxConcurrentTasks). Wait for one to end, or cancel one.",
            limit=limit,
        )
        raise A2AError(Fault.TOO_MANY_TASKS, message, retry_after=1)


def _rejection(settings: AgentSettings, hops: int, turn: int) -> str:
    if 0 < settings.max_hops < hops:
        return Phrase(
            "cause.hops",
            "This work has passed through {hops} agents, more than the {limit} allowed (maxHops). "
            "The agents may be calling each other in a ring.",
            hops=hops,
            limit=settings.max_hops,
        )
    if 0 < settings.max_context_turns < turn:
        return Phrase(
            "cause.turns",
            "This context has had its {limit} messages (maxContextTurns). Start a new one.",
            limit=settings.max_context_turns,
        )
    return ""
