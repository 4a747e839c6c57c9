"""What a check is, and how it can end. One that returns has passed, so one that cannot judge must raise `Skip`."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from dsh_a2a.protocol import codec

Subject = TypeVar("Subject")

_MAX_QUOTE = 10_000  # a report shows less, but cuts only after it has taken the tokens out


class Mismatch(Exception):
    """The server did not do what the check asks."""


class Skip(Exception):
    """The check does not apply to this server, or cannot be made with what was given."""


class Blocked(Skip):
    """The server would not let the check be made."""


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    SKIP = "skip"


class Result(Struct):
    binding: str  # empty for a check of the card
    group: str
    check: str
    section: str  # of the spec
    verdict: Verdict
    detail: str = ""  # may quote the server, so it is untrusted
    blocked: bool = False  # skipped although it may apply, because the probe could not get at the agent


class Check(NamedTuple):
    title: str
    section: str
    run: Callable[[Any], Awaitable[None]]
    advice: bool  # the spec recommends it, so a mismatch only warns
    binding: str  # empty: every binding
    always: bool  # the others rely on it, so it runs whichever groups were chosen


class Group(Generic[Subject]):
    def __init__(self, name: str) -> None:
        self.name = name
        self.checks: list[Check] = []

    def check(
        self, section: str, title: str, *, advice: bool = False, binding: str = "", always: bool = False
    ) -> Callable[[Callable[[Subject], Awaitable[None]]], None]:
        """A decorator. Checks run in the order that they are added."""
        return lambda run: self.checks.append(Check(title, section, run, advice, binding, always))


def quote(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else codec.encode(value).decode()
    return text[:_MAX_QUOTE]


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Mismatch(problem)


def expect_equal(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise Mismatch(f"{what} is {quote(found)}, not {quote(wanted)}.")


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Skip(reason)
