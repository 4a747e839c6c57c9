"""The log: one JSON object a line on stderr, so that nobody's text can forge a line or drive a terminal.

Neither the log nor a `print` waits for whoever reads the server's output. What cannot be held is dropped and counted.
"""

import asyncio
import atexit
import io
import logging
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from dsh_a2a import tracing
from dsh_a2a.filters.urls import masked
from dsh_a2a.protocol.codec import TERMINAL_ESCAPES, well_formed
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "taskName"}
_FLUSH_SECONDS = 0.05
_PIECE_BYTES = 32 << 10
MAX_UNREAD_BYTES = 4 << 20
EXIT_STALL_SECONDS = 3  # at the exit, a reader that takes no piece for this long is given up

_ours = logging.getLogger("dsh_a2a")


class Output(io.RawIOBase):
    """Writes to a pipe, socket or terminal from a thread. A file has no reader to wait for, and is written at once."""

    def __init__(self, descriptor: int) -> None:
        self.dropped_lines = 0
        self._descriptor = descriptor
        self._unread = bytearray()
        self._has_failed = False  # whether the last write did
        self._is_given_up = False
        self._changed = threading.Condition()
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not self._is_file:
            threading.Thread(target=self._send_unread, name="output", daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    @property
    def has_room(self) -> bool:
        return len(self._unread) < MAX_UNREAD_BYTES and not self._has_failed

    def write(self, data: Any) -> int:
        data = bytes(data)
        with self._changed:
            if self._is_file:
                self._send(data)
            elif len(self._unread) < MAX_UNREAD_BYTES:
                self._unread += data
                self._changed.notify_all()
            else:
                self.dropped_lines += data.count(b"\n")
                if not self._unread.endswith(b"\n"):
                    self._unread += b"\n"  # or the next line would be joined to one that has lost its end
        return len(data)

    def drain(self) -> None:
        """Waits for as long as the reader keeps reading. One that has stalled is not waited for again."""
        with self._changed:
            while self._unread and not self._is_given_up:
                self._is_given_up = not self._changed.wait(EXIT_STALL_SECONDS)

    def _send_unread(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unread)
                piece = bytes(self._unread[:_PIECE_BYTES])
            self._send(piece)
            with self._changed:
                del self._unread[: len(piece)]
                self._changed.notify_all()

    def _send(self, data: bytes) -> None:
        while data:
            try:
                data, self._has_failed = data[os.write(self._descriptor, data) :], False
            except BlockingIOError:  # another process has made the shared descriptor non-blocking
                select.select([], [self._descriptor], [])
            except OSError:  # a full disk or a closed pipe must not fail the request that logged
                self.dropped_lines += data.count(b"\n")
                data, self._has_failed = b"", True


_outputs: list[Output] = []  # stderr's comes first


def dropped_lines() -> int:
    return sum(output.dropped_lines for output in _outputs)


def unblock_output() -> None:
    """Puts an `Output` behind `sys.stderr` and `sys.stdout`, for the rest of the process."""
    by_file: dict[tuple[int, int], Output] = {}  # two streams to one file share one, which keeps their order
    for name in ("stderr", "stdout"):
        if stream := getattr(sys, name):
            status = os.fstat(stream.fileno())
            if (file := (status.st_dev, status.st_ino)) not in by_file:
                by_file[file] = Output(stream.fileno())
            text = io.TextIOWrapper(by_file[file], stream.encoding, stream.errors, line_buffering=True)  # type: ignore[type-var]
            setattr(sys, name, text)
            # The child of an executor that forks has no thread to write for it.
            os.register_at_fork(after_in_child=partial(setattr, sys, name, stream))
    _outputs.extend(by_file.values())
    os.register_at_fork(after_in_child=_outputs.clear)
    atexit.register(drain_output)


def drain_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    for output in _outputs:
        output.drain()


def _span_of(record: logging.LogRecord) -> tracing.Span:
    """Our own lines name their task, because what a run starts, such as a runtime, can go on to work for others."""
    if str(record.name).partition(".")[0] == _ours.name:
        return tracing.of_task(str(getattr(record, "task", "")))
    return tracing.current.get()


class Log(logging.Handler):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact
        self._encode = msgspec.json.Encoder(enc_hook=str).encode_lines
        self._entries: list[dict[str, Any]] = []
        self._entries_lock = threading.RLock()
        self._reported_drops = 0

    def install(self) -> None:
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.captureWarnings(True)

    def set_level(self, level: str) -> None:
        _ours.setLevel(level.upper())

    def info(self, message: str, fields: dict[str, Any]) -> None:
        """For the line that every task writes, where building a `LogRecord` would cost a fifth of the task."""
        if _ours.isEnabledFor(logging.INFO):
            with self._entries_lock:
                if not self._entries:
                    asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
                self._entries.append({"time": timestamp(now_ms()), "level": "info", "message": message, **fields})

    def report_drops(self) -> None:
        """Logs how many lines were dropped since it last did, once that line would not be dropped too."""
        if (count := dropped_lines() - self._reported_drops) > 0 and _outputs[0].has_room:
            self._reported_drops += count
            _ours.error("Lines of output were dropped, because nothing took them in time", extra={"count": count})

    def finish(self) -> None:
        """Waits for the reader to take all that was logged, and the count of what was not."""
        self.flush()
        drain_output()
        self.report_drops()
        drain_output()

    def emit(self, record: logging.LogRecord) -> None:
        entry = {"time": timestamp(now_ms()), "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        entry |= tracing.log_fields(_span_of(record))
        if record.exc_info:
            entry["error"] = logging.Formatter().formatException(record.exc_info)
        # Redacted before encoding, which would change how a secret with a quote in it is spelled.
        entry = self._clean(entry)
        with self._entries_lock:
            self._entries.append(entry)
        self.flush()

    def _clean(self, value: Any) -> Any:
        if isinstance(value, int | float | None):
            return value
        if isinstance(value, dict):
            return {self._clean(str(key)): self._clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self._clean(item) for item in value]
        return masked(self._redact(well_formed(str(value))))

    def flush(self) -> None:
        with self._entries_lock, suppress(OSError, ValueError):
            entries, self._entries = self._entries, []
            text = self._encode(entries).decode()
            sys.stderr.write(text if text.isascii() else text.translate(TERMINAL_ESCAPES))
            sys.stderr.flush()
