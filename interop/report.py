"""The tables of results, and the how-to page whose tables and snippets a whole run rewrites from what really ran."""

import re
from collections import defaultdict
from pathlib import Path

from interop.catalog import Agent, Caller

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/how-to/frameworks.md"
_HEADINGS = {Caller: "The framework calls a DSH agent", Agent: "dsh-a2a calls the framework's agent"}
_LANGUAGES = {".py": "python", ".mjs": "js", ".json": "json"}


def tables(results):
    """Markdown, with the reason for each "cannot" under its table."""
    lines = []
    for kind, heading in _HEADINGS.items():
        rows = [(row, cells) for row, cells in results if isinstance(row, kind) and cells]
        if not rows:
            continue
        columns = list(rows[0][1])
        lines += [f"| {' | '.join([heading, *columns])} |", "|---" * (len(columns) + 1) + "|"]
        lines += [f"| {' | '.join([row.title, *(cell.result for cell in cells.values())])} |" for row, cells in rows]
        limits = dict.fromkeys(
            f"- {limit.reason} See `{limit.source}`."
            for row, cells in rows
            for limit in row.limits
            if any(cell.result == "cannot" for name, cell in cells.items() if name in limit.cases)
        )
        lines += ["", *limits, ""] if limits else [""]
    return "\n".join(lines)


def failures(results):
    """A line for each thing that went wrong in a row, with the cases that it failed."""
    cases = defaultdict(list)
    for row, cells in results:
        for name, cell in cells.items():
            if cell.result == "fail":
                cases[f"{row.title} ({type(row).__name__.lower()})", " ".join(cell.detail.splitlines())[:300]] += [name]
    return [f"{row} [{', '.join(names)}]: {detail}" for (row, detail), names in cases.items()]


def rewrite_page(results):
    def fill(block):
        if block[1] == "results":
            content = tables(results)
        else:
            source = ROOT / block[1]
            content = f"```{_LANGUAGES[source.suffix]}\n{source.read_text()}```\n"
        return f"<!-- {block[1]} -->\n\n{content}\n<!-- end -->"

    PAGE.write_text(re.sub(r"<!-- (results|interop/\S+) -->.*?<!-- end -->", fill, PAGE.read_text(), flags=re.S))
