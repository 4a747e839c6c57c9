// What each of DSH's requests to the relay needs, whichever of its clients makes it.
import { AsyncLocalStorage } from 'node:async_hooks'
import { wellFormed } from './channel.mjs'

// Node ends any request after a silence of five minutes, whatever the provider's settings allow.
const patient = {
  dispatch: (request, handler) =>
    globalThis[Symbol.for('undici.globalDispatcher.1')].dispatch({ ...request, headersTimeout: 0, bodyTimeout: 0 }, handler),
}

const currentTask = new AsyncLocalStorage()

// The calls that `stream` makes as it is read are the task's.
export function forTask(task, stream) {
  const chunks = stream[Symbol.asyncIterator]()
  const iterator = { next: () => currentTask.run(task, () => chunks.next()), return: chunks.return?.bind(chunks) }
  return { [Symbol.asyncIterator]: () => iterator, ...iterator }
}

export function prepareModelCalls(ctx, sessions) {
  ctx.on('llm/stream', ({ sessionId }, next) => {
    const run = sessions.runOf(sessionId)
    return run ? forTask(run.task, next()) : next()
  })
  // A web search is a model call too.
  ctx.on('tools/execute', ({ agent }, next) => currentTask.run(sessions.runOf(agent?.id)?.task, next))
  const { fetch } = globalThis
  globalThis.fetch = (url, init) => {
    if (!String(url).startsWith(`${process.env.DEEPSEEK_BASE_URL}/`)) return fetch(url, init)
    let body = init?.body
    // Half an emoji in a conversation's history would make a provider refuse every later turn.
    if (typeof body === 'string' && body.includes('\\ud')) body = JSON.stringify(JSON.parse(body), wellFormed)
    const headers = new Headers(init?.headers)
    headers.set('x-a2a-task', currentTask.getStore() ?? '')
    return fetch(url, { ...init, body, headers, dispatcher: patient })
  }
}
