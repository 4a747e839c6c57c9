"""Whether an agent can take a task: the one validation behind start, reload, the CLI, the panel and `doctor`.

Each kind of executor makes its own checks, and what holds for every kind is checked here. Every message and every
run asks, so no task starts on settings that were not checked. An answer is kept until the agent's settings, a
credential or a file that it was found from changes, so asking costs a few calls of `stat`.
"""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec.structs import replace

from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import shown, suggestion
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh.validation import DshValidator
from dsh_a2a.engine.executors import FunctionExecutors
from dsh_a2a.i18n import Phrase, at, joined
from dsh_a2a.interfaces import Check, Problem, Validation, Validator
from dsh_a2a.tools.mcp_servers import definitions as mcp_tools
from dsh_a2a.tools.mcp_servers.catalog import Catalog
from dsh_a2a.tools.remotes import definitions as remote_tools
from dsh_a2a.tools.remotes.directory import Directory
from dsh_a2a.tools.repositories.repositories import PUBLISH

log = logging.getLogger(__name__)

# What a caller is told. It names no path, tool or credential.
_CAUSES: dict[Check, str] = {
    "config": Phrase("refusal.config", "its settings have a mistake"),
    "executor": Phrase("refusal.executor", "its executor cannot be loaded"),
    "dsh": Phrase("refusal.dsh", "its preset, patches or skills cannot be loaded"),
    "approvals": Phrase("refusal.approvals", "its approvals name a tool that it does not have"),
    "jail": Phrase("refusal.jail", "the sandbox that it requires is not available"),
    "model key": Phrase("refusal.key", "it has no key for its model provider"),
}
# A failure whose fix no file shows is tried again after a second, and this many times as long as the try took.
_RETRY_FACTOR = 10
_FIRST_LISTING_SECONDS = 3  # a message waits this long for the MCP tools that `approvals` is checked against


@dataclass
class _Findings:
    """The part of an agent's checks that is too slow to repeat for each message."""

    agent: AgentSettings
    validations: list[Validation]  # one for each kind of executor that it uses
    retry_at: float = math.inf

    def is_fresh(self) -> bool:
        for validation in self.validations:
            if not validation.is_fresh():
                return False
        return time.monotonic() < self.retry_at


class AgentChecks:
    """The `Checks` of `interfaces`."""

    def __init__(self, config: Config, directory: Directory, mcp_catalog: Catalog, kinds: Sequence[Validator]) -> None:
        self.mcp_catalog = mcp_catalog
        self._config, self._directory, self._kinds = config, directory, kinds
        self._findings: dict[str, _Findings] = {}
        self._examining: dict[str, asyncio.Task[None]] = {}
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
        return self._complete(name, findings)

    async def refusal(self, name: str, agent: AgentSettings) -> str:
        if agent.approvals and agent.mcp_servers:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.mcp_catalog.tried(agent.mcp_servers), _FIRST_LISTING_SECONDS)
        if not (problems := await self.problems(name, agent)):
            return ""
        causes = joined(dict.fromkeys(_CAUSES[problem.check] for problem in problems), ", and ")
        return Phrase(
            "refusal.agent",
            "This agent takes no task, because {causes}. Its operator can see the fix with `dsh-a2a doctor`.",
            causes=causes,
        )

    def guarded(self, agent: AgentSettings) -> AgentSettings:
        if not (agent.approvals and (agent.remotes or agent.mcp_servers)):
            return agent
        names, unseen = self._host_tools(agent)
        # A card or a list of tools may come while the task runs, and show that the entry was misspelt.
        wider = [
            f"{prefix}*" if entry.startswith((remote_tools.PREFIX, mcp_tools.PREFIX)) else "*"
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
            raise ConfigError(joined((problem.detail for problem in new), "\n"))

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
        began = time.monotonic()
        findings = _Findings(agent, [found for kind in self._kinds if (found := await kind.validate(name, agent))])
        for found in findings.validations:
            # An MCP server that a patch names has no tools while it is down.
            if found.problems or any(_may_be_from_patch(entry, agent) for entry in found.unmatched):
                findings.retry_at = time.monotonic() + 1 + _RETRY_FACTOR * (time.monotonic() - began)
        return findings

    def _complete(self, name: str, findings: _Findings) -> list[Problem]:
        """Adds what depends on the host's tools and on credentials, which is quick to find."""
        problems: list[Problem] = []
        for found in findings.validations:
            problems += found.problems
            if found.unmatched:
                names, unseen = self._host_tools(findings.agent)
                problems += [
                    Problem("approvals", at(f"agents.{name}.approvals", _no_tool(entry, [*found.tools, *names])))
                    for entry in found.unmatched
                    if not any(fnmatchcase(tool, entry) for tool in names)
                    and not any(_may_match(entry, prefix) for prefix in unseen)
                ]
            problems += found.credential_problems()
        return problems

    def _host_tools(self, agent: AgentSettings) -> tuple[list[str], list[str]]:
        """Those that the agent is granted, switched off or not, and the prefix of each source that never listed any."""
        names, unseen = self._remote_tools(agent)
        names += [PUBLISH] if agent.repositories else []
        for name in agent.mcp_servers:
            if (server := self.mcp_catalog.servers().get(name)) and server.offer:
                names += server.offer.all_names
            else:
                unseen.append(mcp_tools.prefix_of(name))
        return names, unseen

    def _remote_tools(self, agent: AgentSettings) -> tuple[list[str], list[str]]:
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
    kinds: list[Validator] = [FunctionExecutors(config.home), DshValidator(config)]
    async with (
        Directory(config) as directory,
        aclosing(Catalog(config)) as catalog,
        aclosing(AgentChecks(config, directory, catalog, kinds)) as checks,
    ):
        yield checks


def _may_be_from_patch(entry: str, agent: AgentSettings) -> bool:
    granted = map(mcp_tools.prefix_of, agent.mcp_servers)
    return entry.startswith(mcp_tools.PREFIX) and not any(_may_match(entry, prefix) for prefix in granted)


def _may_match(entry: str, prefix: str) -> bool:
    """Whether some name that starts with `prefix` could match `entry`."""
    head = re.split(r"[*?\[]", entry)[0]
    return head.startswith(prefix) or (head != entry and prefix.startswith(head))


def _no_tool(entry: str, tools: list[str]) -> str:
    if re.search(r"[,\s]", entry):
        advice: str = Phrase("approvals.separate", "Give each tool an entry of its own, as in [bash, write].")
    else:
        advice = suggestion(entry, tools) or Phrase("approvals.tools", "Its tools are: {tools}.", tools=sorted(tools))
    return Phrase(
        "approvals.noTool",
        "The agent has no tool {tool}, so nothing would wait for approval. {advice}",
        tool=shown(entry),
        advice=advice,
    )
