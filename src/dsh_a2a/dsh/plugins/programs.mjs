// Runs a program for the host where DSH's own commands run, and so under the same limits and with the same network.
import { spawn } from 'node:child_process'

const OUTPUT_CHARS = 2000
const DRAIN_MS = 200

// As with DSH's own commands, only the program `bash` gets the variables of `shell`.
export function programMethods(shell) {
  const running = new Map()
  const kill = child => { try { process.kill(-child.pid, 'SIGKILL') } catch {} }
  process.on('exit', () => running.forEach(kill))
  return {
    runProgram: ({ key, argv: [program, ...args], cwd }) => new Promise(resolve => {
      const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(DSH|DEEPSEEK)_/.test(name)))
      const own = program === 'bash' ? shell : undefined
      const child = spawn(own?.bash ?? program, args, { cwd, env: { ...env, ...own?.env }, detached: true, stdio: ['ignore', 'pipe', 'pipe'] })
      let output = ''
      const end = status => { running.delete(key); resolve({ status, output }) }
      running.set(key, child)
      for (const stream of [child.stdout, child.stderr]) {
        stream.setEncoding('utf8').on('data', text => { output = (output + text).slice(-OUTPUT_CHARS) })
      }
      child.on('error', error => { output = error.message; end(127) })
      child.on('close', code => end(code ?? 137))
      // What it has left in the background may hold its output open.
      child.on('exit', code => setTimeout(end, DRAIN_MS, code ?? 137))
    }),
    killProgram: ({ key }) => { if (running.has(key)) kill(running.get(key)) },
  }
}
