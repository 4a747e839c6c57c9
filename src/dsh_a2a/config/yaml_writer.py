"""Changes to YAML text. Only the lines of the changed keys are touched, so comments and layout stay as they were.

The editor of the user's DSH profile shares `Source`, and spells its values with `block_lines` and `flow_text`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from ruamel.yaml.error import StreamMark
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dsh_a2a.i18n import Phrase

from . import yaml_reader
from .errors import ConfigError
from .files import BOM
from .yaml_reader import as_mapping

Changes = Mapping[str, Any]  # nested like the file; None removes a key

_PLAIN = re.compile(r"[^\W\d][\w./-]*(?: [\w./-]+)*")
_DASH = re.compile(r"( *-)(?: |$)")
_IDENTIFIERS = ("id", "uri", "kid")  # a mapping in a list stays the same item while it keeps one of these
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
    elif root and (block := _commented_as_block(lines, root, "")):
        around = lines[: root.start_mark.line], lines[root.end_mark.line + 1 :]
        lines = rewrite("\n".join([*around[0], *block, *around[1]]), changes).split("\n")[:-1]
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
    elif own and isinstance(new, list) and new and (items := _items(lines[start + 1 : end], value)):
        dash = items[0].lines[0].partition("-")[0] + "-"
        lines[start + 1 : end] = _edited_list(items, _Layout(dash), old, _meaning(flow_text(new)))
    elif own and isinstance(new, list) and new and _is_commented_flow_list(lines, value):
        _edit_flow_list(lines, value, indent, old, _meaning(flow_text(new)))
    elif own and isinstance(change, Mapping) and new and (block := _commented_as_block(lines, value, indent + "  ")):
        above = _comments(lines[start : value.start_mark.line])
        text = "\n".join([f"{indent}{flow_text(key.value)}:", *(f"{indent}  {each}" for each in above), *block])
        lines[start : value.end_mark.line + 1] = rewrite(text, {key.value: change}).split("\n")[:-1]
    else:
        inline = isinstance(old, dict) and bool(old) and not _is_block(value, MappingNode)
        fresh = (
            [f"{indent}{flow_text(key.value)}: {flow_text(new)}"] if inline else block_lines({key.value: new}, indent)
        )
        is_prose = isinstance(value, ScalarNode) and value.style in ("|", ">")
        comments = _comments(lines[start : start + 1 if is_prose else end])
        if comments and _comments(lines[start : start + 1]):
            fresh[0] += _remark(lines[start])
            del comments[0]
        lines[start:end] = [*fresh, *(f"{indent}  {comment}" for comment in comments)]


def _commented_as_block(lines: list[str], node: Node, indent: str) -> list[str]:
    """A mapping in braces as a block, in which its comments stay put. Empty if it has none, or holds an alias."""
    opening, closing = node.start_mark, node.end_mark
    if not (isinstance(node, MappingNode) and node.flow_style and _comments(lines[opening.line : closing.line])):
        return []
    if _meaning("\n".join(_between(lines, opening, closing))) is None:
        return []
    block: list[str] = []

    def keep_comments(gap: list[str]) -> None:
        if block:
            block[-1] += _remark(gap.pop(0))
        block.extend(indent + comment for comment in _comments(gap))

    previous = opening
    for key, value in node.value:
        keep_comments(_between(lines, previous, value.start_mark))
        first, *rest = _between(lines, value.start_mark, value.end_mark)
        block += [f"{indent}{flow_text(key.value)}: {first}".rstrip(), *(f"{indent}{line}" for line in rest)]
        previous = value.end_mark
    keep_comments([lines[previous.line][previous.column :], *lines[previous.line + 1 : closing.line + 1]])
    return block


def _between(lines: list[str], start: StreamMark, end: StreamMark) -> list[str]:
    part = lines[start.line : end.line + 1]
    part[-1] = part[-1][: end.column]
    part[0] = part[0][start.column :]
    return part


def counterparts(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """For each new item of a list, the place of the old one that it is, or is an edit of."""
    found: list[int | None] = [None] * len(new)

    def share(before: Any, after: Any, keys: Iterable[str]) -> bool:
        return any(key in as_mapping(before) and before[key] == as_mapping(after).get(key) for key in keys)

    tests: list[Callable[[int, int], bool]] = [
        lambda was, now: old[was] == new[now],
        lambda was, now: share(old[was], new[now], _IDENTIFIERS),
        lambda was, now: was == now and share(old[was], new[now], as_mapping(new[now])),
    ]
    free = list(range(len(old)))
    for is_same in tests:
        for now in (now for now, was in enumerate(found) if was is None):
            if (was := next((was for was in free if is_same(was, now)), None)) is not None:
                found[now] = was
                free.remove(was)
    return found


class _Item(NamedTuple):
    above: list[str]  # the comments and blank lines before it
    lines: list[str]


class _Layout(NamedTuple):
    """What stands before and after each item of a list."""

    dash: str  # with its indent, and only spaces in a flow list
    comma: str = ""

    def line(self, value: Any) -> str:
        return f"{self.dash} {flow_text(value)}{self.comma}"


def _is_commented_flow_list(lines: list[str], node: Node) -> bool:
    if not (isinstance(node, SequenceNode) and node.flow_style and node.value):
        return False
    starts = [each.start_mark.index for each in (node, *node.value)]
    has_alias = starts != sorted(set(starts))
    return not has_alias and bool(_comments(lines[node.start_mark.line : node.end_mark.line]))


def _edit_flow_list(lines: list[str], node: Node, indent: str, old: list[Any], new: list[Any]) -> None:
    """Gives each item a line of its own. A comment after several items is the last one's."""
    first, last = node.value[0].start_mark, node.value[-1].end_mark
    opening, closing = node.start_mark.line, node.end_mark.line
    is_alone = not lines[first.line][: first.column].strip()
    layout = _Layout(" " * (max(first.column if is_alone else 0, len(indent) + 2) - 1), ",")

    def notes(above: int, below: int) -> list[str]:
        return [line for line in lines[above + 1 : below] if line.lstrip()[:1] in ("", "#")]

    items, previous = [], opening
    for item, following in zip(node.value, [*node.value[1:], None], strict=True):
        start, end = item.start_mark, item.end_mark
        text = lines[start.line : end.line + 1]
        is_shared = following and following.start_mark.line == end.line
        remark = "" if is_shared else _remark(text[-1][end.column :])
        text[-1] = f"{text[-1][: end.column]},{remark}"
        text[0] = f"{layout.dash} {text[0][start.column :]}"
        items.append(_Item(notes(previous, start.line), text))
        previous = end.line
    lines[opening : closing + 1] = [
        lines[opening][: first.column].rstrip() if first.line == opening else lines[opening],
        *_edited_list(items, layout, old, new),
        *notes(last.line, closing),
        f"{indent}]" if last.line == closing else re.sub(r"^( *), *", r"\1", lines[closing]),
    ]


