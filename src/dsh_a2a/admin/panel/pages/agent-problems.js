// Why an agent takes no task, and the way to the fix.

import { h } from '../core/dom.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { badge, notice } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { enabledBadge } from '../ui/states.js'
import { credentialDialog, keyNameOf } from './providers.js'

const isKey = ({ check }) => check === 'model key'

export const stateBadge = ({ enabled, problems }) =>
  problems.length ? badge('bad', t('agents.stopped')) : enabledBadge(enabled)

/** One notice for each missing key, however many agents need it, and one for each agent's other problems. */
export function problemNotices(agents, providers) {
  const keyOf = (agent) => keyNameOf(agent.settings.provider, providers)
  const keyless = agents.filter(({ problems }) => problems.some(isKey))
  return [
    [...new Set(keyless.map(keyOf))].map((name) => {
      const names = keyless.filter((agent) => keyOf(agent) === name).map((agent) => agent.name)
      const text = t('health.noKeyText', { name, agents: names.join(', ') })
      return notice(
        'warn',
        t('health.noKey'),
        text,
        button(t('providers.setKey'), () => credentialDialog(name)),
      )
    }),
    agents.map(({ name, problems }) => {
      const details = problems.filter((problem) => !isKey(problem)).map(({ detail }) => detail)
      const settings = h('a.button', { href: link(['agents', name, 'settings']) }, t('settings.title'))
      return details.length > 0 && notice('bad', t('health.agentStopped', { name }), details.join('\n'), settings)
    }),
  ]
}
