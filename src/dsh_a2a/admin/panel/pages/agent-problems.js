// Whether an agent takes tasks, and the way to a model key that it lacks.

import { t } from '../core/text.js'
import { badge, notice } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { enabledBadge } from '../ui/states.js'
import { agentFindingsBadge } from './findings.js'
import { credentialDialog, keyNameOf } from './providers.js'

const isKey = ({ check }) => check === 'model key'

export function stateBadge(agent) {
  if (agent.problems.length) return badge('bad', t('agents.stopped'))
  return agentFindingsBadge(agent) || enabledBadge(agent.enabled)
}

/** One notice for each missing key, however many agents need it. */
export function missingKeyNotices(agents, providers) {
  const keyOf = (agent) => keyNameOf(agent.settings.provider, providers)
  const keyless = agents.filter(({ problems }) => problems.some(isKey))
  return [...new Set(keyless.map(keyOf))].map((name) => {
    const names = keyless.filter((agent) => keyOf(agent) === name).map((agent) => agent.name)
    return notice(
      'warn',
      t('health.noKey'),
      t('health.noKeyText', { name, agents: names.join(', ') }),
      button(t('providers.setKey'), () => credentialDialog(name)),
    )
  })
}
