// What the page shows, kept current. A view asks for its data with `read` each time it is drawn; whatever the last
// drawing asked for is read again when the server reports a change, and the rest is forgotten.

import { call } from './api.js'
import { redraw } from './dom.js'
import { preferences } from './preferences.js'
import { token } from './session.js'

const PAUSE_MS = 400
const RETRY_MS = 1500
const PING_MS = 2000
const SILENCE_MS = 5000

export const connection = { lost: false, regained: 0 }

/** Whether `error` said only that the server was away, and it has since come back. */
export const isOver = (error) => error.code === 'unreachable' && error.at < connection.regained

let shown = new Map()
let previous = new Map()
const running = new Set()

export function tracking(view) {
  previous = shown
  shown = new Map()
  return view()
}

/**
 * Returns {data, error}, both absent until the first reply. A `within` in the query, in milliseconds, is sent as
 * `since`. What is `costly` is read again only after a change made here.
 */
export function read(route, query = {}, { costly = false } = {}) {
  const key = JSON.stringify([route, query])
  const entry = shown.get(key) ?? previous.get(key) ?? { route, query, costly, asked: 0, answered: 0 }
  shown.set(key, entry)
  if (entry.language !== preferences.language) load(entry) // a reply is translated as it arrives
  return entry
}

export async function load(entry) {
  const turn = ++entry.asked
  entry.language = preferences.language
  const { within, ...query } = entry.query
  if (within) query.since = new Date(Date.now() - within).toISOString()
  const outcome = await call('GET', entry.route, query).then(
    (data) => ({ data, error: null }),
    (error) => ({ error }),
  )
  if (turn < entry.answered) return
  Object.assign(entry, outcome, { answered: turn })
  // Old data is better than none while the server is away, but not once it says that the thing is gone.
  if (outcome.error?.code === 'not-found') entry.data = null
  redraw()
}

function refresh() {
  const stale = [...shown.values()].filter((entry) => !entry.costly || entry.error?.code === 'unreachable')
  return Promise.all(stale.map(load))
}

/** Changes something, and returns once the page shows the result. */
export async function change(method, route, values) {
  try {
    return await call(method, route, values)
  } finally {
    for (const entry of shown.values()) if (entry.costly) load(entry)
    if (!connection.lost) await refresh()
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))

// A browser allows few connections to one host, so a tab that is out of sight gives its own up.
export async function visible() {
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }))
}

/** Follows the server's changes for as long as the tab is signed in. */
export function follow() {
  for (const loop of [followChanges, watchConnection]) {
    if (running.has(loop)) continue
    running.add(loop)
    loop().finally(() => running.delete(loop))
  }
}

async function followChanges() {
  let cursor = ''
  while (token()) {
    await visible()
    try {
      ;({ cursor } = await call('GET', 'changes', { cursor }))
      const began = performance.now()
      await refresh()
      // A busy server is asked less often, so that watching it does not slow it.
      await sleep(Math.max(PAUSE_MS, 4 * (performance.now() - began)))
    } catch {
      cursor = ''
      await sleep(RETRY_MS)
    }
  }
}

// A process that is stopped or stuck keeps its connections open, and a wait for changes is silent anyway.
async function watchConnection() {
  while (token()) {
    await visible()
    const lost = await call('GET', 'ping', {}, SILENCE_MS).then(
      () => false,
      () => Boolean(token()),
    )
    if (lost !== connection.lost) {
      Object.assign(connection, { lost }, !lost && { regained: performance.now() })
      redraw()
    }
    await sleep(PING_MS)
  }
}
