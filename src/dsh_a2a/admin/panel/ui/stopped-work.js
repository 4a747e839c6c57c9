// The unfinished tasks that an action would cancel. The list does not follow the server, so that nothing moves while it
// is read. It is checked again when the operator confirms.

import { call } from '../core/api.js'
import { h, redraw } from '../core/dom.js'
import * as format from '../core/format.js'
import { t } from '../core/text.js'
import { muted, notice } from './blocks.js'
import { OPEN_STATES, peerName, shortId, stateBadge } from './states.js'

const MOST = 5

const whose = (agent, peer) => t('stops.whose', { agent, peer: peerName(peer) })

/**
 * The `total` of unfinished tasks that match any of `filters`, and the first few `tasks`. The total is null if they
 * cannot be listed, since a store that is down must not keep the operator from taking access away.
 */
export async function unfinished(filters) {
  const ask = (filter) => call('GET', 'tasks', { state: OPEN_STATES.join(), ...filter, limit: MOST })
  const pages = await Promise.all(filters.map(ask)).catch(() => null)
  if (!pages) return { tasks: [], total: null }
  return {
    tasks: pages.flatMap(({ tasks }) => tasks).slice(0, MOST),
    total: pages.reduce((sum, { total }) => sum + total, 0),
  }
}

export class StoppedWork {
  #filters = []
  #found = null
  #hasGrown = false

  get isLoading() {
    return this.#filters.length > 0 && !this.#found
  }

  async #look() {
    const filters = this.#filters
    const found = await unfinished(filters)
    if (filters === this.#filters) this.#found = found
  }

  /** Whether a task has come since the list was read. It says so only once, or a busy peer could never be stopped. */
  async hasGrown() {
    if (this.#hasGrown || !this.#filters.length) return false
    const shown = this.#found
    await this.#look()
    if (!this.#found) return true // the form was changed meanwhile
    const { tasks, total } = this.#found
    const isNew = (task) => !shown.tasks.some(({ id }) => id === task.id)
    this.#hasGrown = total > shown.total || (shown.total <= MOST && tasks.some(isNew))
    return this.#hasGrown
  }

  view(filters = []) {
    if (JSON.stringify(filters) !== JSON.stringify(this.#filters)) {
      this.#filters = filters
      this.#found = null
      this.#hasGrown = false
      this.#look().then(redraw)
    }
    if (!filters.length) return null
    if (!this.#found) return h('p.muted', t('common.loading'))
    const { tasks, total } = this.#found
    if (!total) return h('p.muted', t(total === null ? 'stops.unknown' : 'stops.none'))
    const row = ({ id, agent, peer, state, asked }) =>
      h(
        'li',
        h('div.row', h('code', shortId(id)), stateBadge(state), muted(whose(agent, peer))),
        h('p.prose.blurb.small', asked),
      )
    return [
      this.#hasGrown && h('div', { role: 'status' }, notice('warn', '', t('stops.grown'))),
      h(
        'section.derived',
        h('h3', t('stops.some', { count: format.number(total) })),
        h('ul.stack.tight', tasks.map(row)),
        total > tasks.length && h('p.muted', t('stops.more', { count: format.number(total - tasks.length) })),
      ),
    ]
  }
}
