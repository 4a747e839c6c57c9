"""How times, states and pages are written in requests and replies."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec

from dsh_a2a.admin.errors import Refusal
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.time_and_ids import parse_timestamp, timestamp
from dsh_a2a.protocol.types import TaskState
from dsh_a2a.store.admin_queries import LATEST, Scope

T = TypeVar("T")

Limit = Annotated[int, msgspec.Meta(ge=1, le=500)]
Number = Annotated[int, msgspec.Meta(ge=0, le=LATEST)]  # in a cursor
PAGE = 50


def when(ms: int) -> str | None:
    return timestamp(ms) if ms else None


def scope(agent: str = "", peer: str = "", since: str = "", until: str = "") -> Scope:
    return Scope(agent, peer, _moment("since", since, 0), _moment("until", until, LATEST))


def _moment(field: str, text: str, default: int) -> int:
    try:
        return parse_timestamp(text) if text else default
    except (ValueError, OverflowError):
        raise Refusal("invalid", f"{field} must be a time with its zone, such as 2027-01-02T09:00:00Z.") from None


def states(text: str) -> list[TaskState]:
    known = {state.name: state for state in TaskState if state is not TaskState.UNSPECIFIED}
    names = [word.strip().upper().replace("-", "_").removeprefix("TASK_STATE_") for word in text.split(",") if word]
    if not all(name in known for name in names):
        raise Refusal("invalid", f"A state is one of: {', '.join(name.lower().replace('_', '-') for name in known)}.")
    return [known[name] for name in names]


def position(cursor: str, shape: type[T]) -> T | None:
    try:
        return codec.load(base64.urlsafe_b64decode(cursor), shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise Refusal("invalid", "The cursor is not one that this list gave out. Start from the first page.") from None


def next_cursor(rows: Sequence[T], limit: int, key: Callable[[T], Any]) -> str | None:
    """`rows` has one more than `limit` if there is another page."""
    return base64.urlsafe_b64encode(codec.encode(key(rows[limit - 1]))).decode() if len(rows) > limit else None
