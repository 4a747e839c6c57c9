"""Sends one message from the command line. Stdout gets the answer and nothing else; the rest goes to stderr."""

import asyncio
import os
import re
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..client import Call, ClientError, Connections, user_message
from ..client.answer import TELLING_LENGTH, answer_of, is_text
from ..config.errors import ConfigError
from ..config.home import Home
from ..config.live import Config
from ..config.settings import RemoteSettings
from ..lifecycle import TERMINAL
from ..protocol import codec
from ..protocol.types import Artifact, Message, Part, StreamResponse, TaskState, text_of
from ..remotes.remote import Remote
from ..remotes.transfer import Inbox, grouped, is_file, name_of, read_files
from ..workspace import Workspace, WorkspaceError
from .options import terminal_safe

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
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # JSON allows these, and a terminal acts on them


class Order(NamedTuple):
    target: str
    text: str
    files: list[Path]
    context: str
    task: str
    skill: str
    token_env: str
    allow_origins: list[str]
    save: Path | None
    live: bool
    json: bool


def run(order: Order, home: Home) -> int:
    """Gives the exit status."""
    try:
        return asyncio.run(_send(order, _message(order), Config(home)))
    except (ClientError, ConfigError, WorkspaceError, OSError) as error:
        _note(f"Error: {error}")
        return NO_RESULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except asyncio.CancelledError:
        return TERMINATED


def _message(order: Order) -> Message:
    try:
        text = (sys.stdin.buffer.read() if order.text == "-" else os.fsencode(order.text)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ClientError("The message is not UTF-8 text. Convert it, or attach it with --file.") from None
    parts = ([Part(text)] if text else []) + read_files((path.name, path.open("rb")) for path in order.files)
    if not parts:
        raise ClientError("The message is empty.")
    metadata = {"skill": order.skill} if order.skill else None
    return user_message(*parts, context_id=order.context, task_id=order.task, metadata=metadata)


def _remote(order: Order, config: Config, connections: Connections) -> Remote:
    snapshot = config.current()
    settings = RemoteSettings(order.target) if "://" in order.target else snapshot.settings.remotes.get(order.target)
    if settings is None:
        known = ", ".join(snapshot.settings.remotes) or "none"
        raise ClientError(f"That is neither a URL that starts with http:// or https://, nor a remote ({known}).")
    if not settings.enabled:
        raise ClientError(f"This remote is disabled. Run `dsh-a2a remote enable {order.target}`.")
    token = snapshot.credential(order.token_env) if order.token_env else ""
    if token is None:
        raise ClientError("The credential that --token-env names has no value. Give a variable's name, not a token.")
    settings = replace(settings, allow_origins=settings.allow_origins + order.allow_origins)
    return Remote(order.target, replace(settings, oauth=None) if token else settings, config, connections, token)


async def _send(order: Order, message: Message, config: Config) -> int:
    # `timeout` and CI runners stop a command with SIGTERM, which must cancel the task as Ctrl-C does.
    if (main := asyncio.current_task()) and sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    connections = Connections()
    try:
        remote = _remote(order, config, connections)
        await remote.fetch()
        if remote.client is None:
            raise ClientError(remote.error)
        call = remote.client.send(message)
        screen = _Screen(call, order)
        watching = asyncio.create_task(screen.watch())
        try:
            await asyncio.shield(watching)
        except (asyncio.CancelledError, BrokenPipeError):
            await _cancel(call)
            raise
        except ClientError as error:
            begun = call.task_id and call.acknowledged.is_set()
            raise ClientError(f"{error}\nIts task is {call.task_id}." if begun else str(error)) from None
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)
        saved = await _save(call, order.save) if order.save else True
        screen.sum_up()
        return EXIT_STATUS[call.state] or (0 if saved else NO_RESULT)
    finally:
        await connections.close()


async def _cancel(call: Call) -> None:
    outcome = "The task could not be cancelled, and may still be running."
    with suppress(TimeoutError, ClientError):
        async with asyncio.timeout(_CANCEL_WAIT_S):
            await call.acknowledged.wait()
            outcome = f"The task is {(call.state if call.state in TERMINAL else await call.cancel()).name}."
    _note(f"\n{outcome}")


async def _save(call: Call, folder: Path) -> bool:
    """Whether every file was saved."""
    files = [pieces for parts in call.answer for pieces in grouped(parts) if is_file(pieces[0])]
    if not files:
        return True
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    inbox, complete = Inbox(call.client, Workspace(folder.parent), folder.name), True
    for pieces in files:
        try:
            path, size = await inbox.save(pieces)
            _note(f"Saved {inbox.seen_as(path)} ({size:,} bytes).")
        except (ClientError, WorkspaceError) as error:
            _note(f"Not saved: {pieces[0].url or name_of(pieces[0])!r}. {error}")
            complete = False
    return complete


