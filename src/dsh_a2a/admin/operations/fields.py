"""What several operations share: how times, states, counts and pages are written in requests and replies."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec

from dsh_a2a.admin.chat_filter import Shown
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.time_and_ids import parse_timestamp, timestamp
from dsh_a2a.protocol.types import TaskState

if TYPE_CHECKING:
    from dsh_a2a.store.accounts import Account
    from dsh_a2a.store.admin_queries import Scope

T = TypeVar("T")

Limit = Annotated[int, msgspec.Meta(ge=1, le=500)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)]  # in a cursor, where it must fit the store's integers
Stored = Literal["adopt", "purge"] | None  # what becomes of the data that is stored under a name being added
Expected = dict[str, Any] | None  # the values that an edit's settings replace, as its author last saw them
PAGE = 50


class Edited(Reply, omit_defaults=True):
    notices: Shown[list[str]] = msgspec.field(default_factory=list)


def task_counts(accounts: list[Account] | None) -> dict[str, int] | None:
    """How many tasks are in each state."""
    from dsh_a2a.store.accounts import STATES

    if accounts is None:
        return None
    counts: Counter[str] = Counter()
    for account in accounts:
        counts.update({state.value: n for state, n in zip(STATES, account.counters.tasks, strict=True) if n})
    return dict(counts)


def task_counts_by(
    kind: Literal["agent", "peer"], accounts: list[Account] | None
) -> Callable[[str], dict[str, int] | None]:
    """Gives `task_counts` for any one agent or peer, by its name."""
    groups: dict[str, list[Account]] = {}
    for account in accounts or ():
        groups.setdefault(getattr(account.account_id, kind), []).append(account)
    return lambda name: task_counts(None if accounts is None else groups.get(name, []))


def when(ms: int) -> str | None:
    return timestamp(ms) if ms else None


def scope(agent: str = "", peer: str = "", since: str = "", until: str = "") -> Scope:
    from dsh_a2a.store.admin_queries import LATEST, Scope

    return Scope(agent, peer, _moment("since", since, 0), _moment("until", until, LATEST))


def _moment(field: str, text: str, default: int) -> int:
    try:
        return parse_timestamp(text) if text else default
    except (ValueError, OverflowError):
        raise AdminError(
            "invalid",
            Phrase("admin.time", "{field} must be a time with its zone, such as 2027-01-02T09:00:00Z.", field=field),
        ) from None


def states(text: str) -> list[TaskState]:
    known = {state.name: state for state in TaskState if state is not TaskState.UNSPECIFIED}
    names = [word.strip().upper().replace("-", "_").removeprefix("TASK_STATE_") for word in text.split(",") if word]
    if not all(name in known for name in names):
        words = [name.lower().replace("_", "-") for name in known]
        raise AdminError("invalid", Phrase("admin.state", "A state is one of: {states}.", states=words))
    return [known[name] for name in names]


def position(cursor: str, shape: type[T]) -> T | None:
    from dsh_a2a.protocol import codec

    try:
        return codec.load(base64.urlsafe_b64decode(cursor), shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise AdminError(
            "invalid",
            Phrase("admin.cursor", "The cursor is not one that this list gave out. Start from the first page."),
        ) from None


def next_cursor(rows: Sequence[T], limit: int, key: Callable[[T], Any]) -> str | None:
    """`rows` has one more than `limit` if there is another page."""
    return cursor_of(key(rows[limit - 1])) if len(rows) > limit else None


def cursor_of(key: Any) -> str:
    from dsh_a2a.protocol import codec

    return base64.urlsafe_b64encode(codec.encode(key)).decode()
