// The list of conversations, and closing one.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { ago, badge, frame, heading, muted, table } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { filterBar, nothing, pager, partyFilters, timeFilters, timeQuery } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { isOpen, peerName } from '../ui/states.js'
import { toast } from '../ui/toasts.js'

export function contextsPage({ query }) {
  const { agent, peer, cursor } = query
  return [
    heading({ title: t('contexts.title'), note: t('contexts.note') }),
    filterBar(partyFilters(), timeFilters()),
    loaded([read('contexts', { agent, peer, cursor, ...timeQuery(query) })], ({ contexts, next }) =>
      frame(null, [contexts.length ? contextTable(contexts) : nothing('contexts'), pager(next)]),
    ),
  ]
}

export const conversationLink = ({ id, agent, peer }) => link(['contexts', id], { agent, peer })

function contextTable(contexts) {
  return table(
    [
      {
        label: t('common.context'),
        kind: 'long excerpt asked',
        cell: (context) => [
          h('a.mono', { href: conversationLink(context), title: context.id }, context.id),
          h('p', { title: context.asked, dir: 'auto' }, context.asked),
        ],
      },
      { label: t('common.agent'), kind: 'name', cell: ({ agent }) => agent },
      { label: t('common.peer'), kind: 'name', cell: ({ peer }) => peerName(peer) },
      { label: t('common.state'), cell: activity },
      { label: t('tasks.title'), kind: 'figure', cell: ({ tasks }) => format.number(tasks) },
      { label: t('common.updated'), kind: 'figure', cell: ({ updated }) => ago(updated) },
      {
        kind: 'actions',
        cell: (context) =>
          h(
            'div.row',
            button(t('contexts.close'), () => closeDialog(context), { kind: 'quiet' }),
          ),
      },
    ],
    contexts,
    { key: ({ id, agent, peer }) => `${agent} ${peer} ${id}`, href: conversationLink },
  )
}

function activity({ openTasks, resident, session }) {
  if (openTasks) return badge('accent', t('contexts.open', { count: openTasks }), true)
  return resident
    ? h('span', { title: session }, badge('good', t('contexts.resident')))
    : h('span.nowrap', muted(t('contexts.idle')))
}

export function closeDialog({ id, agent, peer }) {
  const submit = async () => {
    const { tasks } = await change('POST', 'context/close', { id, agent, peer })
    if (tasks.some(({ state }) => isOpen(state))) throw new Error(t('task.stillRunning'))
    toast(t('contexts.closed'))
  }
  confirm({
    title: t('contexts.closeTitle', { peer: peerName(peer), agent }),
    about: [[t('common.context'), h('code', format.spelledOut(id))]],
    text: t('contexts.closeText'),
    stops: [{ agent, peer, context: id }],
    action: t('contexts.closeAction'),
    submit,
  })
}
