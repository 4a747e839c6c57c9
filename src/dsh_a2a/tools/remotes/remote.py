"""One remote under one version of its settings. Its last good card outlives any failure, and any restart.

It is failing while the last read of its card or the last call to it failed. Every process of a home shares both.
"""

import asyncio
import hashlib
import logging
import math
import time
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from dsh_a2a.client import (
    ApiKey,
    Bearer,
    Client,
    ClientError,
    Connections,
    Credential,
    NoAnswer,
    OAuthClient,
    Refused,
    Transport,
    Unreachable,
)
from dsh_a2a.client.discovery import discover
from dsh_a2a.config import files
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import shown, suggestion
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.i18n import Phrase, cleaned, joined, packed, phrase_of, unpacked
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.time_and_ids import new_id, now_ms, timestamp
from dsh_a2a.protocol.types import AgentCard, AgentSkill

from .definitions import PREFIX, Skill, skill_key, skills_of

log = logging.getLogger(__name__)

MAX_SKILLS = 100  # models take only so many tools

_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60.0
_QUICK_S = 1.0
_TRIAL_S = 10.0
_SHUT_OUT = (Fault.UNAUTHENTICATED, Fault.PERMISSION_DENIED)
# These refuse one request, and say nothing against the remote.
_REQUEST_FAULTS = (
    Fault.TASK_NOT_FOUND,
    Fault.TASK_NOT_CANCELABLE,
    Fault.UNSUPPORTED_OPERATION,
    Fault.CONTENT_TYPE_NOT_SUPPORTED,
    Fault.INVALID_PARAMS,
    Fault.REQUEST_TOO_LARGE,
)
_MAX_LISTED = 10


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
    warnings: list[str]


class _Known(msgspec.Struct, rename="camel"):
    source: str  # a digest of the settings that the card was fetched and verified under
    card: AgentCard | None = None
    card_url: str = ""
    error: str = ""
    refreshed: str = ""
    attempted: str = ""
    ignored: list[str] = []  # the card's fields that could not be read


class _LastCall(msgspec.Struct, rename="camel"):
    source: str
    error: str = ""
    blocks_reads: bool = False  # whether reading a task would fail in the same way
    trial_forbidden: bool = False  # whether asking for a task that does not exist got a 403


Saved = TypeVar("Saved", _Known, _LastCall)


def _digest(*values: object) -> str:
    return hashlib.sha256(codec.encode(values)).hexdigest()[:16]


def _listed(names: list[str]) -> str:
    first, more = ", ".join(map(shown, names[:_MAX_LISTED])), len(names) - _MAX_LISTED
    return Phrase("remote.andMore", "{names} and {count} more", names=first, count=more) if more > 0 else first


def ignored_warning(fields: list[str]) -> str:
    return Phrase(
        "card.ignored",
        "These fields of the card have the wrong type, and are ignored: {fields}.",
        fields=_listed(fields),
    )


def _blocks_reads(error: ClientError) -> bool:
    if isinstance(error, Refused):
        return error.fault is Fault.UNAUTHENTICATED
    return isinstance(error, Unreachable) or type(error) is ClientError  # the latter: a credential or a proxy


async def _obstacle(client: Client) -> ClientError | None:
    """Asks for a task that does not exist, which shows whether we are let in and starts no work."""
    try:
        await client.get_task(new_id(), 0)
    except ClientError as error:
        if _blocks_reads(error) or error.passing or (isinstance(error, Refused) and error.fault in _SHUT_OUT):
            return error
    return None


