"""Presets, their skills and their tools, for commands, pages and checks. None of it needs a running server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from ..config.errors import ConfigError
from ..config.live import Config
from ..config.settings import AgentSettings, SkillSettings
from . import blueprint, kit, presets, rows, skills
from .blueprint import Blueprint
from .presets import Preset
from .relay import Outlet
from .runtime import Runtime

_WEB_TOOLS = ("web_fetch", "web_search")


class _NoBudget:
    async def refusal(self, agent: str, peer: str) -> str:
        return "A listing makes no model call."

    async def charge(self, agent: str, peer: str, input_tokens: int, output_tokens: int) -> None:
        raise AssertionError("Every call is refused.")


async def list_presets(config: Config, agent: AgentSettings | None = None) -> list[Preset]:
    """The shipped presets and the operator's saved ones, with those in `agent`'s patches. Raises `ConfigError`."""
    catalog = await _catalog(config, [config.home.path(patch) for patch in (agent.patches if agent else ())])
    return list(catalog.presets.values())


async def plugin_files(config: Config, agent: AgentSettings) -> list[Path]:
    """The operator's own plugins that `agent` loads. Raises `ConfigError` for an unknown preset or a bad patch."""
    catalog = await _catalog(config, [config.home.path(patch) for patch in agent.patches])
    inserted = [row for patch in catalog.patches for row in patch.get("insert", [])]
    named = (Path(str(row.get("name"))) for row in rows.walk([*catalog.preset(agent.preset).plugins, *inserted]))
    return [path for path in named if path.is_absolute()]


async def list_tools(config: Config, drawn: Blueprint) -> list[str]:
    """The names of the tools that DSH gives an agent, with those it gives only online. Raises `ConfigError`."""
    plugins = (await _catalog(config, drawn.patches)).preset(drawn.preset).plugins
    online = _WEB_TOOLS if any(rows.plugin(row) == "tool-web" for row in rows.walk(plugins)) else ()
    async with _runtime(config, drawn) as runtime:
        return sorted({*await skills.ask_once(runtime, "toolNames", list[str]), *online})


async def list_skills(config: Config, agent: AgentSettings) -> list[SkillSettings]:
    """The model-invocable skills of `agent`'s preset and skill folders. Raises `ConfigError`."""
    drawn = blueprint.draw(config.home, config.current().settings, blueprint.NOBODY, agent, blueprint.NOBODY)
    if await asyncio.to_thread(skills.skill_folders, await _kit(config), drawn) is None:
        return []
    async with _runtime(config, drawn) as runtime:
        return await skills.ask(runtime)


@asynccontextmanager
async def _runtime(config: Config, drawn: Blueprint) -> AsyncIterator[Runtime]:
    async with aiohttp.ClientSession() as session:
        yield Runtime(drawn, Outlet(config, _NoBudget(), session, None), lambda: _kit(config))


async def _catalog(config: Config, patches: list[Path]) -> presets.Catalog:
    return await asyncio.to_thread(presets.catalog, await _kit(config), patches)


async def _kit(config: Config) -> kit.Kit:
    try:
        return await kit.load(config.home)
    except kit.KitError as error:
        raise ConfigError(str(error)) from None
