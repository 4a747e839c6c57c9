// The Markdown that models write, as formatting. HTML stays text, and a link or an image is its words and its URL.
// Every pattern stops at the next mark of its own kind, so that no text takes more than linear time.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { code, external } from './blocks.js'
import { diffView } from './diff.js'

const MAX_DEPTH = 8 // of lists and quotes

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})(.*)/s
const HEADING = /^ {0,3}(#{1,6}) (.*)/s
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,}) *$/
const QUOTE = /^ {0,3}> ?/
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) /
const INLINE = new RegExp(
  [
    /\\(?<escaped>[`*_[\]#|<>~])/,
    /``(?<long>(?:[^`\n]|`(?!`))+)``|`(?<short>[^`\n]+)`/,
    /(?<image>!?)\[(?<words>[^[\]\n]*)\]\((?<url>[^()[\]\s]+)\)/,
    /\*\*\*(?!\s)(?<both>[^*\n]+)(?<!\s)\*\*\*/,
    /\*\*(?![\s*])(?<strong>(?:[^*\n]|\*(?!\*))+)(?<!\s)\*\*/,
    /~~(?<struck>[^~\n]+)~~/,
    /(?<![\w*/])\*(?!\s)(?<starred>[^*\n]+)(?<![\s/])\*(?![\w*])/,
    /(?<![\w/])_(?!\s)(?<underlined>[^_\n]+)(?<!\s)_(?!\w)/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
)

export const markdown = (text) => h('div.markdown', blocks(text.split(/\r?\n/), 0))

// Each reader takes the lines and a place. If its kind of block starts there, it gives [where it ends, how to draw it].
const READERS = [fenced, heading, rule, quote, list, table]

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return h('p.prose', lines.join('\n'))
  const drawn = []
  let words = []
  const endParagraph = () => {
    if (words.length) drawn.push(h('p.prose', inline(words.join('\n'))))
    words = []
  }
  for (let at = 0; at < lines.length; ) {
    const [end, draw] = READERS.reduce((found, reader) => found || reader(lines, at), null) || [at + 1]
    if (draw || isBlank(lines[at])) endParagraph()
    else words.push(lines[at])
    if (draw) drawn.push(draw(depth + 1))
    at = end
  }
  endParagraph()
  return drawn
}

const isBlank = (line) => !line.trim()
const indentOf = (line) => /^ */.exec(line)[0].length
const outdented = (line, spaces) => line.slice(Math.min(spaces, indentOf(line)))

function endOf(lines, at, belongs) {
  while (at < lines.length && belongs(lines[at])) at++
  return at
}

function fenced(lines, at) {
  const [, indent, fence, label] = FENCE.exec(lines[at]) ?? []
  if (!fence) return null
  const end = endOf(lines, at + 1, (line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())))
  const text = lines
    .slice(at + 1, end)
    .map((line) => outdented(line, indent.length))
    .join('\n')
  const draw = () =>
    h('div', label && h('span.muted.small', label), /^ *(diff|patch)$/.test(label) ? diffView(text) : code(text))
  return [end + 1, draw]
}

function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? []
  return marks && [at + 1, () => h(marks.length < 3 ? 'h3.prose' : 'h4.prose', inline(text))]
}

function rule(lines, at) {
  return RULE.test(lines[at]) && [at + 1, () => h('hr')]
}

function quote(lines, at) {
  const end = endOf(lines, at, (line) => QUOTE.test(line))
  const quoted = lines.slice(at, end).map((line) => line.replace(QUOTE, ''))
  return end > at && [end, (depth) => h('blockquote', blocks(quoted, depth))]
}

function list(lines, at) {
  const items = []
  for (let found; (found = ITEM.exec(lines[at] ?? '')); ) {
    const [marker, indent, number] = found
    if (items.length && Boolean(number) !== Boolean(items[0].number)) break
    const end = endOf(lines, at + 1, (line) => isBlank(line) || indentOf(line) > indent.length)
    const rest = lines.slice(at + 1, end).map((line) => outdented(line, marker.length))
    items.push({ number, content: [lines[at].slice(marker.length), ...rest] })
    at = end
  }
  const draw = (depth) =>
    h(
      items[0].number ? 'ol' : 'ul',
      items.map(({ number, content }) => h('li', number ? { value: Number(number) } : {}, blocks(content, depth))),
    )
  return items.length > 0 && [at, draw]
}

function table(lines, at) {
  const divider = lines[at + 1] ?? ''
  if (!(lines[at].includes('|') && /^[ |:-]+$/.test(divider) && divider.includes('|') && divider.includes('-')))
    return null
  const end = endOf(lines, at + 2, (line) => line.includes('|'))
  const row = (line, tag) =>
    h(
      'tr',
      cellsOf(line.trim().replace(/^\||(?<!\\)\|$/g, '')).map((cell) => h(tag, inline(cell.trim()))),
    )
  const body = () => lines.slice(at + 2, end).map((line) => row(line, 'td'))
  return [end, () => h('div.wide', { tabindex: 0 }, h('table', h('thead', row(lines[at], 'th')), h('tbody', body())))]
}

// A bar that is escaped, or stands in code, is part of its cell.
function cellsOf(line) {
  const cells = ['']
  for (const piece of line.split(/(\\\||`[^`]+`|\|)/)) {
    if (piece === '|') cells.push('')
    else cells[cells.length - 1] += piece.replaceAll('\\|', '|')
  }
  return cells
}

function inline(text) {
  const pieces = []
  let at = 0
  for (const { 0: whole, index, groups } of text.matchAll(INLINE)) {
    pieces.push(text.slice(at, index), marked(groups))
    at = index + whole.length
  }
  return [...pieces, text.slice(at)]
}

function marked({ escaped, long, short, image, words, url, both, strong, struck, starred, underlined }) {
  if (escaped) return escaped
  if (long || short) return h('code', long || short)
  if (url) return [image && `${t('markdown.image')} `, inline(words), words !== url && [' (', external(url), ')']]
  if (both) return h('strong', h('em', inline(both)))
  return h(strong ? 'strong' : struck ? 's' : 'em', inline(strong || struck || starred || underlined))
}
