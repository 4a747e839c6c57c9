// What the host has to tell a model between its steps, such as why a command was killed.
const MAX_NOTICES = 200

// Returns the method that the host calls. A notice that names no session goes to each one that is working.
export function notices(ctx, sessions, createUserMessage) {
  let waiting = []
  ctx.on('agent/pre-step', async ({ agent }, next) => {
    const decision = await next()
    if (decision.kind === 'reject' || !waiting.length) return decision
    const texts = new Set(waiting.filter(({ session }) => session === agent.id).map(({ text }) => text))
    waiting = waiting.filter(({ session }) => session !== agent.id)
    const told = [...texts].map(text => createUserMessage({ content: [{ type: 'text', text }], source: { kind: 'a2a-notice' } }))
    return { ...decision, messages: [...told, ...decision.messages] }
  })
  return ({ bySession }) => {
    const working = ctx.agents.list().map(({ id }) => id).filter(id => sessions.runOf(id))
    const added = Object.entries(bySession).flatMap(([id, text]) => (id ? [id] : working).map(session => ({ session, text })))
    waiting = [...waiting, ...added].slice(-MAX_NOTICES)
  }
}
