// Agents hold the lists of their peers and remotes. These edit those lists from the side of one peer or remote.

import { call, path } from '../core/api.js'
import { change } from '../core/live.js'

/** The agents whose `list` (`trustedPeers` or `remotes`) names `name`. */
export function grantedBy(agents, list, name) {
  return agents.filter(({ settings }) => settings[list]?.includes(name)).map((agent) => agent.name)
}

export async function regrant(list, name, before, after) {
  const { agents } = await call('GET', 'agents')
  for (const { name: agent, settings } of agents) {
    if (before.includes(agent) === after.includes(agent)) continue
    if (!settings[list]) continue // it has come to trust every peer, and a list would shut the others out
    const others = settings[list].filter((other) => other !== name)
    await change('PATCH', path('agents', agent), {
      settings: { [list]: after.includes(agent) ? [...others, name] : others },
      expected: { [list]: settings[list] },
    })
  }
}
