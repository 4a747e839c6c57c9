// Lays controls out as labelled fields. A setting's control brings its `label` and `hint`. Any other has the texts
// `<scope>.<key>` and `<scope>.<key>.hint`.

import { h } from '../core/dom.js'
import { has, t } from '../core/text.js'
import { button } from '../ui/buttons.js'
import { icon } from '../ui/icons.js'
import { checkbox } from './inputs.js'

/** `controls` maps each key to its control, or to false to leave it out. `prefix` is their place in the draft. */
export function fields(draft, scope, controls, prefix = '') {
  return h(
    'div.fields',
    Object.entries(controls).map(([key, control]) => control && field(draft, `${scope}.${key}`, prefix + key, control)),
  )
}

function field(draft, name, path, control) {
  const { draw, wide, group, selfLabelled, label = t(name) } = control
  const { hint = has(`${name}.hint`) && t(`${name}.hint`) } = control
  const id = `${draft.id}-${path}`
  const problem = draft.problems.get(path)
  draft.labels.set(path, label)
  const content = draw({
    draft,
    path,
    label,
    value: draft.get(path),
    typed: draft.typed.get(path),
    set: (value) => draft.set(path, value),
    keep: (typed) => draft.typed.set(path, typed),
    refuse: (why) => draft.unreadable.set(path, why),
    props: { id, 'aria-invalid': Boolean(problem), 'aria-describedby': `${id}-problem ${id}-hint` },
  })
  return h(
    group ? 'fieldset.field' : 'div.field',
    { class: wide && 'wide', 'data-path': path, ...(group && { id, tabindex: -1 }) },
    group ? h('legend', label) : !selfLabelled && h('label', { for: id }, label),
    content,
    problem && h('p.problem', { id: `${id}-problem` }, problem),
    hint && h('p.muted', { id: `${id}-hint` }, hint),
  )
}

export function fold(title, ...content) {
  return h('details.fold', h('summary', icon('forward'), title), content)
}

/** A section that is null until it is switched on, and then starts as `blank`. */
export function optional(blank, controls) {
  const draw = ({ draft, path, label, value, set, props }) => {
    const change = (on) => {
      draft.forget(path)
      set(on ? structuredClone(blank) : null)
    }
    return [
      checkbox(label, value != null, change, props),
      value && h('div.record', fields(draft, '', controls, `${path}.`)),
    ]
  }
  return { draw, wide: true, selfLabelled: true }
}

/** A list of sections, each of which starts as `blank`. */
export function records(blank, controls) {
  const draw = ({ draft, path, value, set }) => {
    const remove = (at) => {
      draft.forget(path)
      set(value.toSpliced(at, 1))
    }
    return [
      value.map((_, at) =>
        h(
          'div.record',
          fields(draft, '', controls, `${path}.${at}.`),
          button(t('common.remove'), () => remove(at), { kind: 'quiet danger', symbol: 'trash' }),
        ),
      ),
      button(t('common.add'), () => set([...value, structuredClone(blank)]), { symbol: 'plus' }),
    ]
  }
  return { draw, wide: true, group: true }
}