class _Screen:
    """An agent may take text back. A pipe cannot, so unless it asks to stream, it gets the final answer only."""

    def __init__(self, call: Call, order: Order) -> None:
        self._call, self._order = call, order
        self._terminal = sys.stdout.isatty()
        self._shown: list[str] = []
        self._seen: set[str] = set()
        self._last: str | None = None  # the newest artifact on the screen
        self._start = 0  # where it begins in `_shown`
        self._held = False

    async def watch(self) -> None:
        call, order = self._call, self._order
        async for frame in call:
            if order.live and order.json:
                _print_json(frame)
            elif order.live:
                self._show_frame(frame)
            if frame.status_update and call.state is TaskState.AUTH_REQUIRED:
                _note(f"Waiting for authorization. {self._reason()}")
        if not order.json:
            succeeded = call.state in (TaskState.COMPLETED, TaskState.INPUT_REQUIRED)
            answer = call.answer if succeeded else answer_of(call.artifacts, None, [])
            self._start = 0
            self._show("\n\n".join(filter(None, map(_readable, answer))))
            self._end_line()
        elif not order.live:
            _print_json(StreamResponse(message=call.message) if call.message else StreamResponse(call.task))

    def sum_up(self) -> None:
        call = self._call
        if call.state is TaskState.INPUT_REQUIRED:
            _note(f"The agent asks a question. Answer it with --task {shlex.quote(call.task_id)}")
        elif call.state is not TaskState.COMPLETED:
            _note(f"{call.state.name}: {self._reason() or 'The agent gave no reason.'}")
        elif call.context_id and not self._order.json:
            _note(f"Continue with --context {shlex.quote(call.context_id)}")

    def _reason(self) -> str:
        return text_of(self._call.status.message.parts) if self._call.status.message else ""

    def _show_frame(self, frame: StreamResponse) -> None:
        if update := frame.artifact_update:
            self._show_artifact(update.artifact, update.append)
        for artifact in frame.task.artifacts if frame.task else []:
            if artifact.artifact_id == self._last or artifact.artifact_id not in self._seen:
                self._show_artifact(artifact, append=False)

    def _show_artifact(self, artifact: Artifact, append: bool) -> None:
        """Only the newest artifact can grow on a screen. After any other change the rest waits for the end."""
        name, text = artifact.artifact_id, _readable(artifact.parts)
        if self._held or not text:
            return
        if name not in self._seen:
            self._seen.add(name)
            if len(text) < TELLING_LENGTH or text != self._newest():
                self._write("\n\n" if self._shown else "")
                self._last, self._start = name, len(self._shown)
                self._write(text)
        elif name == self._last and append:
            self._write(_readable(artifact.parts, self._shown[-1]))
        elif name == self._last and (not self._start or text.startswith(self._newest())):
            self._show(text)
        else:
            self._held = True
            self._end_line()
            _note("(The agent changes an earlier part. Its whole answer follows at the end.)")
            self._shown = []

    def _newest(self) -> str:
        return "".join(self._shown[self._start :])

    def _show(self, text: str) -> None:
        """Makes `text` what stands on the screen from `_start` on."""
        shown = self._newest()
        if not text.startswith(shown):
            self._end_line()
            _note("(The agent starts its answer again.)")
            self._shown, shown = [], ""
        self._write(text[len(shown) :])

    def _end_line(self) -> None:
        if self._shown and not self._shown[-1].endswith("\n"):
            self._write("\n")

    def _write(self, text: str) -> None:
        if text:
            self._shown.append(text)
            _put(terminal_safe(text) if self._terminal else text)


def _readable(parts: list[Part], before: str = "") -> str:
    """Data gets a line of its own. `before` is the text that these parts follow."""
    pieces = [before]
    for part in parts:
        if is_text(part) and part.text:
            pieces.append(part.text)
        elif not (is_text(part) or is_file(part)):
            gap = "" if pieces[-1][-1:] in ("", "\n") else "\n"
            pieces.append(f"{gap}{codec.encode(part.data).decode()}\n")
    return "".join(pieces[1:])


def _print_json(frame: StreamResponse) -> None:
    _put(_RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", codec.encode(frame).decode()) + "\n")


def _put(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _note(text: str) -> None:
    print(terminal_safe(text), file=sys.stderr)
