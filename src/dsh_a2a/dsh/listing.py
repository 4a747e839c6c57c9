"""The skills and tools that a preset gives an agent, as DSH itself lists them. No workspace is looked at."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec
from msgspec.structs import replace

from dsh_a2a.config import files
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings, SkillSettings
from dsh_a2a.cost import Tokens
from dsh_a2a.i18n import Phrase, phrase_of

from .bridge import messages
from .bridge.connection import BridgeLost, BridgeRefused
from .model.relay import RelayDeps
from .profile import install, presets, rows
from .profile.install import DshInstall, InstallError
from .profile.presets import Preset
from .runtime import patch
from .runtime.runtime import Runtime
from .spec import NOBODY, RuntimeSpec, Stamp, build_spec, stamp

log = logging.getLogger(__name__)

T = TypeVar("T")

_FRESH_SECONDS = 1
_RETRY_SECONDS = 30
_ANSWER_SECONDS = 30
_WEB_TOOLS = ("web_fetch", "web_search")


def skill_folders(installed: DshInstall, spec: RuntimeSpec) -> list[Path] | None:
    """None if there can be no skill, which saves starting DSH to ask. Raises `ConfigError`."""
    catalog = presets.catalog(installed, spec.patches)
    preset = catalog.preset(spec.preset)
    named = preset.skill_dirs
    inserts = any(each.get("insert") for each in catalog.patches)
    if preset.source == presets.SHIPPED and not (named or spec.skill_dirs or inserts):
        return None
    return [*spec.skill_dirs, *(Path(folder) for folder in named if isinstance(folder, str))]


async def ask(runtime: Runtime) -> list[SkillSettings]:
    """Starts `runtime`, asks it, and ends it. Raises `ConfigError`."""
    skills = await ask_once(runtime, "skills", list[messages.Skill])
    return [SkillSettings(id=skill.name, name=skill.name, description=skill.description) for skill in skills]


async def ask_once(runtime: Runtime, method: str, shape: type[T]) -> T:
    """Starts `runtime`, asks it about its preset, and ends it. Raises `ConfigError`."""
    life, preset = asyncio.create_task(runtime.live()), runtime.spec.preset
    try:
        bridge = await runtime.bridge()
        async with asyncio.timeout(_ANSWER_SECONDS):
            return msgspec.convert(await bridge.call(method, preset=preset), shape)
    except TimeoutError:
        raise ConfigError(
            Phrase(
                "preset.slow",
                "DSH did not load the preset {name} within {seconds} s.",
                name=repr(preset),
                seconds=_ANSWER_SECONDS,
            )
        ) from None
    except (BridgeLost, BridgeRefused, msgspec.ValidationError) as error:
        raise ConfigError(
            Phrase("preset.unloadable", "DSH cannot load the preset {name}: {cause}", name=repr(preset), cause=error)
        ) from None
    finally:
        runtime.stop()
        await life


@dataclass
class _Entry:
    skills: Sequence[SkillSettings] = ()
    spec: RuntimeSpec | None = None
    stamps: dict[Path, Stamp] | None = None
    fresh_until: float = 0
    refresh: asyncio.Task[None] | None = None


class SkillLister:
    """Each agent's list, asked for again only when its settings or a skill file has changed."""

    def __init__(
        self, create: Callable[[RuntimeSpec], Runtime], installed: Callable[[], Awaitable[DshInstall]]
    ) -> None:
        self._create, self._installed = create, installed
        self._entries: dict[str, _Entry] = {}
        self._one_process = asyncio.Lock()

    async def of(self, spec: RuntimeSpec) -> Sequence[SkillSettings]:
        entry = self._entries.setdefault(spec.agent, _Entry())
        if entry.refresh:
            await asyncio.shield(entry.refresh)
        if entry.spec != spec or time.monotonic() > entry.fresh_until:
            entry.refresh = entry.refresh or asyncio.create_task(self._refresh(entry, spec))
            await asyncio.shield(entry.refresh)
        return entry.skills

    async def close(self) -> None:
        refreshes = [entry.refresh for entry in self._entries.values() if entry.refresh]
        for refresh in refreshes:
            refresh.cancel()
        await asyncio.gather(*refreshes, return_exceptions=True)

    async def _refresh(self, entry: _Entry, spec: RuntimeSpec) -> None:
        try:
            stamps = await asyncio.to_thread(_stamps, await self._installed(), spec)
            if stamps is None:
                entry.skills = ()
            elif (entry.spec, entry.stamps) != (spec, stamps):
                async with self._one_process:
                    entry.skills = await ask(self._create(spec))
            entry.stamps, entry.fresh_until = stamps, time.monotonic() + _FRESH_SECONDS
        except (ConfigError, InstallError) as error:
            log.error("An agent's skills cannot be listed.", extra={"agent": spec.agent, "reason": str(error)})
            entry.skills, entry.stamps, entry.fresh_until = (), None, time.monotonic() + _RETRY_SECONDS
        finally:
            entry.spec, entry.refresh = spec, None


