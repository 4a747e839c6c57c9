// What doctor finds wrong, on the overview and on the thing that it concerns. A finding is `about` an entry of the
// config, such as `agents.reviewer`, or a part of the panel, or nothing.

import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { badge, notice, peek } from '../ui/blocks.js'

const UNFOLDED = 4
const GRANTED = ['repositories', 'services', 'mcpServers', 'remotes']

export const isFailure = ({ result }) => result === 'fail'

/** Failures first. */
export function findings() {
  const found = read('doctor').data?.checks.filter(({ result }) => ['fail', 'warn'].includes(result)) ?? []
  return found.toSorted((a, b) => isFailure(b) - isFailure(a))
}

// A missing key has a notice of its own, with a button that sets it.
const listed = () => findings().filter(({ check }) => check !== 'model key')
const on = (...keys) => listed().filter(({ about }) => about === keys.join('.'))

/** Its own, and the failures of what it is granted. */
function onAgent({ name, enabled, settings }) {
  const granted = GRANTED.flatMap((section) => settings[section].flatMap((entry) => on(section, entry)))
  return [...on('agents', name), ...(enabled ? granted.filter(isFailure) : [])]
}

function findingNotice(finding, action) {
  return notice(isFailure(finding) ? 'bad' : 'warn', titleOf(finding), finding.detail, action)
}

function titleOf(finding) {
  const [section, name] = finding.about.split('.')
  if (!isFailure(finding) || !['agents', 'repositories', 'services'].includes(section)) return ''
  return t(`findings.${section}`, { name })
}

function placeOf(about) {
  const [section, name] = about.split('.')
  if (section === 'webhooks') return link(['tasks'], { push: 'failing' })
  return link(section === 'agents' && name ? [section, name, 'settings'] : [section])
}

/** Every finding, with the way to its fix. No failure is folded away. */
export function allFindings() {
  const show = ({ about }) => about && h('a.button', { href: placeOf(about) }, t('common.show'))
  const notices = listed().map((finding) => findingNotice(finding, show(finding)))
  const folded = notices.splice(Math.max(UNFOLDED, listed().filter(isFailure).length))
  return [notices, folded.length > 0 && peek(t('findings.more', { count: folded.length }), h('div.stack', folded))]
}

/** `findingsOn('services', name)` */
export const findingsOn = (...keys) => on(...keys).map((finding) => findingNotice(finding))

export const agentFindings = (agent) => onAgent(agent).map((finding) => findingNotice(finding))

// For a row or a card that has no room for notices.
const badgeOf = (found) => found.length > 0 && countBadge(found)
export const findingsBadge = (...keys) => badgeOf(on(...keys))
export const agentFindingsBadge = (agent) => badgeOf(onAgent(agent))

export function countBadge(found) {
  const failures = found.filter(isFailure).length
  const text = failures ? t('findings.failures', { count: failures }) : t('findings.warnings', { count: found.length })
  return h('span', { title: found.map(({ detail }) => detail).join('\n') }, badge(failures ? 'bad' : 'warn', text))
}
