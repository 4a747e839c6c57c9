"""Changes to YAML text. Only the lines of the changed keys are touched, so comments and layout stay as they were.

The editor of the user's DSH profile shares `Source`, and spells its values with `block_lines` and `flow_text`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dsh_a2a.i18n import Phrase

from . import yaml_reader
from .errors import ConfigError
from .files import BOM

Changes = Mapping[str, Any]  # nested like the file; None removes a key

_PLAIN = re.compile(r"[^\W\d][\w./-]*(?: [\w./-]+)*")
_WORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_QUOTED_OR_COMMENT = re.compile(r"""(?<![^\s\[{,:])(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|(?<!\S)(#.*)""")


class Source(NamedTuple):
    """A file's text, apart from the habits of its editor that a change must keep."""

    bom: str
    text: str
    line_end: str

    @classmethod
    def of(cls, content: str) -> "Source":
        text = content.removeprefix(BOM)
        return cls(content[: len(content) - len(text)], text, "\r\n" if "\r\n" in text else "\n")

    def join(self, lines: Iterable[str]) -> str:
        return "".join(line + self.line_end for line in lines)


def rewrite(content: str, changes: Changes) -> str:
    source = Source.of(content)
    text = re.sub(r"\r\n?", "\n", source.text)
    if text and not text.endswith("\n"):
        text += "\n"
    before = yaml_reader.parse(text)
    if not isinstance(before, dict | None):
        raise ConfigError(yaml_reader.EXPECTED_MAPPING)
    lines, root = text.split("\n")[:-1], yaml_reader.compose(text)
    if _is_block(root, MappingNode):
        assert root is not None
        _edit(lines, root, before or {}, changes)
    else:
        lines = [*_comments(lines), *block_lines(merged(before, changes), "")]
    result = source.join(lines)
    if _meaning(result) != merged(before, _meaning(flow_text(changes))):
        raise ConfigError(
            Phrase(
                "yaml.anchor", "This key is shared through a YAML anchor, or laid out in a rare way. Edit it by hand."
            )
        )
    return source.bom + result


def rewrite_readable(text: str, changes: Changes) -> str:
    """Like `rewrite`, but in text that does not parse it changes each key within that key's own block."""
    try:
        yaml_reader.parse(text)
    except ConfigError as error:
        source = Source.of(text)
        return source.bom + _rewrite_blocks(source.text, changes, error)
    return rewrite(text, changes)


def _rewrite_blocks(text: str, changes: Changes, error: ConfigError) -> str:
    blocks, pieces = yaml_reader.blocks(text), []
    for key, head, body in blocks:
        if not key or key not in changes:
            pieces.append(head + body)
        elif _meaning(head + body) is not None:
            pieces.append(rewrite(head + body, {key: changes[key]}))
        elif isinstance(changes[key], Mapping) and _meaning(head) == {key: None}:
            pieces.append(head + _rewrite_blocks(body, changes[key], error))
        elif changes[key] is not None:
            raise error
    keys = [block.key for block in blocks]
    if added := merged(None, {key: change for key, change in changes.items() if key not in keys}):
        if not any(keys):
            raise error
        at = next(at for at, key in enumerate(keys) if key)
        head = blocks[at].head
        pieces.insert(at, Source.of(text).join(block_lines(added, head[: -len(head.lstrip(" "))])))
    return "".join(pieces)


def merged(old: Any, changes: Any) -> Any:
    if not isinstance(changes, Mapping):
        return changes
    result = dict(old) if isinstance(old, dict) else {}
    for key, change in changes.items():
        if change is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), change)
    return result


def _meaning(text: str) -> Any:
    try:
        return yaml_reader.parse(text) or {}
    except ConfigError:
        return None


def _is_block(node: Node | None, kind: type[MappingNode] | type[SequenceNode]) -> bool:
    return isinstance(node, kind) and not node.flow_style


def _edit(lines: list[str], node: Node, data: dict[str, Any], changes: Changes) -> None:
    """Works from the bottom up, so that the line numbers of what is still to do hold."""
    last = node.value[-1][0]
    written = {key.value for key, _ in node.value}
    end = _end(lines, last)
    added = {key: merged(data.get(key), new) for key, new in changes.items() if key not in written and new is not None}
    lines[end:end] = block_lines(added, " " * last.start_mark.column)
    for key, value in reversed(node.value):
        if key.value in changes:
            _edit_entry(lines, key, value, data[key.value], changes[key.value])


def _edit_entry(lines: list[str], key: Node, value: Node, old: Any, change: Any) -> None:
    start, end, indent = key.start_mark.line, _end(lines, key), " " * key.start_mark.column
    new = merged(old, change)
    own = value.start_mark.index > key.start_mark.index  # an alias points at earlier text
    if change is None:
        lines[start:end] = [line for line in lines[start:end] if "#" in line[: len(indent) + 1]]
    elif new == old:
        return
    elif own and _is_block(value, MappingNode) and isinstance(change, Mapping) and new:
        _edit(lines, value, old, change)
    elif own and _is_block(value, SequenceNode) and isinstance(new, list) and new and _all_scalars(value, new):
        _edit_list(lines, value, old, new, end)
    else:
        inline = isinstance(old, dict) and bool(old) and not _is_block(value, MappingNode)
        fresh = (
            [f"{indent}{flow_text(key.value)}: {flow_text(new)}"] if inline else block_lines({key.value: new}, indent)
        )
        is_prose = isinstance(value, ScalarNode) and value.style in ("|", ">")
        comments = _comments(lines[start : start + 1 if is_prose else end])
        if comments and _comments(lines[start : start + 1]):
            remark = comments.pop(0)
            fresh[0] += lines[start][len(lines[start].removesuffix(remark).rstrip()) :]
        lines[start:end] = [*fresh, *(f"{indent}  {comment}" for comment in comments)]


def _all_scalars(node: Node, new: list[Any]) -> bool:
    one_line = all(isinstance(item, ScalarNode) and item.start_mark.line == item.end_mark.line for item in node.value)
    return one_line and all(isinstance(item, str) for item in new)


def _edit_list(lines: list[str], node: Node, old: list[Any], new: list[str], end: int) -> None:
    """Each item that stays keeps its line, and so its comment."""
    numbers = [item.start_mark.line for item in node.value]
    kept = {item: lines[number] for item, number in zip(old, numbers, strict=True)}
    dash = lines[numbers[0]].partition("-")[0]
    if [item for item in old if item in new] == new[: sum(item in new for item in old)]:
        lines[end:end] = [f"{dash}- {flow_text(item)}" for item in new[sum(item in new for item in old) :]]
        for item, number in reversed(list(zip(old, numbers, strict=True))):
            if item not in new:
                del lines[number]
    else:
        notes = [line for line in lines[numbers[0] : end] if line.lstrip().startswith("#")]
        lines[numbers[0] : end] = [*notes, *(kept.get(item) or f"{dash}- {flow_text(item)}" for item in new)]


def _end(lines: Sequence[str], key: Node) -> int:
    """The line after the last one of this key's value. Comments after it are its own only if they are indented."""
    column: int = key.start_mark.column
    end: int = key.start_mark.line + 1
    for number in range(end, len(lines)):
        content = lines[number].lstrip(" ")
        depth = len(lines[number]) - len(content)
        if not content.strip() or (content.startswith("#") and depth <= column):
            continue
        if depth < column or (depth == column and not re.match(r"-( |$)|[]}]", content)):
            break
        end = number + 1
    return end


def _comments(lines: Sequence[str]) -> list[str]:
    return [comment for comment in _QUOTED_OR_COMMENT.findall("\n".join(lines)) if comment]


def block_lines(data: Mapping[str, Any], indent: str) -> list[str]:
    lines = []
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            lines += [f"{indent}{flow_text(key)}:", *block_lines(value, indent + "  ")]
        elif isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
            lines += [f"{indent}{flow_text(key)}:", *(f"{indent}  - {flow_text(item)}" for item in value)]
        else:
            lines.append(f"{indent}{flow_text(key)}: {flow_text(value)}")
    return lines


def flow_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow_text(key)}: {flow_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow_text, value)) + "]"
    if isinstance(value, yaml_reader.Bare):
        return str(value)
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _WORDS and value[0] != "_":
        return value
    if not isinstance(value, str | int | float | None):
        raise ConfigError(
            Phrase(
                "yaml.type",
                "A setting cannot be a {kind}. Use text, numbers, lists and mappings.",
                kind=type(value).__name__,
            )
        )
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
