"""Operations on agents, and on the presets that they can use."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from dsh_a2a.admin.chat_filter import InChat, Shown, hide
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.i18n import Phrase

from . import default_agent
from .fields import Edited, Expected, Stored, task_counts_by

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.config.settings import AgentSettings
    from dsh_a2a.interfaces import Checks

# What `AgentChecks` looks at. An edit to other keys, such as one that withdraws access, waits for no check.
_CHECKED_KEYS = {
    "executor",
    "skillExecutors",
    "preset",
    "patches",
    "skillDirs",
    "approvals",
    "remotes",
    "mcpServers",
    "isolation",
}


def _settings_in_chat(settings: dict[str, Any]) -> dict[str, Any]:
    shown = ("executor", "preset", "model", "anonymous")
    return {key: value if key in shown else hide(value) for key, value in settings.items()}


class AgentProblem(Reply):
    check: Shown[str]
    detail: str


class AgentAccess(Reply):
    name: Shown[str]
    url: Shown[str]
    card_url: Shown[str]
    peers: Shown[list[str]]


class AddedAgent(AgentAccess):
    notices: Shown[list[str]]


class Agent(AgentAccess):
    enabled: Shown[bool]
    problems: Shown[list[AgentProblem]]
    sandbox: Shown[str | None]
    tasks: Shown[dict[str, int] | None]
    settings: Annotated[dict[str, Any], InChat(_settings_in_chat)]


class Agents(Reply):
    agents: Shown[list[Agent]]


# Presets, skills and cards are the operator's own words, written to be published.
class Preset(Reply):
    id: Shown[str]
    name: Shown[str]
    description: Shown[str]
    source: Shown[str]


class Presets(Reply):
    presets: Shown[list[Preset]]


class Skill(Reply):
    id: Shown[str]
    name: Shown[str]
    description: Shown[str]


class Skills(Reply):
    skills: Shown[list[Skill]]


Card = Shown[dict[str, Any]]  # exactly as it was signed


@operation("GET", "/api/agents", needs_server=False)
async def every(admin: AdminContext) -> Agents:
    from dsh_a2a.config.broken_agents import plain

    tasks, agents = task_counts_by("agent", await admin.accounts()), admin.settings.agents
    async with _checks(admin) as checks:
        problems = {name: await checks.problems(name, agent) for name, agent in agents.items() if agent.enabled}
    return Agents(
        [
            Agent(
                **msgspec.structs.asdict(_access(admin, name, agent)),
                enabled=agent.enabled,
                problems=[AgentProblem(each.check, each.detail) for each in problems.get(name, [])],
                sandbox=_sandbox(agent),
                tasks=tasks(name),
                settings=msgspec.to_builtins(plain(agent)),
            )
            for name, agent in agents.items()
        ]
    )


@operation("POST", "/api/agents", needs_server=False)
async def add(
    admin: AdminContext, name: str, settings: dict[str, Any] | None = None, stored: Stored = None
) -> AddedAgent:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.admin.operations import name_reuse
    from dsh_a2a.config.edit import entries

    settings = settings or {}
    entry = {"trustedPeers": [], **settings}
    added = await admin.read(entries.dry_run, "agents", name, entry, is_new=True)
    async with _checks(admin) as checks:
        await checks.check_edit(name, None, added.agents[name])
    notices = default_agent.notices(admin.settings, add=name)
    async with name_reuse.claim(admin, "agent", name, entry, stored):
        await admin.edit(entries.add_agent, name, settings)
    await admin.record("agent.add", name=name, settings=summary(settings), stored=stored)
    return AddedAgent(**msgspec.structs.asdict(_access(admin, name, admin.agent(name))), notices=notices)


@operation("PATCH", "/api/agents/{name}", needs_server=False)
async def edit(admin: AdminContext, name: str, settings: dict[str, Any], expected: Expected = None) -> Reply:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    admin.expect(expected, "agents", name)
    if _CHECKED_KEYS & settings.keys():
        edited = await admin.read(entries.dry_run, "agents", name, settings, is_new=False)
        async with _checks(admin) as checks:
            await checks.check_edit(name, admin.settings.agents.get(name), edited.agents[name])
    await admin.edit(entries.edit_agent, name, settings)
    await admin.record("agent.edit", name=name, settings=summary(settings))
    return Reply()


@operation("DELETE", "/api/agents/{name}", needs_server=False)
async def remove(admin: AdminContext, name: str) -> Edited:
    from dsh_a2a.config.edit import entries

    notices = []
    with suppress(ConfigError):  # an agent can be removed from a file that is broken
        notices = default_agent.notices(admin.settings, remove=name)
    if admin.server and name in admin.settings.agents and admin.config.error:
        await _disable_first(admin, name)
    await admin.edit(entries.remove_agent, name)
    await admin.record("agent.remove", name=name)
    # A file can be so broken that the server cannot tell which agents it still has.
    if admin.server and (agent := admin.settings.agents.get(name)) and agent.enabled:
        raise AdminError(
            "conflict",
            Phrase(
                "agent.notApplied",
                "The change is saved, but the server cannot apply it. {name} can still be called, until the config is "
                "mended: {cause}",
                name=name,
                cause=admin.config.error,
            ),
        )
    await admin.forget("agents", name)
    return Edited(notices)


@operation("GET", "/api/agents/{name}/card")
async def card(admin: AdminContext, name: str, extended: bool = False) -> Card:
    from dsh_a2a.protocol import codec

    admin.agent(name)
    rendered = await admin.engine.cards.render(admin.config.current(), name, url_of(admin, name), extended=extended)
    return codec.load(rendered, dict[str, Any])


@operation("GET", "/api/presets", needs_server=False)
async def presets(admin: AdminContext, agent: str = "") -> Presets:
    from dsh_a2a.dsh.listing import list_presets

    found = await list_presets(admin.config, admin.agent(agent) if agent else None)
    return Presets([Preset(each.id, each.name, each.description, each.source) for each in found])


@operation("GET", "/api/presets/{name}/skills", needs_server=False)
async def skills(admin: AdminContext, name: str, agent: str = "") -> Skills:
    from dsh_a2a.config.settings import AgentSettings
    from dsh_a2a.dsh.listing import list_skills

    settings = msgspec.structs.replace(admin.agent(agent) if agent else AgentSettings(), preset=name)
    found = await list_skills(admin.config, settings)
    return Skills([Skill(each.id, each.name or each.id, each.description) for each in found])


async def _disable_first(admin: AdminContext, name: str) -> None:
    """A server keeps an agent that is only absent from a faulty file, which may be half written. It heeds `enabled`."""
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.edit_agent, name, {"enabled": False})
    if admin.engine.store.database.shared:
        await admin.record("agent.edit", name=name, settings={"enabled": False})
        raise AdminError(
            "conflict",
            Phrase(
                "agent.notRemoved",
                "The agent {name} is disabled, but not removed. Other replicas cannot apply a removal until the "
                "config is mended: {cause}",
                name=name,
                cause=admin.config.error,
            ),
        )


def url_of(admin: AdminContext, name: str) -> str:
    from dsh_a2a.server.endpoints import endpoint

    settings = admin.settings
    host = admin.server.addresses["url"].partition("://")[2] if admin.server else settings.listen
    return endpoint(settings, name, host, is_secure=settings.tls is not None)


def _checks(admin: AdminContext) -> AbstractAsyncContextManager[Checks]:
    from dsh_a2a.admin.agent_checks import without_server

    return nullcontext(admin.engine.checks) if admin.server else without_server(admin.config)


def _access(admin: AdminContext, name: str, agent: AgentSettings) -> AgentAccess:
    from dsh_a2a.config.trust import trusted_peers

    url = f"{url_of(admin, name)}/"  # without the slash, the JavaScript SDK drops the agent's name
    return AgentAccess(name, url, f"{url}agent-card.json", list(trusted_peers(admin.settings, agent)))


def _sandbox(agent: AgentSettings) -> str | None:
    if not agent.uses_dsh:
        return None
    from dsh_a2a.dsh.spec import mode_of

    return mode_of(agent.isolation).value
