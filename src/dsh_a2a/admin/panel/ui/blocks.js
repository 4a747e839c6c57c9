// The pieces that pages are made of.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { goBackInstead } from '../core/history.js'
import { t } from '../core/text.js'
import { icon } from './icons.js'

/** `parent` is [label, link] of the page above. */
export function heading({ title, note, parent, status }, ...actions) {
  document.title = `${title} · dsh-a2a`
  return h(
    'header.heading',
    h(
      'div',
      parent && h('a.crumb', { href: parent[1], onclick: goBackInstead }, icon('back'), parent[0]),
      h('div.row', h('h1', { tabindex: -1 }, title), status),
      note && h('p.muted', note),
    ),
    h('div.row', actions),
  )
}

export function card(title, content, aside) {
  return frame(title, h('div.body.stack', content), aside)
}

/** A card whose content reaches its edges. */
export function frame(title, content, aside) {
  return h('section.card', { 'aria-label': title }, title && h('header', h('h2', title), aside), content)
}

export const badge = (tone, text, busy) => h('span.badge', { class: tone }, h('i.dot', { class: busy && 'busy' }), text)
export const chip = (text, href) => h(href ? 'a.chip' : 'span.chip', { href, title: text }, text)
export const chips = (items) => h('div.row.tight', items)
export const tile = (name, tone = 'accent') => h('span.tile', { class: tone }, icon(name))
export const muted = (text) => h('span.muted', text)

export function notice(tone, title, text, action) {
  const symbol = { good: 'check', accent: 'info' }[tone] ?? 'warning'
  return h(
    'div.notice',
    { class: tone, role: tone === 'bad' ? 'alert' : null },
    icon(symbol),
    h('div', title && h('strong', title), h('p.prose', text)),
    action,
  )
}

export function empty(symbol, title, text, action) {
  return h('div.empty', tile(symbol, 'plain'), h('h2', title), text && h('p', text), action)
}

export function skeleton() {
  return h('div.skeleton', { role: 'status', 'aria-label': t('common.loading') }, h('i'), h('i'), h('i'), h('i'))
}

/** Each row is [label, value]; one with no value is left out. */
export function facts(...rows) {
  return h(
    'dl.facts',
    rows.map((row) => row && (row[1] || row[1] === 0) && [h('dt', row[0]), h('dd', row[1])]),
  )
}

export function stat(label, value, note) {
  return h('div.card.stat', h('span.muted.small', label), h('b', value), h('span.muted.small', note))
}

export function ago(time) {
  return h('time.nowrap', { datetime: new Date(time).toISOString(), title: format.moment(time) }, format.relative(time))
}

/** Someone else's URL. It is never a link: it could lead to any service that trusts the operator's browser. */
export const external = (url) => h('code.prose', format.spelledOut(url))

export const code = (text) => h('pre', { tabindex: 0 }, text)

export function peek(label, content) {
  return h('details.peek', h('summary', icon('forward'), label), content)
}

/** Each column is {label, cell(row), kind}. With `href(row)`, a click anywhere on a row follows its link. */
export function table(columns, rows, { key, href }) {
  const shown = columns.filter(Boolean)
  const follow = (row) => (event) => {
    if (!event.target.closest('a, button') && getSelection().isCollapsed) location.hash = href(row)
  }
  return h(
    'table',
    h(
      'thead',
      h(
        'tr',
        shown.map(({ label, kind }) =>
          h('th', { scope: 'col', class: kind }, label ?? h('span.unseen', t('common.actions'))),
        ),
      ),
    ),
    h(
      'tbody',
      { steady: true },
      rows.map((row) =>
        h(
          'tr',
          { key: key(row), class: href && 'linked', onclick: href && follow(row) },
          shown.map(({ label, kind, cell }) => h('td', { class: kind, 'data-label': label }, cell(row))),
        ),
      ),
    ),
  )
}

/** Each tab is [label, link]. */
export function tabs(items, current) {
  return h(
    'nav.tabs',
    items.map(([label, href], at) => h('a', { href, 'aria-current': at === current ? 'page' : null }, label)),
  )
}
