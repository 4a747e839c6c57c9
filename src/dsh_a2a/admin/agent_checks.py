"""Whether an agent can take a task: the one validation behind start, reload, the CLI, the panel and `doctor`.

Every message and every run asks, so no task starts on settings that were not checked. An answer is kept until the
agent's settings, a credential or a file that it was drawn from changes, so asking costs a few calls of `stat`.
"""

import asyncio
import logging
import math
import os
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec.structs import replace

from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import shown, suggestion
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, DSH_EXECUTORS, AgentSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.dsh import listing
from dsh_a2a.dsh.model import provider
from dsh_a2a.dsh.profile import presets
from dsh_a2a.dsh.spec import RuntimeSpec, Stamp, draw_for_tools, stamp
from dsh_a2a.dsh.turn import tool_calls
from dsh_a2a.engine import function_executors
from dsh_a2a.interfaces import Check, Problem
from dsh_a2a.sandbox import bubblewrap
from dsh_a2a.tools.remotes import definitions as remote_tools
from dsh_a2a.tools.remotes.directory import Directory

log = logging.getLogger(__name__)

# What a caller is told. It names no path, tool or credential.
_CAUSES: dict[Check, str] = {
    "config": "its settings have a mistake",
    "executor": "its executor cannot be loaded",
    "dsh": "its preset, patches or skills cannot be loaded",
    "approvals": "its approvals name a tool that it does not have",
    "jail": "the sandbox that it requires is not available",
    "model key": "it has no key for its model provider",
}
_DEFAULT_PRESET = AgentSettings().preset
# A failure whose mending no file shows is tried again after a second, and this many times as long as the try took.
_RETRY_FACTOR = 10


@dataclass
class _Findings:
    """The part of an agent's checks that is too slow to repeat for each message."""

    agent: AgentSettings
    problems: list[Problem] = field(default_factory=list)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # each taken before its file was read
    listed: RuntimeSpec | None = None  # what DSH was asked about
    tools: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # the entries of `approvals` that gate none of `tools`
    retry_at: float = math.inf

    def is_fresh(self) -> bool:
        return time.monotonic() < self.retry_at and all(stamp(path) == was for path, was in self.stamps.items())

    def watch(self, paths: Iterable[os.PathLike[str]]) -> None:
        self.stamps |= {os.fspath(path): stamp(path) for path in paths}


