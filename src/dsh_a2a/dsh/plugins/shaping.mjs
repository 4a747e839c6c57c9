// Applies an agent's `instructions` and `isolation.env`, and checks that the plugins of its `patches` have loaded.
import path from 'node:path'

// DSH fills in the variables of a section, but leaves a variable's own text as it is.
export function addInstructions(ctx, { variable, text }) {
  ctx.systemPrompt.variable(variable, () => text)
  ctx.systemPrompt.section({ name: 'a2a:instructions', order: 100, text: `{{${variable}}}` })
}

// DSH only warns of a plugin that it cannot import, and would run without it.
export function requirePlugins(ctx, names) {
  for (const { options, disabled, fiber } of ctx.loader.entries()) {
    if (fiber || disabled || !names.includes(options.name)) continue
    console.error(`The plugin ${options.name} of a patch cannot be loaded. Correct its row, or remove it.`)
    process.exit(1)
  }
}

// Only shells get the variables. DSH and its other programs do not, and the shell is not looked up in their PATH.
export function setShellEnvironment(ctx, { bash, env }) {
  ctx.inject(['subprocess'], ({ subprocess }) => {
    for (const method of ['spawn', 'spawnTerminal']) {
      const original = subprocess[method]
      subprocess[method] = function (spec) {
        const [program, ...rest] = spec.argv
        if (path.basename(program) !== 'bash') return original.call(this, spec)
        const argv = [path.isAbsolute(program) ? program : bash, ...rest]
        return original.call(this, { ...spec, argv, env: { ...spec.env, ...env } })
      }
    }
  })
}
