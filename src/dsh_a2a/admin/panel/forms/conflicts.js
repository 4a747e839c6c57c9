// The settings that were changed both in a form and elsewhere, each with the choice between the two values.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { notice } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'

export function conflictsView(draft) {
  return [...draft.conflicts].map(([path, theirs]) =>
    h(
      'div',
      { key: path, role: 'alert' },
      notice(
        'warn',
        t('conflict.title', { label: draft.labelOf(path) }),
        t('conflict.text', { theirs: written(theirs), mine: written(draft.get(path)) }),
        h(
          'div.row',
          button(t('conflict.keep'), () => draft.resolve(path, true)),
          button(t('conflict.take'), () => draft.resolve(path, false)),
        ),
      ),
    ),
  )
}

function written(value) {
  if (value == null) return t('form.unset')
  return typeof value === 'string' && value ? value : JSON.stringify(value)
}
