"""Refuses an edit that was made against values which have changed since, such as that of a form left open."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from dsh_a2a.config.settings import Settings
from dsh_a2a.config.yaml_reader import as_mapping
from dsh_a2a.filters.urls import masked_deeply
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec

from .errors import AdminError


def require_unchanged(settings: Settings, place: Sequence[str], expected: dict[str, Any]) -> None:
    """`expected` has some of the values under the keys of `place`, as a reply gave them."""
    present = msgspec.to_builtins(settings, enc_hook=str)
    for key in place:
        present = as_mapping(present).get(key)
    if changed := list(_changed(_as_in_a_browser(present), _as_in_a_browser(expected), tuple(place))):
        message = Phrase(
            "edit.conflict",
            "{keys} changed since you read it, so nothing was saved. Look at it again, and then save.",
            keys=changed,
        )
        raise AdminError("conflict", message)


def _as_in_a_browser(value: Any) -> Any:
    return masked_deeply(json.loads(codec.encode(value), parse_int=float))


def _changed(present: Any, expected: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(present, dict) and isinstance(expected, dict):
        for key, value in expected.items():
            yield from _changed(present.get(key), value, (*path, key))
    elif present != expected:
        yield ".".join(path)
