// The open sessions. Each has at most one run, and what a run started is stopped before its end is reported.
import fs from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe } from './channel.mjs'
import { PAUSED, Resumption } from './resume.mjs'
import { Run } from './run.mjs'
import { Transcript } from './transcript.mjs'

const JOB_WAIT_MS = 2000
const BY_USER = { kind: 'user' }

export class Sessions {
  #open = new Map() // session id -> { handle, transcript, folder, run, ended }
  #closing = new Map() // session id -> promise
  #roots = new Map() // live subagent's session id -> the open session that it descends from

  constructor(ctx, channel, dsh) {
    Object.assign(this, { ctx, channel, dsh })
    ctx.on('session/created', ({ id, header }) => {
      const root = this.#rootOf(header.parentSession)
      if (!root) return
      this.#roots.set(id, root)
      root.run?.adopt(id)
    })
    ctx.on('session/disposed', ({ id }) => { this.#roots.delete(id) })
    ctx.on('tools/execute', (call, next) => next().finally(() => this.#leaveLostFolder(call.agent).catch(() => {})))
  }

  runOf(id) {
    return this.#rootOf(id)?.run
  }

  // A call is on disk before the host hears of it, so a run that is resumed finds it there.
  async flushBeforeCall(run, { session }) {
    run.recordDelegation()
    await Promise.all([...new Set([session, run.transcript.session])].map(each => this.ctx.sessions.flush(each)))
  }

  #rootOf(id) {
    return this.#open.get(id) ?? this.#roots.get(id)
  }

  // Resolves to the size of the session's history. A session begins in `cwd`, the workspace, and then moves to its own
  // `folder`: DSH groups sessions by where they began, and looks through every group each time that it opens one.
  async open({ session, cwd, folder = cwd, preset, provider, model }) {
    const { ctx } = this
    await this.#closing.get(session)
    const stored = Boolean(await ctx.sessionPersistence.stat(session))
    const common = {
      agentOptions: { provider, model },
      setup: async scope => { await ctx.get('agentPresets').mount(scope, preset) },
    }
    const handle = await (stored
      ? ctx.agents.resume({ resumeSessionId: session, ...common })
      : ctx.agents.create({ sessionId: session, meta: { cwd, agentPreset: preset }, ...common }))
    // A session keeps the folder that it began in, but the operator may have moved the workspace since.
    const hasYetToMove = folder !== cwd && ctx.workingDirectory.get(handle.agent.session) === cwd
    if (hasYetToMove || handle.agent.session.header.cwd !== cwd) {
      await ctx.workingDirectory.set(handle.agent, folder).catch(async error => {
        await handle.dispose()
        throw error
      })
    }
    const transcript = new Transcript(handle.agent.session, this.dsh)
    this.#open.set(session, { handle, transcript, folder })
    return transcript.size
  }

  async close(session) {
    const { handle } = this.#open.get(session) ?? {}
    if (!handle) return
    this.#open.delete(session)
    const closed = handle.dispose()
    this.#closing.set(session, closed.catch(() => {}))
    await closed.finally(() => this.#closing.delete(session))
  }

  locate({ session, request }) {
    const found = this.#open.get(session).transcript.find(request)
    if (found && !found.isLatest) return 'earlier'
    return found?.isTakenUp ? 'latest' : 'absent'
  }

  // With `resume` the run was interrupted before, and with no `content` it carries on from the log.
  start({ session, run: id, task, request, content, skills, delegate, recapChars, resume }) {
    const record = this.#open.get(session)
    if (record.run) throw new Error('The session is busy.')
    const { handle: { agent }, transcript } = record
    const run = record.run = new Run(this.channel, { id, task, session, skills, delegated: Boolean(delegate), transcript })
    record.ended = (async () => {
      let error
      try {
        await this.#leaveLostFolder(agent)
        const found = resume && transcript.find(request)
        run.requestKey = delegate ? found?.key : undefined
        if (!content) {
          await this.#resume(record, found, resume)
        } else {
          const prompt = await this.#admit(content)
          await settleEarlier(run)
          const hasTurns = !delegate || this.ctx.get('subagents').getProvider(delegate)?.inheritsParentContext
          run.recap = transcript.recap(hasTurns, recapChars, found?.seq)
          const names = { task, request }
          if (run.working) await (delegate ? this.#delegate(record, names, prompt, delegate) : this.#turn(record, names, prompt))
        }
        // A subagent's running call is not cut short.
        if (run.paused) await Promise.all(this.#agentsOf(run).map(each => each.whenIdle()))
      } catch (thrown) {
        error = describe(thrown)
      }
      run.abort.abort()
      await this.#settle(agent, run.paused ? PAUSED : undefined)
      const { size } = transcript
      await this.ctx.sessions.flush(agent.session).catch(thrown => { error ??= describe(thrown) })
      record.run = undefined
      run.end(error, size)
    })().catch(thrown => {
      // Work that cannot be stopped in an orderly way must still stop.
      console.error(thrown)
      process.exit(1)
    })
  }

  // Drops the model calls in flight. An agent that is calling tools stops by itself, before its next step.
  pause(session) {
    const { handle, run } = this.#open.get(session)
    if (!run?.working) return
    run.paused = true
    this.ctx.get('goals')?.disarm(handle.agent)
    // A workflow in the background would go on without its subagents' answers, and report that it had completed.
    for (const agent of this.#agentsOf(run)) this.#killJobs(agent, PAUSED, 'workflow')
    for (const agent of this.#agentsOf(run)) if (!run.stepsOf(agent.session).isCalling) agent.cancel(BY_USER)
  }

  #agentsOf(run) {
    return this.ctx.agents.list().filter(agent => this.runOf(agent.id) === run)
  }

  async stop(session) {
    const { handle, run, ended } = this.#open.get(session) ?? {}
    if (!run) return
    run.abort.abort()
    await this.#settle(handle.agent)
    await ended
    await killDetached([session, ...run.children])
  }

  // An image that DSH cannot decode is left out. The prompt also gives it as a file.
  async #admit(content) {
    const attachments = this.ctx.get('attachments')
    const admitted = []
    for (const part of content) {
      admitted.push(...await attachments.admitPromptContent([part]).catch(error => {
        if (!attachments.isAttachmentError(error)) throw error
        return [{ type: 'text', text: '[This file could not be shown as an image.]' }]
      }))
    }
    return admitted
  }

  // DSH leaves a folder that is gone for the workspace, and stays in one that it cannot enter, where every step fails.
  async #leaveLostFolder(agent) {
    const { workingDirectory } = this.ctx
    const { folder } = this.#rootOf(agent.id)
    await fs.access(workingDirectory.get(agent.session), fs.constants.R_OK | fs.constants.X_OK).catch(async () => {
      await fs.mkdir(folder, { recursive: true })
      await workingDirectory.set(agent, folder)
    })
  }

  async #turn({ handle: { agent }, run }, names, content) {
    // The inbox is durable: without this, a prompt queued before a crash would run first.
    agent.cancel(BY_USER)
    agent.followup(this.dsh.createUserMessage({ content, source: { ...BY_USER, ...names } }))
    await this.#quiet(agent, run)
  }

  async #delegate({ handle: { agent: parent }, transcript, run }, names, prompt, provider) {
    const { signal } = run.abort
    run.requestKey ??= transcript.asked(names, prompt)
    await this.ctx.sessions.flush(parent.session)
    const spec = { provider, label: 'A2A task', delivery: 'caller', signal, request: { parent, prompt } }
    const child = await this.ctx.get('subagents').startActivation(spec)
    try {
      if (!signal.aborted) await child.result
    } finally {
      await child.dispose()
      if (!run.paused) run.recordAnswer()
    }
  }

  async #resume({ handle: { agent }, run }, { seq, time, child, isAnswered }, resume) {
    run.resumption = new Resumption(this, run, { seq, time }, resume)
    agent.cancel(BY_USER)
    if (!run.delegated) {
      run.resumption.wakeRoot(agent)
      return this.#quiet(agent, run)
    }
    await run.resumption.wakeChild(agent, child)
    await this.ctx.get('subagents').waitForChildren(agent)
    if (!run.paused && !isAnswered) run.recordAnswer()
  }

  // An idle agent is not finished while a subagent or an armed goal can wake it.
  async #quiet(agent, run) {
    for (;;) {
      await agent.whenIdle()
      if (!run.working || run.failure) return
      const { seq } = agent.session
      if (await this.ctx.get('subagents')?.waitForChildren(agent)) continue
      if (agent.status !== 'idle' || agent.session.seq !== seq) continue
      const goal = this.ctx.get('goals')?.get(agent)
      if (goal?.phase !== 'active' || goal.activation !== 'armed') return
      await sleep(10)
    }
  }

  // Stops the turn, the goal, the jobs and the subagents.
  async #settle(agent, reason = 'The task has ended.') {
    const { ctx } = this
    ctx.get('goals')?.disarm(agent)
    agent.cancel(BY_USER)
    const jobsEnded = this.#killJobs(agent, reason)
    const children = ctx.agents.list().filter(other => other.session.header.parentSession === agent.id)
    if (children.length) await ctx.get('subagents').drainChildren(agent, children.map(child => child.id))
    await jobsEnded
    agent.cancel(BY_USER)
    await agent.whenIdle()
  }

