// The list of tasks.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { go, link } from '../core/router.js'
import { t } from '../core/text.js'
import { ago, chip, frame, heading, table } from '../ui/blocks.js'
import { filter, filterBar, nothing, pager, partyFilters, timeFilters, timeQuery } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { STATES, peerName, stateBadge, taskLink } from '../ui/states.js'

export function tasksPage({ query }) {
  const { agent, peer, state, context, push, cursor } = query
  return [
    heading({ title: t('tasks.title'), note: t('tasks.note') }, finder()),
    filterBar(
      partyFilters(),
      filter(
        'state',
        STATES.map((name) => [name, t(`state.${name}`)]),
      ),
      timeFilters(),
      filter('push', [['failing', t('filter.push.failing')]]),
    ),
    context && h('p.muted', t('common.context'), ' ', chip(context)),
    loaded(
      [read('tasks', { agent, peer, state, context, push, cursor, ...timeQuery(query) })],
      ({ tasks, total, next }) =>
        frame(null, [
          tasks.length ? taskTable(tasks) : nothing('tasks'),
          pager(next, total > 0 && t('tasks.total', { count: format.number(total) })),
        ]),
    ),
  ]
}

function finder() {
  const onsubmit = (event) => {
    event.preventDefault()
    const id = event.target.elements.task.value.trim()
    if (id) go(['tasks', id])
  }
  return h(
    'form',
    { onsubmit },
    h('input', {
      name: 'task',
      type: 'search',
      autocomplete: 'off',
      placeholder: t('tasks.find'),
      'aria-label': t('tasks.find'),
    }),
  )
}

export function taskTable(tasks) {
  return table(
    [
      { label: t('common.task'), cell: ({ id }) => taskLink(id) },
      { label: t('common.state'), cell: ({ state }) => stateBadge(state) },
      { label: t('common.agent'), kind: 'name', cell: ({ agent }) => agent },
      { label: t('common.peer'), kind: 'name', cell: ({ peer }) => peerName(peer) },
      {
        label: t('tasks.status'),
        kind: 'long excerpt',
        cell: ({ statusText }) => statusText && h('span.muted', { title: statusText }, statusText),
      },
      { label: t('common.duration'), kind: 'figure', cell: ({ durationMs }) => format.duration(durationMs) },
      { label: t('common.updated'), kind: 'figure', cell: ({ updated }) => ago(updated) },
    ],
    tasks,
    { key: ({ id }) => id, href: ({ id }) => link(['tasks', id]) },
  )
}
