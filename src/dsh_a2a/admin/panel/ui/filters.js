// Filters and paging for long lists. Both live in the address.

import { h } from '../core/dom.js'
import { DAY, HOUR } from '../core/format.js'
import { read } from '../core/live.js'
import { link, refine, route } from '../core/router.js'
import { t, term } from '../core/text.js'
import { empty } from './blocks.js'
import { button, select } from './buttons.js'
import { icon } from './icons.js'

export const PERIODS = { __proto__: null, '1h': HOUR, '24h': DAY, '7d': 7 * DAY, '30d': 30 * DAY }

const choose = (name) => (value) => refine({ [name]: value, cursor: '' })

/** A menu that sets one key of the address's query. Each option is [value, label]. */
export function filter(name, options) {
  return select([['', t(`filter.${name}.any`)], ...options], route().query[name] ?? '', choose(name), {
    'aria-label': t(`filter.${name}`),
  })
}

/** By agent and by peer, those that have been removed included. */
export function partyFilters() {
  const { agents = [], peers = [] } = read('names').data ?? {}
  const option = ({ name, removed }) => [name, removed ? t('filter.removed', { name }) : term('party', name)]
  return [filter('agent', agents.map(option)), filter('peer', peers.map(option))]
}

export function searchBox(label) {
  const { search = '' } = route().query
  const onsubmit = (event) => {
    event.preventDefault()
    choose('search')(event.target.elements.search.value.trim())
  }
  return h(
    'form.search',
    { onsubmit },
    h('input', {
      name: 'search',
      type: 'search',
      autocomplete: 'off',
      maxlength: 200,
      placeholder: label,
      'aria-label': label,
      // What is being typed stays until the address names another search.
      updated: (input) => input.defaultValue !== search && (input.value = input.defaultValue = search),
      oninput: ({ target }) => !target.value && choose('search')(''),
    }),
  )
}

export function timeFilters() {
  const { period, from = '', to = '' } = route().query
  const moment = (name, value) =>
    h('input', {
      // Until it is whole, a typed date has no value, and setting one would wipe it.
      type: 'datetime-local',
      'aria-label': t(`filter.${name}`),
      title: t(`filter.${name}`),
      class: 'moment',
      updated: (input) => input !== document.activeElement && (input.value = value),
      onchange: ({ target }) => choose(name)(target.value),
    })
  return [
    filter(
      'period',
      [...Object.keys(PERIODS), 'custom'].map((name) => [name, t(`period.${name}`)]),
    ),
    period === 'custom' && [moment('from', from), moment('to', to)],
  ]
}

/** What `timeFilters` chose, as the API takes it. */
export function timeQuery({ period, from, to }) {
  const stamp = (local) => (local && new Date(local).toJSON()) || undefined
  return period === 'custom' ? { since: stamp(from), until: stamp(to) } : { within: PERIODS[period] }
}

const isFiltered = () => Object.keys(route().query).length > 0
const unfiltered = () => link([route().section])

export function filterBar(...controls) {
  return h(
    'div.filters',
    { role: 'search' },
    controls,
    isFiltered() && h('a.button.quiet', { href: unfiltered() }, icon('close'), t('filter.clear')),
  )
}

/** An empty list, which blames the filters if there are any. */
export function nothing(section) {
  return isFiltered()
    ? empty(section, t('filter.noMatch'), t('filter.noMatchHint'))
    : empty(section, t(`${section}.empty`), t(`${section}.emptyHint`))
}

export function pager(next, summary) {
  const { cursor } = route().query
  const turn = (to) => () => {
    refine({ cursor: to })
    document.querySelector('main').focus()
    scrollTo(0, 0)
  }
  return (
    (cursor || next || summary) &&
    h(
      'div.pager.row.spread',
      h('span.muted.small', summary),
      h('div.row', cursor && button(t('pager.newest'), turn('')), next && button(t('pager.older'), turn(next))),
    )
  )
}
