// Modal dialogs, one at a time. The browser's own <dialog> traps the focus and gives it back.

import { h, redraw } from '../core/dom.js'
import { t } from '../core/text.js'
import { notice } from './blocks.js'
import { button, submitButton } from './buttons.js'

let current = null
let count = 0

/**
 * `body()` draws the content, and `submit()` runs when the form is sent; `action` labels it, as text or a function.
 * The dialog then closes, unless `submit` threw or returned false. With no `submit` there is one button, which closes.
 * `explain(error)` may place a failure beside its fields, and returns what is left to say.
 */
export function openDialog(dialog) {
  current?.element?.close()
  current = { ...dialog, id: ++count, busy: false, problem: '' }
  redraw()
}

export function closeDialog() {
  current?.element?.close()
}

export function confirm({ text, ...dialog }) {
  openDialog({ ...dialog, kind: 'destroy', body: () => h('p', text) })
}

async function send(dialog, event) {
  event.preventDefault()
  if (dialog.busy) return
  Object.assign(dialog, { busy: true, problem: '' })
  try {
    if ((await dialog.submit?.()) !== false) dialog.element.close()
  } catch (error) {
    dialog.problem = dialog.explain ? dialog.explain(error) : error.message
  } finally {
    dialog.busy = false
  }
}

/** `above` is drawn inside the dialog, since everything outside it is dimmed and out of reach. */
export function dialogView(above) {
  const dialog = current
  if (!dialog) return null
  const { id, title, wide, body, action = t('common.done'), dismiss = t('common.cancel'), kind, busy, problem } = dialog
  const created = (element) => {
    dialog.element = element
    element.showModal()
    element.querySelector('input, select, textarea')?.focus() // the browser would choose a body that scrolls
  }
  const onclose = () => current === dialog && (current = null)
  // Closing now would hide the outcome, and a new token with it.
  const oncancel = (event) => dialog.busy && event.preventDefault()
  return h(
    'dialog',
    { key: id, class: wide && 'wide', 'aria-labelledby': 'dialog-title', created, onclose, oncancel },
    h(
      'form',
      { novalidate: true, onsubmit: (event) => send(dialog, event) },
      h('header', h('h2', { id: 'dialog-title' }, title)),
      h('div.stack.body', body()),
      h(
        'footer.stack.tight',
        problem && notice('bad', '', problem),
        h(
          'div.row.end',
          dialog.submit && button(dismiss, closeDialog, { 'aria-disabled': busy }),
          submitButton(typeof action === 'function' ? action() : action, { busy, kind }),
        ),
      ),
    ),
    above,
  )
}
