// What one run tells the host. At a good end, the text since the last restart is the last assistant message.
import { textOf } from './transcript.mjs'

const MAX_TEXT_CHARS = 16384

const endsInHalfAPair = text => /[\ud800-\udbff]/.test(text.at(-1))

export class Run {
  abort = new AbortController()
  children = []
  questions = []
  recap = [] // messages that go before the task's own
  #reason
  #shown = ''
  #held = ''
  #stale = false
  #message = ''

  constructor(channel, { id, session, skills, delegated }) {
    Object.assign(this, { channel, id, session, skills, delegated })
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

  // The text so far stands until new text replaces it.
  newAttempt() {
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
    if (type === 'assistant/message' && data.usage) {
      const { inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0, outputTokens = 0 } = data.usage
      this.#send('Usage', { input: inputTokens + cacheReadTokens + cacheWriteTokens, output: outputTokens })
    }
    if (type === 'llm/retry') this.#send('Retry', { failure: failureOf(data.failure) })
    if (!this.speaks(session)) return
    if (type === 'turn/end') this.#reason = data.reason
    if (type === 'deliverables/presented') this.#send('Presented', { paths: data.files.map(file => file.path) })
    if (type === 'assistant/message') this.#message = textOf(data.message.content) || this.#message
  }

  end(error, historySize) {
    this.#show(this.#held)
    if (!this.failure && this.#shown !== this.#message) {
      this.#restart()
      this.say(this.#message)
      this.#show(this.#held)
    }
    const failure = this.failure && failureOf(this.failure)
    this.#send('End', { reason: this.#reason?.kind, failure, error, questions: this.questions, historySize })
  }

  #restart() {
    if (this.#shown) this.#send('Restart')
    this.#shown = this.#held = ''
    this.#stale = false
  }

  #show(text) {
    if (!text) return
    this.#shown += text
    this.#send('Text', { text })
  }

  #send(type, fields) {
    this.channel.send(type, { run: this.id, ...fields })
  }
}

function failureOf({ code, message }) {
  return { code: String(code), message: String(message).slice(0, 4000) }
}
