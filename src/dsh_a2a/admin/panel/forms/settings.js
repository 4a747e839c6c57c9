// The controls for settings, built from the server's description of them. No form lists the settings of its section,
// so a new setting appears in it unasked.

import { read } from '../core/live.js'
import { preferences } from '../core/preferences.js'
import { t } from '../core/text.js'
import { fields, fold, optional, records } from './fields.js'
import * as inputs from './inputs.js'

const LISTED_APART = ['agents', 'peers', 'remotes'] // sections that have a route of their own

export const description = () => read('settings/description', {}, { costly: true })

const say = (words) => words?.[preferences.language]
const fieldsOf = (section) => description().data.sections[section].fields

/** The values that a new entry of a section starts from. */
export const blankEntry = (section) => blank(fieldsOf(section))

/** The controls of a section's common settings, by key. `custom` has, by key, what to use in place of the usual. */
export function commonControls(section, custom) {
  return controls(
    fieldsOf(section).filter(({ advanced }) => !advanced),
    custom,
  )
}

/** The rest of a section's settings, folded away and under their groups' headings. */
export function advancedFields(draft, section) {
  const inGroup = (id) => fieldsOf(section).filter(({ advanced, group = '' }) => advanced && group === id)
  const view = (id) => inGroup(id).length > 0 && fields(draft, '', controls(inGroup(id)))
  const groups = Object.entries(description().data.groups).filter(([id]) => inGroup(id).length)
  return (
    fieldsOf(section).some(({ advanced }) => advanced) &&
    fold(
      t('form.advanced'),
      view(''),
      groups.map(([id, label]) => fold(say(label), view(id))),
    )
  )
}

/** The names that the config has in a section. */
export function namesIn(section) {
  if (LISTED_APART.includes(section)) return read(section).data?.[section].map(({ name }) => name) ?? []
  return Object.keys(read('settings').data?.settings[section] ?? {})
}

function blank(described) {
  const values = {}
  for (const field of described) {
    const keys = field.key.split('.')
    const last = keys.pop()
    keys.reduce((parent, key) => (parent[key] ??= {}), values)[last] = structuredClone(field.default)
  }
  return values
}

function controls(described, custom = {}) {
  const labelled = (field) => {
    const control = custom[field.key] ?? controlFor(field)
    return control && { ...control, wide: field.wide || control.wide, label: say(field.label), hint: hintFor(field) }
  }
  return Object.fromEntries(described.map((field) => [field.key, labelled(field)]))
}

function hintFor({ shape, refersTo, help, needsRestart }) {
  return [shape === 'list' && !refersTo && t('form.oneALine'), say(help), needsRestart && t('form.needsRestart')]
    .filter(Boolean)
    .join(preferences.language === 'zh' ? '' : ' ')
}

function controlFor(field) {
  const { kind, unit, nullable, refersTo, example, suggestions = [], choices, columns } = field
  const names = () => [...suggestions, ...namesIn(refersTo)]
  switch (field.shape) {
    case 'boolean':
      return inputs.toggle()
    case 'number':
      if (nullable) return inputs.optionalNumber()
      return { ms: inputs.duration, bytes: inputs.size }[unit]?.() ?? inputs.number()
    case 'choice':
      return choices.length > 1 && inputs.choice(choices.map(({ value, label }) => [value, say(label)]))
    case 'text':
      if (refersTo) return inputs.choice(names().map((name) => [name, name]))
      if (suggestions.length) return inputs.suggest(suggestions, example)
      if (kind === 'paragraph') return inputs.paragraph()
      return inputs.text({ placeholder: example, inputmode: kind?.endsWith('url') ? 'url' : undefined })
    case 'list':
      if (!refersTo) return nullable ? inputs.optionalLines() : inputs.lines(example)
      return inputs.picks(names(), { none: t('common.none'), every: nullable && t('form.unset') })
    case 'map':
      return inputs.pairs(...(columns?.map(say) ?? [t('form.key'), t('form.value')]))
    case 'section':
      return optional(blank(field.fields), controls(field.fields))
    case 'sections':
      return records(blank(field.fields), controls(field.fields))
    default:
      return inputs.json()
  }
}
