// A form that stays on a page, with a bar to save or discard its changes.

import { h } from '../core/dom.js'
import { change } from '../core/live.js'
import { t } from '../core/text.js'
import { notice } from '../ui/blocks.js'
import { button, submitButton } from '../ui/buttons.js'
import { toast } from '../ui/toasts.js'
import { Draft } from './draft.js'

export class Editor {
  #draft = new Draft({})
  #busy = false
  #problem = ''

  /** `route` takes a PATCH of `{settings}`. */
  constructor(route) {
    this.route = route
  }

  /** `settings` are the server's, and `form(draft)` draws the fields. */
  view(settings, form) {
    const draft = this.#draft
    draft.follow(settings)
    const discard = () => {
      draft.reset(settings)
      this.#problem = ''
    }
    return h(
      'form.card',
      { novalidate: true, onsubmit: (event) => this.#save(event) },
      h('div.body.stack', form(draft)),
      h(
        'div.savebar.stack.tight',
        this.#problem && notice('bad', '', this.#problem),
        h(
          'div.row.end',
          draft.dirty && [h('span.muted.small', t('form.unsaved')), button(t('form.discard'), discard)],
          submitButton(t('common.save'), { busy: this.#busy, idle: !draft.dirty }),
        ),
      ),
    )
  }

  async #save(event) {
    event.preventDefault()
    const draft = this.#draft
    if (this.#busy || !draft.dirty) return
    this.#busy = true
    this.#problem = ''
    try {
      const sent = structuredClone(draft.values)
      await change('PATCH', this.route, { settings: draft.patch() })
      draft.original = sent // whatever was typed in the meantime is still to be saved
      toast(t('common.saved'))
    } catch (error) {
      this.#problem = draft.explain(error)
    } finally {
      this.#busy = false
    }
  }
}
