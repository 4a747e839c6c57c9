"""DSH's plugin rows as plain values. A `!!js` scalar becomes the mapping that DSH itself turns it into."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor

from dsh_a2a.i18n import Phrase

Row = dict[str, Any]

PACKAGE = "@deepseek-ai/dsh-"


class _Constructor(SafeConstructor):
    pass


_Constructor.add_constructor("tag:yaml.org,2002:js", lambda _, node: {"__jsExpr": node.value})
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse(text: str) -> list[Row]:
    """Raises YAMLError or ValueError."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return checked(yaml.load(text) or [])


def checked(rows: Any) -> list[Row]:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError(Phrase("patch.notRows", "it must be a list of rows, each a mapping"))
    return rows


def walk(rows: list[Row]) -> Iterator[Row]:
    """The rows, and those in their groups."""
    for row in rows:
        yield row
        if row.get("group"):
            yield from walk(checked(row.get("config")))


def is_file(row: Row) -> bool:
    """Whether the row loads a plugin of the operator's own, by its path."""
    return Path(str(row.get("name"))).is_absolute()


def plugin(row: Row) -> str:
    """The short name of the DSH plugin that a row loads, or nothing for any other plugin."""
    name = str(row.get("name"))
    return name.removeprefix(PACKAGE) if name.startswith(PACKAGE) else ""
