// The pages of a task and of a context. Both show the whole conversation, with the facts of the one or the other.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t, term } from '../core/text.js'
import { ago, badge, card, facts, heading, muted } from '../ui/blocks.js'
import { button, copyButton } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { agentLink, isOpen, peerName, shortId } from '../ui/states.js'
import { toast } from '../ui/toasts.js'
import { OPERATOR, continueInConsole } from './console.js'
import { closeDialog, conversationLink } from './contexts.js'
import { followed } from './conversation-feed.js'
import { conversationView, knownState } from './conversation.js'

const PUSH_TONES = { delivered: 'good', pending: 'accent', failing: 'warn', abandoned: 'bad' }

export function taskPage({ names: [id] }) {
  const feed = followed({ id })
  const task = feed.data?.tasks.find((each) => each.id === id)
  const webhooks = (task && read(path('tasks', id, 'webhooks')).data?.webhooks) ?? []
  const cancel = button(t('task.cancel'), () => cancelDialog(task), { kind: 'danger', symbol: 'stop' })
  return [
    heading(
      {
        title: t('task.title', { id: shortId(id) }),
        parent: [t('tasks.title'), link(['tasks'])],
        status: task && knownState(task, feed),
      },
      consoleButton(feed.data),
      task && isOpen(task.state) && cancel,
    ),
    beside(feed, id, webhooks.length > 0 && card(t('task.push'), h('ul.list', webhooks.map(webhook)))),
  ]
}

export function contextPage({ names: [id], query: { agent, peer } }) {
  const feed = followed({ id, agent, peer })
  return [
    heading(
      { title: t('task.conversation'), parent: [t('contexts.title'), link(['contexts'])] },
      consoleButton(feed.data),
      feed.data && button(t('contexts.closeAction'), () => closeDialog(feed.data), { kind: 'danger' }),
    ),
    beside(feed),
  ]
}

function beside(feed, focus, more) {
  return loaded([feed], (conversation) =>
    h(
      'div.split.reading',
      conversationView(feed, { focus }),
      h('div.stack', card(t('task.details'), details(conversation, focus)), more),
    ),
  )
}

function consoleButton(conversation) {
  const resume = () => continueInConsole(conversation)
  return conversation?.peer === OPERATOR && button(t('console.continue'), resume, { symbol: 'terminal' })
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

function details(conversation, focus) {
  const { agent, peer, session, tasks } = conversation
  const task = tasks.find(({ id }) => id === focus)
  const { id, skill, created, updated, durationMs, tokens, cost, traceparent } = task ?? {}
  const copied = (label, text, href) => [
    label,
    text && h('span.inline-copy', h(href ? 'a.mono' : 'code', { href }, text), copyButton(text, label)),
  ]
  return facts(
    [t('common.agent'), agentLink(agent)],
    [t('common.peer'), h('a', { href: link(['tasks'], { peer }) }, peerName(peer))],
    [t('task.skill'), skill],
    id && [t('task.created'), format.moment(created)],
    id && [t('common.updated'), ago(updated)],
    [t('common.duration'), durationMs != null && format.duration(durationMs)],
    [t('usage.tokens'), tokens > 0 && format.number(tokens)],
    [t('usage.cost'), tokens > 0 && (cost ? format.money(cost) : t('usage.unknown'))],
    copied(t('task.id'), id),
    copied(t('common.context'), conversation.id, id && conversationLink(conversation)),
    copied(t('common.session'), session && String(session)),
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
