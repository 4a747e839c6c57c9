// What stands in for data that has not arrived, or cannot.

import { h } from '../core/dom.js'
import { load } from '../core/live.js'
import { t } from '../core/text.js'
import { empty, frame, notice, skeleton } from './blocks.js'
import { button } from './buttons.js'

/** Draws `view` with the data of each entry (see `read`), once all have some. */
export function loaded(entries, view) {
  const failed = entries.find(({ error }) => error)
  const retry = failed?.route && button(t('common.retry'), () => load(failed), { symbol: 'refresh' })
  if (entries.every(({ data }) => data)) {
    const stale = failed && failed.error.code !== 'unreachable' // a lost connection has its own banner
    return [
      stale && notice('warn', t('common.stale'), failed.error.message, retry),
      view(...entries.map(({ data }) => data)),
    ]
  }
  if (!failed) return frame(null, skeleton())
  const missing = failed.error.code === 'not-found'
  return frame(
    null,
    h(
      'div',
      { role: 'alert' },
      empty('warning', t(missing ? 'common.notFound' : 'common.loadFailed'), failed.error.message, !missing && retry),
    ),
  )
}

/** For an address that names nothing. */
export function missingPage() {
  return frame(
    null,
    empty(
      'warning',
      t('common.notFound'),
      t('common.notFoundHint'),
      h('a.button', { href: '#/' }, t('overview.title')),
    ),
  )
}
