"""Keeps defaults out of the config file. A list is sent whole, as it was read, so its items come with all of theirs."""

from collections.abc import Mapping
from typing import Any

from dsh_a2a.config.declaration import Section, keys_of
from dsh_a2a.config.yaml_reader import as_list, as_mapping
from dsh_a2a.config.yaml_writer import Changes, counterparts


def without_defaults(entry: Any, changes: Changes, section: type[Section]) -> Changes:
    """`changes` to an entry, less each default in a list's item that the entry does not spell out already."""
    result = dict(changes)
    for key in keys_of(section):
        old, change = as_mapping(entry).get(key.name), changes.get(key.name)
        if key.section and isinstance(change, list) and all(isinstance(item, dict) for item in change):
            result[key.name] = _items(as_list(old), change, key.section)
        elif key.section is key.type and key.section and isinstance(change, Mapping):
            result[key.name] = without_defaults(old, change, key.section)
    return result


def _items(old: list[Any], new: list[dict[str, Any]], section: type[Section]) -> list[dict[str, Any]]:
    defaults = [(key.name, key.default) for key in keys_of(section)]

    def lean(item: dict[str, Any], spelt: Any = None) -> dict[str, Any]:
        return {key: value for key, value in item.items() if (key, value) not in defaults or key in as_mapping(spelt)}

    places = counterparts(old, [lean(item) for item in new])
    return [lean(item, None if at is None else old[at]) for item, at in zip(new, places, strict=True)]
