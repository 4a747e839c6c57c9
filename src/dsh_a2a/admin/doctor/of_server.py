"""What `doctor` finds about the server itself: its config, its store and its ports, now and at the next start."""

import os
import shutil
import stat
from collections.abc import Iterator
from functools import partial

from dsh_a2a.admin import start_checks
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import Settings
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.net.addresses import is_loopback, split_address

from .running import Running
from .slow_checks import SlowCheck

_LOW_DISK_BYTES = 1 << 30
_SETTINGS = "settings"  # what a finding is about if the fix is in the server's own keys
# By the code of one of the config's warnings, the entry that it is about.
_ABOUT = {
    "peer.noToken": "peers.{name}",
    "peer.sharedToken": "peers.{first}",
    "peer.strayToken": "peers.{name}",
    "peer.withdrawn": "peers.{name}",
    "price.missing": "agents.{agent}",
}


def config_file(config: Config, *, has_agents: bool) -> Iterator[Finding]:
    path, tokens = config.home.config_file, config.home.credentials_file
    if config.error:
        refused = Phrase(
            "doctor.refused",
            "The config has an error, so the last good settings are in use. {cause}",
            cause=config.error,
        )
        yield Finding("config", "fail", refused)
    elif path.exists():
        yield Finding("config", "ok", Phrase("doctor.config", "{path} is valid.", path=path))
    else:
        absent = Phrase("doctor.noConfig", "{path} does not exist. `dsh-a2a serve` creates it.", path=path)
        yield Finding("config", "warn", absent)
    for warning in config.warnings:
        about = _ABOUT.get(warning.code, "").format_map(warning.values) if isinstance(warning, Phrase) else ""
        yield Finding("config", "warn", warning, about)
    if keys := config.needs_restart:
        yield Finding(
            "config", "warn", Phrase("doctor.restart", "Restart the server to apply {keys}.", keys=keys), _SETTINGS
        )
    if tokens.exists() and tokens.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        exposed = Phrase("doctor.exposed", "Others have access to your tokens. Run: chmod 600 {path}", path=tokens)
        yield Finding("config", "fail", exposed)
    if not has_agents:
        none = Phrase("doctor.noAgent", "No agent is enabled. Add one with `dsh-a2a agent add NAME`.")
        yield Finding("config", "warn", none, "agents")


def store(config: Config, server: Running | None) -> Iterator[Finding]:
    home, url = config.home, config.saved.store
    folder = next(path for path in (home.root, *home.root.parents) if path.exists())
    files = [folder] if url else [folder, *filter(os.path.exists, [home.store_file])]
    if server and server.store_failure:
        failing = Phrase(
            "doctor.storeFailing",
            "The store is failing, so new messages are refused: {cause}. Check the database and its disk.",
            cause=server.store_failure,
        )
        yield Finding("store", "fail", failing)
    elif server:
        yield Finding(
            "store", "ok", Phrase("doctor.store", "The server can read its {kind} store.", kind=server.store_kind)
        )
    elif locked := [path for path in files if not os.access(path, os.W_OK)]:
        advice = Phrase(
            "doctor.locked", "{path} is not writable. Change its owner, or choose another --home.", path=locked[0]
        )
        yield Finding("store", "fail", advice)
    elif not url:
        yield Finding("store", "ok", Phrase("doctor.writable", "{path} can be written.", path=home.store_file))
    if (free := shutil.disk_usage(folder).free) < _LOW_DISK_BYTES:
        low = Phrase(
            "doctor.disk", "{path} has {free} MiB free. Make room, or set retentionDays.", path=folder, free=free >> 20
        )
        yield Finding("store", "warn", low)


def next_store(config: Config, server: Running | None) -> Iterator[SlowCheck]:
    """A database that the next start will use, and that no server is using now."""
    if config.saved.store and (not server or "store" in config.needs_restart):
        yield SlowCheck("store", config.saved.store, partial(_connect, config, server))


async def _connect(config: Config, server: Running | None) -> list[Finding]:
    try:
        await start_checks.open_store(config, config.saved.store)
    except OperatorError as error:
        return [_would_fail("store", phrase_of(error), server)]
    return [Finding("store", "ok", Phrase("doctor.postgres", "PostgreSQL can be reached."))]


def ports(config: Config, server: Running | None) -> Iterator[Finding]:
    settings = config.current().settings
    if server:
        changed = start_checks.changed_listeners(config, config.saved, server.addresses.values())
    else:
        changed = start_checks.listeners(settings.listeners())
    for key, problem in changed.items():
        if key == "adminListen" and config.saved.admin_listen == Settings().admin_listen:
            moves = Phrase("doctor.freePort", "Otherwise a free port will be used.")
            yield Finding("ports", "warn", joined([problem, moves]), _SETTINGS)
        else:
            yield _would_fail("ports", problem, server)
    if server:
        yield Finding("ports", "ok", Phrase("doctor.portsHeld", "The server holds them."))
    elif not changed:
        yield Finding("ports", "ok", Phrase("doctor.portsFree", "Each is free."))
    if problem := start_checks.certificate(config.home, config.saved):
        yield _would_fail("tls", problem, server)
    if not is_loopback(split_address(settings.listen)[0]):
        if not settings.public_url:
            unsigned = Phrase(
                "doctor.publicUrl", "Cards take their URL from the request, and may go unsigned. Set publicUrl."
            )
            yield Finding("ports", "warn", unsigned, _SETTINGS)
        if not (settings.tls or settings.public_url.startswith("https:")):
            clear = Phrase(
                "doctor.clearText", "Tokens cross the network in the clear. Set tls, or put a proxy in front."
            )
            yield Finding("ports", "warn", clear, _SETTINGS)


def _would_fail(check: str, problem: str, server: Running | None) -> Finding:
    if server:
        problem = Phrase("doctor.nextStart", "The next start would fail. {problem}", problem=problem)
    return Finding(check, "fail", problem, _SETTINGS)


def readiness(server: Running) -> Iterator[Finding]:
    if server.ready:
        yield Finding("server", "ok", Phrase("doctor.ready", "Ready at {url}.", url=server.addresses["url"]))
    elif not server.store_failure:
        yield Finding(
            "server", "fail", Phrase("doctor.notReady", "The server is not ready: it is starting or stopping.")
        )
    if stuck := server.stuck_webhooks:
        advice = Phrase(
            "doctor.webhooks", "Webhooks failing: {count}. See `dsh-a2a task list --push-failing`.", count=stuck
        )
        yield Finding("server", "warn", advice, "webhooks")
