// A context's conversation, as its session's log has it. A delegated task runs in a subagent of its own, so its
// message and its answer are put in that log as records. DSH shows a model no record: a recap does.
const RECORD = 'plugin:dsh-a2a/said'
const ANSWER = '[Your answer]'

export const textOf = content => content.filter(block => block.type === 'text').map(block => block.text).join('')

export class Transcript {
  constructor(session, { appendPluginRecord, createUserMessage }) {
    Object.assign(this, { session, appendPluginRecord, createUserMessage })
  }

  // It never falls, unless the log has been cut short.
  get size() {
    return this.session.snapshotEvents().filter(({ type }) => type === RECORD || type.endsWith('/message')).length
  }

  asked(content) {
    this.appendPluginRecord(this.session, RECORD, { text: textOf(content) })
  }

  answered(text) {
    if (text) this.appendPluginRecord(this.session, RECORD, { text: `${ANSWER}\n${text}` })
  }

  // The messages, one or none, that tell a model what it lacks. With `hasTurns` it has the session's own messages.
  recap(hasTurns, maxChars) {
    const events = this.session.snapshotEvents()
    const unseen = hasTurns ? events.slice(events.findLastIndex(({ type }) => type === 'user/message') + 1) : events
    const text = unseen.map(hasTurns ? recorded : said).filter(Boolean).join('\n\n')
    if (!text) return []
    const kept = text.length > maxChars ? `[Its beginning is left out.]\n${text.slice(-maxChars).toWellFormed()}` : text
    const content = [{ type: 'text', text: `[A record of the conversation so far]\n${kept}\n[End of the record]` }]
    return [this.createUserMessage({ content, source: { kind: 'a2a-recap' } })]
  }
}

function recorded({ type, data }) {
  return type === RECORD && data.text
}

function said(event) {
  const { type, data } = event
  if (type === 'user/message') return data.source.kind === 'user' && textOf(data.content)
  const answer = type === 'assistant/message' && textOf(data.message.content)
  return answer ? `${ANSWER}\n${answer}` : recorded(event)
}
