// Keeps an idle runtime small. Node holds on to the memory of its busiest moment, and this gives it back.
import v8 from 'node:v8'
import vm from 'node:vm'

export const name = 'a2a-memory'

const IDLE_SHARE = 0.01

// `unset` names what was set in the environment for this process alone. What the boot left is collected at the first
// idle moment. A later collection takes `restSeconds` of idleness, and `growthBytes` more than the last one left.
export function apply(ctx, { unset, restSeconds, growthBytes }) {
  for (const name of unset) delete process.env[name]
  v8.setFlagsFromString('--expose-gc')
  const collect = vm.runInNewContext('gc')
  v8.setFlagsFromString('--no-expose-gc')

  let left = 0
  let idleSeconds = 0
  let before = performance.eventLoopUtilization()
  setInterval(() => {
    idleSeconds = performance.eventLoopUtilization(before).utilization < IDLE_SHARE ? idleSeconds + 1 : 0
    if (idleSeconds === (left ? restSeconds : 1) && process.memoryUsage.rss() > left + growthBytes) {
      // No other kind of collection shrinks the young generation and returns the free pages.
      collect({ type: 'major', execution: 'sync', flavor: 'last-resort' })
      left = process.memoryUsage.rss()
    }
    before = performance.eventLoopUtilization()
  }, 1000).unref()
}
