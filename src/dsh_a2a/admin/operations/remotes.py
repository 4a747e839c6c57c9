"""Operations on remotes. A remote's token goes into the credentials file, and no reply holds it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import msgspec

from dsh_a2a.admin.chat_filter import InChat, Shown
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.names import no_such
from dsh_a2a.filters.urls import masked, masked_deeply
from dsh_a2a.i18n import cleaned, phrase_of

from .fields import Edited, Expected

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.config.settings import RemoteSettings
    from dsh_a2a.tools.remotes.directory import Directory
    from dsh_a2a.tools.remotes.remote import RemoteStatus


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Tool(Reply):
    name: str
    skill: str


class Remote(Reply):
    name: Shown[str]
    url: Annotated[str, InChat(_origin)]
    enabled: Shown[bool]
    card: dict[str, Any] | None
    card_url: str
    endpoint: str
    protocol_version: str
    tools: Shown[list[Tool]]
    last_error: str | None
    warnings: list[str] | None  # None in a chat, as they may quote the card
    last_refresh: Shown[str | None]
    last_attempt: Shown[str | None]
    has_token: Shown[bool]
    agents: Shown[list[str]]
    settings: dict[str, Any]


class Remotes(Reply):
    remotes: Shown[list[Remote]]


@operation("GET", "/api/remotes", needs_server=False)
async def every(admin: AdminContext) -> Remotes:
    async with _directory(admin) as directory:
        return Remotes([_view(admin, each.status(), each.settings) for each in directory.remotes().values()])


@operation("POST", "/api/remote-preview", needs_server=False)
async def preview(admin: AdminContext, settings: dict[str, Any], token: str = "", name: str = "") -> Remote:
    from dsh_a2a.client import ClientError
    from dsh_a2a.config.edit import entries

    name, token = name or "remote", token.strip()
    remote = await admin.read(entries.rehearse_remote, name, settings, has_token=bool(token))
    try:
        async with _directory(admin) as directory:
            status = await directory.preview(remote, token, name)
    except ClientError as error:
        raise AdminError("remote", phrase_of(error)) from None
    return _view(admin, status, remote)


@operation("POST", "/api/remotes", needs_server=False)
async def add(
    admin: AdminContext, name: str, settings: dict[str, Any], token: str | None = None, agents: tuple[str, ...] = ()
) -> Remote:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.add_entry, "remotes", name, settings, token=token, agents=agents)
    await admin.record("remote.add", name=name, settings=summary(settings), agents=agents)
    return await _describe(admin, name, fetch=admin.settings.remotes[name].enabled)


@operation("PATCH", "/api/remotes/{name}", needs_server=False)
async def edit(
    admin: AdminContext,
    name: str,
    settings: dict[str, Any] | None = None,
    token: str | None = None,
    expected: Expected = None,
) -> Edited:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    admin.expect(expected, "remotes", name)
    notices = await admin.edit(entries.edit_entry, "remotes", name, settings or {}, token=token)
    await admin.record("remote.edit", name=name, settings=summary(settings or {}), newToken=token is not None)
    if token and admin.server and (remote := admin.settings.remotes.get(name)) and remote.enabled:
        await admin.server.directory.refresh(name)  # or it would pass for connected until an agent called it
    return Edited(notices)


@operation("POST", "/api/remotes/{name}/refresh", needs_server=False)
async def refresh(admin: AdminContext, name: str) -> Remote:
    return await _describe(admin, name, fetch=True)


@operation("DELETE", "/api/remotes/{name}", needs_server=False)
async def remove(admin: AdminContext, name: str) -> Reply:
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.remove_entry, "remotes", name)
    await admin.forget("remotes", name)
    await admin.record("remote.remove", name=name)
    return Reply()


async def _describe(admin: AdminContext, name: str, *, fetch: bool) -> Remote:
    async with _directory(admin) as directory:
        if not (remote := directory.remotes().get(name)):
            raise no_such("remote", name, directory.remotes())
        return _view(admin, await directory.refresh(name) if fetch else remote.status(), remote.settings)


@asynccontextmanager
async def _directory(admin: AdminContext) -> AsyncIterator[Directory]:
    from dsh_a2a.tools.remotes.directory import Directory

    if admin.server:
        yield admin.server.directory
    else:
        async with Directory(admin.config) as directory:
            yield directory


def _view(admin: AdminContext, status: RemoteStatus, settings: RemoteSettings) -> Remote:
    view = Remote(
        name=status.name,
        url=status.url,
        enabled=status.enabled,
        card=msgspec.to_builtins(status.card, enc_hook=float),
        card_url=status.card_url,
        endpoint=status.endpoint,
        protocol_version=status.protocol_version,
        tools=[Tool(tool.name, tool.skill) for tool in status.tools],
        last_error=None,
        warnings=None,
        last_refresh=status.last_refresh or None,
        last_attempt=status.last_attempt or None,
        has_token=bool(admin.config.current().credential(settings.token_env)),
        agents=[name for name, agent in admin.settings.agents.items() if status.name in agent.remotes],
        settings=msgspec.to_builtins(settings),
    )
    # A URL with a secret in it may be in any field.
    view = msgspec.convert(masked_deeply(msgspec.to_builtins(view)), Remote)
    # These are added afterwards, since the conversion would drop their codes.
    view.last_error = cleaned(status.last_error, masked) or None
    view.warnings = [cleaned(warning, masked) for warning in status.warnings]
    return view
