// One task: what was said, what was done, and how it ended.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t, term } from '../core/text.js'
import { ago, badge, card, facts, heading, muted, notice } from '../ui/blocks.js'
import { button, copyButton } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { hasContent, partsView } from '../ui/parts.js'
import { agentLink, isOpen, peerName, shortId, stateBadge } from '../ui/states.js'
import { toast } from '../ui/toasts.js'
import { approvalCards } from './approval.js'
import { timeline } from './timeline.js'

const PUSH_TONES = { delivered: 'good', pending: 'accent', failing: 'warn', abandoned: 'bad' }

export function taskPage({ names: [id] }) {
  const entry = read(path('tasks', id))
  const state = entry.data?.state
  return [
    heading(
      {
        title: t('task.title', { id: shortId(id) }),
        parent: [t('tasks.title'), link(['tasks'])],
        status: state && stateBadge(state),
      },
      state && isOpen(state) && button(t('task.cancel'), () => cancelDialog(entry.data), { kind: 'danger', symbol: 'stop' }),
    ),
    loaded([entry], (detail) => [
      approvalCards([detail]),
      detail.cause && notice('bad', t('task.cause'), detail.cause),
      h(
        'div.split',
        h(
          'div.stack',
          card(t('task.conversation'), conversation(detail)),
          card(t('task.timeline'), timeline(detail.timeline)),
        ),
        h(
          'div.stack',
          card(t('task.details'), details(detail)),
          detail.webhooks.length > 0 && card(t('task.push'), h('ul.list', detail.webhooks.map(webhook))),
        ),
      ),
    ]),
  ]
}

function cancelDialog({ id, agent, peer }) {
  const submit = async () => {
    await change('POST', path('tasks', id, 'cancel'))
    toast(t('task.stopped'))
  }
  confirm({
    title: t('task.cancelTitle', { id: shortId(id) }),
    about: [
      [t('common.agent'), agent],
      [t('common.peer'), peerName(peer)],
    ],
    text: t('task.cancelText'),
    action: t('task.cancel'),
    dismiss: t('task.keep'),
    submit,
  })
}

function conversation({ task: { history = [], artifacts = [], status }, agent, peer, cause, clipped }) {
  const said = (who, parts, kind) =>
    h('div.said', { class: kind }, h('span.muted.small', who), h('div.bubble', partsView(parts)))
  const message = ({ role, parts }) =>
    role === 'ROLE_USER' ? said(peerName(peer), parts, 'caller') : said(agent, parts)
  const closing = status.message && !cause && !history.some(({ messageId }) => messageId === status.message.messageId)
  return [
    history.map(message),
    artifacts
      .filter(({ parts }) => hasContent(parts))
      .map(({ artifactId, name, parts }) => said(`${agent} · ${name || artifactId}`, parts)),
    closing && message(status.message),
    clipped && h('p.muted.small', t('task.clipped')),
  ]
}

function details(task) {
  const { id, agent, peer, contextId, session, skill, created, updated, durationMs, tokens, cost, traceparent } = task
  const copied = (label, text, href) => [
    label,
    text && h('span.inline-copy', h(href ? 'a.mono' : 'code', { href }, text), copyButton(text, label)),
  ]
  return facts(
    [t('common.agent'), agentLink(agent)],
    [t('common.peer'), h('a', { href: link(['tasks'], { peer }) }, peerName(peer))],
    [t('task.skill'), skill],
    [t('task.created'), format.moment(created)],
    [t('common.updated'), ago(updated)],
    [t('common.duration'), durationMs != null && format.duration(durationMs)],
    [t('usage.tokens'), tokens > 0 && format.number(tokens)],
    [t('usage.cost'), tokens > 0 && (cost ? format.money(cost) : t('usage.unknown'))],
    copied(t('task.id'), id),
    copied(t('common.context'), contextId, link(['tasks'], { agent, peer, context: contextId })),
    copied(t('common.session'), session),
    copied(t('task.trace'), traceparent?.split('-')[1]),
  )
}

function webhook({ id, origin, status, attempts, nextAttempt, error }) {
  return h(
    'li.stack.tight',
    { key: id },
    h('div.row.spread', h('code', origin), badge(PUSH_TONES[status], term('push', status))),
    error && h('p.problem.small', error),
    attempts > 0 &&
      h(
        'p.small',
        muted(t('push.attempts', { count: attempts })),
        nextAttempt && muted(` · ${t('push.next', { time: format.clock(nextAttempt) })}`),
      ),
  )
}
