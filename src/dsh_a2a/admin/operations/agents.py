"""Operations on agents, on the presets that they can use, and the operator's test messages to them."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import msgspec

from dsh_a2a.admin import name_reuse
from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import AdminContext, tally
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.broken_agents import plain
from dsh_a2a.config.edit import entries
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.config.trust import OPERATOR, trusted_peers
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.subscribers import Stream
from dsh_a2a.interfaces import Checks
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Role, SendMessageRequest
from dsh_a2a.server.endpoints import endpoint
from dsh_a2a.store.accounts import AccountId

# What `AgentChecks` looks at. An edit to other keys, such as one that withdraws access, waits for no check.
_CHECKED_KEYS = {"executor", "skillExecutors", "preset", "patches", "skillDirs", "approvals", "remotes", "isolation"}


async def every(admin: AdminContext) -> dict[str, Any]:
    accounts, agents = await admin.accounts(), admin.settings.agents
    async with _checks(admin) as checks:
        problems = {name: await checks.problems(name, agent) for name, agent in agents.items() if agent.enabled}
    return {
        "agents": [
            {
                **_reach(admin, name, agent),
                "enabled": agent.enabled,
                "problems": [problem._asdict() for problem in problems.get(name, [])],
                "sandbox": _sandbox(agent),
                "tasks": tally(accounts, agent=name),
                "settings": msgspec.to_builtins(plain(agent)),
            }
            for name, agent in agents.items()
        ]
    }


async def add(
    admin: AdminContext, name: str, settings: dict[str, Any] | None = None, stored: name_reuse.Stored = None
) -> dict[str, Any]:
    settings = settings or {}
    entry = {"trustedPeers": [], **settings}
    added = await asyncio.to_thread(entries.dry_run, admin.home, "agents", name, entry, is_new=True)
    async with _checks(admin) as checks:
        await checks.check_edit(name, None, added.agents[name])
    async with name_reuse.claim(admin, "agent", name, entry, stored):
        await admin.edit(entries.add_agent, name, settings)
    await admin.record("agent.add", name=name, settings=summary(settings), stored=stored)
    return _reach(admin, name, admin.agent(name))


async def edit(admin: AdminContext, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    if _CHECKED_KEYS & settings.keys():
        edited = await asyncio.to_thread(entries.dry_run, admin.home, "agents", name, settings, is_new=False)
        async with _checks(admin) as checks:
            await checks.check_edit(name, admin.settings.agents.get(name), edited.agents[name])
    await admin.edit(entries.edit_agent, name, settings)
    await admin.record("agent.edit", name=name, settings=summary(settings))
    return {}


async def remove(admin: AdminContext, name: str) -> dict[str, Any]:
    await admin.edit(entries.remove_agent, name)
    await admin.record("agent.remove", name=name)
    return {}


async def card(admin: AdminContext, name: str, extended: bool = False) -> dict[str, Any]:
    admin.agent(name)
    rendered = await admin.engine.cards.render(admin.config.current(), name, url_of(admin, name), extended=extended)
    return codec.load(rendered, dict[str, Any])


async def presets(admin: AdminContext, agent: str = "") -> dict[str, Any]:
    from dsh_a2a.dsh.listing import list_presets

    found = await list_presets(admin.config, admin.agent(agent) if agent else None)
    return {"presets": [{"id": p.id, "name": p.name, "description": p.description, "source": p.source} for p in found]}


async def skills(admin: AdminContext, name: str, agent: str = "") -> dict[str, Any]:
    from dsh_a2a.dsh.listing import list_skills

    settings = msgspec.structs.replace(admin.agent(agent) if agent else AgentSettings(), preset=name)
    found = await list_skills(admin.config, settings)
    return {"skills": [{"id": s.id, "name": s.name or s.id, "description": s.description} for s in found]}


def url_of(admin: AdminContext, name: str) -> str:
    settings = admin.settings
    host = admin.server.addresses["url"].partition("://")[2] if admin.server else settings.listen
    return endpoint(settings, name, host, is_secure=settings.tls is not None)


def _checks(admin: AdminContext) -> AbstractAsyncContextManager[Checks]:
    from dsh_a2a.admin.agent_checks import without_server

    return nullcontext(admin.engine.checks) if admin.server else without_server(admin.config)


def _reach(admin: AdminContext, name: str, agent: AgentSettings) -> dict[str, Any]:
    url = url_of(admin, name)
    return {
        "name": name,
        "url": url,
        "cardUrl": f"{url}/agent-card.json",
        "peers": list(trusted_peers(admin.settings, agent)),
    }


def _sandbox(agent: AgentSettings) -> str | None:
    if not agent.uses_dsh:
        return None
    from dsh_a2a.dsh.spec import mode_of

    return mode_of(agent.isolation).value


async def send(
    admin: AdminContext, name: str, text: str, context_id: str = "", task_id: str = "", skill: str = ""
) -> Stream:
    agent = admin.agent(name)
    if not agent.enabled:
        raise Refusal("conflict", f"The agent {name} is disabled. Enable it first.")
    required = ",".join(extension.uri for extension in agent.card.extensions if extension.required)
    await admin.record("agent.console", name=name)
    caller = Caller(
        AccountId(name, OPERATOR), admin.config.current(), url_of(admin, name), lambda _: True, "", required
    )
    message = Message(new_id(), Role.USER, [Part(text)], context_id, task_id, {"skill": skill} if skill else None)
    stream = await admin.engine.operations.call("SendStreamingMessage", caller, SendMessageRequest(message))
    assert isinstance(stream, Stream)
    return stream
