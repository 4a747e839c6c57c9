// What happened between a task's messages: tool calls, approvals, subagents' text, errors, and whatever an executor noted.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { t } from '../core/text.js'
import { badge, code, muted } from '../ui/blocks.js'
import { icon } from '../ui/icons.js'
import { markdown } from '../ui/markdown.js'
import { argumentsView } from '../ui/parts.js'

const GIST_CHARS = 200
const MAIN_ARGUMENTS = ['command', 'file_path', 'pattern', 'path', 'url', 'query', 'description']

/** A line that unfolds. Its content is drawn only while it is open, since a task may have thousands. */
export function noteView(entry, { isOpen, isRunning, toggle }) {
  const { tone = 'plain', title, gist, outcome, content } = describe(entry, isRunning)
  const line = [
    h('b', title),
    h('span.gist', gist && shortened(String(gist))),
    entry.subagent && muted(t('note.subagent', { number: entry.subagent })),
    outcome && badge(tone, outcome, isRunning && entry.kind === 'tool' && !entry.result),
    h('time.muted.small', { datetime: entry.at, title: format.moment(entry.at) }, format.clock(entry.at)),
  ]
  if (!content) return h('div.note', { class: tone }, h('div', icon('info'), line))
  return h(
    'details.note',
    { class: tone, open: isOpen, ontoggle: ({ target }) => toggle(target.open) },
    h('summary', icon('forward'), line),
    isOpen && h('div.stack.tight', content()),
  )
}

const shortened = (text) => format.spelledOut(text.slice(0, GIST_CHARS)) + (text.length > GIST_CHARS ? '…' : '')

function describe({ kind, detail, result }, isRunning) {
  const prose = (text) => text && h('p.prose', String(text))
  switch (kind) {
    case 'tool':
      return {
        ...callOf(detail, () => result && outputView(result.detail)),
        ...(result ? outcomeOf(result.detail) : detail.call && unfinished(isRunning)),
      }
    case 'tool-result':
      return { title: String(detail.tool), ...outcomeOf(detail), content: () => outputView(detail) }
    case 'tool-refused':
      return { ...callOf(detail, () => prose(detail.reason)), tone: 'bad', outcome: t('note.refused') }
    case 'approval': {
      const decision = decisionOf(detail)
      const tone = { approved: 'good', withdrawn: 'plain' }[decision] ?? 'bad'
      return { ...callOf(detail), tone, outcome: t(`note.${decision}`) }
    }
    case 'resumed':
      return { tone: 'warn', title: t('note.resumed') }
    case 'notes-cut':
      return { tone: 'warn', title: t('note.notes-cut', { count: format.number(detail.limit) }) }
    case 'subagent-text':
      return { title: t('note.subagent-text'), gist: detail.output, content: () => kept(detail, markdown) }
    case 'subagent-error':
    case 'tool-error':
    case 'model-retry':
    case 'model-error':
    case 'runtime-error':
    case 'executor-error':
      return {
        tone: kind === 'model-retry' ? 'warn' : 'bad',
        title: t(`note.${kind}`, detail),
        gist: detail.message,
        outcome: detail.code && shortened(String(detail.code)),
        content: () => [prose(detail.message), detail.traceback && code(String(detail.traceback))],
      }
    default:
      return { title: shortened(kind), content: () => argumentsView(detail) }
  }
}

// Earlier releases did not record whether the wait ran out or the task was stopped.
function decisionOf({ allowed, answered, withdrawn }) {
  if (answered) return allowed ? 'approved' : 'denied'
  return withdrawn == null ? 'undecided' : withdrawn ? 'withdrawn' : 'unanswered'
}

function callOf({ tool, arguments: given, cut }, more) {
  const values = cut ? given : parsed(given)
  const main = MAIN_ARGUMENTS.map((name) => values?.[name]).find((value) => typeof value === 'string')
  const content = () => [
    given != null && (cut ? withCut(given, cut, argumentsView) : argumentsView(values)),
    more?.(),
  ]
  return {
    title: shortened(String(tool)),
    gist: main ?? (typeof given === 'string' ? given : JSON.stringify(given)),
    content: (given != null || more) && content,
  }
}

// A number keeps its spelling, and all its digits.
function parsed(json) {
  const exact = (_, value, { source } = {}) => (typeof value === 'number' && JSON.rawJSON?.(source)) || value
  try {
    return typeof json === 'string' ? JSON.parse(json, exact) : json
  } catch {
    return json
  }
}

function outcomeOf({ failed, exitCode, signal, background }) {
  if (background) return { tone: 'plain', outcome: t('note.background') }
  if (signal) return { tone: 'bad', outcome: t('note.killed', { signal }) }
  if (exitCode != null) return { tone: exitCode ? 'bad' : 'good', outcome: t('note.exit', { code: exitCode }) }
  return failed ? { tone: 'bad', outcome: t('note.failed') } : { tone: 'good', outcome: t('note.done') }
}

function unfinished(isRunning) {
  return isRunning ? { tone: 'accent', outcome: t('note.running') } : { tone: 'warn', outcome: t('note.noResult') }
}

function outputView(detail) {
  const printed = (text) => code(format.spelledOut(text.replaceAll('\r\n', '\n')))
  return [h('span.muted.small', t('note.output')), kept(detail, printed)]
}

const kept = ({ output, cut }, view) => (cut ? withCut(output, cut, view) : view(String(output ?? '')))

function withCut(start, { chars, end }, view) {
  const mark = chars == null ? t('note.restCut') : t('note.cut', { count: format.number(chars) })
  return [view(String(start)), h('p.cut', mark), end && view(String(end))]
}
