// Model tokens and their cost, by day, peer, agent and model.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { refine } from '../core/router.js'
import { t } from '../core/text.js'
import { card, empty, frame, heading, muted, stat, table } from '../ui/blocks.js'
import { segments } from '../ui/buttons.js'
import { chart, sum } from '../ui/chart.js'
import { filterBar, partyFilters } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { peerName } from '../ui/states.js'

const SPANS = ['7', '30', '90']
const TONES = ['accent', 'teal', 'violet', 'warn', 'good']

const spent = (rows) => sum(rows.map((row) => row.inputTokens + row.outputTokens))
const ranked = (rows, key) => [...Map.groupBy(rows, key)].sort(([, a], [, b]) => spent(b) - spent(a))
const daysAgo = (count) => new Date(Date.now() - count * format.DAY).toISOString().slice(0, 10)

export function usagePage({ query: { agent, peer, ...query } }) {
  const days = SPANS.includes(query.days) ? query.days : '30'
  const by = query.by === 'agent' ? 'agent' : 'peer'
  const spans = SPANS.map((count) => [count, t('usage.days', { count })])
  const grouping = segments(
    t('usage.groupBy'),
    [
      ['peer', t('usage.byPeer')],
      ['agent', t('usage.byAgent')],
    ],
    by,
    (key) => refine({ by: key }),
  )
  return [
    heading(
      { title: t('usage.title'), note: t('usage.note') },
      segments(t('filter.period'), spans, days, (count) => refine({ days: count })),
    ),
    filterBar(partyFilters()),
    loaded([read('usage', { days, agent, peer })], ({ usage, budgets }) => [
      usage.length
        ? [
            stats(usage),
            card(t('usage.chart'), usageChart(usage, Number(days), by), grouping),
            frame(t('usage.table'), usageTable(usage)),
            frame(t('usage.models'), modelTable(modelsOf(usage))),
          ]
        : frame(null, empty('usage', t('usage.empty'), t('usage.emptyHint'))),
      budgets.length > 0 && frame(t('usage.budgets'), budgetTable(budgets)),
    ]),
  ]
}

const today = (rows) => rows.filter(({ day }) => day === daysAgo(0))
const totalOf = (rows, key) => sum(rows.map((row) => row[key]))
const modelsOf = (rows) => rows.flatMap(({ models }) => models)
const unpriced = (models) => spent(models.filter(({ cost }) => cost === null))

/** Tokens that had no price are never shown as free. */
function costOf(models) {
  if (models.every(({ cost }) => cost === null)) return t('usage.unknown')
  const cost = format.money(sum(models.map((each) => Number(each.cost))))
  return unpriced(models) ? t('usage.atLeast', { cost }) : cost
}

function stats(rows) {
  const figure = (label, value) =>
    stat(label, format.compact(value), t('usage.exactly', { count: format.number(value) }))
  const models = modelsOf(rows)
  const count = format.number(unpriced(models))
  return h(
    'div.stats.with-cost',
    figure(t('usage.total'), spent(rows)),
    figure(t('usage.input'), totalOf(rows, 'inputTokens')),
    figure(t('usage.output'), totalOf(rows, 'outputTokens')),
    figure(t('usage.today'), spent(today(rows))),
    stat(t('usage.cost'), costOf(models), unpriced(models) > 0 && t('usage.unpriced', { count })),
  )
}

function usageChart(rows, count, by) {
  const days = Array.from({ length: count }, (_, at) => daysAgo(count - 1 - at))
  const groups = ranked(rows, (row) => row[by])
  const seriesOf = (name, tone, own) => {
    const byDay = Map.groupBy(own, ({ day }) => day)
    return { name, tone, total: spent(own), values: days.map((day) => spent(byDay.get(day) ?? [])) }
  }
  const series = groups.slice(0, TONES.length).map(([name, own], at) => seriesOf(peerName(name), TONES[at], own))
  if (groups.length > TONES.length)
    series.push(
      seriesOf(
        t('usage.others'),
        'plain',
        groups.slice(TONES.length).flatMap(([, own]) => own),
      ),
    )
  return chart({
    title: t('usage.chart'),
    kind: 'bars',
    columns: days.map(format.utcDate),
    series,
    format: format.compact,
  })
}

const column = (label, value) => ({ label, kind: 'figure', cell: ([, own]) => format.number(value(own)) })

function modelTable(models) {
  return table(
    [
      { label: t('agent.model'), kind: 'name', cell: ([model]) => (model ? h('b', model) : muted(t('usage.unknown'))) },
      column(t('usage.input'), (own) => totalOf(own, 'inputTokens')),
      column(t('usage.cached'), (own) => totalOf(own, 'cachedInputTokens')),
      column(t('usage.output'), (own) => totalOf(own, 'outputTokens')),
      { label: t('usage.cost'), kind: 'figure', cell: ([, own]) => costOf(own) },
    ],
    ranked(models, ({ model }) => model ?? ''),
    { key: ([model]) => model },
  )
}

function usageTable(rows) {
  return table(
    [
      { label: t('common.peer'), kind: 'name', cell: ([, [{ peer }]]) => h('b', peerName(peer)) },
      { label: t('common.agent'), kind: 'name', cell: ([, [{ agent }]]) => agent },
      column(t('usage.input'), (own) => totalOf(own, 'inputTokens')),
      column(t('usage.output'), (own) => totalOf(own, 'outputTokens')),
      column(t('usage.total'), spent),
      { label: t('usage.cost'), kind: 'figure', cell: ([, own]) => costOf(modelsOf(own)) },
      column(t('usage.today'), (own) => spent(today(own))),
      { label: t('usage.budget'), kind: 'figure', cell: ([, own]) => budget(spent(today(own)), own[0].budget) },
    ],
    ranked(rows, ({ agent, peer }) => `${agent} ${peer}`),
    { key: ([party]) => party },
  )
}

function budgetTable(budgets) {
  return table(
    [
      { label: t('common.peer'), kind: 'name', cell: ({ peer }) => h('b', peer) },
      { label: t('usage.tokensToday'), kind: 'figure', cell: (each) => budget(each.tokensToday, each.tokensPerDay) },
      {
        label: t('usage.costThisMonth'),
        kind: 'figure',
        cell: (each) => budget(Number(each.costThisMonth), each.costPerMonth, format.money),
      },
    ],
    budgets,
    { key: ({ peer }) => peer },
  )
}

function budget(used, limit, written = format.compact) {
  if (!limit) return muted(t('usage.noBudget'))
  const share = used / limit
  return h(
    'span.gauge',
    { class: share >= 1 ? 'bad' : share >= 0.8 ? 'warn' : 'accent' },
    t('usage.share', { share: format.percent(share), budget: written(limit) }),
    h('svg', { 'aria-hidden': true }, h('rect', { width: `${Math.min(1, share) * 100}%`, height: '100%' })),
  )
}