class Remote:
    def __init__(
        self, name: str, settings: RemoteSettings, config: Config, connections: Connections, token: str = ""
    ) -> None:
        """`token` stands in for the credential that the settings name."""
        self.name, self.settings = name, settings
        self.site = _digest(settings.url)[:8]  # ids from one URL mean nothing at another
        self.client: Client | None = None
        self.skills: dict[str, Skill] = {}
        self.left_out: list[str] = []  # the skills past the limit
        self.due = 0.0  # when to refresh next, on the monotonic clock
        self.answers_quickly = True  # whether the last attempt, good or bad, was over at once
        self._config = config
        self._connections = connections
        self._given = token
        self._secret_name = settings.oauth.client_secret_env if settings.oauth else settings.token_env
        self._secret = token or config.current().credential(self._secret_name)
        self._known = _Known(_digest(settings.url, settings.token_env, settings.oauth, settings.pinned_keys))
        self._file = config.home.cache / "remotes" / f"{_digest(name)}.json"
        self._last_call = _LastCall(self._known.source)
        self._call_file = self._file.with_suffix(".call.json")
        self._stamps: dict[Path, int] = {}
        self._writing = asyncio.Lock()
        self._retry = _FIRST_RETRY_S

    @property
    def error(self) -> str:
        return self._known.error or self._last_call.error

    @property
    def card_error(self) -> str:
        return self._known.error

    @property
    def ignored_fields(self) -> list[str]:
        return self._known.ignored

    def warnings(self) -> list[str]:
        """What the operator should know, though the remote can be called."""
        if (card := self._known.card) is None:
            return []
        keys = [skill_key(skill) for skill in card.skills or [AgentSkill()]]
        unmatched = [name for name in self.settings.disabled_skills if name not in keys]
        warnings = [
            joined(
                [
                    Phrase(
                        "remote.noSkill",
                        "disabledSkills names {name}, which is not the id of a skill on the card.",
                        name=shown(name),
                    ),
                    suggestion(name, keys),
                ]
            )
            for name in unmatched[:_MAX_LISTED]
        ]
        if unmatched[_MAX_LISTED:]:
            warnings.append(
                Phrase(
                    "remote.noSkills",
                    "These in disabledSkills match no skill either: {names}.",
                    names=_listed(unmatched[_MAX_LISTED:]),
                )
            )
        if self.left_out:
            warnings.append(
                Phrase(
                    "remote.leftOut",
                    "Only {limit} skills become tools, so these have none: {names}. "
                    "To make room, add others to disabledSkills.",
                    limit=MAX_SKILLS,
                    names=_listed(self.left_out),
                )
            )
        if self._known.ignored:
            warnings.append(ignored_warning(self._known.ignored))
        return warnings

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
            last_error=self.error,
            last_refresh=known.refreshed,
            last_attempt=known.attempted,
            warnings=self.warnings(),
        )

    async def fetch(self) -> None:
        """Asks for the card. A failure is recorded, not raised."""
        began = time.monotonic()
        try:
            card_url, card, ignored = await discover(self._transport, self.settings.pinned_keys)
            client = Client(self._transport, card, str(card_url))
            client.ignored_fields = ignored
            error = await self._extend(client)
            self._use(_Known(self._known.source, card, str(card_url), error, timestamp(now_ms()), ignored=ignored))
            if self._last_call.blocks_reads or (self._last_call.error and self._last_call.trial_forbidden):
                await self._check_access(client)
        except ClientError as failure:
            self._known.error = phrase_of(failure)
        self._known.error = self._redacted(self._known.error)
        self._known.attempted = timestamp(now_ms())
        self.answers_quickly = time.monotonic() - began < _QUICK_S
        self._schedule()

    async def record_call(self, error: ClientError | None) -> None:
        """How a call went. A task that fails or says nothing was still served, so that is no error here."""
        if isinstance(error, NoAnswer) or (isinstance(error, Refused) and error.fault in _REQUEST_FAULTS):
            error = None
        last = _LastCall(self._known.source, trial_forbidden=self._last_call.trial_forbidden)
        if error:
            last.error = self._redacted(Phrase("remote.callFailed", "The last call failed. {cause}", cause=error))
            last.blocks_reads = _blocks_reads(error)
        await self._record(last)

    async def _record(self, last: _LastCall) -> None:
        if last != self._last_call:
            self._last_call = last
            await self._write(self._call_file, last)

    def load(self) -> None:
        """Takes up what any process last saved, if that is news."""
        known = self._read_if_changed(self._file, _Known)
        if known and known.attempted > self._known.attempted:
            with suppress(ClientError):
                self._use(known if known.card else msgspec.structs.replace(self._known, error=known.error))
                self._known.attempted = known.attempted
        if (last := self._read_if_changed(self._call_file, _LastCall)) and last != self._last_call:
            self._last_call = last

    async def save(self) -> None:
        await self._write(self._file, self._known)

    def _read_if_changed(self, file: Path, shape: type[Saved]) -> Saved | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            if (stamp := file.stat().st_mtime_ns) != self._stamps.get(file):
                self._stamps[file] = stamp
                if (saved := codec.load(file.read_bytes(), shape)).source == self._known.source:
                    return msgspec.structs.replace(saved, error=unpacked(saved.error))
        return None

    async def _write(self, file: Path, saved: Saved) -> None:
        saved = msgspec.structs.replace(saved, error=packed(saved.error))
        try:
            async with self._writing:  # in the order of the changes
                await asyncio.to_thread(files.replace, file, codec.encode(saved).decode(), private=True)
        except ConfigError as error:
            log.warning("A remote's state cannot be saved.", extra={"remote": self.name, "reason": str(error)})

    async def try_access(self, *, is_saved: bool) -> None:
        """Finds out whether calls are turned away, which a public card does not show.

        Some servers answer 403 for any task that is not the caller's, so that counts only until a call is served.
        """
        if self.error or not self.client:
            return
        with suppress(TimeoutError):
            error = await asyncio.wait_for(_obstacle(self.client), _TRIAL_S)
            if error and not error.passing and (_blocks_reads(error) or not self._last_call.trial_forbidden):
                refused = Phrase(
                    "remote.accessRefused",
                    "The card was read, but a call was refused. Check the token. {cause}",
                    cause=error,
                )
                blocks = _blocks_reads(error)
                self._last_call = _LastCall(self._known.source, self._redacted(refused), blocks, not blocks)
                if is_saved:
                    await self._write(self._call_file, self._last_call)

    def _redacted(self, text: str) -> str:
        """A token that is only being tried is in no file yet, so the snapshot does not know it."""
        snapshot = self._config.current()
        redactor = (
            Redactor({*snapshot.secrets, self._given}, key_shapes=False) if self._given else snapshot.redactor(False)
        )
        return cleaned(text, redactor.clean)

    async def _check_access(self, client: Client) -> None:
        if not await _obstacle(client):
            await self._record(_LastCall(self._known.source))

    def _use(self, known: _Known) -> None:
        if known.card:
            self.client = Client(self._transport, known.card, known.card_url, streaming=self.settings.streaming)
            skills = skills_of(self.name, known.card, self.settings.disabled_skills)
            self.skills = dict(islice(skills.items(), MAX_SKILLS))
            self.left_out = [skill.id or name for name, skill in islice(skills.items(), MAX_SKILLS, None)]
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
                return Phrase(
                    "card.notExtended", "The card was read, but the extended card was not. {cause}", cause=error
                )
        return ""

    def _schedule(self) -> None:
        wait = self.settings.refresh_ms / 1000 or math.inf
        if self._known.error or self._last_call.blocks_reads:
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
            return OAuthClient(oauth.token_url, oauth.client_id, self._resolve, oauth.scopes, audience=oauth.audience)
        if not (self._secret_name or self._given):
            return None
        header = self.settings.api_key_header
        return ApiKey(header, self._resolve) if header else Bearer(self._resolve)

    def _resolve(self) -> str:
        """Once the remote has moved or gone, a call that is still open keeps the old value: a new one is not for it."""
        snapshot, ours = self._config.current(), self.settings
        now = snapshot.settings.remotes.get(self.name)
        if not self._given and now and (now.url, now.oauth) == (ours.url, ours.oauth):
            self._secret = snapshot.credential(self._secret_name if now.oauth else now.token_env)
        if not self._secret:
            raise ClientError(
                Phrase(
                    "remote.noSecret",
                    "The credential {name} has no value. Put it in the credentials file.",
                    name=shown(self._secret_name),
                )
            )
        return self._secret
