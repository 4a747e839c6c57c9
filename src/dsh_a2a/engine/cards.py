"""An agent's card, made from its settings, and the keys that sign it. A card lists exactly what is served.

A signature vouches for the card's URLs, so a card whose host a caller chose is never signed. The keys live in the
store, so every replica signs with the same ones.
"""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from dsh_a2a.config.settings import AgentSettings, Settings, SkillSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.config.trust import trusted_peers
from dsh_a2a.net.addresses import is_loopback, split_address
from dsh_a2a.protocol import codec, signing, v0_3
from dsh_a2a.protocol.operations import VERSION
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.protocol.types import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentProvider,
    AgentSkill,
    Metadata,
)
from dsh_a2a.store import kv
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.writer import Store

from .executors import Executors

log = logging.getLogger(__name__)

CHAT = SkillSettings("chat", "Chat", "Hold a conversation with the agent.", ["chat"])
JWKS_PATH = "/.well-known/jwks.json"

_HTTP_BINDINGS = ("JSONRPC", "HTTP+JSON")
_MAX_SIGNED = 256
OVERLAP_MS = 7 * DAY_MS  # a replaced key still signs for this long, so that those who pinned it can move on
MAX_KEYS = 4

_KEYS_NAME = "card-keys"


class RenderedCard(NamedTuple):
    body: bytes
    tag: str  # of the content and the keys, so alike on every replica, although signing is randomised


class Cards:
    def __init__(self, executors: Executors, store: Store) -> None:
        self.keys = Keys(store)
        self.grpc_port = 0  # set once gRPC is served
        self._executors = executors
        self._signed: dict[str, bytes] = {}  # by tag
        self._has_warned = False

    async def skills(self, agent: str, settings: AgentSettings, *, extended: bool) -> Sequence[SkillSettings]:
        """Declared skills, else the executor's, else `chat`."""
        skills: Sequence[SkillSettings] = settings.card.skills
        if not skills:
            try:
                skills = await self._executors.skills(agent, settings)
            except Exception:
                log.exception("An agent's skills could not be listed", extra={"agent": agent})
        return [*(skills or [CHAT]), *(settings.card.extended_skills if extended else ())]

    async def render(self, snapshot: Snapshot, agent: str, endpoint: str, *, extended: bool = False) -> bytes:
        return (await self.rendered(snapshot, agent, endpoint, extended=extended)).body

    async def rendered(self, snapshot: Snapshot, agent: str, endpoint: str, *, extended: bool = False) -> RenderedCard:
        body = codec.encode(await self._card(snapshot.settings, agent, endpoint, extended))
        keys = await self.keys.in_use() if self._signs(snapshot.settings, endpoint) else []
        tag = hashlib.sha256(body + " ".join(key.id for key in keys).encode()).hexdigest()[:32]
        if keys and tag not in self._signed:
            card = codec.load(body, Metadata)
            for key in keys:
                card = signing.sign_card(card, key.private, jku=endpoint + JWKS_PATH)
            if len(self._signed) >= _MAX_SIGNED:
                del self._signed[next(iter(self._signed))]
            self._signed[tag] = codec.encode(card)
        return RenderedCard(self._signed.get(tag, body), tag)

    def _signs(self, settings: Settings, endpoint: str) -> bool:
        if not settings.sign_cards:
            return False
        host = urlsplit(endpoint).hostname or ""
        if settings.public_url or is_loopback(host) or host == split_address(settings.listen)[0].lower():
            return True
        if not self._has_warned:
            self._has_warned = True
            log.warning("A card was served unsigned, since only the request named its host. Set publicUrl.")
        return False

    async def _card(self, server: Settings, agent: str, endpoint: str, extended: bool) -> AgentCard:
        settings = server.agents[agent]
        card, schemes = settings.card, _schemes(server, settings)
        takes, returns = card.input_modes or _modes(settings), card.output_modes or _modes(settings)
        skills = [_skill(skill) for skill in await self.skills(agent, settings, extended=extended)]
        if v0_3.VERSION in server.protocol_versions:  # fasta2a refuses a skill that leaves its modes to the card
            for skill in skills:
                skill.input_modes, skill.output_modes = skill.input_modes or takes, skill.output_modes or returns
        return AgentCard(
            name=card.name or agent,
            description=card.description or f"The agent {card.name or agent}, served by dsh-a2a.",
            version=card.version,
            supported_interfaces=self._interfaces(server, agent, endpoint),
            capabilities=AgentCapabilities(
                streaming=True,
                push_notifications=settings.push.enabled,
                extended_agent_card=bool(card.extended_skills),
                extensions=[
                    AgentExtension(e.uri, e.description, e.required, e.params or None) for e in card.extensions
                ],
            ),
            default_input_modes=takes,
            default_output_modes=returns,
            skills=skills,
            provider=AgentProvider(card.provider.organization, card.provider.url) if card.provider else None,
            security_schemes=schemes,
            security_requirements=[] if settings.anonymous else [{"schemes": {name: {"list": []}}} for name in schemes],
            documentation_url=card.documentation_url,
            icon_url=card.icon_url,
        )

    def _interfaces(self, settings: Settings, agent: str, endpoint: str) -> list[AgentInterface]:
        interfaces = [AgentInterface(endpoint, binding, VERSION) for binding in _HTTP_BINDINGS]
        if self.grpc_port:
            host = urlsplit(endpoint).hostname or ""
            address = f"[{host}]:{self.grpc_port}" if ":" in host else f"{host}:{self.grpc_port}"
            interfaces.append(AgentInterface(settings.grpc_public_address or address, "GRPC", VERSION, agent))
        if v0_3.VERSION in settings.protocol_versions:
            interfaces += [AgentInterface(endpoint, binding, v0_3.VERSION) for binding in _HTTP_BINDINGS]
        return interfaces


