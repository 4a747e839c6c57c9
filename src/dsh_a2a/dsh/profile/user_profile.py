"""Our rows in the user's own DSH profile. Every other byte of the file stays as it is.

Rows are known by their ids, because DSH rewrites the file and may drop comments. An edit is parsed again and compared
with the original before it is written.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, SequenceNode

from dsh_a2a.config import files, yaml_reader
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.yaml_writer import Source, block_lines, flow_text

from . import rows
from .rows import Row

MCP_ROW = "a2a-mcp"
COMMAND_ROW = "a2a-command"
# DSH creates these at their first use.
SHIPPED_PROFILES = ("web", "headless", "acp", "sdk", "sdk-minimal")

# Installed profiles hold this file's path, so it must not move.
_COMMAND_PLUGIN = Path(__file__).parents[1] / "plugins" / "command.mjs"
_OURS = (MCP_ROW, COMMAND_ROW)
# DSH's own limit would cancel a call before `timeoutMs` turns it into a handle.
_CALL_TIMEOUT_MS = 86_400_000
_COMMA = re.compile(r"(?:\s|#.*)*,[ ]?")


def patch_file(dsh_home: Path, profile: str) -> Path:
    folder = dsh_home / "profiles" / profile
    if profile not in SHIPPED_PROFILES and (folder.name != profile or not (folder / "package.json").is_file()):
        raise ConfigError(f"{dsh_home} has no profile {profile!r}. Choose one with --profile, such as web.")
    return folder / "cordis.patch.yml"


def our_rows(home: Home, dsh_home: Path, folder: Path | None) -> list[Row]:
    """`folder` is the one that the tools may read files from and save files into."""

    def launch(*words: str) -> dict[str, Any]:
        # -P keeps DSH's working directory, which is some project's, off the import path.
        arguments = ["-P", "-m", "dsh_a2a", *words, "--home", str(home.root), "--config", str(home.config_file)]
        return {"command": sys.executable, "args": arguments, "env": {"DSH_HOME": str(dsh_home)}}

    server = {"serverName": "a2a", "transport": "stdio", "toolCallTimeoutMs": _CALL_TIMEOUT_MS}
    tools = launch("mcp", *(("--files", str(folder)) if folder else ()))
    return [
        {"id": MCP_ROW, "name": f"{rows.PACKAGE}mcp-client", "config": server | tools},
        {"id": COMMAND_ROW, "name": str(_COMMAND_PLUGIN), "config": launch("chat")},
    ]


def merge(path: Path, wanted: list[Row]) -> bool:
    """Makes `wanted` our only rows in the file. False if they already were."""
    # No lock is taken: DSH would not heed it, and of two edits of ours at once either result is whole.
    source = Source.of(files.read(path) or "")
    try:
        ours, others = _split(source.text)
        if ours == wanted:
            return False
        edited = _edited(source, wanted)
    except (YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path} is not a YAML list of rows. Mend it and try again.") from None
    try:
        intact = _split(edited) == (wanted, others)
    except (YAMLError, ValueError):
        intact = False
    if not intact:
        raise ConfigError(f"{path} is laid out in a way that cannot be edited safely, so it was left alone.")
    files.replace(path, source.bom + edited)
    return True


def _split(text: str) -> tuple[list[Row], list[Row]]:
    """Our inserted rows, and the patch without them."""
    ours, others = [], []
    for entry in rows.parse(text):
        inserted = rows.checked(entry.get("insert") or [])
        ours += [row for row in inserted if row.get("id") in _OURS]
        if kept := [row for row in inserted if row.get("id") not in _OURS]:
            others.append(entry | {"insert": kept})
        elif not inserted:
            others.append(entry)
    return ours, others


def _edited(source: Source, wanted: list[Row]) -> str:
    def inserted(before: str, lines: list[str], after: str) -> str:
        gap = source.line_end if before and not before.endswith("\n") else ""
        return before + gap + source.join(lines) + after

    text = source.text
    root = yaml_reader.compose(text)
    if not (isinstance(root, SequenceNode) and root.value):
        start, end = (root.start_mark.index, root.end_mark.index) if root else (len(text), len(text))
        return inserted(text[:start], _insert_entry(wanted, 0), text[end:].removeprefix(source.line_end))
    spans = list(_our_spans(text, root))
    # Ours go where they were, so that the user's later overrides still apply.
    at = next((start for start, _, whole in spans if whole), None)
    if at is None:
        at = root.start_mark.index + 1 if root.flow_style else _span(text, root, root.value[-1])[1]
    for start, end, _ in reversed(spans):
        text = text[:start] + text[end:]
        at -= end - start if end <= at else 0
    if root.flow_style:
        return text[:at] + (flow_text({"insert": wanted}) + ", " if wanted else "") + text[at:]
    if wanted:
        return inserted(text[:at], _insert_entry(wanted, root.start_mark.column), text[at:])
    return text if rows.parse(text) else inserted(text[:at], ["[]"], text[at:])


def _insert_entry(wanted: list[Row], column: int) -> list[str]:
    lines = ["- insert:"]
    for row in wanted:
        first, *rest = block_lines(row, " " * 6)
        lines += [f"    - {first.lstrip()}", *rest]
    return [" " * column + line for line in lines]


def _our_spans(text: str, root: SequenceNode) -> Iterator[tuple[int, int, bool]]:
    """Where our rows are, and whether that is a whole entry of the patch."""
    for entry in root.value:
        inserted = _field(entry, "insert")
        if isinstance(inserted, SequenceNode):
            ours = [row for row in inserted.value if (name := _field(row, "id")) and name.value in _OURS]
            if ours and len(ours) == len(inserted.value):
                yield *_span(text, root, entry), True
            else:
                yield from ((*_span(text, inserted, row), False) for row in ours)


def _field(node: Node, name: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else []
    return next((value for key, value in pairs if key.value == name), None)


def _span(text: str, sequence: SequenceNode, item: Node) -> tuple[int, int]:
    """An item with its comma, or with its dash and the rest of its last line."""
    if sequence.flow_style:
        comma = _COMMA.match(text, item.end_mark.index)
        return item.start_mark.index, comma.end() if comma else item.end_mark.index
    # A block's own end mark lies past the comments that follow it, which belong to the next item.
    last: Any = item
    while isinstance(last, CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, MappingNode) else last.value[-1]
    start = text.rfind("\n", 0, text.rfind("-", 0, item.start_mark.index)) + 1
    return start, text.find("\n", last.end_mark.index - 1) + 1 or len(text)
