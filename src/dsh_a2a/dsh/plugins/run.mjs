// What one run tells the host. At a good end, the text since the last restart or step is the last assistant message.
import { brief, clip } from './channel.mjs'
import { Steps } from './steps.mjs'
import { callsTools, textOf } from './transcript.mjs'

const MAX_TEXT_CHARS = 16384
// Each line of text costs the host a share of a commit and a frame, so the chunks that the relay passes on together go
// in one line. A run's first text does not wait for others, and nothing but text ever waits.
const GATHER_MS = 5

const endsInHalfAPair = text => /[\ud800-\udbff]/.test(text.at(-1))

export class Run {
  abort = new AbortController()
  children = []
  paused = false
  questions = []
  recap = [] // messages that go before the task's own
  request = new Set() // ids of the task's own message and of the skills that it loads
  requestKey // of the record that stands for a delegated task's message
  resumption // set if it carries on from the log
  summaryFailure // of the summary that a failed call led to
  view // what the model sees, while the host decides on a failed call
  #steps = new WeakMap() // by session
  #isDelegationRecorded = false
  #isRepeated = false // the host has had the reply that is being replayed
  #requestId
  #reason
  #shown = ''
  #held = ''
  #unsent = '' // shown, and waiting for more
  #gathering // the timer that will send it
  #hasSentText = false
  #stale = false
  #message = ''
  #spoken = false // the text so far is a whole message
  #callsTools = false // that message is a step. It ends once it is on disk, or a crash would have it said twice.

  constructor(channel, { id, task, session, skills, delegated, transcript }) {
    Object.assign(this, { channel, id, task, session, skills, delegated, transcript })
  }

  get working() {
    return !this.abort.signal.aborted && !this.paused && !this.questions.length
  }

  get failure() {
    return this.#reason?.error
  }

  stepsOf(session) {
    if (!this.#steps.has(session)) this.#steps.set(session, new Steps())
    return this.#steps.get(session)
  }

  recordDelegation() {
    if (!this.delegated || this.#isDelegationRecorded || !this.children.length) return
    this.#isDelegationRecorded = true
    this.transcript.delegated(this.children[0])
  }

  recordAnswer() {
    this.recordDelegation()
    this.transcript.answered(this.#message)
  }

  // Whether the caller hears this session: the context's own, or the one subagent that the task was given to.
  speaks(session) {
    return session.id === (this.delegated ? this.children[0] : this.session)
  }

  adopt(session) {
    this.children.push(session)
    this.#send('Child', { session })
  }

  // Called with the messages that enter each step. The first step's are the request.
  admit(messages) {
    if (this.#requestId) return
    this.#requestId = messages.find(({ source }) => source.kind === 'user' && !source.resumes)?.id
    for (const { id, source } of messages) if (id === this.#requestId || source.kind === 'skill-invocation') this.request.add(id)
  }

  // What a message is withheld by. A message that was made from a record has that record's key.
  keyOf({ id, source }) {
    return (id === this.#requestId ? this.requestKey : source.kind === 'a2a-recap' && source.key) || id
  }

  ask(type, fields, signal = this.abort.signal) {
    if (this.#callsTools && type === 'Permit' && !fields.subagent) this.#endStep()
    this.#sendText()
    return this.channel.ask(type, { run: this.id, ...fields }, signal)
  }

  present({ files }) {
    this.#send('Presented', { paths: files.map(file => file.path) })
  }

  callEnded(call) {
    this.#send('CallEnded', { call })
  }

  callResult(fields) {
    this.#send('CallResult', fields)
  }

  callRejected(fields) {
    if (this.#callsTools && !fields.subagent) this.#endStep()
    this.#send('CallRejected', fields)
  }

  // Says recorded replies again. With `replays`, the next reply is the last of them, or one that the host has already.
  repeat(contents, replays) {
    for (const content of contents) {
      this.newAttempt()
      this.#commit(content)
    }
    this.#isRepeated = replays
  }

  // A failed attempt's text stands until new text replaces it.
  newAttempt() {
    if (this.#isRepeated) return
    if (this.#spoken) this.#endStep()
    this.#stale = true
    this.#held = ''
  }

  say(text) {
    if (!text) return
    if (this.#stale) this.#restart()
    for (let at = 0; at < text.length; at += MAX_TEXT_CHARS) {
      const piece = this.#held + text.slice(at, at + MAX_TEXT_CHARS)
      this.#held = endsInHalfAPair(piece) ? piece.at(-1) : ''
      this.#show(this.#held ? piece.slice(0, -1) : piece)
    }
  }

  observe(session, event) {
    const { type, data } = event
    this.stepsOf(session).observe(event)
    if (type === 'llm/retry') this.#send('Retry', { failure: failureOf(data.failure) })
    if (!this.speaks(session)) return this.#observeSubagent(session, event)
    if (type === 'turn/end') this.#reason = data.reason
    if (type === 'deliverables/presented') this.present(data)
    if (type !== 'assistant/message' || (data.interrupted && this.paused)) return
    if (!this.#isRepeated) this.#commit(data.message.content)
    this.#isRepeated = false
  }

  end(error, historySize) {
    if (this.#callsTools) this.#endStep()
    this.#show(this.#held)
    const failure = this.failure && failureOf(this.failure)
    const { questions, paused } = this
    this.#send('End', { reason: this.#reason?.kind, failure, error, questions, paused, historySize })
  }

  // For the operator. A replayed message was reported when it was first said.
  #observeSubagent(session, { type, data, surfaceOp }) {
    const subagent = session.id
    if (subagent === this.session) return
    if (type === 'turn/end' && data.reason.error) this.#send('SubagentFailed', { subagent, failure: failureOf(data.reason.error) })
    if (type !== 'assistant/message' || surfaceOp !== 'append' || this.stepsOf(session).isReplay) return
    const [text, clipped] = clip(textOf(data.message.content))
    if (text.trim()) this.#send('SubagentSaid', { subagent, text, clipped })
  }

  #commit(content) {
    const text = textOf(content)
    this.#show(this.#held)
    if (this.#shown !== text) {
      this.#restart()
      this.say(text)
      this.#show(this.#held)
    }
    this.#held = ''
    this.#message = text || this.#message
    this.#spoken = true
    this.#callsTools = callsTools(content)
  }

  #endStep() {
    if (this.#shown) this.#send('EndStep')
    this.#shown = ''
    this.#spoken = this.#callsTools = false
  }

  #restart() {
    if (this.#shown) this.#send('Restart')
    this.#shown = this.#held = ''
    this.#stale = false
  }

  #show(text) {
    if (!text) return
    this.#shown += text
    if (this.#unsent.length + text.length > MAX_TEXT_CHARS) this.#sendText()
    this.#unsent += text
    if (this.#hasSentText) this.#gathering ??= setTimeout(() => this.#sendText(), GATHER_MS)
    else this.#sendText()
  }

  #sendText() {
    if (!this.#unsent) return
    this.channel.send('Text', { run: this.id, text: this.#unsent })
    clearTimeout(this.#gathering)
    this.#unsent = ''
    this.#gathering = undefined
    this.#hasSentText = true
  }

  #send(type, fields) {
    this.#sendText()
    this.channel.send(type, { run: this.id, ...fields })
  }
}

export function failureOf({ code, message, status }) {
  return { code: String(code), message: brief(message), status: Number(status) || 0 }
}
