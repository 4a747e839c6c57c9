// Lets the host drive DSH sessions. It holds no policy: the host decides on every tool call, and with no run in
// progress a session can neither call the model nor use a tool.
import { keepCallIdsUnique } from './call_ids.mjs'
import { brief, Channel, clip } from './channel.mjs'
import { forward } from './forward.mjs'
import { listingMethods } from './listing.mjs'
import { prepareModelCalls } from './model_calls.mjs'
import { useUnpacked } from './natives.mjs'
import { notices } from './notices.mjs'
import { programMethods } from './programs.mjs'
import { supportResuming } from './resume.mjs'
import { failureOf } from './run.mjs'
import { Sessions } from './sessions.mjs'
import { addInstructions, requirePlugins, setShellEnvironment } from './shaping.mjs'
import { NOT_STARTED } from './steps.mjs'
import { ModelView } from './withheld.mjs'

export const name = 'a2a-bridge'
export const inject = ['agents', 'llm', 'loader', 'sessions', 'sessionPersistence', 'systemPrompt', 'tools', 'workingDirectory']

const MAX_ARGUMENT_CHARS = 1 << 20
const DEFERRED = 'The task was paused before this call had a result.'
const PENDING = 'No answer yet. The question was sent, and its answer will be the next message.'

// These run as the module loads, so that DSH ends with its host even if the plugin never starts.
const channel = new Channel()
useUnpacked()
// By default this signal opens a debugger port, which any process in the jail could use.
process.on('SIGUSR1', () => {})

export async function apply(ctx, { forwards, instructions, patched, shell }) {
  // Static imports of DSH's packages do not resolve from outside its profile folder.
  const { createUserMessage, HarnessError } = await ctx.loader.import('@deepseek-ai/dsh-llm')
  const { appendPluginRecord } = await ctx.loader.import('@deepseek-ai/dsh-session')
  await Promise.all(forwards.map(forward))
  const sessions = new Sessions(ctx, channel, { appendPluginRecord, createUserMessage })
  if (instructions) addInstructions(ctx, instructions)
  if (shell) setShellEnvironment(ctx, shell)
  prepareModelCalls(ctx, sessions)
  reportEvents(ctx, sessions)
  requireAnswers(ctx, sessions)
  reportFailedCalls(ctx, sessions)
  checkSteps(ctx, sessions)
  checkToolCalls(ctx, sessions)
  supportResuming(ctx, sessions)
  keepCallIdsUnique(ctx) // after that, so that a replay does not pass through it
  const serveTools = hostTools(ctx, sessions, HarnessError)

  channel.methods = {
    ping() {},
    open: params => sessions.open(params),
    close: ({ session }) => sessions.close(session),
    locate: params => sessions.locate(params),
    start: params => sessions.start(params),
    pause: ({ session }) => sessions.pause(session),
    stop: ({ session }) => sessions.stop(session),
    items: ({ session }) => sessions.runOf(session).view.items,
    async probe({ session, notes, question }) {
      const failure = await sessions.runOf(session).view.probe(new Map(Object.entries(notes)), question)
      return failure && failureOf(failure)
    },
    withhold({ session, notes }) {
      const { transcript, view } = sessions.runOf(session)
      transcript.withhold(notes)
      view.apply(transcript.withheld)
    },
    notify: notices(ctx, sessions, createUserMessage),
    tools: ({ tools }) => serveTools(tools),
    ...listingMethods(ctx),
    ...programMethods(shell),
  }
  // The loader waits for this plugin, so the plugin cannot wait for the loader.
  ctx.loader.await().catch(() => {}).then(() => {
    requirePlugins(ctx, patched)
    channel.send('Ready')
  })
}

function reportEvents(ctx, sessions) {
  ctx.on('agent/assistant-stream', ({ agent, frame }) => {
    const run = sessions.runOf(agent.id)
    if (!run?.speaks(agent.session)) return
    if (frame.type === 'start') run.newAttempt()
    else if (frame.chunk?.type === 'text-delta') run.say(frame.chunk.text)
  })
  ctx.on('session/event', (session, event) => sessions.runOf(session.id)?.observe(session, event))
  ctx.on('llm/stream', async function* (_options, next) {
    for await (const chunk of next()) {
      if (channel.congestion) await channel.congestion
      yield chunk
    }
  })
}

// DSH retries a reply only if it has no content at all. One that holds no answer is made to fail in the same way.
function requireAnswers(ctx, sessions) {
  ctx.on('llm/stream', async function* ({ sessionId, purpose }, next) {
    const run = sessions.runOf(sessionId)
    if (purpose || !run?.speaks({ id: sessionId })) return yield* next()
    let says, calls
    for await (const chunk of next()) {
      says ||= /\S/.test(chunk.type === 'text-delta' ? chunk.text : chunk.block?.type === 'text' ? chunk.block.text : '')
      calls ||= (chunk.blockType ?? chunk.block?.type) === 'tool-call'
      const ending = chunk.type === 'finish' && !chunk.reason.failure && chunk.reason.kind
      // DSH drops the tool calls of a reply that was cut off, and the text before them is not an answer.
      if (!ending || (ending === 'max-tokens' ? says && !calls : says || calls)) {
        yield chunk
        continue
      }
      const failure = { code: 'EMPTY_RESPONSE', message: `The reply ended (${ending}) with no answer and no whole tool call.` }
      yield { type: 'finish', reason: { kind: 'error', failure } }
    }
  })
}

