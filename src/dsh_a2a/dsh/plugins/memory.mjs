// Keeps an idle runtime small. Node holds on to the memory of its busiest moment, and this gives it back.
import { createRequire } from 'node:module'
import v8 from 'node:v8'
import vm from 'node:vm'

export const name = 'a2a-memory'

const IDLE_SHARE = 0.01

// By itself glibc returns only the end of its heap, and keeps the free pages below that. Koffi is part of DSH.
function trimHeap() {
  try {
    createRequire('/snapshot/node/node_modules/')('koffi').load('libc.so.6').func('int malloc_trim(size_t)')(0)
  } catch {
    // Other C libraries have no such call.
  }
}

function withFlags(flags, work) {
  for (const flag of flags) v8.setFlagsFromString(`--${flag}`)
  const result = work()
  for (const flag of flags) v8.setFlagsFromString(`--no-${flag}`)
  return result
}

// `unset` names what was set in the environment for this process alone. What the boot left is collected at the first
// idle moment. A later collection takes `restSeconds` of idleness, and `growthBytes` more than the last one left.
export function apply(ctx, { unset, restSeconds, growthBytes }) {
  for (const name of unset) delete process.env[name]
  const collect = withFlags(['expose-gc'], () => vm.runInNewContext('gc'))

  let left = 0
  let idleSeconds = 0
  let before = performance.eventLoopUtilization()
  setInterval(() => {
    idleSeconds = performance.eventLoopUtilization(before).utilization < IDLE_SHARE ? idleSeconds + 1 : 0
    if (idleSeconds === (left ? restSeconds : 1) && process.memoryUsage.rss() > left + growthBytes) {
      // Compiled code goes too, as a turn soon compiles what it needs. A spare has no session, and keeps its warm-up's.
      const dropsCode = ctx.get('agents')?.list().length > 0
      if (dropsCode) v8.setFlagsFromString('--flush-baseline-code')
      // No other kind of collection shrinks the young generation and returns the free pages.
      const shrink = () => collect({ type: 'major', execution: 'sync', flavor: 'last-resort' })
      withFlags(dropsCode ? ['stress-flush-code', 'compact-on-every-full-gc'] : [], shrink)
      trimHeap()
      left = process.memoryUsage.rss()
    }
    before = performance.eventLoopUtilization()
  }, 1000).unref()
}
