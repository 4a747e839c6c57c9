// Runs lines in a new session through DSH's command service, as its chat box does, and prints the results.
export const name = 'typist'
export const inject = ['agents', 'commands', 'loader']

export function apply(ctx, { lines, cwd }) {
  ctx.loader.await().then(async () => {
    const { agent } = await ctx.agents.create({ sessionId: 'typed', meta: { cwd } })
    const results = []
    for (const line of lines) {
      results.push((await ctx.commands.execute(agent, line, [], new AbortController().signal))?.result)
    }
    return results
  }).catch(String).then(outcome => console.log(`typed ${JSON.stringify(outcome)}`))
}
