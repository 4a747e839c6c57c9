// A test conversation with one agent, built from the frames of its streams.

import { events, path } from '../core/api.js'
import { redrawNextFrame } from '../core/dom.js'
import { change } from '../core/live.js'
import { t } from '../core/text.js'
import { joined } from '../ui/parts.js'
import { shortState } from '../ui/states.js'

const UNSETTLED = ['submitted', 'working', 'auth_required']

export class Conversation {
  turns = [] // each is {text, taskId, status, artifacts, reply, problem, answered}
  typed = ''
  skill = ''
  streaming = false
  #contextId

  constructor(agent) {
    this.agent = agent
  }

  async send() {
    const text = this.typed
    if (this.streaming || !text.trim()) return
    const last = this.turns.findLast(({ status }) => status)
    const asking = last && shortState(last.status.state) === 'input_required' && !last.answered ? last : null
    const request = { text, contextId: this.#contextId, taskId: asking?.taskId, skill: this.skill || undefined }
    const turn = { text, artifacts: new Map() }
    this.turns.push(turn)
    Object.assign(this, { typed: '', streaming: true })
    try {
      for await (const frame of events(path('agents', this.agent, 'console'), request)) {
        this.#apply(turn, frame, asking)
        redrawNextFrame()
      }
      if (!turn.reply && (!turn.status || UNSETTLED.includes(shortState(turn.status.state))))
        turn.problem = t('console.cut')
    } catch (error) {
      turn.problem = error.message
      if (!turn.taskId) this.typed ||= text
      // The question may have ended meanwhile, and then the next message must start a task of its own.
      if (asking && error.code !== 'unreachable') asking.answered = true
    } finally {
      this.streaming = false
    }
  }

  stop() {
    const { taskId } = this.turns.at(-1)
    return taskId && change('POST', path('tasks', taskId, 'cancel'))
  }

  #apply(turn, { task, message, statusUpdate, artifactUpdate, error }, asking) {
    if (error) throw new Error(error.message)
    this.#contextId = (task ?? message)?.contextId ?? this.#contextId
    if (message) turn.reply = message
    if (statusUpdate) turn.status = statusUpdate.status
    if (task) {
      Object.assign(turn, { taskId: task.id, status: task.status })
      if (asking) asking.answered = true
      // A task that was answered comes with what it said before the question, which is on the page already.
      const known = ({ artifactId, parts }) =>
        JSON.stringify(asking?.artifacts.get(artifactId)) === JSON.stringify(joined(parts))
      for (const artifact of task.artifacts ?? [])
        if (!known(artifact)) turn.artifacts.set(artifact.artifactId, joined(artifact.parts))
    }
    if (artifactUpdate) {
      const {
        artifact: { artifactId, parts = [], metadata },
        append,
      } = artifactUpdate
      // A step's text stays on the page, above what follows it.
      if (metadata?.movedToMessageId) {
        turn.artifacts.set(metadata.movedToMessageId, turn.artifacts.get(artifactId))
        turn.artifacts.delete(artifactId)
      }
      turn.artifacts.set(artifactId, joined([...((append && turn.artifacts.get(artifactId)) || []), ...parts]))
    }
  }
}