def _schemes(server: Settings, agent: AgentSettings) -> dict[str, Metadata]:
    """The ways in which the peers that this agent trusts sign in."""
    peers = trusted_peers(server, agent).values()
    issuers = sorted({(peer.jwt.issuer, peer.jwt.audience) for peer in peers if peer.jwt})
    schemes = {"bearer": {"scheme": "Bearer"}} if not issuers or any(peer.token_env for peer in peers) else {}
    for number, (issuer, audience) in enumerate(issuers, 1):
        schemes["jwt" if number == 1 else f"jwt{number}"] = {
            "scheme": "Bearer",
            "bearerFormat": "JWT",
            "description": f"A JWT issued by {issuer} for the audience {audience}.",
        }
    return {name: {"httpAuthSecurityScheme": scheme} for name, scheme in schemes.items()}


def _modes(settings: AgentSettings) -> list[str]:
    return ["text/plain"] if settings.executor == "echo" else ["text/plain", "application/json", "*/*"]


def _skill(skill: SkillSettings) -> AgentSkill:
    name = skill.name or skill.id
    tags = skill.tags or [skill.id]  # a required list may not be empty (A2A §5.7)
    return AgentSkill(
        skill.id, name, skill.description or name, tags, skill.examples, skill.input_modes, skill.output_modes
    )


class Key(Struct):
    private: dict[str, Any]
    expires: int = 0  # 0 for the newest

    @property
    def id(self) -> str:
        return str(self.private["kid"])


class Keys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: bytes | None = None

    async def in_use(self) -> list[Key]:
        """Newest first. The first call on a new store generates a key."""
        try:
            self._stored = await kv.get(self._store.reader, _KEYS_NAME)
            if not self._stored:
                self._stored = await self._store.write_global(kv.update, _KEYS_NAME, lambda had: had or _rotated(None))
        except Unavailable:
            if not self._stored:
                raise
        return _unexpired(self._stored)

    async def public(self) -> list[dict[str, Any]]:
        """As JWKs, newest first."""
        return [signing.public_key(key.private) for key in await self.in_use()]

    async def rotate(self, *, revoke: bool = False) -> str:
        """Returns the new key's id. With `revoke` the older keys are dropped at once."""
        stored = await self._store.write_global(kv.update, _KEYS_NAME, lambda had: _rotated(None if revoke else had))
        self._stored = stored
        return _unexpired(stored)[0].id


def _unexpired(stored: bytes | None) -> list[Key]:
    return [key for key in codec.load(stored or b"[]", list[Key]) if not 0 < key.expires <= now_ms()]


def _rotated(stored: bytes | None) -> bytes:
    older = [Key(key.private, key.expires or now_ms() + OVERLAP_MS) for key in _unexpired(stored)]
    return codec.encode([Key(signing.generate_key()), *older][:MAX_KEYS])
