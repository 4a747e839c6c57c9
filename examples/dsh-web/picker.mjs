// The wheel keeps a package that the workspace controller imports under another package, where Node does not look.
// This points the import there, and only then starts the controller.
import { registerHooks } from 'node:module'

const PICKER = '@deepseek-ai/dsh-host-directory-picker'

export const inject = ['loader']

export async function apply(ctx) {
  registerHooks({
    resolve: (name, context, next) =>
      next(name, name === PICKER ? { ...context, parentURL: next(`${PICKER}-browse`, context).url } : context),
  })
  await ctx.loader.create({ name: '@deepseek-ai/dsh-api-workspace-controller' })
}
