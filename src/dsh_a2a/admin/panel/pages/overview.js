// The first page: what needs the operator, and how the work is going.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { link, refine } from '../core/router.js'
import { t } from '../core/text.js'
import { card, empty, frame, heading, stat } from '../ui/blocks.js'
import { segments } from '../ui/buttons.js'
import { chart, roundCeiling } from '../ui/chart.js'
import { PERIODS } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { countOf } from '../ui/states.js'
import { waitingCalls } from './approval.js'
import { invitation } from './guide.js'
import { healthCard, healthNotices } from './health.js'
import { taskTable } from './tasks.js'

export function overviewPage({ query }) {
  const period = query.period in PERIODS ? query.period : '24h'
  const periods = Object.keys(PERIODS).map((name) => [name, t(`period.${name}.short`)])
  const figures = read('overview', { hours: PERIODS[period] / format.HOUR })
  const recent = read('tasks', { limit: 6 })
  return [
    heading(
      { title: t('overview.title'), note: t('overview.note') },
      segments(t('filter.period'), periods, period, (name) => refine({ period: name })),
    ),
    loaded([read('status'), read('agents'), read('settings')], (status, { agents }, settings) => [
      waitingCalls(),
      invitation(status),
      healthNotices(status, agents, settings),
      figures.error && !figures.data && healthCard(status), // it needs no store, unlike its neighbours
      loaded([figures], ({ total, ...series }) => {
        const charts = chartsOf(total, series)
        return [
          stats(total, status.tasks),
          h('div.split.even', charts.tasks, healthCard(status)),
          h('div.pair', charts.failures, charts.latency),
        ]
      }),
      loaded([recent], ({ tasks }) =>
        frame(
          t('overview.recent'),
          tasks.length
            ? taskTable(tasks)
            : empty(
                'tasks',
                t('tasks.empty'),
                t('tasks.emptyHint'),
                h('a.button', { href: link(['agents']) }, t('agents.title')),
              ),
          tasks.length > 0 && h('a', { href: link(['tasks']) }, t('overview.allTasks')),
        ),
      ),
    ]),
  ]
}

function stats(total, now) {
  const count = (...states) => format.number(countOf(now, states))
  const failures = total.failed + total.rejected
  return h(
    'div.stats',
    stat(
      t('overview.ended'),
      format.number(total.tasks),
      t('overview.completed', { count: format.number(total.completed) }),
    ),
    stat(
      t('overview.failureRate'),
      format.percent(total.tasks ? failures / total.tasks : null),
      t('overview.failed', { count: format.number(failures) }),
    ),
    stat(
      t('overview.median'),
      format.duration(total.p50Ms),
      t('overview.slowest', { time: format.duration(total.p95Ms) }),
    ),
    stat(
      t('overview.running'),
      count('working'),
      t('overview.waiting', { queued: count('submitted'), waiting: count('auth_required', 'input_required') }),
    ),
  )
}

function chartsOf(total, { buckets, bucketMs }) {
  const tick = bucketMs * buckets.length > 2 * format.DAY ? format.date : format.minute
  const axis = {
    columns: buckets.map(({ at }) => `${format.date(at)} ${format.minute(at)}`),
    ticks: buckets.map(({ at }) => tick(at)),
  }
  const series = (key, tone, name = t(`state.${key}`)) => ({
    name,
    tone,
    total: total[key],
    values: buckets.map((bucket) => bucket[key]),
  })
  const drawn = (title, options) =>
    card(title, chart({ title, kind: 'bars', format: format.number, ...axis, ...options }))
  const failures = [series('failed', 'bad'), series('rejected', 'warn')]
  return {
    tasks: drawn(t('overview.tasksChart'), {
      series: [series('completed', 'accent'), series('canceled', 'plain'), ...failures],
    }),
    failures: drawn(t('overview.failuresChart'), { series: failures }),
    latency: drawn(t('overview.latencyChart'), {
      kind: 'lines',
      format: format.duration,
      ceiling: timeCeiling,
      series: [series('p50Ms', 'accent', t('overview.p50')), series('p95Ms', 'violet', t('overview.p95'))],
    }),
  }
}

// Round in the unit that the scale is written in: 2 min, not 100 s.
function timeCeiling(peak) {
  const [, unit] = format.TIME_UNITS.findLast(([, ms]) => peak > 2 * ms) ?? format.TIME_UNITS[0]
  return roundCeiling(peak / unit) * unit
}
