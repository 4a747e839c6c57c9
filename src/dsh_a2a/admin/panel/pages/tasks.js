// The list of tasks.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { ago, chip, empty, frame, heading, table } from '../ui/blocks.js'
import { filter, filterBar, nothing, pager, partyFilters, searchBox, timeFilters, timeQuery } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { STATES, peerName, stateBadge, taskLink } from '../ui/states.js'

const COUNT_TO = 1000 // to count all the tasks of a long period would take longer than to list them

export function tasksPage({ query }) {
  const { search, agent, peer, state, context, push, cursor } = query
  const wanted = { search, agent, peer, state, context, push, cursor, countTo: COUNT_TO, ...timeQuery(query) }
  return [
    heading({ title: t('tasks.title'), note: t('tasks.note') }, searchBox(t('tasks.find'))),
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
    loaded([read('tasks', wanted)], ({ tasks, total, next }) =>
      frame(null, [tasks.length ? taskTable(tasks) : noTasks(next), pager(next, total > 0 && counted(total))]),
    ),
  ]
}

const counted = (total) => t(total === COUNT_TO ? 'tasks.atLeast' : 'tasks.total', { count: format.number(total) })

function noTasks(next) {
  return next ? empty('tasks', t('tasks.searchUnfinished'), t('tasks.searchUnfinishedHint')) : nothing('tasks')
}

export function taskTable(tasks) {
  const line = (kind, text) => text && h('p', { class: kind, title: text, dir: 'auto' }, text)
  return table(
    [
      { label: t('common.task'), cell: ({ id }) => taskLink(id) },
      { label: t('common.state'), cell: ({ state }) => stateBadge(state) },
      {
        label: t('tasks.asked'),
        kind: 'long excerpt asked',
        cell: ({ asked, statusText }) => [line(null, asked), line('muted small', statusText)],
      },
      { label: t('common.agent'), kind: 'name', cell: ({ agent }) => agent },
      { label: t('common.peer'), kind: 'name', cell: ({ peer }) => peerName(peer) },
      { label: t('common.duration'), kind: 'figure', cell: ({ durationMs }) => format.duration(durationMs) },
      { label: t('common.updated'), kind: 'figure', cell: ({ updated }) => ago(updated) },
    ],
    tasks,
    { key: ({ id }) => id, href: ({ id }) => link(['tasks', id]) },
  )
}
