"""Tables and fields for people, and JSON for scripts. Whatever is printed here cannot drive a terminal."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import typer

# Control characters, line separators, marks that reorder text, and surrogates, which cannot be encoded.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")

_CELL_CHARS = 80
_COLOURS = {
    **dict.fromkeys(("completed", "delivered", "ok"), "green"),
    **dict.fromkeys(("failed", "rejected", "failing", "abandoned", "fail"), "red"),
    **dict.fromkeys(("input-required", "auth-required", "disabled", "warn"), "yellow"),
    "working": "cyan",
}


def terminal_safe(text: str, *, one_line: bool = False) -> str:
    """Spells out whatever a terminal would act on. Rich reads markup in a `str`, so give it the result as a `Text`."""
    pattern = _IN_LINE if one_line else _IN_TEXT
    return pattern.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    typer.echo(terminal_safe(text))


def note(text: str) -> None:
    """On stderr, so that a pipe gets only the result."""
    typer.echo(terminal_safe(text), err=True)


def quote(text: str) -> None:
    """Someone else's text, marked so that none of its lines can pass for ours."""
    for line in terminal_safe(text).split("\n"):
        typer.echo(f"  | {line}")


def print_json(value: Any) -> None:
    import msgspec

    typer.echo(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2))


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """No cell can pass for a formula in a spreadsheet. None is an empty cell."""
    import csv
    import io

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = terminal_safe(value, one_line=True)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text

    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([headings, *(map(cell, row) for row in rows)])
    typer.echo(written.getvalue(), nl=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
    from rich.cells import cell_len

    body = [[_cell(value) for value in row] for row in rows]
    if not body:
        return say(empty)
    widths = [max(map(cell_len, column)) for column in zip(headings, *body, strict=True)]
    for number, row in enumerate([[heading.upper() for heading in headings], *body]):
        padded = (painted(cell) + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        line = "  ".join(padded).rstrip()
        typer.echo(line if number else typer.style(line, bold=True))


def fields(values: Mapping[str, Any]) -> None:
    """One to a line, leaving out those that are None."""
    present = {label: value for label, value in values.items() if value is not None}
    width = max(map(len, present)) + 2
    for label, value in present.items():
        typer.echo(f"{label:<{width}}{painted(_cell(value))}")


def finding(check: str, result: str, detail: str) -> None:
    text = terminal_safe(detail).replace("\n", "\n" + " " * 17)
    typer.echo(f"{painted(result)}{' ' * (6 - len(result))}{check:<11}{text}")


def credentials(are_set: Mapping[str, bool]) -> list[str]:
    return [name if is_set else f"{name} (not set)" for name, is_set in are_set.items()]


def painted(word: str) -> str:
    return typer.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def more(cursor: str | None) -> None:
    if cursor:
        note(f"There is more. Repeat the command with --cursor {cursor}")


def state(name: str) -> str:
    return name.removeprefix("TASK_STATE_").lower().replace("_", "-")


def states(counts: Mapping[str, int] | None) -> list[str]:
    return [f"{count:,} {state(name)}" for name, count in (counts or {}).items()]


def switch(enabled: bool) -> str:
    return "enabled" if enabled else "disabled"


def moment(timestamp: str | None) -> str | None:
    """In local time."""
    return timestamp and datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def duration(ms: int | None) -> str | None:
    if ms is None:
        return None
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms // 60_000} min"


def size(count: int | None) -> str | None:
    if count is None:
        return None
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:,.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def brief(text: str | None) -> str | None:
    return text if not text or len(text) <= _CELL_CHARS else f"{text[: _CELL_CHARS - 1]}…"


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, int):
        value = f"{value:,}"
    return terminal_safe(str(value or "-"), one_line=True)


def problem(agent: str, check: str, detail: str) -> None:
    say(f"\nThe agent {agent} takes no task until this is mended ({check}).\n{detail}")
