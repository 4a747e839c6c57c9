// Peers: who may call, and their tokens. A token is on the page only while its dialog is open.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { picks } from '../forms/inputs.js'
import { newName } from '../forms/name.js'
import { advancedFields, commonControls } from '../forms/settings.js'
import { ago, badge, chip, chips, empty, frame, heading, muted, notice, table } from '../ui/blocks.js'
import { button, copyable } from '../ui/buttons.js'
import { confirm, openDialog } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { countOf } from '../ui/states.js'
import { toast, toastNotices } from '../ui/toasts.js'
import { Claim } from './claim.js'
import { findingsBadge } from './findings.js'
import { grantedBy, regrant } from './grants.js'
import { snippetView } from './snippet.js'

const allAgents = () => read('agents').data?.agents ?? []

export function peersPage() {
  return [
    heading(
      { title: t('peers.title'), note: t('peers.note') },
      button(t('peers.add'), () => addDialog(), { kind: 'primary', symbol: 'plus' }),
    ),
    loaded([read('peers'), read('status'), read('agents')], ({ peers }, status) =>
      frame(null, peers.length ? peerTable(peers, status) : empty('peers', t('peers.empty'), t('peers.emptyHint'))),
    ),
  ]
}

function peerTable(peers, { resources }) {
  const used = new Map(resources.map((each) => [each.peer, each]))
  const resource = (label, field, written) => ({
    label,
    kind: 'figure',
    cell: ({ name }) => written(used.get(name)?.[field]),
  })
  return table(
    [
      {
        label: t('peer.name'),
        kind: 'name',
        cell: ({ name }) => h('div.row', h('b', name), findingsBadge('peers', name)),
      },
      { label: t('peers.signIn'), cell: credential },
      {
        label: t('agents.title'),
        kind: 'long',
        cell: reachedAgents,
      },
      {
        label: t('tasks.title'),
        kind: 'figure',
        cell: ({ name, tasks }) =>
          h('a', { href: link(['tasks'], { peer: name }) }, format.number(tasks && countOf(tasks))),
      },
      resource(t('peers.memory'), 'memoryBytes', format.size),
      resource(t('peers.cpu'), 'cpuCores', format.percent),
      resource(t('peers.disk'), 'diskBytes', format.size),
      {
        label: t('peers.lastSeen'),
        kind: 'figure',
        cell: ({ lastSeen }) => (lastSeen ? ago(lastSeen) : muted(t('common.never'))),
      },
      { kind: 'actions', cell: actions },
    ],
    peers,
    { key: ({ name }) => name },
  )
}

/** The agents that trust a peer, and that it cannot call because it or they are disabled. */
function outOfReach({ name, agents }) {
  const trusts = ({ settings }) => settings.trustedPeers?.includes(name) ?? true
  const names = allAgents().flatMap((agent) => (trusts(agent) && !agents.includes(agent.name) ? agent.name : []))
  const isEnabled = read('peers').data?.peers.find((peer) => peer.name === name)?.enabled
  const text = t(isEnabled === false ? 'peers.whenEnabled' : 'peers.disabledAgents', { names: names.join(', ') })
  return names.length > 0 && h('p.muted.small', text)
}

function reachedAgents(peer) {
  const reached = peer.agents.map((name) => chip(name, link(['agents', name])))
  return [reached.length ? chips(reached) : muted(t('common.none')), outOfReach(peer)]
}

function credential({ enabled, auth, hasToken }) {
  if (!enabled) return badge('plain', t('common.disabled'))
  if (auth === 'jwt') return badge('good', 'JWT')
  return hasToken ? badge('good', t('peers.token')) : badge('bad', t('peers.noToken'))
}

function actions(peer) {
  return h(
    'div.row',
    button(t('common.edit'), () => editDialog(peer), { kind: 'quiet' }),
    button(t('snippet.title'), () => snippetDialog(peer), { kind: 'quiet' }),
    peer.settings.tokenEnv && button(t('peers.rotate'), () => rotateDialog(peer), { kind: 'quiet' }),
    button(t('peers.revoke'), () => revokeDialog(peer), { kind: 'quiet danger' }),
  )
}

// An agent that trusts every peer has no list to be put on.
const withLists = (agents) => agents.filter(({ settings }) => settings.trustedPeers).map(({ name }) => name)

