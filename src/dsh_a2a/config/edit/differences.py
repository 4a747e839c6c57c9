"""What an edit has changed, from what to what, for the audit trail. A value that could hold a secret is left out."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import NODEFAULT

from dsh_a2a.config.conversion import Problems, convert
from dsh_a2a.config.credential_uses import uses
from dsh_a2a.config.credentials import Values
from dsh_a2a.config.declaration import Key, Section, keys_of
from dsh_a2a.config.names import may_be_token
from dsh_a2a.config.settings import Settings
from dsh_a2a.config.yaml_reader import as_mapping
from dsh_a2a.config.yaml_writer import Changes, merged
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.filters.urls import masked

# `path` is a list of keys. `from` is absent where its section is new, and `to` where that has gone. A key that is not
# set has its default. With `hidden` there is neither. `everyPeer` names those that an unset `trustedPeers` stood for.
Difference = dict[str, Any]

_MAX_CHARS = 200
_ORIGIN = re.compile(r"([a-z+]+://)(?:[^/?#]*@)?([\w.-]+(?::[0-9]+)?|\[[\w:]+\](?::[0-9]+)?)(?:(/?)|[/?#][^@]*)")
_PLAIN = re.compile(r"(\w+@)?[\w./:*~+\[\]-]*")  # a name, a path or an address
_HIDDEN: Any = object()

_found: ContextVar[list[Difference] | None] = ContextVar("differences", default=None)


@contextmanager
def collecting(found: list[Difference]) -> Iterator[None]:
    """Adds to `found` what the edits within the block change. Only an edit itself, under its lock, knows that."""
    token = _found.set(found)
    try:
        yield
    finally:
        _found.reset(token)


def note(before: dict[str, Any], changes: Changes, values: Values) -> None:
    """`changes` have been written. `values` has the secrets of both sides."""
    if (found := _found.get()) is not None:
        after = merged(before, changes)
        secrets = (values.get(use.name) for data in (before, after) for use in uses(data, values))
        for each in _Comparison(Redactor(filter(None, secrets), key_shapes=True)).of(Settings, before, after, []):
            if each["path"][-1] == "trustedPeers" and None in (each.get("from", []), each.get("to", [])):
                each["everyPeer"] = list(as_mapping(after.get("peers")))
            found.append(each)


class _Comparison:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def of(self, section: type[Section], old: Any, new: Any, path: list[str]) -> Iterator[Difference]:
        """`old` and `new` are the section's keys, or None where there is no such section."""
        sides = {side: as_mapping(keys) for side, keys in (("from", old), ("to", new)) if keys is not None}
        for key in keys_of(section):
            was, now, here = as_mapping(old).get(key.name), as_mapping(new).get(key.name), [*path, key.name]
            if as_mapping(old).get(key.name, NODEFAULT) == as_mapping(new).get(key.name, NODEFAULT):
                continue
            if key.section and key.is_named_entries:
                was, now = as_mapping(was), as_mapping(now)
                for name in was | now:
                    if was.get(name) != now.get(name):
                        entries = (as_mapping(each[name]) if name in each else None for each in (was, now))
                        yield from self.of(key.section, next(entries), next(entries), [*here, name])
            elif key.section and isinstance(key.default, Section):  # it is always there
                yield from self.of(
                    key.section, None if old is None else was or {}, None if new is None else now or {}, here
                )
            elif key.section and key.section is key.type:
                yield from self.of(key.section, was, now, here)
            else:
                yield from self._of_key(key, {side: _typed(key, keys) for side, keys in sides.items()}, here)

    def _of_key(self, key: Key, sides: dict[str, Any], path: list[str]) -> Iterator[Difference]:
        if _are_alike(sides) and sides["to"] is not _HIDDEN:
            return
        is_published = path[0] == "agents" and path[2] == "card"
        try:
            shown = {side: self._shown(key, value, is_published) for side, value in sides.items()}
        except ValueError:
            shown = {}
        yield {"path": path} | (shown if shown and not _are_alike(shown) else {"hidden": True})

    def _shown(self, key: Key, value: Any, is_published: bool) -> Any:
        """Raises `ValueError` for what must not be shown."""
        if isinstance(value, int | float | None) or value in ("", {}):
            return value if value != {} else None
        if isinstance(value, list):
            return [self._shown(key, item, is_published) for item in value]
        if isinstance(value, Section):  # one of a list, such as a skill, goes by its first key
            return self._shown(key, getattr(value, value.__struct_fields__[0]), is_published)
        if not isinstance(value, str) or (key.declaration.get("kind") in ("free", "paragraph") and not is_published):
            raise ValueError
        if url := _ORIGIN.fullmatch(value):  # any other part of a URL may be a key
            value = url[1] + url[2] + ("/…" if url[3] is None else "")
        elif not (is_published or _is_plain(key, value)):
            raise ValueError
        if self._redactor.clean(value) != value:
            raise ValueError
        return masked(value)[:_MAX_CHARS] + "…" * (len(value) > _MAX_CHARS)


def _is_plain(key: Key, text: str) -> bool:
    if key.declaration.get("audited") or key.declaration.get("refers_to"):
        return "://" not in text
    return bool(_PLAIN.fullmatch(text)) and "://" not in text and not may_be_token(text)


def _are_alike(sides: dict[str, Any]) -> bool:
    return len(sides) == 2 and bool(sides["from"] == sides["to"])


def _typed(key: Key, keys: dict[str, Any]) -> Any:
    if key.name not in keys:
        return None if key.default is NODEFAULT else key.default
    value = convert(_as_parsed(keys[key.name]), key.type, problems := Problems())
    return _HIDDEN if problems else value


def _as_parsed(value: Any) -> Any:
    """A request has numbers and booleans where the parsed file has text."""
    if isinstance(value, Mapping):
        return {key: _as_parsed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_parsed(item) for item in value]
    return value if value is None else str(value)