class AgentChecks:
    """The `Checks` of `ports`."""

    def __init__(self, config: Config, directory: Directory, *, demo: bool = False) -> None:
        self._config, self._directory, self._demo = config, directory, demo
        self._findings: dict[str, _Findings] = {}
        self._examining: dict[str, asyncio.Task[None]] = {}
        self._one_process = asyncio.Lock()
        self._logged: dict[str, list[Problem]] = {}

    async def aclose(self) -> None:
        tasks = list(self._examining.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def problems(self, name: str, agent: AgentSettings) -> list[Problem]:
        if error := error_of(agent):
            return [Problem("config", error)]
        findings = self._findings.get(name)
        if not (findings and findings.agent is agent and findings.is_fresh()):
            findings = await self._refreshed(name, agent)
        return self._complete(name, findings) if agent.uses_dsh else findings.problems

    async def refusal(self, name: str, agent: AgentSettings) -> str:
        if not (problems := await self.problems(name, agent)):
            return ""
        causes = ", and ".join(dict.fromkeys(_CAUSES[problem.check] for problem in problems))
        return f"This agent takes no task, because {causes}. Its operator can see the fix with `dsh-a2a doctor`."

    def guarded(self, agent: AgentSettings) -> AgentSettings:
        if not (agent.approvals and agent.remotes):
            return agent
        names, unseen = self._remote_tools(agent)
        # Its card may come while the task runs, and show that the entry was misspelt.
        wider = [
            f"{prefix}*" if entry.startswith(remote_tools.PREFIX) else "*"
            for entry in agent.approvals
            for prefix in unseen
            if _may_match(entry, prefix) and not any(fnmatchcase(tool, entry) for tool in names)
        ]
        return replace(agent, approvals=[*agent.approvals, *wider]) if wider else agent

    async def review(self) -> dict[str, list[Problem]]:
        agents = self._config.current().settings.agents
        found = {
            name: problems
            for name, agent in agents.items()
            if agent.enabled and (problems := await self.problems(name, agent))
        }
        for name, problems in found.items():
            if problems != self._logged.get(name):
                reason = "\n".join(problem.detail for problem in problems)
                log.error("An agent takes no task until this is mended.", extra={"agent": name, "reason": reason})
        for name in self._logged.keys() - found.keys():
            if name in agents and agents[name].enabled:
                log.info("An agent takes tasks again.", extra={"agent": name})
        self._logged = found
        self._findings = {name: findings for name, findings in self._findings.items() if name in agents}
        return found

    async def check_edit(self, name: str, before: AgentSettings | None, after: AgentSettings) -> None:
        new = [each for each in self._complete(name, await self._validate(name, after)) if each.check != "model key"]
        if new and before:
            known = self._complete(name, await self._validate(name, before))
            new = [problem for problem in new if problem not in known]
        if new:
            raise ConfigError("\n".join(problem.detail for problem in new))

    async def _refreshed(self, name: str, agent: AgentSettings) -> _Findings:
        """One examination of an agent runs at a time, and outlasts a caller who leaves."""

        async def refresh() -> None:
            try:
                self._findings[name] = await self._validate(name, agent)
            finally:
                del self._examining[name]

        while not ((findings := self._findings.get(name)) and findings.agent == agent and findings.is_fresh()):
            if name not in self._examining:
                self._examining[name] = asyncio.create_task(refresh())
            await asyncio.shield(self._examining[name])
        findings.agent = agent
        return findings

    async def _validate(self, name: str, agent: AgentSettings) -> _Findings:
        findings, began = _Findings(agent), time.monotonic()
        for executor in sorted({agent.executor, *agent.skill_executors.values()} - DSH_EXECUTORS):
            try:
                function_executors.load(executor, self._config.home)
            except ConfigError as error:
                findings.problems.append(Problem("executor", f"agents.{name}.executor: {error}"))
        if agent.uses_dsh:
            self._examine_jail(name, findings)
            try:
                await self._examine_dsh(findings)
            except ConfigError as error:
                findings.problems.append(Problem("dsh", f"agents.{name}.{error}"))
        # An MCP server that a patch names has no tools while it is down.
        if findings.problems or any(entry.startswith("mcp__") for entry in findings.unmatched):
            findings.retry_at = time.monotonic() + 1 + _RETRY_FACTOR * (time.monotonic() - began)
        return findings

    def _examine_jail(self, name: str, findings: _Findings) -> None:
        if findings.agent.isolation.sandbox != "bubblewrap" or bubblewrap.probe().works:
            return
        if name in self._findings:
            bubblewrap.probe.cache_clear()  # bubblewrap may have been installed since
        if not (probe := bubblewrap.probe()).works:
            advice = "With `auto` the agent runs without tools."
            findings.problems.append(Problem("jail", f"agents.{name}.isolation.sandbox: {probe.reason} {advice}"))

    async def _examine_dsh(self, findings: _Findings) -> None:
        """Raises `ConfigError`, which starts with the key at fault."""
        config, agent = self._config, findings.agent
        folders = [config.home.path(folder) for folder in agent.skill_dirs]
        findings.watch([*presets.saved_files(), *map(config.home.path, agent.patches), *folders])
        for at, folder in enumerate(folders):
            if not os.path.isdir(folder):
                raise ConfigError(f"skillDirs[{at}]: There is no folder at {folder}. Create it, or correct the path.")
        # DSH as it ships needs no check, which on a new home would wait seconds for it to be unpacked.
        if agent.preset == _DEFAULT_PRESET and not (agent.approvals or agent.patches or any(findings.stamps.values())):
            return
        try:
            findings.watch(await listing.plugin_files(config, agent))
            if agent.approvals:
                await self._list_tools(findings)
        except ConfigError as error:
            raise ConfigError(f"preset: {error}") from None
        findings.unmatched = [entry for entry in agent.approvals if not tool_calls.gates_any(entry, findings.tools)]

    async def _list_tools(self, findings: _Findings) -> None:
        """DSH is asked once for all agents that are set up alike."""
        spec = draw_for_tools(self._config.home, self._config.current().settings, findings.agent)
        async with self._one_process:
            for other in self._findings.values():
                if other.listed == spec and other.stamps == findings.stamps and other.is_fresh():
                    findings.tools = other.tools
                    break
            else:
                findings.tools = await listing.list_tools(self._config, spec)
        findings.listed = spec

    def _complete(self, name: str, findings: _Findings) -> list[Problem]:
        """Adds what depends on remotes' cards and on credentials, which is quick to find."""
        agent, problems = findings.agent, [*findings.problems]
        if findings.unmatched:
            names, unseen = self._remote_tools(agent)
            problems += [
                Problem("approvals", f"agents.{name}.approvals: {_no_tool(entry, [*findings.tools, *names])}")
                for entry in findings.unmatched
                if not any(fnmatchcase(tool, entry) for tool in names)
                and not any(_may_match(entry, prefix) for prefix in unseen)
            ]
        if agent.uses_dsh and not self._demo and (key := _missing_key(self._config.latest, agent)):
            where = f"Set it in the panel, or put it in {self._config.home.credentials_file}"
            advice = f"{where}. `dsh-a2a serve --demo` needs no key."
            withheld = agent.provider == DEEPSEEK_PROVIDER and self._config.latest.why_key_is_withheld
            cause = withheld or f"{key} is not set. {advice}"
            problems.append(Problem("model key", f"Agent {name} has no model key: {cause}"))
        return problems

    def _remote_tools(self, agent: AgentSettings) -> tuple[list[str], list[str]]:
        """The tools of the agent's remotes, switched off or not, and the prefix of each whose card was never seen."""
        prefix, known = remote_tools.PREFIX, self._directory.remotes()
        remotes = [known[name] for name in agent.remotes if name in known]
        names = [remote_tools.WAIT, remote_tools.CANCEL] if remotes else []
        for remote in remotes:
            names += remote.skills
            names += [remote_tools.tool_name(remote.name, skill) for skill in remote.settings.disabled_skills]
        unseen = [f"{prefix}{remote_tools.slug(remote.name)}__" for remote in remotes if remote.client is None]
        return [prefix + name for name in names], unseen


@asynccontextmanager
async def without_server(config: Config) -> AsyncIterator[AgentChecks]:
    """For one command. Remotes are known by their saved cards, and none is called."""
    async with Directory(config) as directory, aclosing(AgentChecks(config, directory)) as checks:
        yield checks


def lack_of_tools(name: str, agent: AgentSettings) -> str:
    """A warning for an agent that takes tasks, but can only talk because this machine has no jail."""
    if (
        agent.enabled
        and agent.uses_dsh
        and agent.isolation.sandbox == "auto"
        and not (probe := bubblewrap.probe()).works
    ):
        return f"Agent {name} has no shell and no file tools, because it has no jail: {probe.reason}"
    return ""


def _missing_key(snapshot: Snapshot, agent: AgentSettings) -> str:
    return provider.missing_key(snapshot, snapshot.settings.providers.get(agent.provider))


def _may_match(entry: str, prefix: str) -> bool:
    """Whether some name that starts with `prefix` could match `entry`."""
    head = re.split(r"[*?\[]", entry)[0]
    return head.startswith(prefix) or (head != entry and prefix.startswith(head))


def _no_tool(entry: str, tools: list[str]) -> str:
    if re.search(r"[,\s]", entry):
        advice = " Give each tool an entry of its own, as in [bash, write]."
    else:
        advice = suggestion(entry, tools) or f" Its tools are: {', '.join(sorted(tools))}."
    return f"The agent has no tool {shown(entry)}, so nothing would wait for approval.{advice}"
