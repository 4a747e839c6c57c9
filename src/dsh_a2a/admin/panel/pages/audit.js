// The audit trail: refusals, budget stops and what operators did, each as a sentence.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { read } from '../core/live.js'
import { preferences } from '../core/preferences.js'
import { has, t, term } from '../core/text.js'
import { description } from '../forms/settings.js'
import { badge, frame, heading, table } from '../ui/blocks.js'
import { PERIODS, filter, filterBar, nothing, pager, partyFilters } from '../ui/filters.js'
import { loaded } from '../ui/loading.js'
import { peerName, taskLink } from '../ui/states.js'

const TONES = {
  refusal: 'bad',
  budget: 'warn',
  approval: 'violet',
  task: 'plain',
  change: 'accent',
  'sign-in': 'plain',
}

export function auditPage({ query: { agent, peer, kind, action, period, cursor } }) {
  const options = (group, names) => Object.keys(names).map((name) => [name, t(`${group}.${name}`)])
  const wanted = { agent, peer, kind, action, cursor, within: PERIODS[period] }
  return [
    heading({ title: t('audit.title'), note: t('audit.note') }),
    filterBar(
      partyFilters(),
      filter('kind', options('audit.kind', TONES)),
      filter('period', options('period', PERIODS)),
    ),
    loaded([read('audit', wanted), description()], ({ entries, next }, { sections }) =>
      frame(null, [entries.length ? auditTable(entries, sections) : nothing('audit'), pager(next)]),
    ),
  ]
}

function auditTable(entries, sections) {
  const story = (entry) => [
    h('p.prose', entry.action === 'refused' ? refusal(entry) : action(entry)),
    h(
      'ul.changes',
      [...notes(entry.detail), ...changes(entry, sections)].map((line) => line && h('li.prose', line)),
    ),
  ]
  return table(
    [
      { label: t('audit.time'), cell: ({ at }) => h('time.nowrap', { datetime: at }, format.moment(at)) },
      { label: t('filter.kind'), cell: ({ kind }) => badge(TONES[kind], t(`audit.kind.${kind}`)) },
      { label: t('audit.event'), kind: 'long', cell: story },
      { label: t('audit.source'), cell: ({ detail }) => h('span.muted.nowrap', sourceOf(detail)) },
    ],
    entries,
    { key: ({ id }) => id },
  )
}

/** As `t`, but a value may be an element, and any other is set off as a name. */
function say(key, values) {
  const marks = Object.fromEntries(Object.keys(values).map((name) => [name, `\0${name}\0`]))
  const shown = (value) => (typeof value === 'object' ? value : h('b', format.spelledOut(String(value))))
  return t(key, marks)
    .split('\0')
    .map((piece, at) => (at % 2 ? shown(values[piece]) : piece))
}

const sourceOf = ({ via, source }) => (via ? term('audit.via', via) : source || format.NONE)
const inLanguage = (words) => words[preferences.language]
const list = (items) => items.join(t('audit.comma'))
const budgetOf = ({ budget, limit }) => [t(`audit.budget.${budget}`, { limit: format.number(limit) })]

function refusal({ actor, detail }) {
  const { agent, count, budget, disabled, reason } = detail
  return say(count > 1 ? 'audit.refusedOften' : 'audit.refused', {
    who: actor ? peerName(actor) : [t('audit.unknownCaller')],
    where: agent ? term('party', agent) : [t('audit.theServer')],
    count: format.number(count),
    why: budget ? budgetOf(detail) : [term('audit.reason', disabled ? 'DISABLED' : reason)],
  })
}

function action({ actor, action, detail }) {
  const [group, verb] = action.split('.')
  const key = [`audit.do.${action}`, has(`audit.noun.${group}`) && `audit.do.${verb}`].find((each) => has(each))
  return say(key ?? 'audit.do.other', {
    ...detail,
    action,
    noun: [term('audit.noun', group)],
    peer: peerName(detail.peer ?? actor),
    task: detail.task && taskLink(detail.task),
    until: detail.until && format.moment(detail.until),
    why: detail.budget && budgetOf(detail),
  })
}

function notes({ agents, newToken, newKey, newKeys, revoke, stored, folders, changes }) {
  return [
    agents?.length > 0 && !changes && say('audit.agents', { names: list(agents) }),
    (newToken || newKey) && t('audit.newSecret'),
    newKeys && say('audit.newKeys', { names: list(newKeys) }),
    revoke === true && t('audit.oldKeysDropped'),
    stored === 'adopt' && t('audit.adopted'),
    folders?.length > 0 && say('audit.folders', { names: list(folders) }),
  ]
}

function changes({ action, detail }, sections) {
  // An entry of release 0.1.0 has only the new values.
  const earlier = Object.entries(detail.settings ?? {}).map(([key, to]) => ({
    path: [...(detail.name ? [`${action.split('.')[0]}s`, detail.name] : []), ...key.split('.')],
    ...(to === '(changed)' ? { hidden: true } : { to }),
  }))
  return (detail.changes ?? earlier).map(({ path, ...change }) => {
    const [section, name, ...keys] = Object.hasOwn(sections, path[0]) ? path : ['server', null, ...path]
    const fields = fieldsAlong(sections[section].fields, keys.join('.'))
    // An edit of one entry may change another, as when a peer that is removed leaves the lists of agents.
    const isOwn = !name || (name === detail.name && section.startsWith(action.slice(0, 3)))
    const labels = [
      ...(isOwn ? [] : [inLanguage(sections[section].label), name]),
      ...fields.map(({ key, label }) => (label ? inLanguage(label) : key)),
    ]
    return say(`audit.change.${['from', 'to'].filter((side) => side in change).join('-') || 'hidden'}`, {
      setting: h('span', { title: path.join('.') }, labels.join(' › ')),
      from: wordsFor(change.from, fields.at(-1)),
      to: wordsFor(change.to, fields.at(-1)),
    })
  })
}

/** The descriptions of a dotted key: of each optional section that it lies in, and then its own. */
function fieldsAlong(fields, key) {
  if (!key) return []
  const field = fields.find((each) => `${key}.`.startsWith(`${each.key}.`)) ?? { key }
  return [field, ...fieldsAlong(field.fields ?? [], key.slice(field.key.length + 1))]
}

function wordsFor(value, { key, choices } = {}) {
  if (typeof value === 'boolean') return t(value ? 'audit.on' : 'audit.off')
  if (value == null && key === 'trustedPeers') return t('audit.everyPeer')
  if (Array.isArray(value)) return list(value) || t('audit.none')
  const choice = choices?.find((each) => each.value === value)
  return choice ? inLanguage(choice.label) : String(value ?? '') || t('audit.unset')
}
