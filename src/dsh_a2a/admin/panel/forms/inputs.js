// The controls for one value each. A control is {draw(slot), wide, group}, and a slot is its place in a draft:
// {value, set(value), typed, keep(typed), refuse(why), props, label}.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { t } from '../core/text.js'
import { button, select } from '../ui/buttons.js'

const LITERAL = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }

/** Text that stands for a value. `parse` throws, with the reason, at text that is none. */
function parsed(tag, { show = String, parse, wide, ...extra }) {
  const draw = ({ value, set, typed, keep, refuse, props }) => {
    const oninput = ({ target }) => {
      keep(target.value)
      try {
        set(parse(target.value))
      } catch (error) {
        refuse(error.message)
      }
    }
    return h(tag, { ...LITERAL, ...props, ...extra, value: typed ?? show(value), oninput })
  }
  return { draw, wide }
}

export const text = (options) => parsed('input', { parse: (typed) => typed.trim(), ...options })
export const secret = (options) => text({ type: 'password', autocomplete: 'new-password', ...options })
export const paragraph = () => parsed('textarea', { parse: String, wide: true, rows: 2, spellcheck: null })

/** Text, for which the browser offers the `known` values. */
export function completed(known) {
  const draw = (slot) => {
    const id = `${slot.props.id}-known`
    const options = known.map((value) => h('option', { value }))
    return [text({ list: id }).draw(slot), h('datalist', { id }, options)]
  }
  return { draw }
}

const linesOf = (typed) =>
  typed
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean)

export function lines(placeholder) {
  return parsed('textarea', { parse: linesOf, show: (value) => value.join('\n'), rows: 2, placeholder })
}

/** Lines that may be left empty, which is null. */
export function optionalLines() {
  const parse = (typed) => (typed.trim() ? linesOf(typed) : null)
  return parsed('textarea', { parse, show: (value) => value?.join('\n') ?? '', rows: 2, placeholder: t('form.unset') })
}

export function json() {
  const parse = (typed) => {
    try {
      return JSON.parse(typed)
    } catch {
      throw new Error(t('form.notJson'))
    }
  }
  return parsed('textarea.mono', { parse, show: format.json, wide: true, rows: 3 })
}

// An empty field is not read as 0, which would turn a limit off.
function amount(typed) {
  const digits = typed.normalize('NFKC').trim()
  if (!/^\d+(\.\d+)?$/.test(digits)) throw new Error(t('form.notNumber'))
  return Number(digits)
}

export const number = () => parsed('input', { parse: amount, inputmode: 'decimal' })

/** A number that may be left empty, which is null. */
export function optionalNumber() {
  const parse = (typed) => (typed.trim() ? amount(typed) : null)
  const show = (value) => String(value ?? '')
  return parsed('input', { parse, show, inputmode: 'decimal', placeholder: t('form.unset') })
}

function measure(units) {
  const draw = (slot) => {
    const [fitting] = units.findLast(([, size]) => slot.value && slot.value % size === 0) ?? units[1]
    const sizes = Object.fromEntries(units)
    const { digits, unit } = slot.typed ?? { digits: String(slot.value / sizes[fitting]), unit: fitting }
    const change = (typed) => {
      slot.keep(typed)
      try {
        slot.set(Math.ceil(amount(typed.digits) * sizes[typed.unit] - 1e-6))
      } catch (error) {
        slot.refuse(error.message)
      }
    }
    return h(
      'div.joined',
      h('input', {
        ...LITERAL,
        ...slot.props,
        inputmode: 'decimal',
        value: digits,
        oninput: ({ target }) => change({ digits: target.value, unit }),
      }),
      select(
        units.map(([name]) => [name, t(`unit.${name}`)]),
        unit,
        (chosen) => change({ digits, unit: chosen }),
        { class: 'unit', 'aria-label': t('form.unit', slot) },
      ),
    )
  }
  return { draw }
}

