// The list of agents, and creating one.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { go, link } from '../core/router.js'
import { t } from '../core/text.js'
import { agentForm } from '../forms/agent.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { newName } from '../forms/name.js'
import { badge, chip, chips, empty, frame, heading, notice, tile } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm, openDialog } from '../ui/dialogs.js'
import { icon } from '../ui/icons.js'
import { loaded } from '../ui/loading.js'
import { OPEN_STATES, countOf } from '../ui/states.js'
import { toast } from '../ui/toasts.js'
import { stateBadge } from './agent-problems.js'
import { Claim } from './claim.js'

export function agentsPage() {
  const settings = read('settings')
  const create =
    settings.data &&
    button(t('agents.new'), () => createDialog(settings.data.defaults.agent), { kind: 'primary', symbol: 'plus' })
  const guide = h('a.button', { href: link(['guide']) }, t('guide.title'))
  return [
    heading({ title: t('agents.title'), note: t('agents.note') }, create),
    loaded([read('agents'), settings], ({ agents }) =>
      agents.length
        ? h('div.gallery', { steady: true }, agents.map(agentCard))
        : frame(null, empty('agents', t('agents.empty'), t('agents.emptyHint'), guide)),
    ),
  ]
}

function agentCard(agent) {
  const { name, enabled, peers, sandbox, tasks, settings } = agent
  const open = countOf(tasks, OPEN_STATES)
  const counts = [
    t('agents.peerCount', { count: peers.length }),
    tasks && t('agents.taskCount', { count: format.number(countOf(tasks)) }),
    open && t('contexts.open', { count: open }),
  ]
  const tab = (key, symbol) =>
    h('a.button.quiet', { href: link(['agents', name, key]) }, icon(symbol), t(`${key}.title`))
  return h(
    'article.card.summary',
    { key: name, 'aria-label': name },
    h(
      'div.identity',
      tile('agents', enabled ? 'accent' : 'plain'),
      h('div', h('h2', h('a', { href: link(['agents', name]) }, settings.card.name || name)), h('p.muted.mono', name)),
      stateBadge(agent),
    ),
    h('p.muted.prose.blurb', settings.card.description || t('agents.noDescription')),
    chips([
      sandbox ? [chip(settings.preset), chip(settings.model)] : chip(settings.executor),
      exposure(agent),
      defaultBadge(agent),
    ]),
    h('p.muted.small', counts.filter(Boolean).join(' · ')),
    h('footer.row.tight', tab('console', 'terminal'), tab('settings', 'settings'), toggleButton(agent, 'quiet last')),
  )
}

/** What makes an agent riskier than the defaults. */
export function exposure({ sandbox, settings }) {
  return [
    sandbox === 'none' && badge('bad', t('sandbox.none')),
    settings.anonymous && badge('warn', t('agents.anonymous')),
  ]
}

/** Marks the agent that callers reach without naming one. */
export function defaultBadge({ name, enabled }) {
  const { agent, path } = read('default-agent').data ?? {}
  return enabled && agent === name && badge('accent', t('agents.answersAt', { path }))
}

export function toggleButton({ name, enabled, tasks }, kind) {
  const toggle = async () => {
    await change('PATCH', path('agents', name), { settings: { enabled: !enabled } })
    toast(t(enabled ? 'common.nowDisabled' : 'common.nowEnabled', { name }))
  }
  const ask = () => confirm({ ...beforeDisabling(name), submit: toggle })
  const action = enabled && countOf(tasks, ['submitted']) ? ask : toggle
  return button(t(enabled ? 'common.disable' : 'common.enable'), action, { kind })
}

/** What to `confirm` if the agent has queued tasks. */
export const beforeDisabling = (name) => ({
  title: t('agents.disableTitle', { name }),
  text: t('agents.disableText'),
  stops: [{ agent: name, state: 'submitted' }],
  action: t('common.disable'),
})

/** `model` is a {provider, model} to start with, and `created(name)` is told of the new agent. */
export function createDialog(defaults, model, created = (name) => go(['agents', name])) {
  const draft = new Draft({ ...defaults, ...model, name: '', trustedPeers: [] }, 'agents')
  for (const key of Object.keys(model ?? {})) draft.alsoSent.add(key)
  const nameControl = newName('agent', (words) => {
    if (draft.get('card.name')) return
    draft.typed.delete('card.name')
    draft.set('card.name', words)
  })
  const claim = new Claim(draft)
  let notices = [] // kept while the next ones are read, or the form would jump at each letter
  const basePathNotices = () => {
    notices = read('default-agent', { add: draft.get('name') || '…' }).data?.notices ?? notices
    return notices.map((text) => notice('warn', '', text))
  }
  const add = async (identity) => {
    const { name, ...settings } = draft.patch()
    await change('POST', 'agents', { ...identity, settings })
    // A new agent trusts only the peers named for it; opening it to all is an edit.
    if (settings.trustedPeers === null)
      await change('PATCH', path('agents', name), { settings: { trustedPeers: null } })
    toast(t('agents.created', { name }))
    created(name)
  }
  openDialog({
    title: t('agents.new'),
    wide: true,
    action: t('agents.create'),
    body: () => [fields(draft, 'agent', { name: nameControl }), basePathNotices(), claim.view(), agentForm(draft)],
    submit: () => claim.attempt(add),
    draft,
  })
}
