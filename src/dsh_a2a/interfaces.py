"""Where the engine, the kinds of executor and the tools meet. None of them imports another; `app` joins them."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from dsh_a2a.config.settings import AgentSettings, SkillSettings
from dsh_a2a.cost import Tokens
from dsh_a2a.executor import Executor, Facts, File, Progress, Run

if TYPE_CHECKING:
    from dsh_a2a.sandbox.workspace import Workspace

SESSION_KEY = "session"  # the key in a context's memory that holds its DSH session id


class ContextRef(Struct, frozen=True):
    agent: str
    peer: str
    context_id: str
    memory: dict[str, Any]


Check = Literal["config", "executor", "dsh", "approvals", "jail", "model key"]


class Problem(NamedTuple):
    check: Check
    detail: str  # for the operator: what is wrong, and the fix


@dataclass
class Validation:
    """What one kind of executor has found out about an agent. It is kept for as long as it `is_fresh`."""

    problems: list[Problem] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # the agent's own, listed only if it has `approvals`
    unmatched: list[str] = field(default_factory=list)  # the entries of `approvals` that cover none of `tools`

    def is_fresh(self) -> bool:
        """Whether nothing that it was found from has changed. Every message asks."""
        return True

    def credential_problems(self) -> list[Problem]:
        """These are found anew for every message, and refuse no edit, since a key can be set afterwards."""
        return []


class Validator(Protocol):
    async def validate(self, name: str, agent: AgentSettings) -> Validation | None:
        """None if the agent has no executor of this kind."""


class JailOwner(Protocol):
    @property
    def agent(self) -> str: ...

    @property
    def peer(self) -> str: ...


class Jail(Protocol):
    """The processes that work for one peer of one agent."""

    @property
    def spec(self) -> JailOwner: ...

    @property
    def pids(self) -> Sequence[int]: ...

    async def kill_commands(self, reason: str) -> None:
        """Returns when they are gone. `reason` is for the model."""


class ExecutorKind(Validator, Protocol):
    """One way to run tasks: plain functions, or DSH. A kind is asked about every agent and every context."""

    has_limited_capacity: bool  # if not, `acquire` never waits, and a task can start in the commit that admits it
    can_resume: bool  # its runs get a `Resumption`
    parses_data: bool  # if not, the data and metadata of a large message are left as `msgspec.Raw`

    def runs(self, executor: str) -> bool:
        """Whether this value of the setting `executor` is one of the kind's."""

    def acquire(
        self, run: Run, executor: str, on_wait: Callable[[], Awaitable[None]]
    ) -> AbstractAsyncContextManager[Executor]:
        """Holds capacity for the run. If there is none, it awaits `on_wait` and then waits its turn.

        Entering may raise `TaskFailed` or `TaskRejected`. The task is still SUBMITTED then, and what is given to
        `run.host.remember` is committed with its start. The executor is called at most once, with the same run.
        """

    async def skills(self, agent: str, settings: AgentSettings) -> Sequence[SkillSettings]:
        """The skills for the card of an agent that declares none."""

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        """A task ended while it had no run (cancelled, expired or lost in a crash): stop what it had started."""

    async def release(self, context: ContextRef) -> None:
        """Frees what an idle context holds in memory. Its history stays."""

    async def erase(self, context: ContextRef) -> None:
        """Deletes what an idle context has outside the store."""

    def jails(self) -> Sequence[Jail]:
        """Those that run now, and can write to their peers' folders."""

    async def halt(self) -> None:
        """Kills every process of the kind's now. Later runs start new ones."""


class Checks(Protocol):
    """Whether an agent is fit to take a task."""

    async def problems(self, name: str, agent: AgentSettings) -> list[Problem]:
        """Why it is not with these settings."""

    async def refusal(self, name: str, agent: AgentSettings) -> str:
        """The same in words for a caller. Empty if it is fit."""

    def guarded(self, agent: AgentSettings) -> AgentSettings:
        """The settings to run with: where an entry of `approvals` cannot be checked yet, all that it may mean waits."""

    async def review(self) -> dict[str, list[Problem]]:
        """The problems of each enabled agent that has any. Each change is logged."""

    async def check_edit(self, name: str, before: AgentSettings | None, after: AgentSettings) -> None:
        """Raises `ConfigError` if the edit would give the agent a problem. A key can be set afterwards."""


class Budget(Protocol):
    """Budgets of tokens and money, charged from the provider's replies."""

    def applies(self, agent: str, peer: str, model: str) -> bool:
        """Whether the peer has any budget for these calls."""

    async def refusal(self, agent: str, peer: str, model: str | None = None) -> str | None:
        """Why the peer may not call the model, by default the agent's, and until when; None while it may."""

    async def reason_to_stop(self, agent: str, peer: str, task_id: str) -> str | None:
        """The same for a task, which must fail with the reason. The audit log records that."""

    async def charge(self, agent: str, peer: str, model: str, tokens: Tokens, cost: int | None) -> None: ...


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema


class ToolResult(Struct, frozen=True):
    text: str
    is_error: bool = False
    cause: str = ""  # of the error, for the operator alone


class CallRecord(Protocol):
    """Lets a tool call outlive the process that began it."""

    @property
    def earlier(self) -> Any:
        """What an interrupted try of this call saved, or None. The call then picks that work up and starts none."""

    @property
    def will_be_picked_up(self) -> bool:
        """If so, a call that is cancelled leaves its work running."""

    async def save(self, value: Any) -> None: ...


class Toolbox(Protocol):
    """Tools that the host runs for a published agent."""

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        """The tools that the agent is granted now, with file parameters or without."""

    async def call(
        self, run: Run, workspace: "Workspace | None", name: str, arguments: Any, record: CallRecord | None = None
    ) -> ToolResult:
        """`name` and `arguments` come from a jail: the grant is checked here. Cancelling it returns at once."""

    def cancel(self, context: ContextRef, task_id: str) -> None:
        """Cancels, in the background, what a task's calls left running, or with no id those of the context."""


class WorkingFolder(Struct):
    """Where one conversation's checkouts are, and how to work on them inside its jail."""

    workspace: "Workspace"  # the checkouts lie in its working folder
    mirrors: Mapping[str, str]  # by repository, where the jail finds its mirror
    # Takes a program's arguments and folder. Gives its exit status and the end of its output, which are untrusted.
    run: Callable[[Sequence[str], str], Awaitable[tuple[int, str]]]


class Checkouts(Protocol):
    """Those of one run's conversation. Each step raises `TaskFailed` with the cause, and is safe to repeat."""

    notices: list[str]  # for the caller

    def prepare(self) -> AsyncGenerator[Progress | Facts]:
        """Makes and sets up each one that is not ready yet."""

    async def briefing(self, *, is_first: bool) -> str:
        """What the model is told with a message. The first of a history has the repositories' own instructions."""

    def patches(self) -> AsyncGenerator[File | Facts]:
        """All that the conversation has changed."""


class Repositories(Protocol):
    def checkouts(self, run: Run, folder: WorkingFolder) -> AbstractContextManager[Checkouts]:
        """The run's tools can use them until the block ends."""
