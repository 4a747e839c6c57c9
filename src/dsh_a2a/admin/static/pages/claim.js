// Taking a name whose earlier holder left data behind. Nothing is adopted or deleted until the operator chooses.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { select } from '../ui/buttons.js'

export class Claim {
  #contested = null
  #choice = ''

  constructor(draft) {
    this.draft = draft
  }

  get #applies() {
    return this.#contested === this.draft.get('name')
  }

  /** Calls `add({name, stored})`. If the server wants a choice, asks for it and returns false. */
  async attempt(add) {
    const name = this.draft.get('name')
    if (!name) throw new Error(`name: ${t('form.required')}`)
    try {
      return await add({ name, stored: (this.#applies && this.#choice) || undefined })
    } catch (error) {
      if (error.code === 'exists') throw new Error(`name: ${error.message}`)
      if (error.code !== 'stored-data') throw error
      this.#contested = name
      this.#choice = ''
      setTimeout(() => document.getElementById('claim')?.focus())
      return false
    }
  }

  view() {
    const options = ['', 'adopt', 'purge'].map((value) => [value, t(`claim.${value || 'choose'}`)])
    return (
      this.#applies &&
      h(
        'div.notice.warn',
        h(
          'div.field',
          h('label', { for: 'claim' }, t('claim.question', { name: this.#contested })),
          select(options, this.#choice, (value) => (this.#choice = value), { id: 'claim' }),
        ),
      )
    )
  }
}
