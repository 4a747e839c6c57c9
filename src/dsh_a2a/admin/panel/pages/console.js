// The console, where the operator talks to an agent as a peer would.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { t } from '../core/text.js'
import { empty, frame, notice } from '../ui/blocks.js'
import { button, select } from '../ui/buttons.js'
import { hasContent, partsView } from '../ui/parts.js'
import { shortState, stateBadge, taskLink } from '../ui/states.js'
import { approvalCard } from './approval.js'
import { Conversation } from './conversation.js'

const NEAR_END_PX = 40

const conversations = new Map() // by agent, so that one outlasts a look at another page
let pinned = true // whether the log follows new text; scrolling up lets go

export function forgetConversation(agent) {
  conversations.delete(agent)
}

export function consoleView({ name, enabled }) {
  if (!enabled) return frame(null, empty('terminal', t('console.disabled'), t('console.disabledHint')))
  if (!conversations.has(name)) conversations.set(name, new Conversation(name))
  const conversation = conversations.get(name)
  const log = {
    role: 'log',
    tabindex: 0,
    'aria-label': t('task.conversation'),
    'aria-busy': conversation.streaming,
    onscroll: ({ target }) => (pinned = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PX),
    updated: (element) => pinned && (element.scrollTop = element.scrollHeight),
  }
  return h(
    'section.card.console',
    h(
      'div.log',
      log,
      conversation.turns.length
        ? conversation.turns.map(turnView)
        : empty('terminal', t('console.empty'), t('console.emptyHint')),
    ),
    composer(conversation),
  )
}

function turnView({ text, taskId, status, artifacts, reply, problem, answered }) {
  const state = status && shortState(status.state)
  const note = status?.message?.parts
  const spoken = ['input_required', 'completed'].includes(state)
  const bubbles = [...artifacts.values(), reply?.parts, spoken ? note : []].filter(hasContent)
  const waiting = state === 'auth_required' && read(path('tasks', taskId)).data
  return [
    h('div.said.caller', h('div.bubble', h('p.prose', text))),
    h(
      'div.said',
      bubbles.map((parts) => h('div.bubble', partsView(parts))),
      status &&
        !answered &&
        h(
          'div.row.small',
          stateBadge(status.state),
          taskId && taskLink(taskId),
          !spoken && note && h('div.muted', partsView(note)),
        ),
    ),
    waiting?.approval && approvalCard(waiting),
    problem && notice('bad', '', problem),
  ]
}

function composer(conversation) {
  const { agent, typed, skill, streaming, turns } = conversation
  const skills = read(path('agents', agent, 'card')).data?.skills ?? []
  const send = () => {
    pinned = true
    return conversation.send()
  }
  const onkeydown = (event) => {
    // While Chinese is being composed, Enter picks the word.
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return null
    event.preventDefault()
    return send()
  }
  const skillOptions = [['', t('console.anySkill')], ...skills.map(({ id, name }) => [id, name || id])]
  return h(
    'div.composer',
    h('textarea', {
      rows: 2,
      value: typed,
      'aria-label': t('console.message'),
      placeholder: t('console.placeholder'),
      onkeydown,
      oninput: ({ target }) => (conversation.typed = target.value),
    }),
    h(
      'div.row.spread',
      h(
        'div.row',
        skills.length > 1 &&
          h(
            'div',
            select(skillOptions, skill, (id) => (conversation.skill = id), { 'aria-label': t('task.skill') }),
          ),
        button(t('console.reset'), () => forgetConversation(agent), {
          kind: 'quiet',
          symbol: 'plus',
          'aria-disabled': streaming || !turns.length,
        }),
      ),
      h(
        'div.row',
        streaming && button(t('console.stop'), () => conversation.stop(), { symbol: 'stop' }),
        button(t('console.send'), send, {
          kind: 'primary',
          symbol: 'send',
          'aria-disabled': streaming || !typed.trim(),
        }),
      ),
    ),
  )
}
