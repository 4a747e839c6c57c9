// A context's conversation, as its session's log has it. Beside DSH's own messages the log holds our records: the
// message and the answer of a task that ran in a subagent, and the host's notes. DSH shows a model no record: a recap does.
const SAID = 'plugin:dsh-a2a/said'
const SETTLED = 'plugin:dsh-a2a/settled'
const WITHHELD = 'plugin:dsh-a2a/withheld'
const ANSWER = '[Your answer]'

export const textOf = content => content.filter(block => block.type === 'text').map(block => block.text).join('')
export const callsTools = content => content.some(block => block.type === 'tool-call')

export class Transcript {
  withheld = new Map() // key of a message or a record -> the note that a model sees in its place

  constructor(session, { appendPluginRecord, createUserMessage }) {
    Object.assign(this, { session, appendPluginRecord, createUserMessage })
    const withheld = session.snapshotEvents().filter(({ type }) => type === WITHHELD)
    for (const { data } of withheld) this.#learn(data.notes)
  }

  // It never falls, unless the log has been cut short.
  get size() {
    return this.session.snapshotEvents().filter(({ type }) => type === SAID || type.endsWith('/message')).length
  }

  // The tasks whose requests are in the log and are not settled, the latest last. '' stands for requests at the log's
  // end that name no task and have no answer.
  get unsettled() {
    const tasks = new Set()
    let latest
    for (const event of this.session.snapshotEvents()) {
      const { asks, answers } = entryOf(event) ?? {}
      if (event.type === SETTLED) tasks.delete(event.data.task)
      if (answers || asks !== undefined) tasks.delete('')
      if (asks !== undefined) tasks.add(latest = asks)
    }
    return [...tasks].map(task => ({ task, latest: task === latest }))
  }

  // Returns the record's key.
  asked(task, content) {
    return recordKey(this.appendPluginRecord(this.session, SAID, { task, text: textOf(content) }))
  }

  answered(text) {
    if (text) this.appendPluginRecord(this.session, SAID, { text: `${ANSWER}\n${text}` })
  }

  settle(task, note) {
    this.appendPluginRecord(this.session, SETTLED, { task, note })
  }

  withhold(notes) {
    this.appendPluginRecord(this.session, WITHHELD, { notes })
    this.#learn(notes)
  }

  // The messages that tell a model what it lacks. With `hasTurns` it has the session's own messages.
  recap(hasTurns, maxChars) {
    const events = this.session.snapshotEvents()
    const unseen = hasTurns ? events.slice(events.findLastIndex(isRequest) + 1) : events
    const entries = unseen.map(entryOf).filter(entry => entry?.text && !(hasTurns && entry.isMessage))
    const messages = []
    let room = maxChars
    let following
    for (const { key, text: said } of entries.toReversed()) {
      const text = this.withheld.get(key) ?? said
      if (this.withheld.has(key) && text === following) continue
      following = text
      if (room > 0) messages.push(this.#message(text.slice(-room).toWellFormed(), key))
      if ((room -= text.length) < 0) {
        messages.push(this.#message('[Its beginning is left out.]'))
        break
      }
    }
    messages.reverse()
    if (entries.every(entry => entry.isNote)) return messages
    return [this.#message('[A record of the conversation so far]'), ...messages, this.#message('[End of the record]')]
  }

  #message(text, key) {
    const source = { kind: 'a2a-recap', ...key && { key } }
    return this.createUserMessage({ content: [{ type: 'text', text }], source })
  }

  #learn(notes) {
    for (const [key, note] of Object.entries(notes)) this.withheld.set(key, note)
  }
}

const recordKey = seq => `record-${seq}`

function isRequest({ type, data, surfaceOp }) {
  return type === 'user/message' && surfaceOp === 'append' && data.source.kind === 'user'
}

// What an event adds to the conversation, if anything. `asks` is the task of a request.
function entryOf(event) {
  const { type, data, seq } = event
  if (isRequest(event)) return { key: data.id, text: textOf(data.content), asks: data.source.task ?? '', isMessage: true }
  if (type === SETTLED) return { key: recordKey(seq), text: data.note, isNote: true }
  if (type === SAID) {
    const answers = data.text.startsWith(ANSWER)
    return { key: recordKey(seq), text: data.text, answers, asks: answers ? undefined : data.task ?? '' }
  }
  if (type !== 'assistant/message') return undefined
  const { id, content } = data.message
  const text = textOf(content)
  return { key: id, text: text && `${ANSWER}\n${text}`, answers: !data.interrupted && !callsTools(content), isMessage: true }
}
