// Brief news of what an action did. A failure goes with its cause: at the next action, on another page, or when the
// server is back. Since the cause may also be mended out of sight, it never stays for long.

import { h, redraw } from '../core/dom.js'
import { isOver } from '../core/live.js'
import { t } from '../core/text.js'
import { notice } from './blocks.js'
import { icon } from './icons.js'

const SHOWN_MS = { good: 4000, bad: 15_000 }
const MOST = 3

let toasts = []
let count = 0

export function toast(text, tone = 'good', error = null) {
  const id = ++count
  forgetFailures()
  toasts = [...toasts.filter((other) => other.text !== text), { id, text, tone, error }].slice(-MOST)
  if (tone in SHOWN_MS) setTimeout(() => dismiss(id), SHOWN_MS[tone])
  redraw()
}

export function forgetFailures() {
  toasts = toasts.filter(({ tone }) => tone !== 'bad')
}

addEventListener('hashchange', forgetFailures)

/** The server's `notices` stay until they are dismissed. */
export function toastNotices({ notices = [] }) {
  for (const text of notices) toast(text, 'warn')
}

function dismiss(id) {
  toasts = toasts.filter((other) => other.id !== id)
  redraw()
}

export function toastsView() {
  const close = (id) =>
    h('button.button.quiet', { 'aria-label': t('common.dismiss'), onclick: () => dismiss(id) }, icon('close'))
  toasts = toasts.filter(({ error }) => !(error && isOver(error)))
  return [
    h(
      'div.toasts',
      { role: 'status' },
      toasts.map(({ id, text, tone }) => h('div', { key: id }, notice(tone, '', text, tone !== 'good' && close(id)))),
    ),
    h('p.pause-note.muted.small', t('list.paused')),
  ]
}
