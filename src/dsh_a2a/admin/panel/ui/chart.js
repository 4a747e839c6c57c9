// Charts in SVG. Positions are percentages, so a chart fits any width while its text keeps its size.
// Pointing at a column, or reaching it with the arrow keys, shows its figures.

import { h } from '../core/dom.js'
import { NONE } from '../core/format.js'
import { t } from '../core/text.js'

const HEIGHT = 150
const ROWS = 4
const LABELS = 4

const pointed = new Map() // chart title -> column

/**
 * `columns` are the labels along the bottom. Each of `series` is {name, tone, values, total}, with null for no value.
 * `kind` is 'bars' (stacked) or 'lines'. `ceiling` rounds the largest value up to the top of the scale.
 */
export function chart({ title, kind, columns, series, format, ticks = columns, ceiling = roundCeiling }) {
  const heights = columns.map((_, at) => series.map(({ values }) => values[at] ?? 0))
  const peak = Math.max(0, ...(kind === 'bars' ? heights.map(sum) : heights.flat()))
  const top = ceiling(peak)
  const y = (value) => HEIGHT - (value / top) * HEIGHT
  const x = (at) => `${(at / columns.length) * 100}%`
  const active = pointed.get(title)
  const point = (at) => pointed.set(title, Math.max(0, Math.min(columns.length - 1, at)))
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key]
    if (!step) return
    event.preventDefault()
    point((active ?? columns.length) + step)
  }
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect()
    point(Math.floor(((clientX - left) / width) * columns.length))
  }
  const leave = () => pointed.delete(title)
  return h(
    'figure.chart',
    h(
      'figcaption.legend',
      series.map((one) => key(one, one.total, format)),
    ),
    h(
      'div.plot',
      { tabindex: 0, role: 'group', 'aria-label': t('chart.label', { title }), onkeydown, onblur: leave },
      h(
        'svg',
        { height: HEIGHT, onpointermove, onpointerleave: leave },
        active != null && h('rect.pointed', { x: x(active), width: x(1), height: HEIGHT }),
        grid(top, y, peak ? format : () => ''),
        tickLabels(ticks, x),
        kind === 'bars' ? bars(series, heights, x, y) : series.map((one) => line(one, x, y)),
        active != null &&
          tip(active, columns.length, x, [columns[active], series.map((one) => key(one, one.values[active], format))]),
        !peak && h('text.nothing', { x: '50%', y: HEIGHT * 0.4 }, t('chart.empty')),
      ),
    ),
  )
}

export const sum = (values) => values.reduce((total, value) => total + value, 0)

/** The least top at or above `peak` that puts every grid line on a round, whole number. */
export function roundCeiling(peak) {
  const step = Math.max(1, peak / ROWS)
  const power = 10 ** Math.floor(Math.log10(step))
  return ROWS * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].map((m) => m * power).find((size) => size >= step && size % 1 === 0)
}

function key({ tone, name }, value, format) {
  return h('span.key', h('i.swatch', { class: tone }), h('span', name), h('b', value == null ? NONE : format(value)))
}

// It takes the roomier side of its column, and so never leaves the chart.
function tip(at, count, x, content) {
  const place =
    at < count / 2 ? { x: x(at + 1), width: x(count - at - 1), class: 'after' } : { width: x(at), class: 'before' }
  return h('foreignObject', { ...place, height: HEIGHT }, h('div.tip', { role: 'status' }, content))
}

function grid(top, y, format) {
  return Array.from({ length: ROWS + 1 }, (_, row) => {
    const value = (top * row) / ROWS
    return [
      h('line.rule', { x2: '100%', y1: y(value), y2: y(value) }),
      h('text.scale', { x: -8, y: y(value) + 4 }, value ? format(value) : '0'),
    ]
  })
}

function tickLabels(ticks, x) {
  const every = Math.ceil(ticks.length / LABELS)
  return ticks.map(
    (tick, at) => at % every === Math.floor(every / 2) && h('text.tick', { x: x(at + 0.5), y: HEIGHT + 20 }, tick),
  )
}

function bars(series, heights, x, y) {
  return heights.map((stack, at) =>
    stack.map(
      (value, layer) =>
        value > 0 &&
        h('rect.bar', {
          class: series[layer].tone,
          x: x(at + 0.16),
          width: x(0.68),
          y: y(sum(stack.slice(0, layer + 1))),
          height: Math.max(1, HEIGHT - y(value) - (layer ? 1 : 0)),
          rx: 1.5,
        }),
    ),
  )
}

function line({ values, tone }, x, y) {
  const known = (at) => values[at] != null
  return h(
    'g.line',
    { class: tone },
    values.map(
      (value, at) =>
        known(at) && [
          known(at - 1) && h('line', { x1: x(at - 0.5), y1: y(values[at - 1]), x2: x(at + 0.5), y2: y(value) }),
          !known(at - 1) && !known(at + 1) && h('circle', { cx: x(at + 0.5), cy: y(value), r: 2 }),
        ],
    ),
  )
}
