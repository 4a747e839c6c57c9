// The name of a new agent, peer or provider. It is part of URLs and folders, so for words that cannot be, one is offered.

import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { t } from '../core/text.js'
import { button } from '../ui/buttons.js'
import { text } from './inputs.js'

/** `taken(words)` is told what had been typed when the operator takes the offer. */
export function newName(kind, taken) {
  const draw = (slot) => {
    const words = slot.value
    const offer = /[^\w-]/.test(words) && read('free-name', { kind, text: words }).data
    const take = () => {
      slot.keep(offer.name)
      slot.set(offer.name)
      taken?.(words)
      document.getElementById(slot.props.id).focus()
    }
    return [text().draw(slot), offer && h('div', button(t('form.useName', offer), take))]
  }
  return { draw, wide: true }
}
