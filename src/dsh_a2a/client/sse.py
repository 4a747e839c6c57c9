"""Reads server-sent events, in time linear in the input and in memory bounded by the limit on one event."""

from .errors import too_large

_BOM = b"\xef\xbb\xbf"
_FRAMING = len(_BOM + b"data: ")


class EventReader:
    """Gives each event's data. Event names, ids and comments mean nothing in A2A."""

    __slots__ = ("_after_cr", "_data", "_first", "_limit", "_line")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()  # the line that has not ended yet
        self._data = bytearray()  # the event's data lines so far, each with its line feed
        self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. Raises `BadReply` for one over the limit."""
        events = []
        for line in self._lines(chunk):
            if line.startswith(b"data:") or line == b"data":
                self._data += line[6:] if line.startswith(b" ", 5) else line[5:]
                if len(self._data) > self._limit:
                    raise too_large(self._limit)
                self._data += b"\n"
            elif not line and self._data:
                events.append(bytes(self._data[:-1]))
                self._data.clear()
        if len(self._data) + len(self._line) > self._limit + _FRAMING:
            raise too_large(self._limit)
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines:
            if self._line:
                lines[0] = bytes(self._line) + lines[0]
                self._line.clear()
            if self._first:
                lines[0] = lines[0].removeprefix(_BOM)
                self._first = False
        self._line += rest
        return lines
