"""An agent's card, made from its settings. It lists exactly what is served."""

import logging
from collections.abc import Sequence

from ..config.settings import AgentSettings, SkillSettings
from ..config.snapshot import Snapshot
from ..ports import Runtimes
from ..protocol import codec
from ..protocol.operations import VERSION
from ..protocol.types import AgentCapabilities, AgentCard, AgentExtension, AgentInterface, AgentProvider, AgentSkill
from ..store.writer import Store

log = logging.getLogger(__name__)

CHAT = SkillSettings("chat", "Chat", "Hold a conversation with the agent.", ["chat"])


class Cards:
    def __init__(self, runtimes: Runtimes, store: Store) -> None:
        self._store = store
        self._runtimes = runtimes

    async def skills(self, agent: str, settings: AgentSettings, *, extended: bool) -> Sequence[SkillSettings]:
        """Declared skills, else the preset's, else `chat`."""
        skills: Sequence[SkillSettings] = settings.card.skills
        if not skills and settings.uses_dsh:
            try:
                skills = await self._runtimes.skills(agent, settings)
            except Exception:
                log.exception("The preset's skills could not be listed", extra={"agent": agent})
        return [*(skills or [CHAT]), *(settings.card.extended_skills if extended else ())]

    async def render(self, snapshot: Snapshot, agent: str, endpoint: str, *, extended: bool = False) -> bytes:
        settings = snapshot.settings.agents[agent]
        card = settings.card
        bearer = {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
        rendered = AgentCard(
            name=card.name or agent,
            description=card.description or f"The agent {card.name or agent}, served by dsh-a2a.",
            version=card.version,
            supported_interfaces=[AgentInterface(endpoint, binding, VERSION) for binding in ("JSONRPC", "HTTP+JSON")],
            capabilities=AgentCapabilities(
                streaming=True,
                push_notifications=settings.push.enabled,
                extended_agent_card=True,
                extensions=[
                    AgentExtension(e.uri, e.description, e.required, e.params or None) for e in card.extensions
                ],
            ),
            default_input_modes=card.input_modes or _modes(settings),
            default_output_modes=card.output_modes or _modes(settings),
            skills=[_skill(skill) for skill in await self.skills(agent, settings, extended=extended)],
            provider=AgentProvider(card.provider.organization, card.provider.url) if card.provider else None,
            security_schemes={"bearer": bearer},
            security_requirements=[] if settings.anonymous else [{"schemes": {"bearer": {"list": []}}}],
            documentation_url=card.documentation_url,
            icon_url=card.icon_url,
        )
        return codec.encode(rendered)


def _modes(settings: AgentSettings) -> list[str]:
    return ["text/plain"] if settings.executor == "echo" else ["text/plain", "application/json", "*/*"]


def _skill(skill: SkillSettings) -> AgentSkill:
    name = skill.name or skill.id
    tags = skill.tags or [skill.id]  # a required list may not be empty (A2A §5.7)
    return AgentSkill(
        skill.id, name, skill.description or name, tags, skill.examples, skill.input_modes, skill.output_modes
    )
