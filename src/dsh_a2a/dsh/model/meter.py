"""The tokens of one model call, read from the provider's reply. What a reply leaves unsaid is estimated."""

import re

import msgspec

from dsh_a2a.cost import Tokens

from .stated_usage import StatedUsage
from .window import BYTES_PER_TOKEN

_MAX_LINE_BYTES = 8 << 20
_BATCH_BYTES = 128 << 10  # most replies end before this, and then state their usage, so the rest need not be read


class _Message(msgspec.Struct):
    usage: StatedUsage | None = None
    error: object = None


class _Choice(msgspec.Struct):
    delta: msgspec.Raw = msgspec.Raw()
    message: msgspec.Raw = msgspec.Raw()


class _Frame(msgspec.Struct):
    """A frame of a stream, or a whole reply, in any dialect."""

    type: object = None
    error: object = None
    usage: StatedUsage | None = None
    message: _Message | str | None = None
    response: _Message | None = None
    delta: msgspec.Raw = msgspec.Raw()
    content: msgspec.Raw = msgspec.Raw()
    choices: list[_Choice] | None = None


_USAGE = re.compile(rb'"usage"\s*:\s*\{')
_frames = msgspec.json.Decoder(_Frame)
_DELTA_WRAPPING = len('{"type":"text_delta","text":""}')
_CHOICE_WRAPPING = len('{"content":""}')


class Meter:
    def __init__(self, input_tokens: int, unseen_tokens: int = 0) -> None:
        """Both are assumed: the input if the reply does not state it, and the output if none of the reply has shown."""
        self.streamed = True  # else the reply is one JSON value
        self.error = b""  # once there are totals: the frame in which the provider gave up, if it stated no usage
        self._assumed_input = input_tokens
        self._unread = bytearray()
        self._input = Tokens()
        self._output: int | None = None
        self._estimate = 0
        self._unseen = unseen_tokens

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if len(self._unread) < _BATCH_BYTES:
            return
        if self.streamed and b"\n" in chunk:
            self._read_lines()
        elif len(self._unread) > _MAX_LINE_BYTES:
            self._read(self._unread)
            self._unread.clear()

    def totals(self, was_closed: bool = False) -> Tokens:
        """The call's tokens, once the reply has ended or been cut. `was_closed` means by the provider."""
        if self.streamed and not self._read_usage():
            self._read_lines()
        if (rest := self._unread.strip()) and not rest.startswith(b":"):
            self._read(rest)
        self._unread.clear()
        if (was_closed or self.error) and not (self._input.input or self._output or self._estimate):
            return Tokens()  # it sent only keep-alives or an error, so the model never began
        output = max(self._estimate, self._unseen) if self._output is None else self._output
        return self._input._replace(input=self._input.input or self._assumed_input, output=output)

    def _read_usage(self) -> bool:
        """Reads only the lines that state usage. False, with all still to read, if the output has to be estimated."""
        unread, estimate = self._unread, self._estimate
        for found in _USAGE.finditer(unread):
            if (end := unread.find(b"\n", found.end())) >= 0:
                self._read_line(unread[unread.rfind(b"\n", 0, found.start()) + 1 : end])
        self._estimate = estimate
        if self._output is not None:
            del unread[: unread.rfind(b"\n") + 1]
        return self._output is not None

    def _read_lines(self) -> None:
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._read_line(line)

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:") and not line.rstrip().endswith(b"[DONE]"):
            self._read(line[5:])

    def _read(self, data: bytearray) -> None:
        try:
            frame = _frames.decode(data)
        except (ValueError, RecursionError):
            self._estimate += len(data) // BYTES_PER_TOKEN
            return
        self._unseen = 0
        if frame.error or frame.type == "error" or (frame.response and frame.response.error):
            self.error = bytes(data)
        self._count(frame.delta or frame.content, _DELTA_WRAPPING)
        for choice in frame.choices or ():
            self._count(choice.delta or choice.message, _CHOICE_WRAPPING)
        # The figure for output that opens a stream is not the final one.
        if isinstance(frame.message, _Message) and frame.message.usage:
            self._input = frame.message.usage.input()
        if usage := frame.usage or (frame.response and frame.response.usage):
            self._input, self._output = max(self._input, usage.input()), usage.output()
            if not (self._input.input or self._output):
                self._output = None  # a gateway that has no counts may send zeros

    def _count(self, text: msgspec.Raw, wrapping: int) -> None:
        if text:
            self._estimate += max(1, (len(text) - wrapping) // BYTES_PER_TOKEN)
