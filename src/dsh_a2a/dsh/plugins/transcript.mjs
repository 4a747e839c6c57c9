// A context's conversation, as its session's log has it. Beside DSH's own messages the log holds our records: the
// message and the answer of a task that ran in a subagent, and the host's notes. DSH shows a model no record: a recap does.
const SAID = 'plugin:dsh-a2a/said'
const DELEGATED = 'plugin:dsh-a2a/delegated'
const SETTLED = 'plugin:dsh-a2a/settled'
const WITHHELD = 'plugin:dsh-a2a/withheld'
const ANSWER = '[Your answer]'

export const textOf = content => content.filter(block => block.type === 'text').map(block => block.text).join('')
export const callsTools = content => content.some(block => block.type === 'tool-call')

export class Transcript {
  withheld = new Map() // key of a message or a record -> the note that a model sees in its place
  #read = 0 // events that the fields below take in. Each is read once, so a turn costs no more as the log grows.
  #size = 0
  #tasks = new Set()
  #latest
  #afterRequest = 0 // where the events after the session's own last request begin

  constructor(session, { appendPluginRecord, createUserMessage }) {
    Object.assign(this, { session, appendPluginRecord, createUserMessage })
    this.#catchUp()
  }

  // It never falls, unless the log has been cut short.
  get size() {
    this.#catchUp()
    return this.#size
  }

  // The tasks whose requests are in the log and are not settled, the latest last. '' stands for requests at the log's
  // end that name no task and have no answer.
  get unsettled() {
    this.#catchUp()
    return [...this.#tasks].map(task => ({ task, latest: task === this.#latest }))
  }

  // The request of a run, if the log has it. A delegated one is taken up once its subagent has done any work.
  find(request) {
    const requests = this.session.snapshotEvents().filter(event => entryOf(event)?.asks !== undefined)
    const event = requests.findLast(({ data }) => (data.source ?? data).request === request)
    if (!event) return undefined
    const { seq, time, type } = event
    const later = this.session.snapshotEvents(seq)
    const child = later.find(each => each.type === DELEGATED)?.data.child
    const isAnswered = later.some(each => each.type === SAID && entryOf(each).answers)
    const isLatest = event === requests.at(-1)
    return { seq, time, key: recordKey(seq), child, isLatest, isAnswered, isTakenUp: type !== SAID || Boolean(child) }
  }

  delegated(child) {
    this.appendPluginRecord(this.session, DELEGATED, { child })
  }

  // Returns the record's key.
  asked(fields, content) {
    return recordKey(this.appendPluginRecord(this.session, SAID, { ...fields, text: textOf(content) }))
  }

  answered(text) {
    if (text) this.appendPluginRecord(this.session, SAID, { text: `${ANSWER}\n${text}` })
  }

  settle(task, note) {
    this.appendPluginRecord(this.session, SETTLED, { task, note })
  }

  withhold(notes) {
    this.appendPluginRecord(this.session, WITHHELD, { notes })
    this.#catchUp()
  }

  // The messages that tell a model what it lacks. With `hasTurns` it has the session's own messages.
  recap(hasTurns, maxChars, before = Infinity) {
    this.#catchUp()
    const unseen = this.session.snapshotEvents(hasTurns ? this.#afterRequest : 0).filter(({ seq }) => seq < before)
    const entries = unseen.map(entryOf).filter(entry => entry?.text && !(hasTurns && entry.isMessage))
    const messages = []
    let room = maxChars
    let following
    for (const { key, text: said } of entries.toReversed()) {
      const text = this.withheld.get(key) ?? (said.length > maxChars ? shortened(said, maxChars / 2) : said)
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

  #catchUp() {
    for (const event of this.session.snapshotEvents(this.#read)) {
      const { type, data } = event
      const { asks, answers } = entryOf(event) ?? {}
      this.#read++
      if (type === SAID || type.endsWith('/message')) this.#size++
      if (type === WITHHELD) for (const [key, note] of Object.entries(data.notes)) this.withheld.set(key, note)
      if (type === SETTLED) this.#tasks.delete(data.task)
      if (answers || asks !== undefined) this.#tasks.delete('')
      if (asks !== undefined) this.#tasks.add(this.#latest = asks)
      if (isRequest(event)) this.#afterRequest = this.#read
    }
  }
}

const recordKey = seq => `record-${seq}`

// One entry that could never be shown whole must not crowd out all those before it.
function shortened(text, chars) {
  return `${text.slice(0, chars / 2)}\n[Its middle is left out.]\n${text.slice(-chars / 2)}`
}

function isRequest({ type, data, surfaceOp }) {
  return type === 'user/message' && surfaceOp === 'append' && data.source.kind === 'user' && !data.source.resumes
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