def _stamps(installed: DshInstall, spec: RuntimeSpec) -> dict[Path, Stamp] | None:
    if (folders := skill_folders(installed, spec)) is None:
        return None
    return {path: stamp(path) for folder in folders for name in ("*.md", "*/SKILL.md") for path in folder.glob(name)}


class _NoBudget:
    def applies(self, agent: str, peer: str, model: str) -> bool:
        return True

    async def refusal(self, agent: str, peer: str, model: str | None = None) -> str:
        return "A listing makes no model call."

    async def reason_to_stop(self, agent: str, peer: str, task_id: str) -> None:
        raise AssertionError("A listing runs no task.")

    async def charge(self, agent: str, peer: str, model: str, tokens: Tokens, cost: int | None) -> None:
        raise AssertionError("Every call is refused.")


async def list_presets(config: Config, agent: AgentSettings | None = None) -> list[Preset]:
    """The shipped presets and the operator's saved ones, with those in `agent`'s patches. Raises `ConfigError`."""
    catalog = await _catalog(config, [config.home.path(each) for each in (agent.patches if agent else ())])
    return list(catalog.presets.values())


async def plugin_files(config: Config, agent: AgentSettings) -> list[Path]:
    """The operator's own plugins that `agent` loads. Raises `ConfigError` for an unknown preset or a bad patch."""
    catalog = await _catalog(config, [config.home.path(each) for each in agent.patches])
    return [Path(row["name"]) for row in catalog.loaded_rows(catalog.preset(agent.preset)) if rows.is_file(row)]


async def list_tools(config: Config, spec: RuntimeSpec) -> list[str]:
    """The names of the tools that DSH gives an agent, with those it gives only online. Raises `ConfigError`."""
    preset = (await _catalog(config, spec.patches)).preset(spec.preset)
    online = _WEB_TOOLS if any(rows.plugin(row) == "tool-web" for row in rows.walk(preset.plugins)) else ()
    # The operator's own plugins, skills and MCP servers can change what they give at any time.
    is_as_shipped = preset.source == presets.SHIPPED and not (spec.patches or spec.skill_dirs)
    names = await (_shipped_tools if is_as_shipped else _ask_for_tools)(config, spec)
    return sorted({*names, *online})


async def _ask_for_tools(config: Config, spec: RuntimeSpec) -> list[str]:
    async with _runtime(config, spec) as runtime:
        return await ask_once(runtime, "toolNames", list[str])


async def _shipped_tools(config: Config, spec: RuntimeSpec) -> list[str]:
    """DSH's answer is kept in the cache, under a digest of its rows, so that a restart need not wait for a boot."""
    installed, plain = await _installed(config), replace(spec, instructions="", instructions_file=None)
    composed = await asyncio.to_thread(patch.compose, installed, plain, str, "", {})
    digest = hashlib.sha256(msgspec.json.encode([version("dsh-a2a"), spec.mode, composed])).hexdigest()
    saved = installed.tool_lists / f"{digest}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(await asyncio.to_thread(saved.read_bytes), type=list[str])
    names = await _ask_for_tools(config, spec)
    with suppress(ConfigError):  # the cache may be read-only
        await asyncio.to_thread(files.replace, saved, json.dumps(sorted(names)))
    return names


async def list_skills(config: Config, agent: AgentSettings) -> list[SkillSettings]:
    """The model-invocable skills of `agent`'s preset and skill folders. Raises `ConfigError`."""
    spec = build_spec(config.home, config.current().settings, NOBODY, agent, NOBODY)
    if await asyncio.to_thread(skill_folders, await _installed(config), spec) is None:
        return []
    async with _runtime(config, spec) as runtime:
        return await ask(runtime)


@asynccontextmanager
async def _runtime(config: Config, spec: RuntimeSpec) -> AsyncIterator[Runtime]:
    async with aiohttp.ClientSession() as session:
        yield Runtime(spec, RelayDeps(config, _NoBudget(), session, None, b""), lambda: _installed(config))


async def _catalog(config: Config, patches: list[Path]) -> presets.Catalog:
    return await asyncio.to_thread(presets.catalog, await _installed(config), patches)


async def _installed(config: Config) -> install.DshInstall:
    try:
        return await install.load(config.home)
    except install.InstallError as error:
        raise ConfigError(phrase_of(error)) from None
