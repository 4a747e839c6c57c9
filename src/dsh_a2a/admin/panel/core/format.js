// Numbers and times as people read them, in the operator's language.

import { preferences } from './preferences.js'
import { t } from './text.js'

const MINUTE = 60_000
export const HOUR = 60 * MINUTE
export const DAY = 24 * HOUR
export const NONE = '–'

const formatters = new Map()

// Building an Intl formatter costs far more than using one, and a table needs hundreds.
function formatter(Kind, options) {
  const key = JSON.stringify([Kind.name, preferences.language, options])
  if (!formatters.has(key)) formatters.set(key, new Kind(preferences.language, options))
  return formatters.get(key)
}

const numeric = (value, options) => (value == null ? NONE : formatter(Intl.NumberFormat, options).format(value))
const dated = (time, options) => formatter(Intl.DateTimeFormat, { hourCycle: 'h23', ...options }).format(new Date(time))

export const number = (value) => numeric(value, {})
export const compact = (value) => numeric(value, { notation: 'compact', maximumFractionDigits: 1 })
/** To the hundredth, or to four digits if that says more. */
export const money = (value) =>
  numeric(value, { maximumFractionDigits: 2, maximumSignificantDigits: 4, roundingPriority: 'morePrecision' })
export const percent = (share) => numeric(share, { style: 'percent', maximumFractionDigits: 1 })

export const moment = (time) => dated(time, { dateStyle: 'medium', timeStyle: 'medium' })
export const clock = (time) => dated(time, { timeStyle: 'medium' })
export const minute = (time) => dated(time, { timeStyle: 'short' })
export const date = (time) => dated(time, { month: 'short', day: 'numeric' })
export const utcDate = (time) => dated(time, { month: 'short', day: 'numeric', timeZone: 'UTC' })

function scaled(value, units) {
  if (value == null) return NONE
  const [unit, size] = units.findLast(([, size]) => value >= size) ?? units[0]
  const amount = numeric(value / size, { maximumFractionDigits: value / size < 100 && size > 1 ? 1 : 0 })
  return `${amount}\u00a0${t(`unit.${unit}`)}`
}

export const TIME_UNITS = Object.entries({ ms: 1, s: 1000, min: MINUTE, h: HOUR, d: DAY })
export const SIZE_UNITS = Object.entries({ B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 })

export const duration = (ms) => scaled(ms, TIME_UNITS)
export const size = (bytes) => scaled(bytes, SIZE_UNITS)

export function relative(time) {
  const offset = new Date(time) - Date.now()
  const [unit, length] =
    Object.entries({ day: DAY, hour: HOUR, minute: MINUTE }).find(([, ms]) => Math.abs(offset) >= ms) ?? []
  return unit
    ? formatter(Intl.RelativeTimeFormat, { style: 'short' }).format(Math.trunc(offset / length), unit)
    : t('time.now')
}

export const json = (value) => JSON.stringify(value, null, 2)

// A character that is invisible, passes for a space or reverses its neighbours can disguise a command or a URL.
const DECEPTIVE = /(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu

export const spelledOut = (text) =>
  text.replace(DECEPTIVE, (character) => `\\u{${character.codePointAt(0).toString(16)}}`)
