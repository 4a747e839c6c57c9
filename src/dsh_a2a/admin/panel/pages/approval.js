// A tool call that waits for the operator. The verdict names the call that was shown, so it can settle no other.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change } from '../core/live.js'
import { t } from '../core/text.js'
import { ago, tile } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { argumentsView } from '../ui/parts.js'
import { peerName, taskLink } from '../ui/states.js'
import { toast } from '../ui/toasts.js'

export function approvalCard({ id, agent, peer, updated, approval }) {
  const decide = (verdict) => async (event) => {
    if (event.detail > 1) return // the second half of a double click may land on the next call
    await change('POST', path('tasks', id, verdict), { approvalId: approval.id })
    toast(t(`approval.${verdict}.done`, approval))
  }
  return h(
    'section.card.approval.warn',
    { key: `${id} ${approval.id}`, 'aria-label': t('approval.waiting') },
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
