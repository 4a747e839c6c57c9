// Calls to the admin API. Every failure is an ApiError whose message can be shown.

import { redraw } from './dom.js'
import { problemsOf, translated } from './phrases.js'
import { queryString } from './router.js'
import { dropToken, token } from './session.js'
import { t } from './text.js'

const TIMEOUT_MS = 90_000

class ApiError extends Error {
  constructor(code, phrase) {
    const problems = problemsOf(phrase)
    super(problems.map(({ key, text }) => (key ? `${key}: ${text}` : text)).join('\n'))
    this.problems = problems
    this.code = code
    this.at = performance.now()
  }
}

const unreachable = () => new ApiError('unreachable', t('connection.failed'))

/** `path('agents', name)` keeps a name from adding to the path. */
export const path = (...segments) => segments.map(encodeURIComponent).join('/')

async function open(method, route, values, signal) {
  const inQuery = method === 'GET' || method === 'DELETE'
  const bearer = token()
  const response = await fetch(`api/${route}${inQuery ? queryString(values) : ''}`, {
    method,
    signal,
    cache: 'no-store',
    headers: {
      ...(bearer && { Authorization: `Bearer ${bearer}` }),
      ...(!inQuery && { 'Content-Type': 'application/json' }),
    },
    body: inQuery ? null : JSON.stringify(values),
  }).catch(() => Promise.reject(unreachable()))
  if (response.ok) return response
  if (response.status === 401 && route !== 'session' && bearer === token()) {
    dropToken()
    redraw()
  }
  const { error, phrases } = await response.json().catch(() => ({}))
  throw new ApiError(error?.code ?? 'unavailable', phrases?.[0] ?? error?.message ?? `HTTP ${response.status}`)
}

export async function call(method, route, values = {}, timeoutMs = TIMEOUT_MS) {
  const response = await open(method, route, values, AbortSignal.timeout(timeoutMs))
  return response.json().then(translated, () => Promise.reject(unreachable()))
}

/** Yields the data of each server-sent event. Leaving the loop ends the request. */
export async function* events(method, route, values, signal) {
  const reader = (await open(method, route, values, signal)).body.pipeThrough(new TextDecoderStream()).getReader()
  let unfinished = ''
  try {
    for (;;) {
      const { done, value } = await reader.read().catch(() => Promise.reject(unreachable()))
      if (done) return
      const lines = value.split('\n')
      lines[0] = unfinished + lines[0]
      unfinished = lines.pop()
      for (const line of lines.filter((each) => each.startsWith('data:'))) {
        const data = translated(JSON.parse(line.slice(5)))
        if (data.error) throw new ApiError(data.error.code, data.error.message)
        yield data
      }
    }
  } finally {
    reader.cancel().catch(() => {})
  }
}

/** Saves a reply as a file. Its URL has the panel's origin, so it gets a type that no browser opens. */
export async function download(route, values, name) {
  const content = await (await open('GET', route, values)).blob().catch(() => Promise.reject(unreachable()))
  const href = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }))
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS)
}
