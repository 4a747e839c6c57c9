// Gives each tool call an id of its own. Some providers repeat ids, and DSH may then refuse to read the session's log.
import { randomBytes } from 'node:crypto'
import { toolCalls } from './steps.mjs'

// A provider may insist on the form of its ids. In the Responses API, a bar is followed by the id of the reply's item,
// which only the provider can make, and which may be left out.
export const renamed = call => ({ ...call, id: call.id.split('|')[0].slice(0, -6) + randomBytes(3).toString('hex') })

export function keepCallIdsUnique(ctx) {
  const known = new WeakMap() // session -> its ids, and how many of its events they take in

  function idsOf(session) {
    if (!known.has(session)) known.set(session, { ids: new Set(), read: 0 })
    const entry = known.get(session)
    for (const { type, data } of session.snapshotEvents(entry.read)) {
      entry.read++
      if (type === 'assistant/message') for (const { id } of toolCalls(data.message)) entry.ids.add(id)
    }
    return entry.ids
  }

  ctx.on('llm/stream', async function* ({ sessionId }, next) {
    for await (const chunk of next()) {
      const session = chunk.block?.type === 'tool-call' && ctx.agents.get(sessionId)?.session
      if (!session) {
        yield chunk
        continue
      }
      const ids = idsOf(session)
      let { block } = chunk
      while (ids.has(block.id)) block = renamed(block)
      ids.add(block.id)
      yield { ...chunk, block }
    }
  })
}
