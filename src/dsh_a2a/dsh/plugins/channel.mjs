// Lines of JSON to and from the host, on the socket that is our standard input. `messages.py` lists the messages.
// The process ends with its host: when the socket closes, or when the host has been silent for too long.
import net from 'node:net'
import readline from 'node:readline'

const SILENT_SECONDS = 10
const MAX_OUTPUT_CHARS = 1 << 16

export const wellFormed = (_key, value) => typeof value === 'string' ? value.toWellFormed() : value

// An error's text, within what the host takes.
export const brief = value => String(value).length > 4000 ? `${String(value).slice(0, 4000)}…` : String(value)

// The text without its middle if it is too long, and how many characters that took.
export function clip(text, chars = MAX_OUTPUT_CHARS) {
  const clipped = Math.max(0, text.length - chars)
  return [clipped ? text.slice(0, chars / 2) + text.slice(-chars / 2) : text, clipped]
}

export class Channel {
  #socket = new net.Socket({ fd: 0 })
  #asked = new Map()
  #lastId = 0
  #drained

  constructor() {
    // Ticks are counted, not time, so that a pause of our own is not taken for the host's.
    let silent = 0
    setInterval(() => { if (++silent >= SILENT_SECONDS) process.exit(3) }, 1000)
    readline.createInterface({ input: this.#socket, crlfDelay: Infinity })
      .on('line', line => this.#receive(JSON.parse(line)))
      .on('close', () => process.exit(0))
      .on('error', () => process.exit(0))
    // Any byte counts, because a ping may be stuck behind a long line.
    this.#socket.on('data', () => { silent = 0 })
  }

  // Each method takes the call's parameters. An error's name tells the host what kind it is.
  methods = {}

  send(type, fields) {
    this.#socket.write(`${JSON.stringify({ type, ...fields }, wellFormed)}\n`)
  }

  // Resolves to the host's answer. The host is told if `signal` withdraws the request.
  async ask(type, fields, signal) {
    signal.throwIfAborted()
    const id = ++this.#lastId
    const { promise, resolve, reject } = Promise.withResolvers()
    const withdraw = () => { this.send('Withdrawn', { run: fields.run, id }); reject(signal.reason) }
    this.#asked.set(id, resolve)
    signal.addEventListener('abort', withdraw)
    this.send(type, { id, ...fields })
    try {
      return await promise
    } finally {
      this.#asked.delete(id)
      signal.removeEventListener('abort', withdraw)
    }
  }

  // A promise while the host is behind with its reading, else undefined.
  get congestion() {
    if (!this.#socket.writableNeedDrain) return undefined
    return this.#drained ??= new Promise(done => this.#socket.once('drain', () => done(this.#drained = undefined)))
  }

  async #receive({ id, method, params, answer }) {
    if (answer) return this.#asked.get(id)?.(answer)
    try {
      this.send('Reply', { id, result: await this.methods[method](params) ?? null })
    } catch (error) {
      this.send('Reply', { id, error: describe(error) })
    }
  }
}

// The names and codes of an error and its causes, with its message.
export function describe(error) {
  const kinds = []
  for (let cause = error; cause && kinds.length < 15; cause = cause.cause) {
    kinds.push(...[cause.name, cause.code].filter(Boolean).map(kind => String(kind).slice(0, 200)))
  }
  return { kinds, message: brief(error?.message ?? error) }
}
