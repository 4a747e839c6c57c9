// Taking a name whose earlier holder left data behind. Nothing is adopted or deleted until the operator chooses.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { required } from '../forms/problems.js'
import { select } from '../ui/buttons.js'

export class Claim {
  #contested = null
  #found = []
  #choice = ''

  constructor(draft) {
    this.draft = draft
  }

  // These decide which folders a purge deletes, and a choice holds only for the folders that were shown.
  get #subject() {
    return JSON.stringify([this.draft.get('name'), this.draft.get('isolation')?.workspaceRoot])
  }

  get #applies() {
    return this.#contested === this.#subject
  }

  /** Calls `add({name, stored})`. If the server wants a choice, asks for it and returns false. */
  async attempt(add) {
    const name = this.draft.get('name')
    const subject = this.#subject
    required(this.draft, 'name')
    try {
      return await add({ name, stored: (this.#applies && this.#choice) || undefined })
    } catch (error) {
      if (error.code !== 'stored-data') throw error
      this.#contested = subject
      // The first line repeats the question, and the last is advice for the command line.
      this.#found = error.problems.slice(1, -1)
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
          h('label', { for: 'claim' }, t('claim.question', { name: this.draft.get('name') })),
          h(
            'ul.found',
            { id: 'claim-found' },
            this.#found.map(({ text }) => h('li.prose', text)),
          ),
          select(options, this.#choice, (value) => (this.#choice = value), {
            id: 'claim',
            'aria-describedby': 'claim-found',
          }),
        ),
      )
    )
  }
}
