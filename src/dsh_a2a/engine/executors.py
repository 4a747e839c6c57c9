"""The kinds of executor that a server has, and the kind that is plain functions: `echo`, and the operator's own."""

import importlib
import pkgutil
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import AgentSettings, SkillSettings
from dsh_a2a.executor import Executor, Run, Update
from dsh_a2a.i18n import Phrase, at, phrase_of
from dsh_a2a.interfaces import ContextRef, ExecutorKind, Jail, Problem, Validation

_WORD = re.compile(r"\S+\s*|\s+")


class Executors:
    """Every kind. An agent's executor can change while its contexts live on, so all kinds hear of each context."""

    def __init__(self, kinds: Sequence[ExecutorKind]) -> None:
        self._kinds = kinds

    def kind_of(self, executor: str) -> ExecutorKind:
        for kind in self._kinds:
            if kind.runs(executor):
                return kind
        raise ConfigError(Phrase("executor.unknown", "This server has no executor {name}.", name=executor))

    async def skills(self, agent: str, settings: AgentSettings) -> list[SkillSettings]:
        return [skill for kind in self._kinds for skill in await kind.skills(agent, settings)]

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        for kind in self._kinds:
            await kind.abandon(context, task_id)

    async def release(self, context: ContextRef) -> None:
        for kind in self._kinds:
            await kind.release(context)

    async def erase(self, context: ContextRef) -> None:
        for kind in self._kinds:
            await kind.erase(context)

    def jails(self) -> list[Jail]:
        return [jail for kind in self._kinds for jail in kind.jails()]

    async def halt(self) -> None:
        for kind in self._kinds:
            await kind.halt()


class FunctionExecutors:
    """The `ExecutorKind` of async generator functions. They run in this process, and hold nothing between runs."""

    has_limited_capacity = can_resume = False
    parses_data = True

    def __init__(self, home: Home) -> None:
        self._home = home
        self._loaded: dict[str, Executor] = {"echo": echo}

    def runs(self, executor: str) -> bool:
        return executor == "echo" or ":" in executor

    def acquire(
        self, run: Run, executor: str, on_wait: Callable[[], Awaitable[None]]
    ) -> AbstractAsyncContextManager[Executor]:
        return nullcontext(self._load(executor))

    async def validate(self, name: str, agent: AgentSettings) -> Validation | None:
        if not (executors := sorted(filter(self.runs, {agent.executor, *agent.skill_executors.values()}))):
            return None
        problems = []
        for executor in executors:
            try:
                self._load(executor)
            except ConfigError as error:
                problems.append(Problem("executor", at(f"agents.{name}.executor", phrase_of(error))))
        return Validation(problems)

    async def skills(self, agent: str, settings: AgentSettings) -> Sequence[SkillSettings]:
        return ()

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        pass

    async def release(self, context: ContextRef) -> None:
        pass

    async def erase(self, context: ContextRef) -> None:
        pass

    def jails(self) -> Sequence[Jail]:
        return ()

    async def halt(self) -> None:
        pass

    def _load(self, executor: str) -> Executor:
        if executor not in self._loaded:
            self._loaded[executor] = _import(executor, str(self._home.config_file.parent))
        return self._loaded[executor]


async def echo(run: Run) -> AsyncIterator[Update]:
    for word in _WORD.finditer(run.text):
        yield word[0]


def _import(name: str, folder: str) -> Executor:
    """The config file's folder is searched last, so that a file there cannot shadow a library."""
    if folder not in sys.path:
        sys.path.append(folder)
    module = name.partition(":")[0]
    was_imported = module in sys.modules
    importlib.invalidate_caches()
    try:
        executor: Executor = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        if not was_imported:
            sys.modules.pop(module, None)  # so that the next try reads the corrected file
        raise ConfigError(
            Phrase(
                "executor.unloadable",
                "The executor {name} cannot be loaded ({kind}: {cause}). Install its package, or put its module "
                "beside the config file.",
                name=name,
                kind=type(error).__name__,
                cause=error,
            )
        ) from error
    if not callable(executor):
        raise ConfigError(
            Phrase(
                "executor.notFunction",
                "The executor {name} is not a function. Name an async generator function.",
                name=name,
            )
        )
    return executor
