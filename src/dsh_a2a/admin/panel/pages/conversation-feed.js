// One conversation's tasks, kept current from the server's stream for as long as a page draws them.

import { events } from '../core/api.js'
import { redraw } from '../core/dom.js'
import { visible } from '../core/live.js'
import { preferences } from '../core/preferences.js'

const RETRY_MS = 1000

let current = null

/** `query` has the id of a task or a context. Like the entries of `read`, the result has `data` and `error`. */
export function followed(query) {
  const key = JSON.stringify([query, preferences.language]) // a frame is translated as it arrives
  if (current?.key !== key) {
    current?.stop()
    current = new Feed(key, query)
  }
  current.isDrawn = true
  return current
}

class Feed {
  data = null // the conversation, with its tasks in place of their ids
  error = null
  revision = 0
  #reading = new AbortController()

  constructor(key, query) {
    this.key = key
    queueMicrotask(() => this.#follow(query))
  }

  get isGone() {
    return this.error?.code === 'not-found'
  }

  stop() {
    if (current === this) current = null
    this.#reading.abort()
  }

  async #follow(query) {
    while (current === this) {
      await visible()
      if (!this.isGone) await this.#read(query).catch((error) => (this.error = error))
      if (this.isGone) this.data = null
      await this.#draw()
      if (this.error) await new Promise((resolve) => setTimeout(resolve, RETRY_MS))
    }
  }

  async #read(query) {
    const tasks = new Map()
    for await (const frame of events('GET', 'conversation', query, this.#reading.signal)) {
      this.#apply(frame, tasks)
      await this.#draw()
      if (document.hidden) return
    }
  }

  #apply({ conversation, tasks: updates = [] }, tasks) {
    for (const update of updates) tasks.set(update.id, merged(tasks.get(update.id), update))
    const ids = conversation?.tasks ?? this.data.tasks.map(({ id }) => id)
    this.data = { ...(conversation ?? this.data), tasks: ids.map((id) => tasks.get(id)).filter(Boolean) }
    this.error = null
    if (updates.length) this.revision++
  }

  // The server sends a frame every few seconds, so a feed soon finds out that its page has gone.
  async #draw() {
    this.isDrawn = false
    redraw()
    await Promise.resolve()
    if (!this.isDrawn) this.stop()
  }
}

// A call's result is put in the call's own entry. Subagents are numbered as they appear.
function merged(earlier, update) {
  const { entries = [], calls = new Map(), subagents = [], artifacts = [] } = earlier ?? {}
  for (const entry of update.entries) {
    const subagent = entry.detail?.session ?? entry.detail?.subagent // release 0.1.0 stored no session
    if (subagent) entry.subagent = subagents.indexOf(subagent) + 1 || subagents.push(subagent)
    const call = entry.kind === 'tool-result' && calls.get(entry.detail.call)
    if (call) call.result = entry
    else entries.push(entry)
    if (entry.kind === 'tool' && entry.detail.call) calls.set(entry.detail.call, entry)
  }
  return { ...update, entries, calls, subagents, artifacts: update.artifacts ?? artifacts }
}
