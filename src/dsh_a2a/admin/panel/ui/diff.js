// A unified diff, with its added and removed lines in colour.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'

const KINDS = { '+': 'ins', '-': 'del', '@': 'span.hunk' }

export function diffView(text) {
  const lines = text.replace(/\r?\n$/, '').split(/\r?\n/)
  const runs = []
  lines.forEach((line, at) => {
    const selector = namesFile(lines, at) ? 'b' : (KINDS[line[0]] ?? 'span')
    if (runs.at(-1)?.selector !== selector) runs.push({ selector, text: '' })
    runs.at(-1).text += `${format.spelledOut(line)}\n`
  })
  return h(
    'pre.diff',
    { tabindex: 0 },
    runs.map(({ selector, text }) => h(selector, text)),
  )
}

// A removed line may begin with `--- ` too, but only a file's two names stand right before a hunk.
function namesFile(lines, at) {
  const arePair = (first) => ['--- ', '+++ ', '@@'].every((start, index) => lines[first + index]?.startsWith(start))
  return lines[at].startsWith('diff ') || arePair(at) || arePair(at - 1)
}
