"""Operations on remotes. A remote's token goes into the credentials file, and no reply holds it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.admin.context import Desk
from dsh_a2a.admin.errors import Refusal
from dsh_a2a.config.edit import entries
from dsh_a2a.config.names import no_such
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.filters.urls import masked_deeply

if TYPE_CHECKING:
    from dsh_a2a.tools.remotes.directory import Directory
    from dsh_a2a.tools.remotes.remote import RemoteStatus


async def every(desk: Desk) -> dict[str, Any]:
    async with _directory(desk) as directory:
        return {"remotes": [_view(desk, each.status(), each.settings) for each in directory.remotes().values()]}


async def preview(desk: Desk, settings: dict[str, Any], token: str = "", name: str = "") -> dict[str, Any]:
    from dsh_a2a.client import ClientError

    name, token = name or "remote", token.strip()
    remote = await asyncio.to_thread(entries.rehearse_remote, desk.home, name, settings, has_token=bool(token))
    try:
        async with _directory(desk) as directory:
            status = await directory.preview(remote, token, name)
    except ClientError as error:
        raise Refusal("remote", str(error)) from None
    return _view(desk, status, remote)


async def add(
    desk: Desk, name: str, settings: dict[str, Any], token: str | None = None, agents: tuple[str, ...] = ()
) -> dict[str, Any]:
    await desk.edit(entries.add_remote, name, settings, token=token, agents=agents)
    await desk.record("remote.add", name=name, settings=summary(settings), agents=agents)
    return await _look_at(desk, name, fetch=desk.settings.remotes[name].enabled)


async def edit(
    desk: Desk, name: str, settings: dict[str, Any] | None = None, token: str | None = None
) -> dict[str, Any]:
    notices = await desk.edit(entries.edit_remote, name, settings or {}, token=token)
    await desk.record("remote.edit", name=name, settings=summary(settings or {}), newToken=token is not None)
    return {"notices": notices} if notices else {}


async def refresh(desk: Desk, name: str) -> dict[str, Any]:
    return await _look_at(desk, name, fetch=True)


async def remove(desk: Desk, name: str) -> dict[str, Any]:
    await desk.edit(entries.remove_remote, name)
    await desk.record("remote.remove", name=name)
    return {}


async def _look_at(desk: Desk, name: str, *, fetch: bool) -> dict[str, Any]:
    async with _directory(desk) as directory:
        if not (remote := directory.remotes().get(name)):
            raise no_such("remote", name, directory.remotes())
        return _view(desk, await directory.refresh(name) if fetch else remote.status(), remote.settings)


@asynccontextmanager
async def _directory(desk: Desk) -> AsyncIterator["Directory"]:
    from dsh_a2a.tools.remotes.directory import Directory

    if desk.server:
        yield desk.server.directory
    else:
        async with Directory(desk.config) as directory:
            yield directory


def _view(desk: Desk, status: "RemoteStatus", settings: RemoteSettings) -> dict[str, Any]:
    view = {
        **msgspec.to_builtins(status, enc_hook=float),
        "lastError": status.last_error or None,
        "lastRefresh": status.last_refresh or None,
        "lastAttempt": status.last_attempt or None,
        "hasToken": bool(desk.config.current().credential(settings.token_env)),
        "agents": [name for name, agent in desk.settings.agents.items() if status.name in agent.remotes],
        "settings": msgspec.to_builtins(settings),
    }
    return {key: masked_deeply(value) for key, value in view.items()}
