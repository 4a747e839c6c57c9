"""Shows a call as it goes. Stdout gets the answer and nothing else; the rest goes to stderr."""

import shlex
import sys

from dsh_a2a.client import Call
from dsh_a2a.client.fragments import DISTINCTIVE_LENGTH
from dsh_a2a.client.parts import is_file, is_text, without_reasoning
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import MOVED_TO, TERMINAL
from dsh_a2a.protocol.types import Artifact, Metadata, Part, StreamResponse, TaskState, text_of

from .output import note, terminal_safe


class CallDisplay:
    """An agent may take text back. A pipe cannot, so unless it asks to stream, it gets the final answer only."""

    def __init__(self, call: Call, *, live: bool, json: bool) -> None:
        self._call, self._live, self._json = call, live, json
        self._terminal = sys.stdout.isatty()
        self._shown: list[str] = []
        self._seen: set[str] = set()
        self._last: str | None = None  # the newest artifact on the screen
        self._start = 0  # where it begins in `_shown`
        self._held = False
        self._steps: set[str] = set()  # on the screen from before a tool call

    async def watch(self) -> None:
        call = self._call
        async for frame in call:
            if self._live and self._json:
                _print_json(frame)
            elif self._live:
                self._show_frame(frame)
            if frame.status_update and call.state is TaskState.AUTH_REQUIRED:
                note(f"Waiting for authorization. {self._reason()}")
        if not self._json:
            succeeded = call.state in (TaskState.COMPLETED, TaskState.INPUT_REQUIRED)
            answer = call.answer if succeeded else call.results
            shown = self._steps if call.state is TaskState.INPUT_REQUIRED else set()
            self._start = 0
            self._show("\n\n".join(text for text in map(_readable, answer) if text and text not in shown))
            self._end_line()
        elif not self._live:
            _print_json(StreamResponse(message=call.message) if call.message else StreamResponse(call.task))

    def sum_up(self) -> None:
        call = self._call
        for doubt in call.notes:
            note(doubt)
        if call.state is TaskState.INPUT_REQUIRED:
            note(f"The agent asks a question. Answer it with --task {shlex.quote(call.task_id)}")
        elif call.state is not TaskState.COMPLETED:
            note(f"{call.state.name}: {self._reason() or 'The agent gave no reason.'}")
        if call.state in TERMINAL and call.context_id and not self._json:
            note(f"Continue with --context {shlex.quote(call.context_id)}")

    def _reason(self) -> str:
        call = self._call
        if call.status.message:
            return text_of(without_reasoning(call.status.message.parts))
        return "" if call.results else call.text

    def _show_frame(self, frame: StreamResponse) -> None:
        if update := frame.artifact_update:
            self._show_artifact(update.artifact, update.append, update.metadata)
        for artifact in frame.task.artifacts if frame.task else []:
            if artifact.artifact_id == self._last or artifact.artifact_id not in self._seen:
                self._show_artifact(artifact, append=False)

    def _show_artifact(self, artifact: Artifact, append: bool, metadata: Metadata | None = None) -> None:
        """Only the newest artifact can grow on a screen. After any other change the rest waits for the end."""
        parts = without_reasoning(artifact.parts, artifact.metadata, metadata)
        name, text = artifact.artifact_id, _readable(parts)
        if name == self._last and MOVED_TO in (artifact.metadata or {}):
            # What stands on the screen was a step on the way, and the answer begins after it.
            self._steps.add(self._newest())
            self._end_line()
            self._shown = []
            self._start = 0
        if self._held or not text:
            return
        if name not in self._seen:
            self._seen.add(name)
            if len(text) < DISTINCTIVE_LENGTH or text != self._newest():
                self._write("\n\n" if self._shown else "")
                self._last, self._start = name, len(self._shown)
                self._write(text)
        elif name == self._last and append:
            self._write(_readable(parts, self._shown[-1]))
        elif name == self._last and (not self._start or text.startswith(self._newest())):
            self._show(text)
        else:
            self._held = True
            self._end_line()
            note("(The agent changes an earlier part. Its whole answer follows at the end.)")
            self._shown = []

    def _newest(self) -> str:
        return "".join(self._shown[self._start :])

    def _show(self, text: str) -> None:
        """Makes `text` what stands on the screen from `_start` on."""
        shown = self._newest()
        if not text.startswith(shown):
            self._end_line()
            note("(The agent starts its answer again.)")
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
    _put(codec.encode(frame).decode().translate(codec.TERMINAL_ESCAPES) + "\n")


def _put(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
