// The steps of one session within one run, read from its events: live, or from the log after an interruption.
import { callsTools } from './transcript.mjs'

export const NOT_STARTED = 'TOOL_NOT_STARTED'
const UNKNOWN = 'TOOL_OUTCOME_UNKNOWN'
const NESTED = 'nested/'
const QUESTION = 'ask_user_question'

export const toolCalls = ({ content }) => content.filter(block => block.type === 'tool-call')

export class Steps {
  last // the newest whole reply, until the model is given something new
  isCalling = false // that reply's tool calls are under way
  isReplay = false // the step under way makes no model call: it repeats `last`
  begun = new Set() // the keys of the calls that may have run
  #keys = new Map() // id of a call in `last` -> the key that the host knows it by, which a replay keeps
  #replayed = []
  #results = new Map()

  observe(event) {
    const { type, data, surfaceOp } = event
    if (type === 'step/end') this.isCalling = this.isReplay = false
    if (type === 'tool/call') this.begun.add(this.keyOf(data.callId))
    if (surfaceOp !== 'append') return
    if (type === 'tool/result') {
      const { callId } = data.message.source
      this.#results.set(callId, data)
      if (data.error?.code === NOT_STARTED) this.begun.delete(this.keyOf(callId))
    }
    if (type === 'user/message') {
      if (data.source.replays) [this.isReplay, this.#replayed] = [true, data.source.replays]
      if (!this.isReplay) this.last = undefined
    }
    if (type === 'assistant/message' && !data.interrupted) {
      const key = index => this.isReplay ? this.#replayed[index] : `${data.message.id}/${index}`
      this.#keys = new Map(toolCalls(data.message).map(({ id }, index) => [id, key(index)]))
      this.#results = new Map()
      this.isCalling = callsTools(data.message.content)
      this.last = data
    }
  }

  // A call that another tool makes has no key but its id.
  keyOf(id) {
    return this.#keys.get(id) ?? `${NESTED}${String(id).slice(-190)}`
  }

  // Whether the log has lost a call that the host permitted, and so cannot say what has run.
  lacks(key, waiting) {
    return Boolean(key) && !key.startsWith(NESTED) && !this.begun.has(key) && !waiting.includes(key)
  }

  resultOf(id) {
    return this.#results.get(id)
  }

  // The calls of `last` that can be made now without running twice. The host vouches for those in `waiting`.
  unmade(waiting) {
    return toolCalls(this.last.message).filter(({ id, name }) => {
      const code = this.resultOf(id)?.error?.code
      return code === NOT_STARTED || name === QUESTION || (code === UNKNOWN && waiting.includes(this.keyOf(id)))
    })
  }
}
