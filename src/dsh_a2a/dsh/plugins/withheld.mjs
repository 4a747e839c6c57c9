// What the model of one session sees, and the same with some messages withheld. The host chooses which, and words the
// notes that stand for them. The log keeps everything, and a tool call is only ever withheld together with its results.
import { forTask } from './model_calls.mjs'

const PROBE_CHUNKS = 64

const textContent = text => [{ type: 'text', text }]
const isNote = ({ role, content }, note) => role !== 'assistant' && content.length === 1 && content[0].text === note
const sizeOf = block => block.attachment?.bytes ?? (block.text ?? block.arguments ?? '').length

export class ModelView {
  constructor({ ctx, dsh }, run, session) {
    Object.assign(this, { ctx, dsh, run, session })
  }

  // The messages that can be withheld, in order.
  get items() {
    let step
    return this.#nodes().filter(({ key }) => key).map(({ key, message: { id, role, content } }) => {
      if (role === 'assistant') step = key
      const size = content.reduce((sum, block) => sum + sizeOf(block), 0)
      return { key, role, size, step: role === 'tool' ? step : '', request: this.run.request.has(id) }
    })
  }

  // Sends the model what it would see with `notes` in force, then `question`. Resolves to the failure, if there is one.
  async probe(notes, question) {
    const { config, tools } = this.session.requestHeader()
    const messages = [...this.#parts(notes).map(part => part.message), this.#note(question)]
    const options = { ...config, ...tools && { tools }, messages, toolHistory: this.session.toolHistory() }
    let chunks = 0
    for await (const chunk of forTask(this.run.task, this.ctx.llm.stream({ ...options, signal: this.run.abort.signal }))) {
      if (chunk.type === 'finish') return chunk.reason.failure
      if (++chunks > PROBE_CHUNKS) break
    }
  }

  // Puts `notes` in force. DSH allows this only while a turn is open.
  apply(notes) {
    if (!notes.size) return
    for (const { seqs, message, result } of this.#parts(notes).filter(part => part.seqs)) {
      const intent = { surfaceOp: { op: 'replace', startSeq: seqs[0], endSeq: seqs.at(-1) }, sourceEventSeqs: seqs }
      if (result) this.session.append('tool/result', { ...result, message }, intent)
      else this.session.append('user/message', message, intent)
    }
  }

  #nodes() {
    const events = this.session.snapshotEvents()
    return this.session.surface.nodes.map(seq => {
      const message = this.session.deriveEventMessage(events[seq])
      const key = ['user', 'assistant', 'tool'].includes(message?.role) ? this.run.keyOf(message) : undefined
      return { seq, key, message, data: events[seq].data }
    })
  }

  // Each part is a message. One with `seqs` replaces those events, and neighbours with the same note share a part.
  #parts(notes) {
    const parts = []
    let stepWithheld = false
    for (const { seq, key, message, data } of this.#nodes()) {
      const note = notes.get(key)
      const last = parts.at(-1)
      if (message?.role !== 'tool') stepWithheld = message?.role === 'assistant' && note !== undefined
      if (message?.role === 'tool' && stepWithheld) last.seqs.push(seq)
      else if (note === undefined || isNote(message, note)) parts.push({ message })
      else if (message.role === 'tool') parts.push({ seqs: [seq], result: data, message: { ...message, content: textContent(note) } })
      else if (last?.note === note) last.seqs.push(seq)
      else parts.push({ seqs: [seq], note, message: this.#note(note, message.source) })
    }
    return parts.filter(part => part.message)
  }

  // DSH adds the workspace's instructions and the list of skills again whenever it finds no message from their source.
  #note(text, source) {
    const kept = ['agent-instructions', 'skill-catalog'].includes(source?.kind)
    return this.dsh.createUserMessage({ content: textContent(text), source: kept ? source : { kind: 'a2a-note' } })
  }
}
