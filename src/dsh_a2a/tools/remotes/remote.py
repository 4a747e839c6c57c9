"""One remote under one version of its settings. Its last good card outlives any failure, and any restart."""

import asyncio
import hashlib
import logging
import math
import time
from contextlib import suppress
from functools import cached_property
from itertools import islice

import msgspec

from dsh_a2a.client import ApiKey, Bearer, Client, ClientError, Connections, Credential, OAuthClient, Refused, Transport
from dsh_a2a.client.discovery import discover
from dsh_a2a.config import files
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import shown
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp
from dsh_a2a.protocol.types import AgentCard

from .definitions import PREFIX, Skill, skills_of

log = logging.getLogger(__name__)

MAX_SKILLS = 100  # models take only so many tools

_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60.0
_QUICK_S = 1.0
_SHUT_OUT = (Fault.UNAUTHENTICATED, Fault.PERMISSION_DENIED)


class ToolStatus(msgspec.Struct, rename="camel"):
    name: str
    skill: str


class RemoteStatus(msgspec.Struct, rename="camel"):
    """The card and the error hold the remote's own words. Times are RFC 3339, and empty for never."""

    name: str
    url: str
    enabled: bool
    card: AgentCard | None
    card_url: str
    endpoint: str
    protocol_version: str
    tools: list[ToolStatus]
    last_error: str
    last_refresh: str
    last_attempt: str


class _Known(msgspec.Struct, rename="camel"):
    source: str  # a digest of the settings that the card was fetched and verified under
    card: AgentCard | None = None
    card_url: str = ""
    error: str = ""
    refreshed: str = ""
    attempted: str = ""


def _digest(*values: object) -> str:
    return hashlib.sha256(codec.encode(values)).hexdigest()[:16]


class Remote:
    def __init__(
        self, name: str, settings: RemoteSettings, config: Config, connections: Connections, token: str = ""
    ) -> None:
        """`token` stands in for the credential that the settings name."""
        self.name, self.settings = name, settings
        self.site = _digest(settings.url)[:8]  # ids from one URL mean nothing at another
        self.client: Client | None = None
        self.skills: dict[str, Skill] = {}
        self.left_out = 0  # how many skills are past the limit
        self.due = 0.0  # when to refresh next, on the monotonic clock
        self.answers_quickly = True  # whether the last attempt, good or bad, was over at once
        self._config = config
        self._connections = connections
        self._token_given = bool(token)
        self._secret_name = settings.oauth.client_secret_env if settings.oauth else settings.token_env
        self._secret = token or config.current().credential(self._secret_name)
        self._known = _Known(_digest(settings.url, settings.token_env, settings.oauth, settings.pinned_keys))
        self._file = config.home.cache / "remotes" / f"{_digest(name)}.json"
        self._file_stamp = 0
        self._retry = _FIRST_RETRY_S

    @property
    def error(self) -> str:
        return self._known.error

    def status(self) -> RemoteStatus:
        known, binding = self._known, self.client.binding if self.client else None
        return RemoteStatus(
            name=self.name,
            url=self.settings.url,
            enabled=self.settings.enabled,
            card=known.card,
            card_url=known.card_url,
            endpoint=str(binding.url) if binding else "",
            protocol_version=binding.version if binding else "",
            tools=[ToolStatus(PREFIX + name, skill.id) for name, skill in self.skills.items()],
            last_error=known.error,
            last_refresh=known.refreshed,
            last_attempt=known.attempted,
        )

    async def fetch(self) -> None:
        """Asks for the card. A failure is recorded, not raised."""
        began = time.monotonic()
        try:
            card_url, card = await discover(self._transport, self.settings.pinned_keys)
            error = await self._extend(Client(self._transport, card, str(card_url)))
            self._use(_Known(self._known.source, card, str(card_url), error, timestamp(now_ms())))
        except ClientError as failure:
            self._known.error = str(failure)
        self._known.error = self._config.current().redactor(False).clean(self._known.error)
        self._known.attempted = timestamp(now_ms())
        self.answers_quickly = time.monotonic() - began < _QUICK_S
        self._schedule()

    def load(self) -> None:
        """Takes up what any process last saved, if that is news."""
        with suppress(OSError, ValueError, msgspec.DecodeError, ClientError):
            if (stamp := self._file.stat().st_mtime_ns) != self._file_stamp:
                self._file_stamp = stamp
                known = codec.load(self._file.read_bytes(), _Known)
                if known.source == self._known.source and known.attempted > self._known.attempted:
                    self._use(known if known.card else msgspec.structs.replace(self._known, error=known.error))
                    self._known.attempted = known.attempted

    async def save(self) -> None:
        try:
            await asyncio.to_thread(files.replace, self._file, codec.encode(self._known).decode(), private=True)
        except ConfigError as error:
            log.warning("A remote's card cannot be saved.", extra={"remote": self.name, "reason": str(error)})

    def _use(self, known: _Known) -> None:
        if known.card:
            self.client = Client(self._transport, known.card, known.card_url)
            skills = skills_of(self.name, known.card, self.settings.disabled_skills)
            self.skills = dict(islice(skills.items(), MAX_SKILLS))
            self.left_out = len(skills) - len(self.skills)
        self._known = known

    async def _extend(self, client: Client) -> str:
        """Adds the skills that only an authenticated caller is shown. Returns what went wrong, if anything did."""
        card = client.card
        if not (self._transport.credential and card.capabilities and card.capabilities.extended_agent_card):
            return ""
        try:
            card.skills = (await client.extended_card()).skills or card.skills
        except ClientError as error:
            if error.passing and self.client:
                raise  # the last card is better than half of a new one
            if error.passing or (isinstance(error, Refused) and error.fault in _SHUT_OUT):
                return f"The card was read, but the extended card was not. {error}"
        return ""

    def _schedule(self) -> None:
        wait = self.settings.refresh_ms / 1000 or math.inf
        if self._known.error:
            wait, self._retry = min(wait, self._retry), min(self._retry * 2, _LONGEST_RETRY_S)
        else:
            self._retry = _FIRST_RETRY_S
        self.due = time.monotonic() + wait

    @cached_property
    def _transport(self) -> Transport:
        """Made at first use, so that a URL which cannot be used is this remote's error and no other's."""
        settings = self.settings
        return Transport(
            settings.url,
            self._connections,
            credential=self._credential(),
            allow_origins=settings.allow_origins,
            max_reply_bytes=settings.max_reply_bytes,
        )

    def _credential(self) -> Credential | None:
        if oauth := self.settings.oauth:
            return OAuthClient(oauth.token_url, oauth.client_id, self._resolve, oauth.scopes)
        if not (self._secret_name or self._token_given):
            return None
        header = self.settings.api_key_header
        return ApiKey(header, self._resolve) if header else Bearer(self._resolve)

    def _resolve(self) -> str:
        """Once the remote has moved or gone, a call that is still open keeps the old value: a new one is not for it."""
        snapshot, ours = self._config.current(), self.settings
        now = snapshot.settings.remotes.get(self.name)
        if not self._token_given and now and (now.url, now.oauth) == (ours.url, ours.oauth):
            self._secret = snapshot.credential(self._secret_name if now.oauth else now.token_env)
        if not self._secret:
            raise ClientError(
                f"The credential {shown(self._secret_name)} has no value. Put it in the credentials file."
            )
        return self._secret
