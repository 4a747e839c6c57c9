"""YAML text as plain data. A scalar keeps its spelling, and no error quotes the text, which may hold a secret."""

import re
import warnings
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from dsh_a2a.i18n import Phrase

from .errors import ConfigError
from .files import BOM

EXPECTED_MAPPING = Phrase("yaml.mapping", "Expected `key: value` lines, with a space after each colon.")

_TAG = "tag:yaml.org,2002:"
_KEY = re.compile(r"""[\t ]*["']?([\w-]+)["']?[\t ]*:(?!\S)""")
_ODD_SPACE = re.compile(r"^ *(?:[\w-]+:|-)?[\xa0\u3000]", re.MULTILINE)
_SALVAGE_DEPTH = 3  # a section, a name, and that name's keys
_UNREADABLE = object()  # no key takes this value, so a line that does not parse cannot pass for an empty one
_MAX_VALUES = 500_000  # aliases can multiply a small file


class Bare(str):
    """An unquoted number, boolean or date. It stays text until its key's type is known, so `1.10` is not `1.1`."""


@lru_cache(maxsize=4)  # an edit and its reload read the config and the credentials, old and new, many times each
def compose(text: str) -> Node | None:
    """The nodes are shared between callers, so none may change them."""
    try:
        with warnings.catch_warnings(action="ignore"):  # ruamel.yaml's warnings quote the text
            node: Node | None = YAML(typ="safe", pure=True).compose(text)
    except YAMLError as error:
        raise ConfigError(_syntax(error, text)) from None
    except (RecursionError, ValueError, AssertionError, OverflowError):
        raise ConfigError(
            Phrase("yaml.invalid", "It is not valid YAML. Check its nesting, directives and escapes.")
        ) from None
    return node


def parse(text: str) -> Any:
    """Mappings with string keys, lists, strings, `Bare` and None."""
    node = compose(text.removeprefix(BOM))
    try:
        return None if node is None else _plain(node, iter(range(_MAX_VALUES)))
    except RecursionError:
        raise ConfigError(Phrase("yaml.deep", "It is nested too deeply, or an alias refers to itself.")) from None


def as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Block(NamedTuple):
    key: str  # empty if the first line has none
    head: str
    body: str


def blocks(text: str) -> list[Block]:
    """The text cut before each of its outermost lines. It goes by indentation alone, so it works on broken YAML."""
    groups: list[list[str]] = [[""]]
    column = None
    for line in re.findall(r".*\n|.+", text):
        content = line.lstrip(" ")
        if content.strip() and not content.startswith(("#", "\t", "-")):
            depth = len(line) - len(content)
            column = depth if column is None else column
            if depth <= column and not (content[0] in "]}" and re.search(r"[\[{]", groups[-1][0])):
                groups.append([])
        groups[-1].append(line)
    return [Block(key[1] if (key := _KEY.match(head)) else "", head, "".join(body)) for head, *body in groups]


def salvage(text: str, depth: int = _SALVAGE_DEPTH) -> dict[str, Any]:
    """As much of a broken file as parses piece by piece. Of a key that is written twice, the last one counts."""
    found: dict[str, Any] = {}
    for key, head, body in blocks(text.removeprefix(BOM)):
        if not key:
            continue
        try:
            value = as_mapping(parse(head + body)).get(key)
        except ConfigError:
            value = _salvage_value(key, head, body, depth)
        both = isinstance(value, dict) and isinstance(found.get(key), dict)
        found[key] = found[key] | value if both else value
    return found


def garbled_names(text: str, section: str) -> set[str]:
    """The names under `section` whose own lines do not parse. `salvage` may have skipped some of those lines."""
    names = set()
    for outer in blocks(text.removeprefix(BOM)):
        for key, head, body in blocks(outer.body) if outer.key == section else []:
            try:
                parse(head + body)
            except ConfigError:
                names.add(key)
    return names


def possible_keys(text: str, outside: Collection[str]) -> set[str]:
    """Each word written like a key, or one that has lost its colon, but not in a comment, a list or those blocks."""
    text = "".join(head + body for key, head, body in blocks(text.removeprefix(BOM)) if key not in outside)
    pattern = r"""(?<![\w-])(?<!- )([\w-]++)["']?[\t ]*(?:[:：{]|\r?$)"""
    return set(re.findall(pattern, re.sub(r"(?<!\S)#.*", "", text), re.MULTILINE))


