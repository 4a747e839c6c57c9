// Brief news of what an action did. A failure stays until it is dismissed.

import { h, redraw } from '../core/dom.js'
import { t } from '../core/text.js'
import { notice } from './blocks.js'
import { icon } from './icons.js'

const SHOWN_MS = 4000
const MOST = 3

let toasts = []
let count = 0

export function toast(text, tone = 'good') {
  const id = ++count
  toasts = [...toasts.filter((other) => other.text !== text), { id, text, tone }].slice(-MOST)
  if (tone === 'good') setTimeout(() => dismiss(id), SHOWN_MS)
  redraw()
}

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
  return h(
    'div.toasts',
    { role: 'status' },
    toasts.map(({ id, text, tone }) => h('div', { key: id }, notice(tone, '', text, tone !== 'good' && close(id)))),
  )
}
