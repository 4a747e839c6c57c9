// A task's timeline: its states, tool calls, approvals and errors, in order.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { t, term } from '../core/text.js'
import { chip, muted, peek } from '../ui/blocks.js'
import { argumentsView } from '../ui/parts.js'
import { shortState, stateTone } from '../ui/states.js'

export function timeline(entries) {
  return h(
    'ol.timeline',
    entries.map(({ at, kind, detail }) => {
      const { tone, title, content } = describe(kind, detail)
      return h(
        'li',
        { class: tone },
        h(
          'div.row.spread',
          h('span.row', title),
          h('time.muted.small', { datetime: at, title: format.moment(at) }, format.clock(at)),
        ),
        content,
      )
    }),
  )
}

function describe(kind, detail) {
  const why = (text) => text && h('p.prose.muted', String(text))
  const tool = detail.tool && chip(String(detail.tool))
  switch (kind) {
    case 'state':
      return { tone: stateTone(String(detail.state)), title: h('b', term('state', shortState(String(detail.state)))) }
    case 'tool':
    case 'tool-refused':
      return {
        tone: kind === 'tool' ? 'teal' : 'bad',
        title: [t(`timeline.${kind}`), tool, detail.subagent && muted(t('timeline.subagent'))],
        content: [
          why(detail.reason),
          detail.arguments != null && peek(t('timeline.arguments'), argumentsView(detail.arguments)),
        ],
      }
    case 'approval': {
      const verdict = detail.allowed ? 'approved' : detail.answered ? 'denied' : 'unanswered'
      return { tone: detail.allowed ? 'good' : 'bad', title: [t(`timeline.${verdict}`), tool] }
    }
    case 'resumed':
      return { tone: 'warn', title: t('timeline.resumed') }
    case 'model-retry':
    case 'model-error':
    case 'runtime-error':
      return {
        tone: kind === 'model-retry' ? 'warn' : 'bad',
        title: [t(`timeline.${kind}`), detail.code && chip(String(detail.code))],
        content: why(detail.message),
      }
    default:
      return { tone: 'plain', title: kind, content: peek(t('task.details'), argumentsView(detail)) }
  }
}
