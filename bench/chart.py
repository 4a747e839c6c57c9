"""A bar chart for each row that compares servers. Bars are to scale within a row, and start at zero."""

from html import escape

from .rows import ROWS
from .servers import NAMES, OURS

_COLUMNS, _WIDTH, _MARGIN = 2, 440, 20
_LABEL, _BAR, _LINE, _HEADING = 112, 250, 19, 40
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600; font-size: 13px }
.unit { fill: #59636e; font-weight: 400; font-size: 11px }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .unit { fill: #9198a1 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #59636e }
}
"""


def draw(figures, number):
    rows = [row for row in ROWS if len(figures.get(row.key, ())) > 1]
    shapes, top = [], _MARGIN
    for first in range(0, len(rows), _COLUMNS):
        band = rows[first : first + _COLUMNS]
        for column, row in enumerate(band):
            shapes.append(f'<g transform="translate({_MARGIN + column * _WIDTH} {top})">')
            shapes += [*_panel(row, figures[row.key], number), "</g>"]
        top += _HEADING + _LINE * max(len(figures[row.key]) for row in band)
    size = f'width="{_COLUMNS * _WIDTH + _MARGIN}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_COLUMNS * _WIDTH + _MARGIN} {top}">'
    return "\n".join([head, f"<style>{_STYLE}</style>", f'<rect class="page" {size}/>', *shapes, "</svg>\n"])


def _panel(row, figures, number):
    yield f'<text class="title" y="10">{escape(row.title)} <tspan class="unit">{escape(row.unit)}</tspan></text>'
    longest = max(figure.value for figure in figures.values())
    for index, (kind, figure) in enumerate(figures.items()):
        top, length = 20 + index * _LINE, max(1, _BAR * figure.value / longest)
        style = "ours" if kind == OURS else "peer"
        yield f'<text y="{top + 11}">{NAMES[kind]}</text>'
        yield f'<rect class="{style}" x="{_LABEL}" y="{top}" width="{length:.1f}" height="14" rx="2"/>'
        yield f'<text x="{_LABEL + length + 6:.1f}" y="{top + 11}">{number(figure.value)}</text>'