def _salvage_value(key: str, head: str, body: str, depth: int) -> Any:
    """What one line says on its own, or else what the lines under it say."""
    try:
        value = as_mapping(parse(head)).get(key)
    except ConfigError:
        return _UNREADABLE
    return salvage(body, depth - 1) if value is None and depth > 1 else value


def _plain(node: Node, budget: Iterator[int]) -> Any:
    line = node.start_mark.line + 1
    if next(budget, None) is None:
        raise ConfigError(
            Phrase("yaml.aliases", "Its aliases expand to more than {limit:,} values. Use fewer.", limit=_MAX_VALUES)
        )
    kind = str(node.tag).removeprefix(_TAG)
    if kind not in ("map", "seq", "str", "null", "bool", "int", "float", "timestamp", "value"):
        raise ConfigError(
            Phrase(
                "yaml.tag",
                "Line {line} has a YAML tag. Remove it, or put a value that starts with ! in quotes.",
                line=line,
            )
        )
    if isinstance(node, MappingNode):
        return _mapping(node, budget)
    if isinstance(node, SequenceNode):
        return [_plain(item, budget) for item in node.value]
    if kind == "null":
        return None
    try:
        # JSON writes a character outside the BMP as two escapes, which YAML leaves unjoined.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise ConfigError(
            Phrase("yaml.escape", "Line {line} has an escape that is half of a character. Remove it.", line=line)
        ) from None
    return text if kind == "str" else Bare(text)


def _mapping(node: MappingNode, budget: Iterator[int]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key.value, str):
            raise ConfigError(
                Phrase(
                    "yaml.key",
                    "Line {line} has a list or mapping as a key. Put text with {{ or [ in quotes.",
                    line=line,
                )
            )
        if key.value in lines:
            raise ConfigError(
                Phrase(
                    "yaml.duplicate",
                    "Line {line} is a duplicate of the key on line {first}. Keep one of them.",
                    line=line,
                    first=lines[key.value],
                )
            )
        lines[key.value] = line
        item = _plain(value, budget)
        if str(key.tag) != f"{_TAG}merge":
            own[key.value] = item
            continue
        for source in item if isinstance(item, list) else [item]:
            if not isinstance(source, dict):
                raise ConfigError(
                    Phrase(
                        "yaml.merge",
                        "Line {line} merges something that is not a mapping. Write <<: *anchor.",
                        line=line,
                    )
                )
            merged = source | merged
    return merged | own


def _syntax(error: YAMLError, text: str) -> str:
    mark, start = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return Phrase(
            "yaml.control", "Line {line} has a control character. Remove it, and save the file as UTF-8.", line=line
        )
    problem = f"{getattr(error, 'context', '')} {getattr(error, 'problem', '')}"
    nearby = "".join(text.split("\n")[max(0, mark.line - 1) : mark.line + 1])
    hints = {
        Phrase("yaml.fence", "Remove the ``` lines of the Markdown fence."): "'`'" in problem,
        Phrase("yaml.tab", "Replace the tab with spaces."): "'\\t'" in problem,
        Phrase("yaml.documents", "Keep one YAML document in the file."): "single document" in problem,
        Phrase("yaml.star", "Put a value that starts with * in quotes."): "alias" in problem,
        Phrase("yaml.backslash", "In double quotes a backslash starts an escape: use single quotes."): "escape"
        in problem,
        Phrase("yaml.quote", "Close the quote."): "quoted scalar" in problem,
        Phrase("yaml.bracket", "Close the bracket, and put commas between its items."): "flow" in problem,
        Phrase("yaml.wideColon", "Replace the full-width colon with a colon and a space."): "：" in nearby,
        Phrase("yaml.wideSpace", "Replace the no-break or full-width spaces with plain ones."): _ODD_SPACE.search(text),
    }
    general = Phrase(
        "yaml.general",
        "Check the indentation, put a space after each key's colon, and quote a value that holds a colon.",
    )
    hint = next((hint for hint, applies in hints.items() if applies), general)
    began = (
        Phrase("yaml.began", ", in what begins on line {line}", line=start.line + 1)
        if start and 0 < start.line < mark.line
        else ""
    )
    return Phrase(
        "yaml.syntax",
        "It is not valid YAML at line {line}, column {column}{began}. {hint}",
        line=mark.line + 1,
        column=mark.column + 1,
        began=began,
        hint=hint,
    )
