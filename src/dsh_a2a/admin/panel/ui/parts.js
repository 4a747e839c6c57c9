// The content of messages, artifacts and tool calls. All of it is someone else's, and none of it is interpreted.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { code, external, muted } from './blocks.js'
import { icon } from './icons.js'

export function partsView(parts = []) {
  return joined(parts).map((part) => {
    if (part.text != null) return h('p.prose', part.text)
    if ('data' in part) return code(format.json(part.data))
    const details = [part.mediaType, part.size != null && format.size(part.size)].filter(Boolean).join(' · ')
    return h(
      'div.attachment',
      icon('file'),
      h('div', h('b', part.filename), ' ', muted(details), part.url && h('p.small', external(part.url))),
    )
  })
}

/** An artifact whose text has moved into the history is left with an empty part. */
export const hasContent = (parts) => parts?.some(({ text }) => text !== '')

/** Streamed text comes in many parts, and reads as one. */
export function joined(parts) {
  const result = []
  for (const part of parts) {
    if (part.text != null && result.at(-1)?.text != null) result.push({ text: result.pop().text + part.text })
    else result.push(part)
  }
  return result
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
