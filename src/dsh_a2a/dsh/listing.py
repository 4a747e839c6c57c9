"""Presets and their skills, for commands and pages that need them with no server running."""

import asyncio

import aiohttp

from ..config.errors import ConfigError
from ..config.live import Config
from ..config.settings import AgentSettings, SkillSettings
from . import blueprint, kit, presets, skills
from .presets import Preset
from .relay import Outlet
from .runtime import Runtime


class _NoBudget:
    async def refusal(self, agent: str, peer: str) -> str:
        return "A listing makes no model call."

    async def charge(self, agent: str, peer: str, input_tokens: int, output_tokens: int) -> None:
        raise AssertionError("Every call is refused.")


async def list_presets(config: Config, agent: AgentSettings | None = None) -> list[Preset]:
    """The shipped presets and the operator's saved ones, with those in `agent`'s patches. Raises `ConfigError`."""
    patches = [config.home.path(patch) for patch in (agent.patches if agent else ())]
    catalog = await asyncio.to_thread(presets.catalog, await _kit(config), patches)
    return list(catalog.presets.values())


async def list_skills(config: Config, agent: AgentSettings) -> list[SkillSettings]:
    """The model-invocable skills of `agent`'s preset and skill folders. Raises `ConfigError`."""
    drawn = blueprint.draw(config.home, config.current().settings, blueprint.NOBODY, agent, blueprint.NOBODY)
    if await asyncio.to_thread(skills.skill_folders, await _kit(config), drawn) is None:
        return []
    async with aiohttp.ClientSession() as session:
        return await skills.ask(Runtime(drawn, Outlet(config, _NoBudget(), session, None), lambda: _kit(config)))


async def _kit(config: Config) -> kit.Kit:
    try:
        return await kit.load(config.home)
    except kit.KitError as error:
        raise ConfigError(str(error)) from None
