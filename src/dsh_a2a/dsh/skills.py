"""The skills that a preset gives an agent, as DSH itself lists them. No workspace is looked at."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ..config.errors import ConfigError
from ..config.settings import SkillSettings
from . import presets, rows, wire
from .blueprint import Blueprint, Stamp, stamp
from .bridge import BridgeLost, BridgeRefused
from .kit import Kit, KitError
from .runtime import Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

_FRESH_SECONDS = 1
_RETRY_SECONDS = 30
_ANSWER_SECONDS = 30


def skill_folders(kit: Kit, blueprint: Blueprint) -> list[Path] | None:
    """None if there can be no skill, which saves starting DSH to ask. Raises `ConfigError`."""
    catalog = presets.catalog(kit, blueprint.patches)
    preset = catalog.preset(blueprint.preset)
    sources = [row for row in rows.walk(preset.plugins) if rows.plugin(row) == "skill-filesystem"]
    named = [folder for row in sources for folder in (row.get("config") or {}).get("customSkillDirs", [])]
    inserts = any(patch.get("insert") for patch in catalog.patches)
    if preset.source == presets.SHIPPED and not (named or blueprint.skill_dirs or inserts):
        return None
    return [*blueprint.skill_dirs, *(Path(folder) for folder in named if isinstance(folder, str))]


async def ask(runtime: Runtime) -> list[SkillSettings]:
    """Starts `runtime`, asks it, and ends it. Raises `ConfigError`."""
    skills = await ask_once(runtime, "skills", list[wire.Skill])
    return [SkillSettings(id=skill.name, name=skill.name, description=skill.description) for skill in skills]


async def ask_once(runtime: Runtime, method: str, shape: type[T]) -> T:
    """Starts `runtime`, asks it about its preset, and ends it. Raises `ConfigError`."""
    life, preset = asyncio.create_task(runtime.live()), runtime.blueprint.preset
    try:
        bridge = await runtime.bridge()
        async with asyncio.timeout(_ANSWER_SECONDS):
            return msgspec.convert(await bridge.call(method, preset=preset), shape)
    except TimeoutError:
        raise ConfigError(f"DSH did not load the preset {preset!r} within {_ANSWER_SECONDS} s.") from None
    except (BridgeLost, BridgeRefused, msgspec.ValidationError) as error:
        raise ConfigError(f"DSH cannot load the preset {preset!r}: {error}") from None
    finally:
        runtime.stop()
        await life


@dataclass
class _Entry:
    skills: Sequence[SkillSettings] = ()
    blueprint: Blueprint | None = None
    stamps: dict[Path, Stamp] | None = None
    fresh_until: float = 0
    refresh: asyncio.Task[None] | None = None


class Skills:
    """Each agent's list, asked for again only when its settings or a skill file has changed."""

    def __init__(self, create: Callable[[Blueprint], Runtime], kit: Callable[[], Awaitable[Kit]]) -> None:
        self._create, self._kit = create, kit
        self._entries: dict[str, _Entry] = {}
        self._one_process = asyncio.Lock()

    async def of(self, blueprint: Blueprint) -> Sequence[SkillSettings]:
        entry = self._entries.setdefault(blueprint.agent, _Entry())
        if entry.refresh:
            await asyncio.shield(entry.refresh)
        if entry.blueprint != blueprint or time.monotonic() > entry.fresh_until:
            entry.refresh = entry.refresh or asyncio.create_task(self._refresh(entry, blueprint))
            await asyncio.shield(entry.refresh)
        return entry.skills

    async def close(self) -> None:
        refreshes = [entry.refresh for entry in self._entries.values() if entry.refresh]
        for refresh in refreshes:
            refresh.cancel()
        await asyncio.gather(*refreshes, return_exceptions=True)

    async def _refresh(self, entry: _Entry, blueprint: Blueprint) -> None:
        try:
            stamps = await asyncio.to_thread(_stamps, await self._kit(), blueprint)
            if stamps is None:
                entry.skills = ()
            elif (entry.blueprint, entry.stamps) != (blueprint, stamps):
                async with self._one_process:
                    entry.skills = await ask(self._create(blueprint))
            entry.stamps, entry.fresh_until = stamps, time.monotonic() + _FRESH_SECONDS
        except (ConfigError, KitError) as error:
            log.error("An agent's skills cannot be listed.", extra={"agent": blueprint.agent, "reason": str(error)})
            entry.skills, entry.stamps, entry.fresh_until = (), None, time.monotonic() + _RETRY_SECONDS
        finally:
            entry.blueprint, entry.refresh = blueprint, None


def _stamps(kit: Kit, blueprint: Blueprint) -> dict[Path, Stamp] | None:
    if (folders := skill_folders(kit, blueprint)) is None:
        return None
    return {path: stamp(path) for folder in folders for name in ("*.md", "*/SKILL.md") for path in folder.glob(name)}
