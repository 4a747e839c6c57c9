// The content of messages, artifacts and tool calls. All of it is someone else's: nothing in it runs, loads or links.

import { download, path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { t } from '../core/text.js'
import { code, external, muted } from './blocks.js'
import { button } from './buttons.js'
import { diffView } from './diff.js'
import { icon } from './icons.js'
import { markdown } from './markdown.js'

const MARKDOWN_TYPES = /^(text\/markdown|$)/

/** What an agent says is taken for Markdown, unless it names another type. */
export function partsView(taskId, parts, { isAgents }) {
  return parts.map((part) => {
    const { kind, text = '', mediaType = '', isCut } = part
    const content = {
      text: () => (isAgents && MARKDOWN_TYPES.test(mediaType) ? markdown(text) : h('p.prose', text)),
      data: () => code(text),
      url: () => attachment(part, h('p.small', external(text))),
      file: () => attachment(part, null, downloadButton(taskId, part)),
      patch: () => [attachment(part, null, downloadButton(taskId, part)), diffView(text)],
    }
    return [
      content[kind](),
      isCut && h('p.cut.row', t('part.cut', { size: format.size(part.size) }), downloadButton(taskId, part)),
    ]
  })
}

function attachment({ filename = '', mediaType, size }, more, action) {
  const details = [mediaType, size != null && format.size(size)].filter(Boolean).join(' · ')
  const name = h('b', format.spelledOut(filename))
  return h('div.attachment', icon('file'), h('div', name, ' ', muted(details), more), action)
}

function downloadButton(taskId, { kind, place, filename }) {
  const name = filename || { data: 'data.json', file: 'file' }[kind] || 'text.txt'
  const label = t('part.download', { name: format.spelledOut(name) })
  const save = () => download(path('tasks', taskId, 'part'), { place }, name)
  return button(label, save, { kind: 'quiet', symbol: 'download', bare: true })
}

export function argumentsView(values) {
  const block = (value) =>
    h('pre.whole', format.spelledOut(typeof value === 'string' ? value : format.json(value ?? null)))
  if (values?.constructor !== Object) return block(values)
  return h(
    'dl.arguments',
    Object.entries(values).map(([name, value]) => [h('dt', format.spelledOut(name)), h('dd', block(value))]),
  )
}
