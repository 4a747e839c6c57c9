// Modal dialogs, one at a time. The browser's own <dialog> traps the focus and gives it back. Only its own buttons close
// a dialog that holds something which would be lost.

import { h, redraw } from '../core/dom.js'
import { isOver } from '../core/live.js'
import { guard } from '../core/steady.js'
import { t } from '../core/text.js'
import { conflictsView } from '../forms/conflicts.js'
import { facts, notice } from './blocks.js'
import { button, submitButton } from './buttons.js'
import { StoppedWork } from './stopped-work.js'

let current = null
let count = 0

/**
 * `body()` draws the content, and `submit()` runs when the form is sent; `action` labels it, as text or a function.
 * The dialog then closes, unless `submit` threw or returned false. With no `submit` there is one button, which closes.
 * A form passes its `draft`, which places a failure beside its fields. If it edits something that exists, `latest()`
 * gives the server's present values for the draft to follow. `stops()` gives filters of tasks, if sending the form
 * would cancel those that are unfinished, and they are listed first. `once` marks content that is never shown again.
 */
export function openDialog(dialog) {
  closeDialog()
  const explain = (error) => dialog.draft?.explain(error) ?? error.message
  current = { explain, ...dialog, id: ++count, work: new StoppedWork(), busy: false, problem: null }
  redraw()
}

function closeDialog() {
  const element = current?.element
  current = null
  element?.close()
}

const wouldLose = (dialog) => dialog.busy || dialog.once || (dialog.draft?.dirty ?? dialog.isFilled)

/** For Escape and Back. A dialog that would lose something stays, and says how to close it. */
export function leaveDialog() {
  if (current && wouldLose(current)) current.wasLeft = !current.busy
  else closeDialog()
  redraw()
}

// A browser lets a page refuse only the first `cancel`, so the key itself is taken.
addEventListener('keydown', (event) => {
  if (event.key !== 'Escape' || event.isComposing || !current) return
  event.preventDefault()
  leaveDialog()
})
addEventListener('beforeunload', (event) => current && wouldLose(current) && event.preventDefault())

/**
 * Asks before something that cannot be undone. The `title` names its object, and `about` has facts that tell it from
 * others. `stops` holds filters of the tasks that it cancels. `text` may be a list of paragraphs.
 */
export function confirm({ text, about, stops, ...dialog }) {
  openDialog({
    ...dialog,
    kind: 'destroy',
    body: () => [about && facts(...about), [text].flat().map((each) => each && h('p', each))],
    stops: () => stops,
  })
}

async function send(dialog, event) {
  event.preventDefault()
  if (dialog.busy || dialog.work.isLoading) return
  Object.assign(dialog, { busy: true, problem: null, wasLeft: false })
  try {
    if (await dialog.work.hasGrown()) return
    if ((await dialog.submit?.()) !== false && current === dialog) closeDialog()
  } catch (error) {
    dialog.problem = { error, text: dialog.explain(error) }
  } finally {
    dialog.busy = false
  }
}

/** `above` is drawn inside the dialog, since everything outside it is dimmed and out of reach. */
export function dialogView(above) {
  const dialog = current
  if (!dialog) return null
  const { id, title, wide, body, draft, busy } = dialog
  const latest = dialog.latest?.()
  if (latest && !busy) draft.follow(latest)
  const created = (element) => {
    dialog.element = element
    element.addEventListener('input', () => (dialog.isFilled = true))
    element.showModal()
    element.querySelector('input, select, textarea')?.focus() // the browser would choose a body that scrolls
  }
  // A phone's Back button closes it without a key.
  const onclose = ({ target }) => {
    if (current !== dialog) return
    leaveDialog()
    if (current) target.showModal()
  }
  return h(
    'dialog',
    { key: id, class: wide && 'wide', 'aria-labelledby': 'dialog-title', created, onclose },
    h(
      'form',
      { novalidate: true, onsubmit: (event) => send(dialog, event) },
      h('header', h('h2', { id: 'dialog-title' }, title)),
      h('div.stack.body', body(), dialog.work.view(dialog.stops?.())),
      footer(dialog),
    ),
    above,
  )
}

function footer(dialog) {
  const { action = t('common.done'), dismiss = t('common.cancel'), kind, busy, problem, once, draft } = dialog
  const label = typeof action === 'function' ? action() : action
  const hint = once ? t('dialog.once', { button: label }) : t('dialog.filled', { button: dismiss })
  return h(
    'footer.stack.tight',
    { created: once && guard },
    draft && conflictsView(draft),
    problem && !isOver(problem.error) && notice('bad', '', problem.text),
    dialog.wasLeft && h('div', { role: 'status' }, notice('accent', '', hint)),
    h(
      'div.row.end',
      dialog.submit && button(dismiss, closeDialog, { 'aria-disabled': busy }),
      submitButton(label, { busy, kind, idle: dialog.work.isLoading }),
    ),
  )
}
