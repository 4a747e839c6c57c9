"""Figures as Markdown: for the terminal, with the targets, and for the manual and the READMEs, without them."""

import re
import statistics
from pathlib import Path

from .results import median
from .rows import ROWS
from .servers import FASTA2A, JS, NAMES, OURS, SDK

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/performance.md"
READMES = {ROOT / "README.md": False, ROOT / "README.zh-CN.md": True}  # whether each is in Chinese

_README_SERVERS = (OURS, SDK, JS, FASTA2A)
_BLOCK = re.compile(r"(<!-- bench:(\w+) -->\n).*?(<!-- bench:end -->)", re.DOTALL)
_CHINESE = {
    "Row": "项目",
    "Beside": "对照",
    "Ratio": "比值",
    "{} of {} tasks failed": "{1} 个任务中 {0} 个失败",
    "Measured on {}, on {}.": "测于 {}，机器为 {}。",
    " One commit to its disk took {} ms.": "该机器的磁盘完成一次提交需 {} ms。",
    "{} to {}": "{} 至 {}",
}


def _words(english, chinese):
    return _CHINESE[english] if chinese else english


def _number(value):
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def _spread(values):
    """The median, and the range if there were several runs."""
    middle = _number(statistics.median(values))
    return f"{middle} ({_number(min(values))}–{_number(max(values))})" if len(values) > 1 else middle


def _table(header, lines, numeric=()):
    rule = ["--:" if index in numeric else "---" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines)) if lines else ""


def _cell(runs, *, in_full=True, chinese=False):
    if not runs:
        return ""
    middle, parts = median(runs), [_spread([run.value for run in runs])]
    if middle.tasks:
        counts = sum(run.failed for run in runs), sum(run.tasks for run in runs)
        parts.append(_words("{} of {} tasks failed", chinese).format(*counts))
    if in_full and middle.rate:
        parts.append(f"{_number(middle.rate)}/s")
    if in_full and middle.p99_ms is not None:
        parts.append(f"p99 {_number(middle.p99_ms)} ms")
    return "; ".join(parts)


def _figures(results):
    return {key: runs for result in results.values() for key, runs in result.figures.items()}


def _beside_bases(rows, figures, *, in_full=True, chinese=False):
    lines = []
    for row in rows:
        runs = figures[row.key][OURS]
        title, base = row.chinese if chinese else (row.title, row.base)
        cell = _cell(runs, in_full=in_full, chinese=chinese)
        ratio = statistics.median(run.value for run in runs) / statistics.median(run.base for run in runs)
        lines.append([title, cell, f"{base}: {_spread([run.base for run in runs])}", f"{ratio:.2f}"])
    row, beside, ratio = (_words(word, chinese) for word in ("Row", "Beside", "Ratio"))
    return _table([row, NAMES[OURS], beside, ratio], lines, (1, 3))


def _by_server(rows, figures, kinds, *, in_full=True, chinese=False):
    kinds = [kind for kind in kinds if any(kind in figures[row.key] for row in rows)]
    lines = [
        [
            row.chinese[0] if chinese else row.title,
            *(_cell(figures[row.key].get(kind), in_full=in_full) for kind in kinds),
        ]
        for row in rows
    ]
    return _table([_words("Row", chinese), *(NAMES[kind] for kind in kinds)], lines, range(1, 1 + len(kinds)))


def _growths(results):
    lines = [
        [
            *(growth.title, growth.measure, f"{growth.small:,} → {growth.large:,} {growth.unit}"),
            *(_number(growth.small_ms), _number(growth.large_ms)),
            *(f"{_number(growth.large / growth.small)}×", f"{_number(growth.large_ms / growth.small_ms)}×"),
        ]
        for job, result in results.items()
        for growth in result.growths
        if job != "reports"
    ]
    header = ["Feature", "Measure", "Input", "Small, ms", "Large, ms", "Input grew", "Time grew"]
    return _table(header, lines, range(3, 7))


def _panel_requests(results):
    """A line for each request, with the databases side by side."""
    lines, databases = {}, {}
    for growth in results["reports"].growths if "reports" in results else ():
        databases[growth.measure] = [f"{growth.measure}, {growth.small:,}", f"{growth.large:,}", "Grew"]
        cells = _number(growth.small_ms), _number(growth.large_ms), f"{growth.large_ms / growth.small_ms:.2f}×"
        lines.setdefault(growth.title, [growth.title]).extend(cells)
    header = ["Request", *(title for titles in databases.values() for title in titles)]
    return _table(header, list(lines.values()), range(1, len(header)))


def _conditions(results, chinese):
    if not results:
        return ""
    days = sorted({str(result.day) for result in results.values()})
    when = _words("{} to {}", chinese).format(days[0], days[-1]) if len(days) > 1 else days[0]
    machines = "; ".join(sorted({result.machine for result in results.values()}))
    text = _words("Measured on {}, on {}.", chinese).format(when, machines)
    if commits := _figures(results).get("commit"):
        text += _words(" One commit to its disk took {} ms.", chinese).format(_cell(commits[OURS], in_full=False))
    return text


def _blocks(results, *, in_full=True, chinese=False):
    """The text for each `<!-- bench:name -->` of a page. A README has only some rows, and less of each."""
    figures, style = _figures(results), {"in_full": in_full, "chinese": chinese}
    rows = [row for row in ROWS if row.key in figures and (in_full or row.chinese)]
    kinds = NAMES if in_full else _README_SERVERS
    return {
        "conditions": _conditions(results, chinese),
        "dsh": _beside_bases([row for row in rows if row.base], figures, **style),
        "protocol": _by_server([row for row in rows if not row.base], figures, kinds, **style),
        "growth": _growths(results),
        "panel": _panel_requests(results),
    }


def _verdicts(bars, figures, key):
    verdicts = []
    for bar in bars:
        try:
            met, measured = bar.judge(figures, key)
            verdicts.append(f"{bar.text}: {'met' if met else 'MISSED'} ({measured})")
        except KeyError:
            verdicts.append(f"{bar.text}: not measured")
    return "; ".join(verdicts)


def for_terminal(results):
    medians = {key: {kind: median(runs) for kind, runs in found.items()} for key, found in _figures(results).items()}
    judged = [
        [row.title, _verdicts(row.must, medians, row.key), _verdicts(row.goal, medians, row.key)]
        for row in ROWS
        if row.key in medians and (row.must or row.goal)
    ]
    return "\n\n".join(filter(None, [*_blocks(results).values(), _table(["Row", "Must reach", "Goal"], judged)]))


def pages(results):
    """The text that each published file should have."""

    def filled(path, blocks):
        return _BLOCK.sub(lambda found: f"{found[1]}\n{blocks[found[2]]}\n\n{found[3]}", path.read_text())

    return {PAGE: filled(PAGE, _blocks(results))} | {
        path: filled(path, _blocks(results, in_full=False, chinese=chinese)) for path, chinese in READMES.items()
    }


def publish(results):
    for path, text in pages(results).items():
        path.write_text(text)
