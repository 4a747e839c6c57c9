// What the host can ask about a preset, with no session open.
export function listingMethods(ctx) {
  return {
    skills: ({ preset }) => listSkills(ctx, preset),
    toolNames: ({ preset }) => listToolNames(ctx, preset),
  }
}

async function listSkills(ctx, preset) {
  await using scope = await ctx.get('agentPresets').acquireScope(preset)
  const skills = await ctx.get('skills').list({ scope: scope.key })
  return skills.filter(skill => skill.invocation.modelInvocable).map(({ name, description }) => ({ name, description }))
}

// Some plugins register their tools only for an agent, so the preset's scope alone would not show them all.
async function listToolNames(ctx, preset) {
  const handle = await ctx.agents.create({
    sessionId: crypto.randomUUID(),
    meta: { cwd: '/', agentPreset: preset },
    setup: async scope => { await ctx.get('agentPresets').mount(scope, preset) },
  })
  try {
    return ctx.tools.schemas(handle.agent).map(tool => tool.name)
  } finally {
    await handle.dispose()
  }
}
