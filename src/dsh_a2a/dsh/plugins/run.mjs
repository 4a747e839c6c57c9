// What one run tells the host. At a good end, the text since the last restart or step is the last assistant message.
import { callsTools, textOf } from './transcript.mjs'

const MAX_TEXT_CHARS = 16384
// Each line of text costs the host a share of a commit and a frame, so a run that writes steadily sends one a tick.
// The ticks are the wall clock's, so the lines of all runtimes arrive together. Nothing but text ever waits for one.
const TICK_MS = 50
const TIMER_SLACK_MS = 5 // a timer can fire this much before its tick

const endsInHalfAPair = text => /[\ud800-\udbff]/.test(text.at(-1))

export class Run {
  abort = new AbortController()
  children = []
  questions = []
  recap = [] // messages that go before the task's own
  request = new Set() // ids of the task's own message and of the skills that it loads
  requestKey // of the record that stands for a delegated task's message
  view // what the model sees, while the host decides on a failed call
  #requestId
  #reason
  #shown = ''
  #held = ''
  #unsent = '' // shown, and waiting for the tick
  #tick // set while text keeps coming
  #stale = false
  #message = ''
  #spoken = false // the text so far is a whole message

  constructor(channel, { id, session, skills, delegated, transcript }) {
    Object.assign(this, { channel, id, session, skills, delegated, transcript })
  }

  get working() {
    return !this.abort.signal.aborted && !this.questions.length
  }

  get failure() {
    return this.#reason?.error
  }

  get answer() {
    return this.#message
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
    this.#requestId = messages.find(({ source }) => source.kind === 'user')?.id
    for (const { id, source } of messages) if (id === this.#requestId || source.kind === 'skill-invocation') this.request.add(id)
  }

  // What a message is withheld by. A message that was made from a record has that record's key.
  keyOf({ id, source }) {
    return (id === this.#requestId ? this.requestKey : source.kind === 'a2a-recap' && source.key) || id
  }

  ask(type, fields, signal = this.abort.signal) {
    this.#sendText()
    return this.channel.ask(type, { run: this.id, ...fields }, signal)
  }

  count({ inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0, outputTokens = 0 }) {
    this.#send('Usage', { input: inputTokens + cacheReadTokens + cacheWriteTokens, output: outputTokens })
  }

  // A failed attempt's text stands until new text replaces it.
  newAttempt() {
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

  observe(session, { type, data }) {
    if (type === 'assistant/message' && data.usage) this.count(data.usage)
    if (type === 'llm/retry') this.#send('Retry', { failure: failureOf(data.failure) })
    if (!this.speaks(session)) return
    if (type === 'turn/end') this.#reason = data.reason
    if (type === 'deliverables/presented') this.#send('Presented', { paths: data.files.map(file => file.path) })
    if (type === 'assistant/message') this.#commit(data.message.content)
  }

  end(error, historySize) {
    this.#show(this.#held)
    const failure = this.failure && failureOf(this.failure)
    this.#send('End', { reason: this.#reason?.kind, failure, error, questions: this.questions, historySize })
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
    if (callsTools(content)) this.#endStep()
  }

  #endStep() {
    if (this.#shown) this.#send('EndStep')
    this.#shown = ''
    this.#spoken = false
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
    if (!this.#tick) this.#onTick()
  }

  #onTick = () => {
    const untilNext = TICK_MS + TIMER_SLACK_MS - (Date.now() + TIMER_SLACK_MS) % TICK_MS
    this.#tick = this.#unsent ? setTimeout(this.#onTick, untilNext) : undefined
    this.#sendText()
  }

  #sendText() {
    if (this.#unsent) this.channel.send('Text', { run: this.id, text: this.#unsent })
    this.#unsent = ''
  }

  #send(type, fields) {
    this.#sendText()
    this.channel.send(type, { run: this.id, ...fields })
  }
}

export function failureOf({ code, message, status }) {
  return { code: String(code), message: String(message).slice(0, 4000), status: Number(status) || 0 }
}
