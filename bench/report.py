"""Figures as Markdown, and their place in the manual."""

import os
import platform
import re
import subprocess
from pathlib import Path

from . import chart, peers
from .rows import ROWS
from .servers import NAMES

PAGE = Path(__file__).parents[1] / "docs/reference/performance.md"
CHART = PAGE.with_suffix(".svg")
BEGIN, END = "<!-- bench:begin -->", "<!-- bench:end -->"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header, lines, numeric=()):
    rule = ["--:" if index in numeric else "---" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines)) if lines else ""


def _cell(figure):
    if figure is None:
        return ""
    if figure.p99_ms is not None:
        return f"{number(figure.value)} (p99 {number(figure.p99_ms)} ms)"
    return number(figure.value) + (f" ({number(figure.rate)}/s)" if figure.rate else "")


def _verdicts(bars, figures, key):
    verdicts = []
    for bar in bars:
        try:
            met, measured = bar.judge(figures, key)
            verdicts.append(f"{bar.text}: {'met' if met else '**missed**'} ({measured})")
        except KeyError:
            verdicts.append(f"{bar.text}: not measured")
    return "; ".join(verdicts)


def tables(figures, growths):
    rows = [row for row in ROWS if row.key in figures]
    kinds = [kind for kind in NAMES if any(kind in found for found in figures.values())]
    measured = [[row.title, row.unit, *(_cell(figures[row.key].get(kind)) for kind in kinds)] for row in rows]
    judged = [
        [row.title, _verdicts(row.must, figures, row.key), _verdicts(row.goal, figures, row.key)]
        for row in rows
        if row.must
    ]
    grown = [
        [
            *(growth.title, growth.measure, f"{growth.small:,} → {growth.large:,} {growth.unit}"),
            *(number(growth.small_ms), number(growth.large_ms)),
            *(f"{number(growth.large / growth.small)}×", f"{number(growth.large_ms / growth.small_ms)}×"),
        ]
        for growth in growths
    ]
    parts = [
        _table(["Row", "Measure", *(NAMES[kind] for kind in kinds)], measured, range(2, 2 + len(kinds))),
        _table(["Row", "Must reach", "Goal"], judged),
        _table(
            ["Feature", "Measure", "Input", "Small, ms", "Large, ms", "Input grew", "Time grew"], grown, range(3, 7)
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, Linux, "
        f"Python {platform.python_version()} and Node.js {node.removeprefix('v')}, against "
        f"a2a-sdk {peers.SDK_VERSION}, @a2a-js/sdk {peers.JS_VERSION} and fasta2a {peers.FASTA2A_VERSION}."
    )


def publish(figures, growths):
    before, _, rest = PAGE.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise SystemExit(f"{PAGE} must hold the lines {BEGIN} and {END}. Put them where the results belong.")
    CHART.write_text(chart.draw(figures, number))
    picture = f"![Each server's cost in each row; shorter is better]({CHART.name})"
    PAGE.write_text("\n\n".join([before + BEGIN, _machine(), picture, tables(figures, growths), END + after]))
