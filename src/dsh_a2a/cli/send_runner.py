"""Sends one message from the command line. An interrupt cancels its task, and the exit status tells the outcome."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from dsh_a2a.client import Call, ClientError, Connections, user_message
from dsh_a2a.client.parts import is_file
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.filters.urls import masked
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.types import Message, Part, TaskState
from dsh_a2a.sandbox.file_access import WorkspaceError
from dsh_a2a.tools.remotes.files import ReturnedFiles, name_of, read_files
from dsh_a2a.tools.remotes.remote import Remote, ignored_warning

from .call_display import CallDisplay
from .local_files import access_to
from .output import note

NO_RESULT = 2
INTERRUPTED = 130
TERMINATED = 143
EXIT_STATUS = {
    TaskState.COMPLETED: 0,
    TaskState.FAILED: 1,
    TaskState.INPUT_REQUIRED: 3,
    TaskState.AUTH_REQUIRED: 4,
    TaskState.REJECTED: 5,
    TaskState.CANCELED: 6,
}

_CANCEL_WAIT_S = 10


class SendOptions(NamedTuple):
    target: str
    text: str
    files: list[Path]
    context: str
    task: str
    skill: str
    ref: str
    token_env: str
    allow_origins: list[str]
    save: Path | None
    streaming: bool
    live: bool
    json: bool


def run(options: SendOptions, home: Home) -> int:
    """Gives the exit status."""
    try:
        return asyncio.run(_send(options, _message(options), Config(home)))
    except (ClientError, ConfigError, WorkspaceError, OSError) as error:
        note(f"Error: {error}")
        return NO_RESULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except asyncio.CancelledError:
        return TERMINATED


def _message(options: SendOptions) -> Message:
    try:
        text = (sys.stdin.buffer.read() if options.text == "-" else os.fsencode(options.text)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ClientError("The message is not UTF-8 text. Convert it, or attach it with --file.") from None
    parts = ([Part(text)] if text else []) + read_files((path.name, path.open("rb")) for path in options.files)
    if not parts:
        raise ClientError("The message is empty.")
    metadata = {key: value for key, value in (("skill", options.skill), ("ref", options.ref)) if value} or None
    return user_message(*parts, context_id=options.context, task_id=options.task, metadata=metadata)


def _remote(options: SendOptions, config: Config, connections: Connections) -> Remote:
    snapshot = config.current()
    settings = (
        RemoteSettings(options.target) if "://" in options.target else snapshot.settings.remotes.get(options.target)
    )
    if settings is None:
        known = ", ".join(snapshot.settings.remotes) or "none"
        raise ClientError(f"That is neither a URL that starts with http:// or https://, nor a remote ({known}).")
    if not settings.enabled:
        raise ClientError(f"This remote is disabled. Run `dsh-a2a remote enable {options.target}`.")
    token = snapshot.credential(options.token_env) if options.token_env else ""
    if token is None:
        raise ClientError("The credential that --token-env names has no value. Give a variable's name, not a token.")
    settings = replace(
        settings,
        allow_origins=settings.allow_origins + options.allow_origins,
        streaming=settings.streaming and options.streaming,
    )
    return Remote(options.target, replace(settings, oauth=None) if token else settings, config, connections, token)


async def _send(options: SendOptions, message: Message, config: Config) -> int:
    # `timeout` and CI runners stop a command with SIGTERM, which must cancel the task as Ctrl-C does.
    if sys.platform != "win32" and (main := asyncio.current_task()):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    connections = Connections()
    try:
        remote = _remote(options, config, connections)
        await remote.fetch()
        if remote.client is None:
            raise ClientError(remote.card_error)
        if remote.ignored_fields:
            note(ignored_warning(remote.ignored_fields))
        call = remote.client.send(message)
        display = CallDisplay(call, live=options.live, json=options.json)
        watching = asyncio.create_task(display.watch())
        try:
            await asyncio.shield(watching)
        except (asyncio.CancelledError, BrokenPipeError):
            await _cancel(call)
            raise
        except ClientError as error:
            await _record(options, remote, error)
            begun = call.task_id and call.acknowledged.is_set()
            raise ClientError(f"{error}\nIts task is {call.task_id}." if begun else str(error)) from None
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)
        await _record(options, remote, None)
        saved = await _save(call, options.save) if options.save else True
        display.sum_up()
        return EXIT_STATUS[call.state] or (0 if saved else NO_RESULT)
    finally:
        await connections.close()


async def _record(options: SendOptions, remote: Remote, error: ClientError | None) -> None:
    """A call counts for a remote's health only if it was made as the config says."""
    if not ("://" in options.target or options.token_env or options.allow_origins):
        remote.load()
        await remote.record_call(error)


async def _cancel(call: Call) -> None:
    outcome = "The task could not be cancelled, and may still be running."
    with suppress(TimeoutError, ClientError):
        async with asyncio.timeout(_CANCEL_WAIT_S):
            await call.acknowledged.wait()
            outcome = f"The task is {(call.state if call.state in TERMINAL else await call.cancel()).name}."
    note(f"\n{outcome}")


async def _save(call: Call, folder: Path) -> bool:
    """Whether every file was saved."""
    files = [part for parts in call.answer for part in parts if is_file(part)]
    if not files:
        return True
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    returned, complete = ReturnedFiles(call.client, access_to(folder.parent), folder.name), True
    for part in files:
        try:
            path, size = await returned.save(part)
            note(f"Saved {returned.seen_as(path)} ({size:,} bytes).")
        except (ClientError, WorkspaceError) as error:
            note(f"Not saved: {masked(part.url or name_of(part))!r}. {error}")
            complete = False
    return complete
