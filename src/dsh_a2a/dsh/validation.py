"""DSH's own checks of an agent: its jail, preset, patches, skill folders, tools and model key."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from dsh_a2a.config import mounts
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.config.rules.declared import no_such_path
from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, AgentSettings
from dsh_a2a.i18n import Phrase, at, joined, phrase_of
from dsh_a2a.interfaces import Problem, Validation
from dsh_a2a.sandbox import selection
from dsh_a2a.sandbox.interface import Probe

from . import instructions, listing
from .model import provider
from .profile import presets
from .spec import RuntimeSpec, Stamp, build_tool_listing_spec, stamp
from .turn import tool_calls

_DEFAULT_PRESET = AgentSettings().preset


@dataclass(kw_only=True)
class _DshValidation(Validation):
    config: Config
    name: str
    agent: AgentSettings
    needs_key: bool
    stamps: dict[str, Stamp] = field(default_factory=dict)  # each taken before its file was read
    listed: RuntimeSpec | None = None  # what DSH was asked about

    def is_fresh(self) -> bool:
        return all(stamp(path) == was for path, was in self.stamps.items())

    def is_reusable(self) -> bool:
        """A tool that is missing may be one of an MCP server that was down."""
        return not any(entry.startswith("mcp__") for entry in self.unmatched) and self.is_fresh()

    def credential_problems(self) -> list[Problem]:
        snapshot, agent = self.config.latest, self.agent
        if not (
            self.needs_key and (key := provider.missing_key(snapshot, snapshot.settings.providers.get(agent.provider)))
        ):
            return []
        withheld = agent.provider == DEEPSEEK_PROVIDER and snapshot.why_key_is_withheld
        cause = withheld or Phrase(
            "agent.keyUnset",
            "{key} is not set. Set it in the panel, or put it in {file}. `dsh-a2a serve --demo` needs no key.",
            key=key,
            file=self.config.home.credentials_file,
        )
        return [
            Problem(
                "model key",
                Phrase("agent.noKey", "Agent {name} has no model key: {cause}", name=self.name, cause=cause),
            )
        ]

    def at(self, key: str, problem: str) -> str:
        return at(f"agents.{self.name}.{key}", problem)

    def watch(self, paths: Iterable[os.PathLike[str]]) -> None:
        self.stamps |= {os.fspath(path): stamp(path) for path in paths}


class DshValidator:
    def __init__(self, config: Config, *, demo: bool = False) -> None:
        self._config, self._demo = config, demo
        self._latest: dict[str, _DshValidation] = {}  # by agent
        self._one_process = asyncio.Lock()

    async def validate(self, name: str, agent: AgentSettings) -> Validation | None:
        if not agent.uses_dsh:
            return None
        found = _DshValidation(config=self._config, name=name, agent=agent, needs_key=not self._demo)
        self._check_jail(found)
        try:
            await asyncio.to_thread(self._check_files, found)
            await self._check_preset(found)
        except ConfigError as error:
            found.problems.append(Problem("dsh", phrase_of(error)))
        self._latest[name] = found
        return found

    def _check_jail(self, found: _DshValidation) -> None:
        setting = found.agent.isolation.sandbox
        sandbox = selection.BY_SETTING[setting]
        if setting == "auto" or sandbox.probe().works:
            return
        if found.name in self._latest:
            selection.forget_probe()  # the machine may have been set up since
        if not (probe := sandbox.probe()).works:
            advice = Phrase("agent.sandboxAuto", "With `auto` the agent runs without tools.")
            found.problems.append(Problem("jail", found.at("isolation.sandbox", joined([probe.reason, advice]))))

    def _check_files(self, found: _DshValidation) -> None:
        """Raises as `_check_preset` does."""
        home, agent = self._config.home, found.agent
        for n, path in enumerate(map(home.path, agent.isolation.mounts)):
            found.watch([path])
            if exposed := mounts.exposed_in(path):
                found.watch([exposed.path])
                raise ConfigError(
                    found.at(
                        f"isolation.mounts[{n}]",
                        Phrase("mount.exposed", "{path} {why}. Move it out.", path=exposed.path, why=exposed.why),
                    )
                )
        if agent.instructions_file:
            found.watch([path := home.path(agent.instructions_file)])
            try:
                instructions.read(path)
            except ConfigError as error:
                raise ConfigError(found.at("instructionsFile", phrase_of(error))) from None

    async def _check_preset(self, found: _DshValidation) -> None:
        """Raises `ConfigError`, which starts with the key at fault."""
        config, agent = self._config, found.agent
        folders = [config.home.path(folder) for folder in agent.skill_dirs]
        found.watch([*presets.saved_files(), *map(config.home.path, agent.patches), *folders])
        for n, folder in enumerate(folders):
            if not os.path.isdir(folder):
                raise ConfigError(found.at(f"skillDirs[{n}]", no_such_path("folder", folder)))
        # DSH as it ships needs no check, which on a new home would wait seconds for it to be unpacked.
        if agent.preset == _DEFAULT_PRESET and not (agent.approvals or agent.patches or any(found.stamps.values())):
            return
        try:
            found.watch(await listing.plugin_files(config, agent))
            if agent.approvals:
                await self._list_tools(found)
        except ConfigError as error:
            raise ConfigError(found.at("preset", phrase_of(error))) from None
        found.unmatched = [entry for entry in agent.approvals if not tool_calls.covers_any(entry, found.tools)]

    async def _list_tools(self, found: _DshValidation) -> None:
        """DSH is asked once for all agents that are set up alike."""
        spec = build_tool_listing_spec(self._config.home, self._config.current().settings, found.agent)
        async with self._one_process:
            for other in self._latest.values():
                if other.listed == spec and other.stamps == found.stamps and other.is_reusable():
                    found.tools = other.tools
                    break
            else:
                found.tools = await listing.list_tools(self._config, spec)
        found.listed = spec


def lack_of_tools(name: str, agent: AgentSettings, probe: Probe | None = None) -> str:
    """A warning for an agent that takes tasks, but can only talk because there is no jail, here or by `probe`."""
    if (
        agent.enabled
        and agent.uses_dsh
        and agent.isolation.sandbox == "auto"
        and not (probe := probe or selection.JAIL.probe()).works
    ):
        return Phrase(
            "agent.noTools",
            "Agent {name} has no shell and no file tools, because it has no jail: {cause} Once that is mended, restart "
            "the server.",
            name=name,
            cause=probe.reason,
        )
    return ""
