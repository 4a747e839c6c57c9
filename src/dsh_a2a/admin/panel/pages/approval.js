// Tool calls that wait for the operator. A verdict names the call that was shown, so it can settle no other.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { guard } from '../core/steady.js'
import { t } from '../core/text.js'
import { ago, tile } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { argumentsView } from '../ui/parts.js'
import { peerName, taskLink } from '../ui/states.js'
import { toast } from '../ui/toasts.js'

const AT_FIRST = 3
const AT_ONCE = 50

let most = AT_FIRST

/** Every agent's waiting calls, oldest first. */
export function waitingCalls() {
  const { tasks = [], total } = read('approvals', { limit: AT_ONCE }).data ?? {}
  const shown = tasks.slice(0, most)
  const toggle = () => (most = most === AT_FIRST ? AT_ONCE : AT_FIRST)
  return [
    approvalCards(shown),
    total > AT_FIRST &&
      h(
        'div.row',
        h('span.muted', t('approval.oldest', { count: shown.length, total: format.number(total) })),
        button(t(most === AT_FIRST ? 'approval.more' : 'approval.fewer'), toggle, { kind: 'quiet' }),
      ),
  ]
}

/** A card for each of `tasks` that waits for approval. */
export function approvalCards(tasks) {
  return h('div.stack', { steady: 'queue' }, tasks.filter((task) => task?.approval).map(approvalCard))
}

export function approvalCard({ id, agent, peer, updated, approval }) {
  const decide = (verdict) => async () => {
    await change('POST', path('tasks', id, verdict), { approvalId: approval.id })
    toast(t(`approval.${verdict}.done`, approval))
  }
  return h(
    'section.card.approval.warn',
    { key: `${id} ${approval.id}`, 'aria-label': t('approval.waiting'), created: guard },
    h(
      'div.row.spread',
      h(
        'div.identity',
        tile('shield', 'warn'),
        h(
          'div',
          h('h2', t('approval.title', { agent, tool: approval.tool })),
          h('p.muted.small', t('approval.for', { peer: peerName(peer) }), ' · ', taskLink(id), ' · ', ago(updated)),
        ),
      ),
      h(
        'div.row',
        button(t('approval.deny'), decide('deny')),
        button(t('approval.approve'), decide('approve'), { kind: 'primary', symbol: 'check' }),
      ),
    ),
    argumentsView(approval.arguments),
  )
}
