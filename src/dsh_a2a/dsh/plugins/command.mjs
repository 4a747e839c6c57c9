// `/a2a` in the user's own DSH chat. The typed words go to `dsh-a2a chat` on stdin: no shell and no model sees them.
import { execFile } from 'node:child_process'

export const name = 'a2a-command'
export const inject = ['commands']

const TIMEOUT_MS = 60_000

function relay({ command, args, env }, words, signal) {
  return new Promise(resolve => {
    const options = { signal, timeout: TIMEOUT_MS, env: { ...process.env, ...env } }
    const child = execFile(command, args, options, (failure, output, errors) => {
      if (!failure) return resolve({ kind: 'success', text: output })
      const cause = failure.killed ? 'dsh-a2a did not finish in time.' : 'dsh-a2a did not run. Repeat `dsh-a2a dsh install`.'
      resolve({ kind: 'error', text: errors || output || cause })
    })
    // A child that exits before it reads is reported above.
    child.stdin.on('error', () => {})
    child.stdin.end(words)
  })
}

export function apply(ctx, config) {
  ctx.effect(() => ctx.commands.register({
    name: 'a2a',
    description: 'Manage A2A agents, remotes, tasks and contexts',
    input: { hint: 'status | presets | agent | remote | task | context' },
    // DSH uploads its session log, and someone may paste a token here.
    recordInput: false,
    handler: ({ rawInput, signal }) => relay(config, rawInput, signal),
  }))
}
