"""What a reply may hold when it is shown in a chat, which is uploaded and which a model reads.

A field gets through only if its type says so, with `Shown[...]` or `InChat`, so a new field is hidden until someone
decides otherwise. No field that gets through can hold a token, or words chosen by a peer or a remote.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")

HIDDEN = "(hidden)"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class InChat:
    """In a field's `Annotated` type: the function that gives what a chat may show of its value."""

    rule: Callable[[Any], Any]


def for_chat(reply: T, declared: Any) -> T:
    """`reply`, whose type is `declared`. Hidden text becomes `HIDDEN`, and any other hidden value None."""
    filtered: T = _show(reply) if isinstance(reply, msgspec.Struct) else _rule_of(declared)(reply)
    return filtered


def hide(value: Any) -> str | None:
    return HIDDEN if value and isinstance(value, str) else None


def _show(value: Any) -> Any:
    if isinstance(value, list):
        return [_show(item) for item in value]
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        return type(value)(**{field.name: _rule_of(field.type)(getattr(value, field.name)) for field in fields})
    return value


def _rule_of(declared: Any) -> Callable[[Any], Any]:
    return next((mark.rule for mark in getattr(declared, "__metadata__", ()) if isinstance(mark, InChat)), hide)


def _uuid(value: Any) -> Any:
    return value if isinstance(value, str) and _UUID.fullmatch(value) else hide(value)


def _our_uuid(value: str) -> Any:
    return _uuid(value) if value[14:15] == "7" else HIDDEN


# A struct within the value is shown only as far as its own fields allow.
Shown = Annotated[T, InChat(_show)]
# An executor may keep anything under this key.
SessionId = Annotated[Any, InChat(_uuid)]
# A peer may choose its own, so it is shown only in the form that we make: a UUID of version 7.
ContextId = Annotated[str, InChat(_our_uuid)]
