// The only code that draws the page. Strings become text nodes, and an element that is still wanted is updated in
// place, so a redraw keeps focus, selection, scroll position and half-typed input.

import { rowsToDraw, steadily, watchPointer } from './steady.js'

const SVG = 'http://www.w3.org/2000/svg'
const LIVE_PROPERTIES = new Set(['value', 'checked'])
const HOOKS = new Set(['key', 'created', 'updated'])

const drawn = new WeakMap() // node -> the description it was last drawn from
const memos = new WeakMap()
let root = null
let scheduled = false

/** Describes an element: `h('a.button', {href}, 'Text')`. Children may be nested lists; false and null are gaps. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.')
  const given = children[0]?.constructor === Object ? children.shift() : {}
  return new Description(
    tag,
    { ...given, class: [...classes, given.class].filter(Boolean).join(' ') || null },
    children,
  )
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children })
  }
}

export function mount(element, view) {
  root = { element, view }
  watchPointer(redraw)
  redraw()
}

/** Draws once, after the current event. Every event handler is followed by one. */
export function redraw() {
  if (scheduled || !root) return
  scheduled = true
  queueMicrotask(() => {
    scheduled = false
    steadily(() => patchChildren(root.element, [root.view()]))
  })
}

/** What `view` gave for `subject` last time, unless the `inputs` differ. An element drawn from that is left alone. */
export function memo(subject, inputs, view) {
  const last = memos.get(subject)
  if (!last?.inputs.every((input, at) => input === inputs[at])) memos.set(subject, { inputs, result: view() })
  return memos.get(subject).result
}

function flatten(children, prefix = '', found = []) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) return flatten(child, `${prefix}${index}.`, found)
    if (child == null || typeof child === 'boolean' || child === '') return
    const { tag, props, children } = child instanceof Description ? child : {}
    const identity = `${prefix}${props?.key == null ? index : `#${props.key}`} ${tag}`
    found.push(tag ? { identity, tag, props, children } : { identity, text: String(child) })
  })
  return found
}

function patchChildren(parent, children) {
  const present = [...parent.childNodes]
  const previous = new Map(present.map((node) => [drawn.get(node)?.identity, node]))
  const shown = present.map((node) => drawn.get(node))
  const nodes = rowsToDraw(parent, shown, flatten(children)).map((wanted) => {
    const node = previous.get(wanted.identity) ?? create(parent, wanted)
    previous.delete(wanted.identity)
    if (wanted.tag) patchElement(node, wanted)
    else patchText(node, wanted.text)
    drawn.set(node, wanted)
    return node
  })
  const kept = new Set(nodes)
  for (const node of present) if (!kept.has(node)) node.remove()
  arrange(parent, nodes)
}

function create(parent, { tag, props }) {
  if (!tag) return document.createTextNode('')
  const inDrawing = tag === 'svg' || (parent.namespaceURI === SVG && parent.tagName !== 'foreignObject')
  const element = inDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag)
  if (props.created) queueMicrotask(() => props.created(element))
  return element
}

function patchText(node, text) {
  // Appending leaves a selection in streamed text where it is.
  if (!text.startsWith(node.data)) node.data = text
  else if (text.length > node.length) node.appendData(text.slice(node.length))
}

function patchElement(element, { props, children }) {
  if (drawn.get(element)?.props === props) return
  const before = drawn.get(element)?.props ?? {}
  for (const name of Object.keys({ ...before, ...props })) {
    if (!HOOKS.has(name) && !LIVE_PROPERTIES.has(name) && props[name] !== before[name]) set(element, name, props[name])
  }
  patchChildren(element, children)
  for (const name of LIVE_PROPERTIES) {
    if (name in props && element[name] !== props[name]) element[name] = props[name]
  }
  if (props.updated) queueMicrotask(() => props.updated(element))
}

function set(element, name, value) {
  if (name.startsWith('on')) element[name] = value ? (event) => void handle(value, event) : null
  else if (name === 'steady') element.dataset.steady = value
  else if (value == null || (value === false && !name.startsWith('aria-'))) element.removeAttribute(name)
  else if (name === 'href' && !value.startsWith('#/')) element.removeAttribute(name) // no link leaves the panel
  else element.setAttribute(name, value === true && !name.startsWith('aria-') ? '' : value)
}

async function handle(handler, event) {
  const result = handler(event)
  redraw()
  if (result instanceof Promise) await result.finally(redraw)
}

// Moving a node drops its focus and selection, so the others move around the one that has them.
function arrange(parent, nodes) {
  if (nodes.every((node, index) => parent.childNodes[index] === node)) return
  const selection = getSelection()
  const inUse = selection.type === 'Range' ? selection.anchorNode : document.activeElement
  let cursor = parent.firstChild
  for (const node of nodes) {
    if (node === cursor || (node.parentNode === parent && node.contains(inUse))) cursor = node.nextSibling
    else parent.insertBefore(node, cursor)
  }
}