  // All of the agent's, or those of one `kind`.
  #killJobs(agent, reason, kind) {
    const jobs = this.ctx.get('jobs')
    const running = jobs?.list(agent.id).filter(job => job.status === 'running' && (!kind || job.kind === kind)) ?? []
    // A job that has a waiter counts as reported, so its end wakes nobody.
    const waits = running.map(job => jobs.wait(job.id, JOB_WAIT_MS, agent.id))
    for (const job of running) jobs.kill(job.id, agent.id, reason)
    return Promise.allSettled(waits)
  }
}

async function settleEarlier(run) {
  const requests = run.transcript.unsettled
  if (!requests.length) return
  const { text, error } = await run.ask('Unsettled', { requests })
  if (error) throw new Error(text)
  for (const [task, note] of Object.entries(JSON.parse(text))) run.transcript.settle(task, note)
}

// DSH marks its shells' environment with their session. A process that drops the mark lasts until its jail is killed.
async function killDetached(sessions) {
  const marks = sessions.map(id => `DSH_SESSION_ID=${id}`)
  for (const pid of await fs.readdir('/proc').catch(() => [])) {
    if (!/^\d+$/.test(pid)) continue
    try {
      const environment = (await fs.readFile(`/proc/${pid}/environ`, 'latin1')).split('\0')
      if (marks.some(mark => environment.includes(mark))) process.kill(Number(pid), 'SIGKILL')
    } catch {
      // It has ended, or it is another user's.
    }
  }
}
