"""The log: one JSON object a line on stderr, so that nobody's text can forge a line or drive a terminal."""

import asyncio
import logging
import sys
from collections.abc import Callable
from typing import Any

import msgspec

from dsh_a2a.filters.urls import masked
from dsh_a2a.protocol.codec import TERMINAL_ESCAPES, well_formed
from dsh_a2a.protocol.time_and_ids import now_ms, timestamp

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "taskName"}
_FLUSH_SECONDS = 0.05

_ours = logging.getLogger("dsh_a2a")


class Log(logging.Handler):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact
        self._encode = msgspec.json.Encoder(enc_hook=str).encode_lines
        self._entries: list[dict[str, Any]] = []

    def install(self) -> None:
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.captureWarnings(True)

    def set_level(self, level: str) -> None:
        _ours.setLevel(level.upper())

    def info(self, message: str, fields: dict[str, Any]) -> None:
        """For the line that every task writes, where building a `LogRecord` would cost a fifth of the task."""
        if _ours.isEnabledFor(logging.INFO):
            if not self._entries:
                asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
            self._entries.append({"time": timestamp(now_ms()), "level": "info", "message": message, **fields})

    def emit(self, record: logging.LogRecord) -> None:
        entry = {"time": timestamp(now_ms()), "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            entry["error"] = logging.Formatter().formatException(record.exc_info)
        # Redacted before encoding, which would change how a secret with a quote in it is spelled.
        self._entries.append(self._clean(entry))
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
        entries, self._entries = self._entries, []
        try:
            text = self._encode(entries).decode()
            sys.stderr.write(text if text.isascii() else text.translate(TERMINAL_ESCAPES))
            sys.stderr.flush()
        except (OSError, ValueError):
            pass  # a full disk or a closed pipe must not fail the request that logged
