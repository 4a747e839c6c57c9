// A conversation, oldest first, as the pages of a task and of a context and the console all show it.

import { h, memo } from '../core/dom.js'
import * as format from '../core/format.js'
import { connection } from '../core/live.js'
import { link } from '../core/router.js'
import { t, term } from '../core/text.js'
import { badge, code, muted, peek } from '../ui/blocks.js'
import { button, copyButton } from '../ui/buttons.js'
import { icon } from '../ui/icons.js'
import { partsView } from '../ui/parts.js'
import { isOpen, peerName, shortState, stateBadge, taskLink } from '../ui/states.js'
import { approvalCards } from './approval.js'
import { noteView } from './conversation-notes.js'

const NEAR_END_PX = 40
const ERRORS = ['model-error', 'runtime-error', 'executor-error']

let reader = {} // what the operator has done with the conversation that is shown

/** `focus` is the id of the task to open at. `foot` goes below the log, and `blank` in it until there is data. */
export function conversationView(feed, { focus, foot, blank }) {
  const { id, agent, peer, tasks = [], earlier, later } = feed?.data ?? {}
  const key = JSON.stringify([id, agent, peer])
  if (reader.key !== key) reader = { key, unfoldsAll: false, folds: new Map() }
  const others = (text, { count, nearest }) =>
    h('a.others', { href: link(['tasks', nearest]) }, t(text, { count: format.number(count) }))
  const unfold = () => Object.assign(reader, { unfoldsAll: !reader.unfoldsAll, folds: new Map() })
  return h(
    'section.card.conversation',
    { 'aria-label': t('task.conversation') },
    id &&
      h(
        'header',
        h('span.muted.small', totals(feed.data)),
        button(t(reader.unfoldsAll ? 'conversation.fold' : 'conversation.unfold'), unfold, { kind: 'quiet' }),
      ),
    h(
      'div.log',
      { key, role: 'log', tabindex: 0, 'aria-label': t('task.conversation'), ...(id && scrolling(feed, focus)) },
      !id && blank,
      earlier && others('conversation.earlier', earlier),
      tasks.map((task) => taskView(task, feed, task.id === focus)),
      later && others('conversation.later', later),
    ),
    approvalCards(tasks), // outside the log, so that new text cannot move its buttons
    foot,
  )
}

const isStale = (feed) => Boolean(feed.error) || connection.lost

/** While the server is away, nobody knows what an unfinished task is doing. */
export function knownState({ state }, feed) {
  const lastSeen = t('conversation.lastSeen', { state: term('state', shortState(state)) })
  return isStale(feed) && isOpen(state) ? badge('plain', lastSeen) : stateBadge(state)
}

export function showEnd() {
  reader.log?.scrollTo(0, reader.log.scrollHeight)
}

// The log's height is the one that was last seen, so that what has just pushed its end out of sight does not count.
const isAtEnd = ({ log, height }) => log?.scrollHeight - log?.scrollTop - height < NEAR_END_PX

// An approval, a notice or a phone's keyboard takes room from the log.
const resizes = new ResizeObserver(() => {
  if (isAtEnd(reader)) showEnd()
  reader.height = reader.log?.clientHeight
})

// The log follows new text only while its end is in sight.
function scrolling({ revision, data: { tasks } }, focus) {
  const { log } = reader
  const follows = revision !== reader.revision && isAtEnd(reader)
  reader.revision = revision
  const created = (element) => {
    const task = tasks.find(({ id }) => id === focus)
    const [first, last] = ['.focus', '.focus > footer'].map((selector) => element.querySelector(selector))
    Object.assign(reader, { log: element, height: element.clientHeight })
    resizes.disconnect()
    resizes.observe(element)
    if (!task) showEnd()
    else if (shortState(task.state) === 'completed') element.scrollTop = first.offsetTop
    else element.scrollTop = last.offsetTop + last.offsetHeight + NEAR_END_PX - element.clientHeight
  }
  return { created, updated: () => follows && log.isConnected && showEnd() }
}

