"""Operations on remotes. A remote's token goes into the credentials file, and no reply holds it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import AdminContext
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.edit import entries
from dsh_a2a.config.names import no_such
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.filters.urls import masked_deeply

if TYPE_CHECKING:
    from dsh_a2a.tools.remotes.directory import Directory
    from dsh_a2a.tools.remotes.remote import RemoteStatus


async def every(admin: AdminContext) -> dict[str, Any]:
    async with _directory(admin) as directory:
        return {"remotes": [_view(admin, each.status(), each.settings) for each in directory.remotes().values()]}


async def preview(admin: AdminContext, settings: dict[str, Any], token: str = "", name: str = "") -> dict[str, Any]:
    from dsh_a2a.client import ClientError

    name, token = name or "remote", token.strip()
    remote = await asyncio.to_thread(entries.rehearse_remote, admin.home, name, settings, has_token=bool(token))
    try:
        async with _directory(admin) as directory:
            status = await directory.preview(remote, token, name)
    except ClientError as error:
        raise Refusal("remote", str(error)) from None
    return _view(admin, status, remote)


async def add(
    admin: AdminContext, name: str, settings: dict[str, Any], token: str | None = None, agents: tuple[str, ...] = ()
) -> dict[str, Any]:
    await admin.edit(entries.add_remote, name, settings, token=token, agents=agents)
    await admin.record("remote.add", name=name, settings=summary(settings), agents=agents)
    return await _look_at(admin, name, fetch=admin.settings.remotes[name].enabled)


async def edit(
    admin: AdminContext, name: str, settings: dict[str, Any] | None = None, token: str | None = None
) -> dict[str, Any]:
    notices = await admin.edit(entries.edit_remote, name, settings or {}, token=token)
    await admin.record("remote.edit", name=name, settings=summary(settings or {}), newToken=token is not None)
    return {"notices": notices} if notices else {}


async def refresh(admin: AdminContext, name: str) -> dict[str, Any]:
    return await _look_at(admin, name, fetch=True)


async def remove(admin: AdminContext, name: str) -> dict[str, Any]:
    await admin.edit(entries.remove_remote, name)
    await admin.record("remote.remove", name=name)
    return {}


async def _look_at(admin: AdminContext, name: str, *, fetch: bool) -> dict[str, Any]:
    async with _directory(admin) as directory:
        if not (remote := directory.remotes().get(name)):
            raise no_such("remote", name, directory.remotes())
        return _view(admin, await directory.refresh(name) if fetch else remote.status(), remote.settings)


@asynccontextmanager
async def _directory(admin: AdminContext) -> AsyncIterator["Directory"]:
    from dsh_a2a.tools.remotes.directory import Directory

    if admin.server:
        yield admin.server.directory
    else:
        async with Directory(admin.config) as directory:
            yield directory


def _view(admin: AdminContext, status: "RemoteStatus", settings: RemoteSettings) -> dict[str, Any]:
    view = {
        **msgspec.to_builtins(status, enc_hook=float),
        "lastError": status.last_error or None,
        "lastRefresh": status.last_refresh or None,
        "lastAttempt": status.last_attempt or None,
        "hasToken": bool(admin.config.current().credential(settings.token_env)),
        "agents": [name for name, agent in admin.settings.agents.items() if status.name in agent.remotes],
        "settings": msgspec.to_builtins(settings),
    }
    return {key: masked_deeply(value) for key, value in view.items()}