function accessFields(draft) {
  const open = allAgents()
    .filter(({ enabled, settings }) => enabled && !settings.trustedPeers)
    .map(({ name }) => name)
  return [
    fields(draft, 'peer', { agents: picks(withLists(allAgents()), { none: t('peers.nothingToChoose') }) }),
    open.length > 0 && h('p.muted.small', t('peers.openAgents', { names: open.join(', ') })),
  ]
}

/** The `agents` are ticked at first, and `added(name)` is told of the new peer. */
export function addDialog(agents = [], added) {
  const draft = new Draft({ name: '', agents: withLists(allAgents()).filter((name) => agents.includes(name)) }, 'peers')
  const claim = new Claim(draft)
  const add = async (identity) => {
    tokenDialog(await change('POST', 'peers', { ...identity, agents: draft.get('agents') }))
    added?.(identity.name)
  }
  openDialog({
    title: t('peers.add'),
    action: t('peers.add'),
    body: () => [fields(draft, 'peer', { name: newName('peer') }), claim.view(), accessFields(draft)],
    submit: () => claim.attempt(add),
    draft,
  })
}

function editDialog({ name }) {
  const latest = () => {
    const peer = read('peers').data?.peers.find((other) => other.name === name)
    return peer && { ...peer.settings, agents: grantedBy(allAgents(), 'trustedPeers', name) }
  }
  const draft = new Draft(latest(), 'peers', name)
  // Disabling a peer, or taking an agent from it, cancels its work.
  const stops = () => {
    const lost = draft.original.agents.filter((agent) => !draft.get('agents').includes(agent))
    const isDisabled = draft.original.enabled && !draft.get('enabled')
    return isDisabled ? [{ peer: name }] : lost.map((agent) => ({ agent, peer: name }))
  }
  const submit = async () => {
    const { agents: granted, ...changed } = draft.patch()
    const edit = { settings: changed, expected: draft.expected(changed) }
    if (Object.keys(changed).length) toastNotices(await change('PATCH', path('peers', name), edit))
    if (granted) await regrant('trustedPeers', name, draft.original.agents, granted)
    toast(t('common.saved'))
  }
  openDialog({
    title: t('common.editTitle', { name }),
    action: t('common.save'),
    body: () => [accessFields(draft), fields(draft, '', commonControls('peers')), advancedFields(draft, 'peers')],
    submit,
    draft,
    latest,
    stops,
  })
}

function tokenDialog({ name, token, agents }) {
  const address = ({ name, cardUrl }) =>
    h('div.field', h('span.muted.small', name), copyable(cardUrl, t('agents.cardUrl')))
  openDialog({
    title: t('peers.tokenTitle', { name }),
    once: true,
    body: () => [
      notice('warn', '', t('peers.tokenOnce')),
      copyable(token, t('peers.token')),
      (agents.length > 0 || !outOfReach({ name, agents })) &&
        h('p', t(agents.length ? 'peers.reaches' : 'peers.reachesNothing')),
      allAgents()
        .filter((agent) => agents.includes(agent.name))
        .map(address),
      outOfReach({ name, agents }),
    ],
  })
}

function snippetDialog({ name }) {
  const reached = () => allAgents().filter(({ enabled, peers }) => enabled && peers.includes(name))
  openDialog({
    title: t('snippet.titleFor', { name }),
    wide: true,
    draft: new Draft({}), // choosing a framework fills in nothing that could be lost
    body: () => snippetView(reached()) ?? (outOfReach({ name, agents: [] }) || h('p', t('peers.reachesNothing'))),
  })
}

function rotateDialog({ name }) {
  const submit = async () => tokenDialog(await change('POST', path('peers', name, 'rotate')))
  confirm({ title: t('peers.rotateTitle', { name }), text: t('peers.rotateText'), action: t('peers.rotate'), submit })
}

function revokeDialog({ name }) {
  const submit = async () => {
    await change('DELETE', path('peers', name))
    toast(t('peers.revoked', { name }))
  }
  confirm({
    title: t('peers.revokeTitle', { name }),
    text: t('peers.revokeText'),
    stops: [{ peer: name }],
    action: t('peers.revoke'),
    submit,
  })
}