export const duration = () => measure(format.TIME_UNITS)
export const size = () => measure(format.SIZE_UNITS)

export function checkbox(label, checked, set, props) {
  return h(
    'label.check',
    h('input', { ...props, type: 'checkbox', checked, onchange: ({ target }) => set(target.checked) }),
    label,
  )
}

export function toggle() {
  return { selfLabelled: true, draw: ({ label, value, set, props }) => checkbox(label, value, set, props) }
}

/** Each option is [value, label]. */
export function choice(options) {
  return { draw: ({ value, set, props }) => select(options, value, set, props) }
}

/** One of the usual `values`, or any other text. */
export function suggest(values, placeholder) {
  const draw = ({ value, set, typed, keep, props, label }) => {
    const other = typed ?? !values.includes(value) // stays so while text that begins with a usual value is typed
    const change = (isOther, chosen) => {
      keep(isOther)
      set(chosen)
    }
    const options = [...values.map((usual) => [usual, usual]), ['', t('form.other')]]
    return h(
      'div.joined',
      select(options, other ? '' : value, (chosen) => change(!chosen, chosen), { ...props, class: 'listed' }),
      other &&
        h('input', {
          ...LITERAL,
          'aria-label': t('form.otherValue', { label }),
          placeholder,
          value,
          oninput: ({ target }) => change(true, target.value.trim()),
        }),
    )
  }
  return { draw }
}

/** Some of `names`. With `every`, its label, null is allowed and means all of them, now and later. */
export function picks(names, { none, every }) {
  const draw = ({ value, set }) => {
    const offered = [...new Set([...names, ...(value ?? [])])]
    const pick = (name) => (on) => set(on ? [...value, name] : value.filter((other) => other !== name))
    return h(
      'div.row',
      every &&
        h(
          'div.choice',
          checkbox(every, value == null, (on) => set(on ? null : [])),
        ),
      value && offered.map((name) => h('div.choice', { key: name }, checkbox(name, value.includes(name), pick(name)))),
      value && !offered.length && h('span.muted', none),
    )
  }
  return { draw, wide: true, group: true }
}

/** A box for each option, which is [name, label]. The value lists the names whose boxes are cleared. */
export function omissions(options) {
  const draw = ({ value, set }) => {
    const unknown = value.filter((name) => !options.some(([known]) => known === name)).map((name) => [name, name])
    const pick = (name) => (on) => set(on ? value.filter((other) => other !== name) : [...value, name])
    const box = ([name, label]) => h('div.choice', { key: name }, checkbox(label, !value.includes(name), pick(name)))
    return h('div.row', [...options, ...unknown].map(box))
  }
  return { draw, wide: true, group: true }
}

/** A map from text to text. */
export function pairs(keyLabel, valueLabel) {
  const draw = ({ value, set, typed, keep, refuse }) => {
    const rows = typed ?? Object.entries(value)
    const change = (changed) => {
      keep(changed)
      const entries = changed.map((row) => row.map((cell) => cell.trim())).filter((row) => row.some(Boolean))
      if (new Set(entries.map(([key]) => key)).size < entries.length) refuse(t('form.repeated'))
      else set(Object.fromEntries(entries))
    }
    const cell = (at, side, label) =>
      h('input', {
        ...LITERAL,
        'aria-label': label,
        placeholder: label,
        value: rows[at][side],
        oninput: ({ target }) => change(rows.with(at, rows[at].with(side, target.value))),
      })
    const remove = (at) =>
      button(t('common.remove'), () => change(rows.toSpliced(at, 1)), { kind: 'quiet', symbol: 'close', bare: true })
    return [
      rows.map((_, at) => h('div.joined', cell(at, 0, keyLabel), cell(at, 1, valueLabel), remove(at))),
      button(t('common.add'), () => change([...rows, ['', '']]), { symbol: 'plus' }),
    ]
  }
  return { draw, wide: true, group: true }
}
