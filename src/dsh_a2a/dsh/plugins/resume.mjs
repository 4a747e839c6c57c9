// Carries an interrupted run on from its sessions' logs. Each session is woken with a placeholder, and its first step
// then takes up what was left. A reply whose calls were not made, or that ended the turn, is replayed in place of a
// model call, so DSH makes exactly those calls, or ends the turn, in its ordinary way.
import { renamed } from './call_ids.mjs'
import { Steps, toolCalls } from './steps.mjs'
import { ModelView } from './withheld.mjs'

export const PAUSED = 'The task was paused.'
const AWAITS = 'plugin:dsh-a2a/awaits'
const DELIVER = Symbol.for('dsh.subagent.deliverPrompt')
const MAX_LISTED = 20
// Some of DSH's tools work only in a turn that a user began.
const SOURCE = { kind: 'user', resumes: true }
const PLACEHOLDER = [{ type: 'text', text: '…' }]

export class Resumption {
  replays = new Map() // session id -> the chunks that stand in for its next model call

  // `since` has the `seq` and the `time` of the run's request. The other fields are the host's.
  constructor(sessions, run, since, { steps, waiting, lastCall }) {
    Object.assign(this, { sessions, run, since, steps, waiting, lastCall }, { ctx: sessions.ctx, dsh: sessions.dsh })
  }

  wakeRoot(agent) {
    agent.followup(this.dsh.createUserMessage({ content: PLACEHOLDER, source: SOURCE }))
  }

  async wakeChild(parent, child) {
    await this.ctx.get('subagents')[DELIVER](parent, child, PLACEHOLDER, SOURCE, this.run.abort.signal, 'steer')
  }

  // Resolves to the messages that take the placeholder's place in the step.
  async takeUp(agent, claimed, signal) {
    const { run, dsh } = this
    const { session } = agent
    const events = this.#eventsOf(session)
    const steps = new Steps()
    const replies = []
    for (const event of events) {
      steps.observe(event)
      if (event.type === 'assistant/message' && event.surfaceOp === 'append' && !steps.isReplay) replies.push(event)
    }
    const missed = undelivered(events, [...claimed, ...agent.inbox.nextStep, ...agent.inbox.nextTurn])
    const hasNews = missed.length || claimed.some(({ source }) => !source.resumes)
    const unmade = steps.last ? steps.unmade(this.waiting) : []
    const made = steps.last ? toolCalls(steps.last.message).length - unmade.length : 0
    const replays = unmade.length > 0 || (Boolean(steps.last) && !made && !hasNews)

    const forgets = run.speaks(session) && steps.lacks(this.lastCall, this.waiting)
    const lost = { forgets, jobs: lostJobs(events), subagents: forgets ? [] : await this.#wakeChildren(agent, events) }
    const { text, error } = await run.ask('Resuming', lost, signal)
    if (error) throw new Error(text)
    const words = JSON.parse(text)

    const hidden = replies.filter(({ data }) => data.interrupted).map(({ data }) => [data.message.id, words.dropped])
    if (replays && !made) hidden.push([steps.last.message.id, words.dropped])
    else hidden.push(...unmade.map(({ id }) => [steps.resultOf(id).message.id, words.takenUp]))
    new ModelView(this.sessions, run, session).apply(new Map(hidden))
    if (replays) this.replays.set(session.id, chunksOf(steps.last, made ? unmade : undefined))
    if (run.speaks(session)) this.#catchUp(events, replies, replays, replays && !unmade.length)
    this.#rearmGoal(agent, events)

    const source = { ...SOURCE, ...replays && { replays: unmade.map(({ id }) => steps.keyOf(id)) } }
    return [dsh.createUserMessage({ content: [{ type: 'text', text: words.note }], source }), ...missed]
  }

  // Those of this run. Replicas' clocks may differ, so time decides only where the log's order cannot.
  #eventsOf(session) {
    const { run, since } = this
    const events = session.ownEvents()
    if (session.id === run.session) return events.filter(({ seq }) => seq >= since.seq)
    if (run.speaks(session)) return events
    const first = events.findIndex(({ time }) => time >= since.time)
    return first < 0 ? [] : events.slice(first)
  }