function totals({ tasks, earlier, later }) {
  const used = tasks.filter(({ tokens }) => tokens > 0)
  const sum = (name) => used.reduce((total, task) => total + Number(task[name]), 0)
  const count = t(earlier || later ? 'conversation.shown' : 'conversation.tasks', { count: tasks.length })
  return [count, ...usageOf(sum('tokens'), used.every(({ cost }) => cost) && String(sum('cost')))].join(' · ')
}

function usageOf(tokens, cost) {
  if (!tokens) return []
  const amount = cost ? format.money(cost) : t('usage.unknown')
  return [t('usage.exactly', { count: format.number(tokens) }), t('conversation.cost', { amount })]
}

function taskView(task, feed, isFocus) {
  const { id, agent, entries, artifacts, cause } = task
  const state = shortState(task.state)
  const errors = cause == null ? [] : entries.slice(entries.findLastIndex(({ kind }) => !ERRORS.includes(kind)) + 1)
  const lastResumed = entries.findLastIndex(({ kind }) => kind === 'resumed')
  const isRunning = ['working', 'auth_required'].includes(state) && !isStale(feed)
  const shown = entries
    .slice(0, entries.length - errors.length)
    .map((entry, at) => entryView(task, entry, `${id} ${at}`, isRunning && at > lastResumed))
  const question = entries.at(-1).isQuestion && shown.pop()
  return h(
    'article.turn',
    { key: id, class: isFocus && 'focus' },
    shown,
    memo(artifacts, [], () =>
      artifacts.map(({ id: key, name, parts }) => {
        const label = key === 'result' || parts[0].filename ? agent : `${agent} · ${name || key}`
        return said(task, { key, label, parts, isAgents: true })
      }),
    ),
    question,
    cause != null && failure(cause, errors),
    footer(task, feed),
  )
}

function entryView(task, entry, key, isRunning) {
  if (entry.parts) {
    const isAgents = entry.role === 'ROLE_AGENT'
    const label = !isAgents ? peerName(task.peer) : entry.isQuestion && t('conversation.asks', task)
    return memo(entry, [], () => said(task, { ...entry, key, label, isAgents }))
  }
  // The question follows as a message.
  if (entry.kind === 'tool' && entry.detail.tool === 'ask_user_question' && !entry.result?.detail.failed) return null
  const isOpen = reader.folds.get(key) ?? reader.unfoldsAll
  const toggle = (open) => reader.folds.set(key, open)
  const awaits = isRunning && !entry.result
  return memo(entry, [isOpen, awaits, entry.result], () => noteView(entry, { isOpen, isRunning: awaits, toggle }))
}

function said(task, { key, label, parts, isAgents, isQuestion }) {
  const text = parts.every(({ kind, isCut }) => kind === 'text' && !isCut) && parts.map(({ text }) => text).join('\n')
  const copy = key === 'result' && text && copyButton(text, t('conversation.answer'))
  return h(
    'div.said',
    { key, class: !isAgents ? 'caller' : isQuestion && 'question' },
    label && h('div.row.tight', h('span.muted.small', label), copy),
    h('div.bubble', partsView(task.id, parts, { isAgents })),
  )
}

function failure(cause, errors) {
  const details = new Map(errors.map(({ detail }) => [String(detail.message), detail.traceback]))
  return h(
    'div.notice.bad',
    { role: 'alert' },
    icon('warning'),
    h(
      'div.stack.tight',
      h('strong', t('task.cause')),
      h('p.prose', cause || t('task.noCause')),
      [...details].map(([message, traceback]) => [
        h('p.prose.mono', message),
        traceback && peek(t('note.traceback'), code(String(traceback))),
      ]),
    ),
  )
}

function footer(task, feed) {
  const { id, status, created, durationMs, tokens, cost, skill } = task
  const figures = [skill, format.moment(created), durationMs != null && format.duration(durationMs)]
  return h(
    'footer.stack.tight.small',
    h(
      'div.row',
      knownState(task, feed),
      taskLink(id),
      muted([...figures, ...usageOf(tokens, cost)].filter(Boolean).join(' · ')),
    ),
    status.length > 0 && h('div.muted', partsView(id, status, { isAgents: false })),
  )
}
