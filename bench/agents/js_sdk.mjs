// The agent on @a2a-js/sdk and Express. It is copied beside the installed packages, and run there.
import { timingSafeEqual } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { AgentCard, TaskState } from '@a2a-js/sdk'
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server'
import { jsonRpcHandler, UserBuilder } from '@a2a-js/sdk/server/express'
import express from 'express'

const PACE_MS = 20
const expected = Buffer.from(`Bearer ${process.env.BENCH_TOKEN}`)

async function* chunks(text) {
  const [command, count] = text.slice(0, 20).split(' ')
  if (command === 'paced') {
    for (let index = 0; index < Number(count); index++) {
      await sleep(PACE_MS)
      yield `${index}:${process.hrtime.bigint() / 1000n} `
    }
  } else if (command === 'hold') {
    yield 'holding'
    await new Promise(() => {})
  } else {
    yield text
  }
}

const status = state => ({ state, timestamp: new Date().toISOString() })

const agent = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const working = status(TaskState.TASK_STATE_WORKING)
    bus.publish(AgentEvent.task({ id: taskId, contextId, status: working, history: [userMessage], artifacts: [] }))
    let append = false
    for await (const value of chunks(userMessage.parts[0].content.value)) {
      const artifact = { artifactId: 'result', parts: [{ content: { $case: 'text', value } }] }
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append, lastChunk: false }))
      append = true
    }
    bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(TaskState.TASK_STATE_COMPLETED) }))
    bus.finished()
  },
  async cancelTask() {},
}

function bearerCheck(request, response, next) {
  const given = Buffer.from(request.headers.authorization ?? '')
  if (given.length === expected.length && timingSafeEqual(given, expected)) next()
  else response.status(401).end()
}

const app = express().disable('etag').disable('x-powered-by')
const server = app.listen(0, '127.0.0.1', 2048, () => {
  const url = `http://127.0.0.1:${server.address().port}`
  const supportedInterfaces = [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }]
  const card = AgentCard.fromJSON({ name: 'bench', supportedInterfaces, capabilities: { streaming: true } })
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), agent)
  // The handler's own parser stops at 100 kB.
  app.use(bearerCheck, express.json({ limit: '16mb' }))
  app.use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  console.log(url)
})
server.keepAliveTimeout = 300_000