  // Resolves to those that cannot be woken. One that had finished replays its last message, so its parent hears it.
  async #wakeChildren(agent, events) {
    const awaited = new Set()
    for (const { type, data } of events) {
      if (type === AWAITS) awaited.add(data.child)
      if (type === 'user/message' && data.source.kind === 'subagent-settled') awaited.delete(data.source.senderSessionId)
    }
    const lost = []
    for (const child of awaited) await this.wakeChild(agent, child).catch(() => lost.push(child))
    return lost.slice(0, MAX_LISTED)
  }

  // Tells the host what the log has and its store may lack.
  #catchUp(events, replies, replays, endsTurn) {
    const { run } = this
    const firstReply = replies[0]?.seq ?? Infinity
    const asked = events.filter(({ type, seq }) => type === 'user/message' && seq < firstReply).map(({ data }) => data)
    run.admit(asked)
    for (const { type, data } of events) if (type === 'deliverables/presented') run.present(data)
    const said = replies.map(({ data }) => !data.interrupted && data.message.content).filter(content => content && hasText(content))
    run.repeat(said.slice(endsTurn ? Math.min(this.steps, said.length - 1) : this.steps), replays)
  }

  #rearmGoal(agent, events) {
    const goals = this.ctx.get('goals')
    const goal = goals?.get(agent)
    const wasArmed = events.some(({ type, data }) => type === 'goal/change' && ['create', 'resume'].includes(data.operation))
    const canGoOn = goal?.phase === 'active' && goal.activation !== 'armed' && goal.roundsStarted < goal.maxGoalRounds
    if (wasArmed && canGoOn) goals.resume(agent, { id: goal.id, revision: goal.revision })
  }
}

export function supportResuming(ctx, sessions) {
  ctx.on('llm/stream', async function* ({ sessionId, purpose }, next) {
    const replays = sessions.runOf(sessionId)?.resumption?.replays
    const chunks = !purpose && replays?.get(sessionId)
    if (!chunks) return yield* next()
    replays.delete(sessionId)
    yield* chunks
  })
  // DSH's log does not tell the subagents that will report to their parent from those that a tool waits for.
  ctx.on('tools/result', ({ agent, name, arguments: args }, { isError, value }) => {
    const child = name === 'send_message' ? args.agent_id : value?.subagentId
    if (isError || !child || !agent || child === agent.session.header.parentSession) return
    sessions.dsh.appendPluginRecord(agent.session, AWAITS, { child })
  })
}

const hasText = content => content.some(block => block.type === 'text' && /\S/.test(block.text))

// A message leaves the inbox before it enters the conversation. Goals and subagents send theirs anew.
function undelivered(events, pending) {
  const messages = new Map()
  for (const { type, data } of events) {
    if (type === 'agent/inbox/spliced') for (const message of data.inserted) messages.set(message.id, message)
    if (type === 'user/message') messages.delete(data.id)
  }
  for (const { id } of pending) messages.delete(id)
  return [...messages.values()].filter(({ source }) => !source.resumes && !['goal', 'subagent-settled'].includes(source.kind))
}

// Those that were running when the run was interrupted, and that the model has not been told of. A subagent's
// jobs are torn down with it.
function lostJobs(events) {
  const jobs = new Map()
  for (const { type, data } of events) {
    if (type === 'job/registered') jobs.set(data.jobId, `${data.jobId}: ${data.label}`.slice(0, 200))
    if (type === 'job/settled' && data.cause !== 'teardown' && !data.detail?.includes(PAUSED)) jobs.delete(data.jobId)
    if (type === 'user/message' && data.source.resumes) jobs.clear()
  }
  return [...jobs.values()].slice(-MAX_LISTED)
}

// With `calls`, the reply stays in the conversation, so only they are repeated, under new ids. A provider may insist
// on the reasoning that led to them, which DSH sends back as reasoning only if it has the provider's own record of it.
function chunksOf({ message: { content }, stream }, calls) {
  const finish = stream.findLast(({ chunk }) => chunk?.type === 'finish').chunk
  if (!calls) return [...blockChunks(content), finish]
  const isKept = content.map(block => block.type === 'reasoning' || calls.includes(block))
  const kept = blocks => blocks.filter((_, index) => isKept[index])
  const { response, blocks } = finish.replayState ?? {}
  // The Responses API names each piece of reasoning, and takes no name twice.
  const state = blocks && response.api !== 'openai-responses' && { replayState: { response, blocks: kept(blocks) } }
  const repeated = kept(content).map(block => block.type === 'reasoning' ? block : renamed(block))
  return [...blockChunks(repeated), { type: 'finish', reason: finish.reason, ...state }]
}

function blockChunks(blocks) {
  return blocks.flatMap((block, index) => [{ type: 'block-start', index, blockType: block.type }, { type: 'block-end', index, block }])
}
