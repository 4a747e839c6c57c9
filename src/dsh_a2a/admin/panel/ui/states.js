// How states look, and how a task, an agent and a peer are named wherever they appear.

import { h } from '../core/dom.js'
import { link } from '../core/router.js'
import { t, term } from '../core/text.js'
import { badge } from './blocks.js'

const TONES = {
  submitted: 'plain',
  working: 'accent',
  auth_required: 'warn',
  input_required: 'violet',
  completed: 'good',
  failed: 'bad',
  rejected: 'bad',
  canceled: 'plain',
}
export const STATES = Object.keys(TONES)
export const OPEN_STATES = STATES.slice(0, 4)

/** `TASK_STATE_WORKING` is `working`. */
export const shortState = (state) => state.replace('TASK_STATE_', '').toLowerCase()
export const isOpen = (state) => OPEN_STATES.includes(shortState(state))
export const stateTone = (state) => TONES[shortState(state)] ?? 'plain'

export function stateBadge(state) {
  return badge(stateTone(state), term('state', shortState(state)), shortState(state) === 'working')
}

/** How many of `counts`, a map from state to number, are in one of `states`. */
export function countOf(counts, states = STATES) {
  return Object.entries(counts ?? {}).reduce(
    (total, [state, count]) => total + (states.includes(shortState(state)) ? count : 0),
    0,
  )
}

export const enabledBadge = (enabled) =>
  badge(enabled ? 'good' : 'plain', t(enabled ? 'common.enabled' : 'common.disabled'))

// Ids are ordered by time, so it is their ends that differ.
export const shortId = (id) => id.slice(-8)
export const taskLink = (id) => h('a.mono.nowrap', { href: link(['tasks', id]), title: id }, shortId(id))
export const agentLink = (name) => h('a', { href: link(['agents', name]) }, name)
export const peerName = (name) => term('party', name)
