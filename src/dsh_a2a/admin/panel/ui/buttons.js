// Buttons. One whose action is under way ignores presses, and a failed action always says why.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { icon } from './icons.js'
import { forgetFailures, toast } from './toasts.js'

/** `kind` holds classes (primary, danger, quiet). With `bare`, only the icon shows. */
export function button(label, action, { kind, symbol, bare, ...props } = {}) {
  const named = bare ? { 'aria-label': label, title: label } : {}
  const onclick = (event) => press(event, action)
  return h(
    'button.button',
    { type: 'button', class: kind, onclick, ...named, ...props },
    symbol && icon(symbol),
    !bare && label,
  )
}

// `disabled` would throw the keyboard's focus away.
async function press(event, action) {
  const element = event.currentTarget
  if (element.ariaBusy === 'true' || element.ariaDisabled === 'true') return
  element.ariaBusy = 'true'
  forgetFailures()
  try {
    await action(event)
  } catch (error) {
    toast(error.message, 'bad', error)
  } finally {
    element.ariaBusy = null
  }
}

export function submitButton(label, { busy, kind = 'primary', idle = false }) {
  return h('button.button', { type: 'submit', class: kind, 'aria-busy': busy, 'aria-disabled': idle || null }, label)
}

export function copyButton(text, what) {
  const copy = async () => {
    await navigator.clipboard.writeText(text)
    toast(t('common.copied'))
  }
  return button(t('common.copy', { what }), copy, { kind: 'quiet', symbol: 'copy', bare: true })
}

export function copyable(text, what) {
  return h('div.copyable', h('code', text), copyButton(text, what))
}

/** A choice among a few. Each option is [value, label, icon]. */
export function segments(label, options, current, choose) {
  return h(
    'div.segments',
    { role: 'group', 'aria-label': label },
    options.map(([value, text, symbol]) =>
      h(
        'button',
        {
          type: 'button',
          'aria-pressed': value === current,
          'aria-label': symbol && text,
          title: symbol && text,
          onclick: () => choose(value),
        },
        symbol ? icon(symbol) : text,
      ),
    ),
  )
}

/** Each option is [value, label]. A value that is not among them is added, never silently replaced. */
export function select(options, value, choose, props = {}) {
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]]
  return h(
    'select',
    { ...props, value, onchange: (event) => choose(event.target.value) },
    all.map(([option, label]) => h('option', { key: option, value: option }, label)),
  )
}
