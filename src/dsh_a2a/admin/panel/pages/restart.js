// The settings that are saved and not in force, each beside the value that is, with a way back to that.

import { h } from '../core/dom.js'
import { change } from '../core/live.js'
import { t } from '../core/text.js'
import { frame, muted, table } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { toast } from '../ui/toasts.js'

export function restartCard({ settings, inForce, overridden }) {
  const undo = async (key) => {
    await change('POST', 'settings/revert', { key })
    toast(t('restart.undone', { key }))
  }
  const action = (key) =>
    overridden.includes(key)
      ? muted(t('restart.overridden', { key }))
      : button(t('restart.undo'), () => undo(key), { kind: 'quiet' })
  const keys = Object.keys(inForce)
  return (
    keys.length > 0 &&
    frame(
      t('restart.title'),
      table(
        [
          { label: t('restart.key'), kind: 'name', cell: (key) => h('b', key) },
          { label: t('restart.saved'), kind: 'long', cell: (key) => written(settings[key]) },
          { label: t('restart.inForce'), kind: 'long', cell: (key) => written(inForce[key]) },
          { kind: 'actions', cell: (key) => h('div.row', action(key)) },
        ],
        keys,
        { key: String },
      ),
    )
  )
}

function written(value) {
  if (!value) return muted(t('common.none'))
  return (typeof value === 'string' ? [value] : Object.values(value)).map((line) => h('div', h('code', line)))
}
