"""Which agent answers at the bare base path. Adding or removing an agent can change that, so the operator is told."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsh_a2a.admin.chat_filter import Shown
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.i18n import Phrase

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.config.settings import Settings


class DefaultAgent(Reply):
    path: Shown[str]
    agent: Shown[str | None]
    notices: Shown[list[str]]


@operation("GET", "/api/default-agent", needs_server=False)
async def get(admin: AdminContext, add: str = "", remove: str = "") -> DefaultAgent:
    settings = admin.settings
    return DefaultAgent(settings.base_path, settings.default_agent(), notices(settings, add=add, remove=remove))


def notices(settings: Settings, *, add: str = "", remove: str = "") -> list[str]:
    """What changes at the base path when the agent `add` comes, or the agent `remove` goes."""
    before, after = settings.default_agent(), settings.default_agent({*settings.agents, add} - {remove, ""})
    path = settings.base_path
    if before == after or not settings.agents:
        return []
    if not before:
        return [
            Phrase("defaultAgent.begins", "{after} will answer at {path}, where no agent did.", after=after, path=path)
        ]
    if not after:
        return [
            Phrase(
                "defaultAgent.ends",
                "{before} will no longer answer at {path}, and no other agent will. Callers who use that address must "
                "change to one with an agent's name in it.",
                before=before,
                path=path,
            )
        ]
    return [
        Phrase(
            "defaultAgent.moves",
            "{after} will answer at {path} in place of {before}, so callers who use that address reach another agent.",
            after=after,
            path=path,
            before=before,
        )
    ]
