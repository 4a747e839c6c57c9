// The audit trail: refusals, and what operators did.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { t } from '../core/text.js'
import { badge, frame, heading, table } from '../ui/blocks.js'
import { PERIODS, filter, filterBar, nothing, pager } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { peerName } from '../ui/states.js'

export function auditPage({ query: { action, period, cursor } }) {
  return [
    heading({ title: t('audit.title'), note: t('audit.note') }),
    filterBar(
      filter('action', [['refused', t('audit.refusals')]]),
      filter(
        'period',
        Object.keys(PERIODS).map((name) => [name, t(`period.${name}`)]),
      ),
    ),
    loaded([read('audit', { action, cursor, within: PERIODS[period] })], ({ entries, next }) =>
      frame(null, [entries.length ? auditTable(entries) : nothing('audit'), pager(next)]),
    ),
  ]
}

function auditTable(entries) {
  const pair = ([key, value]) =>
    (value ?? '') !== '' &&
    h('span', h('span.muted', `${key} `), typeof value === 'string' ? value : JSON.stringify(value))
  return table(
    [
      { label: t('audit.time'), cell: ({ at }) => h('time.nowrap', { datetime: at }, format.moment(at)) },
      { label: t('audit.actor'), kind: 'name', cell: ({ actor }) => (actor ? peerName(actor) : format.NONE) },
      { label: t('audit.action'), cell: ({ action }) => badge(action === 'refused' ? 'bad' : 'plain', action) },
      {
        label: t('task.details'),
        kind: 'long',
        cell: ({ detail }) => h('div.pairs.mono', Object.entries(detail).map(pair)),
      },
    ],
    entries,
    { key: (entry) => JSON.stringify(entry) },
  )
}