def _edited_list(items: list[_Item], layout: _Layout, old: list[Any], new: list[Any]) -> list[str]:
    """Each item that stays keeps its lines, and takes the comments above it wherever it goes."""
    places, result = counterparts(old, new), []
    notes = {at: _notes_that_stay(items[at].above, old[at]) for at in set(range(len(old))).difference(places)}
    for at, value in zip(places, new, strict=True):
        if at is None:
            result.append(layout.line(value))
            continue
        result += [line for gone in sorted(notes) if gone < at for line in notes.pop(gone)]
        result += [*items[at].above, *_edited_item(items[at].lines, layout, old[at], value)]
    return result + [line for gone in sorted(notes) for line in notes[gone]]


def _items(lines: list[str], node: Node) -> list[_Item]:
    """Empty unless `node` is a list whose items each start one of `lines` with a dash."""
    if not _is_block(node, SequenceNode):
        return []
    dash = next((found[1] for line in lines if (found := _DASH.match(line))), "")
    items: list[_Item] = []
    loose: list[str] = []
    for line in lines:
        if (found := _DASH.match(line)) and found[1] == dash:
            items.append(_Item(loose, [line]))
            loose = []
        elif not items or not line.strip() or line[: len(dash)].lstrip().startswith("#"):
            loose.append(line)
        else:
            items[-1].lines.extend([*loose, line])
            loose = []
    if len(items) != len(node.value):
        return []
    items[-1].lines.extend(loose)
    return items


def _notes_that_stay(above: list[str], removed: Any) -> list[str]:
    """Right above a mapping, a comment describes it and goes with it, unless it is an item that was commented out."""
    attached = list(takewhile(str.strip, reversed(above)))
    if not isinstance(removed, dict) or any(_DASH.match(line.lstrip().removeprefix("#")) for line in attached):
        return above
    return above[: len(above) - len(attached)]


def _edited_item(lines: list[str], layout: _Layout, old: Any, new: Any) -> list[str]:
    if old == new:
        return lines
    dash = layout.dash
    # Without its dash, an item is a document of its own.
    alone = "\n".join([" " * len(dash) + lines[0][len(dash) :], *lines[1:]])
    with suppress(ConfigError):
        if not layout.comma and _is_block(yaml_reader.compose(alone), MappingNode):
            edited = rewrite(alone, _difference(old, new)).split("\n")[:-1]
            first = next(at for at, line in enumerate(edited) if line.strip() and not line.lstrip().startswith("#"))
            edited[first] = dash + edited[first][len(dash) :]
            return edited
    comments = _comments(lines)
    remark = f"  {comments.pop(0)}" if _comments(lines[:1]) else ""
    return [layout.line(new) + remark, *(f"{' ' * len(dash)} {comment}" for comment in comments)]


def _difference(old: dict[str, Any], new: dict[str, Any]) -> Changes:
    def change(key: str) -> Any:
        is_nested = isinstance(old.get(key), dict) and isinstance(new.get(key), dict)
        return _difference(old[key], new[key]) if is_nested else new.get(key)

    return {key: change(key) for key in old | new if old.get(key) != new.get(key)}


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


def _remark(line: str) -> str:
    """The comment that ends `line`, with the space before it."""
    return "".join(line[len(line.removesuffix(comment).rstrip()) :] for comment in _comments([line]))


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
