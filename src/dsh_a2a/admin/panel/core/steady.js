// Keeps a live list still under the pointer, so that a click lands on what was read. A list is an element with `steady`.
// While the pointer is in one, its rows keep their places. Anywhere, a row's buttons ignore clicks just after they have
// appeared, moved or changed, which protects a finger too, and a pointer that is on its way. So does any other button
// that a drawing puts under the pointer, or gives another meaning there.

const GUARD_MS = 1000

const guards = new WeakMap() // element -> the timer that ends its guard
let pointer = null
let held = null // the list that the pointer was in at the last drawing

const lists = () => [...document.querySelectorAll('[data-steady]')]

function isPointedAt(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect()
  return pointer && pointer.x >= left && pointer.x < right && pointer.y >= top && pointer.y < bottom
}

/** Calls `redraw` when a list is let go. Typing or a new address means that the operator wants to see the page change. */
export function watchPointer(redraw) {
  const moveTo = (place) => {
    pointer = place
    if (held && !isPointedAt(held)) redraw()
  }
  for (const name of ['pointermove', 'pointerdown']) addEventListener(name, ({ x, y }) => moveTo({ x, y }))
  for (const name of ['pointercancel', 'beforeinput', 'hashchange', 'blur']) addEventListener(name, () => moveTo(null))
  addEventListener('scroll', () => moveTo(pointer))
  document.documentElement.onmouseleave = () => moveTo(null)
  addEventListener('click', ignoreGuarded, { capture: true })
}

/** Has the buttons in `element` ignore clicks for a moment. */
export function guard(element) {
  clearTimeout(guards.get(element))
  element.ariaDisabled = 'true'
  const timer = setTimeout(() => (element.ariaDisabled = null), GUARD_MS)
  guards.set(element, timer)
}

function ignoreGuarded(event) {
  const isByKey = event.detail === 0 // the focus stays with its button, wherever that goes
  // The second half of a double click was meant for the button that opened the dialog.
  const isLeftOver = event.detail > 1 && event.target.closest('dialog footer button')
  if (isByKey || !(isLeftOver || event.target.closest('[aria-disabled="true"] button'))) return
  event.preventDefault()
  event.stopPropagation()
}

/** Runs `draw`, which changes the page. */
export function steadily(draw) {
  const known = lists()
  held = document.querySelector('dialog[open]') ? null : known.find(isPointedAt)
  const anchor = held && ([...held.querySelectorAll('button'), ...held.children].find(isPointedAt) ?? held)
  const top = anchor?.getBoundingClientRect().top
  const before = new Map(known.flatMap((list) => [...list.children].map((row) => [row, buttonsOf(row)])))
  const pointedAt = buttonUnderPointer()
  document.documentElement.classList.remove('paused')
  draw()
  if (anchor?.isConnected) scrollOrPad(anchor.getBoundingClientRect().top - top)
  else document.querySelector('main')?.removeAttribute('style')
  const rows = known.flatMap((list) => [...list.children])
  rows.filter((row) => buttonsOf(row) !== (before.get(row) ?? '')).forEach(guard)
  // A dialog that was drawn opens first.
  queueMicrotask(() => {
    const { button, label } = buttonUnderPointer()
    if (button && (button !== pointedAt.button || label !== pointedAt.label)) guard(button.parentElement)
  })
}

function buttonUnderPointer() {
  const button = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest('button.button')
  return { button, label: button?.textContent }
}

function buttonsOf(row) {
  const described = (button) => {
    const { x, y } = button.getBoundingClientRect()
    return [Math.round(x), Math.round(y), button.textContent]
  }
  return String([...row.querySelectorAll('button')].map(described))
}

/** Makes up for what came or went above the list. Where the page cannot scroll that far, it is given room. */
function scrollOrPad(distance) {
  if (Math.abs(distance) < 1) return
  const { style } = document.querySelector('main')
  const offset = scrollY - (parseFloat(style.marginTop) || 0) + distance
  style.marginTop = `${Math.max(0, -offset)}px`
  style.minHeight = `${Math.max(0, offset) + innerHeight}px`
  scrollTo(scrollX, Math.max(0, offset))
}

/**
 * The rows to draw in `list`, given those that are `shown` and those that are `wanted`. In the list that is held, a row
 * that has gone stays as a placeholder, and a new one waits unless its place is at the end, as it always is in a queue.
 */
export function rowsToDraw(list, shown, wanted) {
  if (list !== held) return wanted
  const isShown = (row) => shown.some(({ identity }) => identity === row.identity)
  const placeholder = (row) => ({ ...row, props: { ...row.props, inert: true, 'aria-hidden': true } })
  const last = wanted.findLastIndex(isShown)
  const rows = [
    ...shown.map((row) => wanted.find(({ identity }) => identity === row.identity) ?? placeholder(row)),
    ...(last >= 0 || list.dataset.steady === 'queue' ? wanted.slice(last + 1) : []),
  ]
  const live = rows.filter((row) => wanted.includes(row))
  if (wanted.some((row, at) => live[at] !== row)) document.documentElement.classList.add('paused')
  return rows
}
