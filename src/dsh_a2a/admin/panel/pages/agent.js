// One agent: how it is reached, its console, and its settings.

import { call, path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { go, link } from '../core/router.js'
import { t, term } from '../core/text.js'
import { agentForm } from '../forms/agent.js'
import { Editor } from '../forms/editor.js'
import { cardSummary } from '../ui/agent-card.js'
import { card, chip, chips, code, facts, frame, heading, muted, peek, tabs } from '../ui/blocks.js'
import { button, copyButton, copyable } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { loaded, missingPage } from '../ui/loading.js'
import { peerName } from '../ui/states.js'
import { unfinished } from '../ui/stopped-work.js'
import { toast } from '../ui/toasts.js'
import { missingKeyNotices, stateBadge } from './agent-problems.js'
import { beforeDisabling, defaultBadge, exposure, toggleButton } from './agents.js'
import { consoleView, forgetConversation } from './console.js'
import { agentFindings } from './findings.js'
import { taskTable } from './tasks.js'

const TABS = {
  '': ['overview.title', summary],
  console: ['console.title', consoleView],
  settings: ['settings.title', settings],
}

const NAMED = 5 // peers in a title

const editors = new Map() // by agent, so that unsaved changes outlast a look at another page

export function agentPage({ names: [name, tab = ''] }) {
  return loaded([read('agents')], ({ agents }) => {
    const agent = agents.find((other) => other.name === name)
    if (!agent || !Object.hasOwn(TABS, tab)) return missingPage()
    const { card } = agent.settings
    return [
      heading(
        {
          title: card.name || name,
          note: card.description,
          parent: [t('agents.title'), link(['agents'])],
          status: [stateBadge(agent), exposure(agent), defaultBadge(agent)],
        },
        toggleButton(agent),
        button(t('common.delete'), () => deleteDialog(name), { kind: 'danger', symbol: 'trash' }),
      ),
      agent.problems.length > 0 &&
        loaded([read('settings')], (server) => missingKeyNotices([agent], server.settings.providers)),
      agentFindings(agent),
      tabs(
        Object.entries(TABS).map(([key, [title]]) => [t(title), link(['agents', name, key].filter(Boolean))]),
        Object.keys(TABS).indexOf(tab),
      ),
      h('div.stack', { key: tab }, TABS[tab][1](agent)),
    ]
  })
}

function summary(agent) {
  const { name, enabled, url, cardUrl } = agent
  const address = (label, value) => h('div.field', h('span.muted.small', label), copyable(value, label))
  const tasks = read('tasks', { agent: name, limit: 5 }).data?.tasks ?? []
  return [
    h(
      'div.split',
      h(
        'div.stack',
        card(t('agents.addresses'), [address(t('agents.cardUrl'), cardUrl), address(t('agents.endpoint'), url)]),
        enabled && loaded([read(path('agents', name, 'card'))], publishedCard),
      ),
      card(t('agents.setup'), setup(agent)),
    ),
    tasks.length > 0 &&
      frame(
        t('overview.recent'),
        taskTable(tasks),
        h('a', { href: link(['tasks'], { agent: name }) }, t('overview.allTasks')),
      ),
  ]
}

function publishedCard(published) {
  const json = format.json(published)
  return card(t('agents.card'), [cardSummary(published), peek('JSON', code(json))], copyButton(json, t('agents.card')))
}

function setup({ peers, sandbox, settings }) {
  const names = (list, section) =>
    list.length ? chips(list.map((name) => chip(name, section && link([section])))) : muted(t('common.none'))
  const budget = settings.budget.tokensPerPeerPerDay
  return facts(
    [t('agent.executor'), settings.executor],
    sandbox && [t('agent.preset'), settings.preset],
    sandbox && [t('agent.model'), settings.model],
    sandbox && [t('health.sandbox'), term('sandbox', sandbox)],
    [t('peers.title'), settings.trustedPeers ? names(peers, 'peers') : t('agents.everyPeer')],
    [t('remotes.title'), names(settings.remotes, 'remotes')],
    [t('agents.approvals'), names(settings.approvals)],
    [t('agents.budget'), budget ? t('agents.perDay', { count: format.compact(budget) }) : muted(t('common.none'))],
  )
}

function settings({ name, settings }) {
  if (!editors.has(name)) editors.set(name, new Editor(path('agents', name), (draft) => beforeSaving(name, draft)))
  return editors.get(name).view(settings, (draft) => agentForm(draft, name))
}

/** A peer that loses its access loses its unfinished tasks too, and an agent that is disabled its queued ones. */
async function beforeSaving(agent, { original, values }) {
  const everyone = read('peers').data?.peers.map(({ name }) => name) ?? []
  const callers = ({ trustedPeers, anonymous }) => [...(trustedPeers ?? everyone), ...(anonymous ? ['-anonymous-'] : [])]
  const lost = callers(original).filter((peer) => !callers(values).includes(peer))
  const stops = lost.map((peer) => ({ agent, peer }))
  const disabling = original.enabled && !values.enabled && beforeDisabling(agent)
  const affects = async (filters) => (await unfinished(filters)).total !== 0
  if (!(await affects(stops))) return disabling && (await affects(disabling.stops)) && disabling
  const peers = lost.length > NAMED ? t('agents.peerCount', { count: lost.length }) : lost.map(peerName).join(', ')
  const title = t('agents.withdrawTitle', { name: agent, peers })
  return { title, text: disabling && disabling.text, stops, action: t('common.save') }
}

async function deleteDialog(name) {
  const { notices } = await call('GET', 'default-agent', { remove: name })
  const submit = async () => {
    await change('DELETE', path('agents', name))
    editors.get(name)?.discard()
    editors.delete(name)
    forgetConversation(name)
    toast(t('common.deleted', { name }))
    go(['agents'])
  }
  confirm({
    title: t('common.deleteTitle', { name }),
    text: [t('agents.deleteText'), ...notices],
    stops: [{ agent: name }],
    action: t('common.delete'),
    submit,
  })
}
