// A form that stays on a page, with a bar to save or discard its changes.

import { h } from '../core/dom.js'
import { change, isOver } from '../core/live.js'
import { t } from '../core/text.js'
import { notice } from '../ui/blocks.js'
import { button, submitButton } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { toast, toastNotices } from '../ui/toasts.js'
import { conflictsView } from './conflicts.js'
import { Draft } from './draft.js'

export class Editor {
  #draft
  #busy = false
  #problem = null

  /**
   * `route` takes a PATCH of `{settings, expected}`. For a change that destroys something, `question(draft)` returns
   * what to `confirm` first.
   */
  constructor(route, question) {
    Object.assign(this, { route, question })
    const [section, name] = route.split('/') // `agents/<name>`, or `settings`
    this.#draft = new Draft({}, name && section, name)
    addEventListener('beforeunload', (event) => this.#draft.dirty && event.preventDefault())
  }

  /** `settings` are the server's, and `form(draft)` draws the fields. */
  view(settings, form) {
    const draft = this.#draft
    if (!this.#busy) draft.follow(settings)
    return h(
      'form.card',
      { novalidate: true, onsubmit: (event) => this.#submit(event) },
      h('div.body.stack', form(draft)),
      h(
        'div.savebar.stack.tight',
        conflictsView(draft),
        this.#problem && draft.dirty && !isOver(this.#problem.error) && notice('bad', '', this.#problem.text),
        h(
          'div.row.end',
          draft.dirty && [h('span.muted.small', t('form.unsaved')), button(t('form.discard'), () => this.discard())],
          submitButton(t('common.save'), { busy: this.#busy, idle: !draft.dirty || draft.conflicts.size > 0 }),
        ),
      ),
    )
  }

  discard() {
    this.#draft.reset(this.#draft.original)
    this.#problem = null
  }

  async #submit(event) {
    event.preventDefault()
    const draft = this.#draft
    if (this.#busy || !draft.dirty || draft.conflicts.size) return
    await this.#attempt(async () => {
      // What is confirmed is what is sent, whatever the form takes up while the question is open.
      const settings = structuredClone(draft.patch())
      const edit = { settings, expected: draft.expected(settings) }
      const question = await this.question?.(draft)
      if (question) confirm({ ...question, submit: () => this.#attempt(() => this.#save(edit)) })
      else await this.#save(edit)
    })
  }

  async #save(edit) {
    toastNotices(await change('PATCH', this.route, edit))
    this.#draft.saved(edit.settings)
    toast(t('common.saved'))
  }

  async #attempt(work) {
    this.#busy = true
    this.#problem = null
    try {
      await work()
    } catch (error) {
      this.#problem = { error, text: this.#draft.explain(error) }
    } finally {
      this.#busy = false
    }
  }
}
