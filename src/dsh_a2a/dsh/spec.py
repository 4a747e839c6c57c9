"""All that a runtime is started from. Two runs share a runtime only if their specs are equal."""

import os
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import ANONYMOUS, AgentSettings, IsolationSettings, ProviderSettings, Settings
from dsh_a2a.sandbox import selection
from dsh_a2a.sandbox.interface import Sandbox

from .profile import presets

NOBODY = "-nobody-"  # the peer of a runtime that only lists skills or tools, and so keeps nothing
_ANY_MODEL = AgentSettings().model

Stamp = tuple[int, int] | None


class Mode(StrEnum):
    JAIL = "jail"
    NO_TOOLS = "no-tools"  # no shell and no file tools, in a jail if there is one
    NO_SANDBOX = "none"


class RuntimeSpec(Struct, frozen=True):
    agent: str
    peer: str
    mode: Mode
    sandbox: Sandbox
    isolation: IsolationSettings
    workspace: Path | None  # None without tools
    preset: str
    patches: list[Path]
    stamps: list[Stamp]  # of the files that define presets and instructions, so that an edit to one takes effect
    skill_dirs: list[Path]
    mirrors: dict[str, Path]  # of the agent's repositories, by name
    provider: ProviderSettings | None  # None for DeepSeek
    model: str
    services: tuple[str, ...] = ()  # what its tools are told of; the grant itself is read at each request
    instructions: str = ""
    instructions_file: Path | None = None
    web_search: bool = False

    @property
    def uses_proxy(self) -> bool:
        return self.mode is Mode.JAIL and bool(self.services or self.isolation.allow_hosts)

    @property
    def online(self) -> bool:
        return self.mode is Mode.NO_SANDBOX or (self.mode is Mode.JAIL and bool(self.isolation.allow_hosts))


def mode_of(isolation: IsolationSettings) -> Mode:
    if isolation.sandbox == "none":
        return Mode.NO_SANDBOX
    return Mode.JAIL if selection.BY_SETTING[isolation.sandbox].probe().works else Mode.NO_TOOLS


def build_spec(
    home: Home, settings: Settings, name: str, agent: AgentSettings, peer: str, *, demo: bool = False
) -> RuntimeSpec:
    mode = Mode.NO_TOOLS if peer in (ANONYMOUS, NOBODY) else mode_of(agent.isolation)
    patches = [home.path(patch) for patch in agent.patches]
    repositories = {}.items() if mode is Mode.NO_TOOLS else settings.repositories.items()
    instructions_file = home.path(agent.instructions_file) if agent.instructions_file else None
    return RuntimeSpec(
        agent=name,
        peer=peer,
        mode=mode,
        sandbox=selection.choose("auto" if mode is Mode.NO_TOOLS else agent.isolation.sandbox),
        isolation=agent.isolation,
        workspace=None if mode is Mode.NO_TOOLS else home.workspace(name, agent.isolation, peer),
        preset=agent.preset,
        patches=patches,
        stamps=[stamp(path) for path in (*presets.saved_files(), *patches, instructions_file) if path],
        skill_dirs=[home.path(folder) for folder in agent.skill_dirs],
        mirrors={name: home.mirror(name, each) for name, each in repositories if name in agent.repositories},
        provider=None if demo else settings.providers.get(agent.provider),
        model=agent.model,
        services=tuple(agent.services),
        instructions=agent.instructions,
        instructions_file=instructions_file,
        web_search=agent.web_search and mode is not Mode.NO_TOOLS,
    )


def build_tool_listing_spec(home: Home, settings: Settings, agent: AgentSettings) -> RuntimeSpec:
    """For listing all the tools of the agent's preset and patches, even on a machine that would withhold them."""
    spec = build_spec(home, settings, NOBODY, agent, NOBODY)
    isolation = agent.isolation
    if mode_of(isolation) is Mode.NO_TOOLS:
        isolation = replace(isolation, allow_hosts=[])  # only a jail is given a proxy
    mode = Mode.NO_SANDBOX if isolation.sandbox == "none" else Mode.JAIL
    sandbox = selection.choose(isolation.sandbox)
    return replace(spec, mode=mode, sandbox=sandbox, isolation=isolation, provider=None, model=_ANY_MODEL)


def stamp(path: str | os.PathLike[str]) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
