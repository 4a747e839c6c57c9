// Keeps an idle runtime small. Node holds on to the memory of its busiest moment, and this gives it back.
import v8 from 'node:v8'
import vm from 'node:vm'

export const name = 'a2a-memory'

const TICK_MS = 1000
const IDLE_SHARE = 0.005

// `unset` names what was set in the environment for this process alone. `growthBytes` makes a collection worth its cost.
export function apply(ctx, { unset, growthBytes }) {
  for (const name of unset) delete process.env[name]
  v8.setFlagsFromString('--expose-gc')
  const collect = vm.runInNewContext('gc')
  v8.setFlagsFromString('--no-expose-gc')

  let least = 0
  let before = performance.eventLoopUtilization()
  setInterval(() => {
    const isIdle = performance.eventLoopUtilization(before).utilization < IDLE_SHARE
    if (isIdle && process.memoryUsage.rss() > least + growthBytes) {
      // No other kind of collection shrinks the young generation and returns the free pages.
      collect({ type: 'major', execution: 'sync', flavor: 'last-resort' })
      least = Infinity
    }
    least = Math.min(least, process.memoryUsage.rss())
    before = performance.eventLoopUtilization()
  }, TICK_MS).unref()
}