// The host is asked before DSH tries its own remedies, and again if they give up.
function reportFailedCalls(ctx, sessions) {
  ctx.on('llm/stream', async function* ({ sessionId, purpose }, next) {
    const run = sessions.runOf(sessionId)
    if (purpose !== 'compaction' || !run?.speaks({ id: sessionId })) return yield* next()
    for await (const chunk of next()) {
      if (chunk.type === 'finish') run.summaryFailure = chunk.reason.failure && failureOf(chunk.reason.failure)
      yield chunk
    }
  })
  ctx.on('agent/request-error', async ({ agent, failure, signal }, next) => {
    const run = sessions.runOf(agent.id)
    if (!run?.speaks(agent.session)) return next()
    run.view = new ModelView(sessions, run, agent.session)
    run.summaryFailure = undefined
    const ask = async final =>
      (await run.ask('CallFailed', { failure: failureOf(failure), final, summary: run.summaryFailure }, signal)).text
    let action = await ask(false)
    if (action === 'pass') action = (await next())?.kind ?? await ask(true)
    return action === 'retry' ? { kind: 'retry' } : undefined
  }, { prepend: true })
}

function checkSteps(ctx, sessions) {
  ctx.on('agent/pre-step', async ({ agent, messages: claimed, signal }, next) => {
    const run = sessions.runOf(agent.id)
    if (!run?.working || (run.delegated && agent.id === run.session)) return { kind: 'reject' }
    const resumes = claimed.some(({ source }) => source.resumes)
    const takenUp = resumes && run.resumption ? await run.resumption.takeUp(agent, claimed, signal) : []
    // A fork begins with its parent's messages, from which something may have been withheld since.
    new ModelView(sessions, run, agent.session).apply(run.transcript.withheld)
    const decision = await next()
    if (decision.kind === 'reject') return decision
    // DSH loads any skill whose name follows a slash anywhere in a message.
    const isAllowed = ({ source }) => source.kind !== 'skill-invocation' || run.skills.includes(source.name)
    const messages = [...takenUp, ...decision.messages.filter(({ source }) => !source.resumes)].filter(isAllowed)
    if (!run.speaks(agent.session)) return { ...decision, messages }
    run.admit(messages)
    return { ...decision, messages: [...run.recap.splice(0), ...messages] }
  }, { prepend: true })
  ctx.on('user-questions/request', ({ agent, questions }, next) => {
    const run = sessions.runOf(agent?.id)
    if (!run) return next()
    run.questions.push(...questions)
    return { answers: questions.map(({ id }) => ({ id, selected: [], custom: PENDING })) }
  })
}

const keyOf = (run, { agent, callId }) => run.stepsOf(agent.session).keyOf(callId)

function describeCall(run, { agent, name, arguments: args }) {
  const [json, clipped] = clip(JSON.stringify(args ?? {}), MAX_ARGUMENT_CHARS)
  return { tool: String(name).slice(0, 200), arguments: json, clipped, subagent: run.speaks(agent.session) ? '' : agent.session.id }
}

function request(type, run, call) {
  return run.ask(type, { call: keyOf(run, call), ...describeCall(run, call) }, call.signal)
}

// `asked` holds the calls that the host has heard of.
function reportResults(ctx, sessions, asked) {
  ctx.on('tools/result', (call, { content, isError, error, value }) => {
    const run = sessions.runOf(call.agent?.id)
    if (!run || error?.info?.code === NOT_STARTED) return
    const text = content.map(block => block.type === 'text' ? block.text : `[${block.type}]`).join('\n')
    if (!asked.has(call)) return run.working && run.callRejected({ ...describeCall(run, call), reason: brief(text) })
    const [output, clipped] = clip(text)
    const { exitCode, signal } = value?.kind === 'foreground' ? value : {}
    const background = ['background', 'promoted'].includes(value?.kind)
    run.callResult({ call: keyOf(run, call), output, clipped, failed: Boolean(isError), exitCode, signal, background })
  })
}

function checkToolCalls(ctx, sessions) {
  const asked = new WeakSet()
  const permitted = new WeakSet()
  const unreported = new WeakMap() // a call that the host has heard of -> its run
  const reportEnd = call => {
    const run = unreported.get(call)
    if (unreported.delete(call)) run.callEnded(keyOf(run, call))
  }
  // A result waits for those of the calls before it, and a call that is refused has nothing but a result.
  ctx.on('tools/execute', (call, next) => next().finally(() => reportEnd(call)), { prepend: true })
  ctx.on('tools/result', reportEnd)
  reportResults(ctx, sessions, asked)
  ctx.on('tools/pre-execute', async (call, next) => {
    const run = sessions.runOf(call.agent?.id)
    // Questions asked in one step are sent together.
    const open = run?.working || run?.paused || (run?.questions.length && call.name === 'ask_user_question')
    if (!open || !ctx.tools.get(call.name, call.agent)) return next()
    await sessions.flushBeforeCall(run, call.agent)
    asked.add(call)
    unreported.set(call, run)
    const { text, error } = await request('Permit', run, call)
    if (error && !text) return { kind: 'deny', reason: DEFERRED, info: { name: 'Deferred', code: NOT_STARTED } }
    if (error) return { kind: 'deny', reason: text }
    permitted.add(call)
    return next()
  }, { prepend: true })
  // A guard has the last word, whatever another plugin's listener decided.
  ctx.tools.guard(call => permitted.has(call) ? undefined : 'This tool is not available now.')
}

function hostTools(ctx, sessions, HarnessError) {
  let registered = []
  const output = { schema: { type: 'string' }, render: (_args, text) => [{ type: 'text', text }] }
  async function execute(_args, call) {
    const { text, error } = await request('ToolCall', sessions.runOf(call.agent.id), call)
    if (error) throw text ? new Error(text) : new HarnessError(DEFERRED, NOT_STARTED)
    return text
  }
  return tools => {
    for (const dispose of registered) dispose()
    registered = tools.map(tool => ctx.tools.register({ ...tool, output, execute, isConcurrencySafe: () => true }))
  }
}
