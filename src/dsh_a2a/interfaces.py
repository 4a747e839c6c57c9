"""Where the engine, the DSH side and the remotes meet. None of them imports another; `app` joins them."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from dsh_a2a.config.settings import AgentSettings, SkillSettings
from dsh_a2a.executor import Executor, Run
from dsh_a2a.sandbox.workspace import Workspace

SESSION_KEY = "session"  # the key in a context's memory that holds its DSH session id


class ContextRef(Struct, frozen=True):
    agent: str
    peer: str
    context_id: str
    memory: dict[str, Any]


class Runtimes(Protocol):
    """The `session` and `subagent` executors, whose capacity is limited and whose state is on disk."""

    def acquire(self, run: Run, executor: str) -> AbstractAsyncContextManager[Executor]:
        """Waits its turn for capacity. The task stays SUBMITTED meanwhile, so `run.host` is not usable yet.

        Entering may raise `TaskFailed` or `TaskRejected`. The executor is called at most once, with the same run.
        """

    async def skills(self, agent: str, settings: AgentSettings) -> Sequence[SkillSettings]:
        """The preset's model-invocable skills, from the operator's folders only. Cached."""

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        """A task ended while it had no run (cancelled, expired or lost in a crash): stop what it had started."""

    async def release(self, context: ContextRef) -> None:
        """Frees an idle context's session from memory. Its history stays."""

    async def erase(self, context: ContextRef) -> None:
        """Deletes an idle context's sessions."""

    async def halt(self) -> None:
        """Kills every runtime now. Later runs start new ones."""


Check = Literal["config", "executor", "dsh", "approvals", "jail", "model key"]


class Problem(NamedTuple):
    check: Check
    detail: str  # for the operator: what is wrong, and the fix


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
    """Token accounts, kept from the provider's replies."""

    async def refusal(self, agent: str, peer: str) -> str | None:
        """Why the peer may make no model call now, with when that resets; None while it is within budget."""

    async def charge(self, agent: str, peer: str, input_tokens: int, output_tokens: int) -> None: ...


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema


class ToolResult(Struct, frozen=True):
    text: str
    is_error: bool = False


class Toolbox(Protocol):
    """Tools that the host runs for a published agent."""

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        """The tools of the remotes that the agent is granted now, with file parameters or without."""

    async def call(self, run: Run, workspace: Workspace | None, name: str, arguments: Any) -> ToolResult:
        """`name` and `arguments` come from a jail: the grant is checked here. Cancelling it returns at once."""

    def cancel(self, context: ContextRef, task_id: str) -> None:
        """Cancels, in the background, the remote tasks of a local task, or with no id those of the context."""
