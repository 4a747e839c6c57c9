// Which field of a form a refusal is about.

import { t } from '../core/text.js'

// Refusals that name no key of the config.
const FIELDS_BY_CODE = { 'name.taken': ['name'], 'secret.form': ['key', 'token', 'newToken', 'value'] }

/** A refusal that a form makes itself. `texts` has what is wrong, by the path of its field. */
export function refusal(texts) {
  const problems = Object.entries(texts).map(([path, text]) => ({ path, text }))
  return Object.assign(new Error(problems.map(({ text }) => text).join('\n')), { problems })
}

export function required(draft, ...paths) {
  const empty = paths.filter((path) => draft.get(path) === '')
  if (empty.length) throw refusal(Object.fromEntries(empty.map((path) => [path, t('form.required')])))
}

/**
 * The path, among a form's `labels`, that one of the server's problems is about. `entry` is the key of what the form
 * edits, such as `agents.reviewer`, or empty for the server's own settings. A key of any other entry has none.
 */
export function pathOf({ code, key }, entry, labels) {
  if (!key) return FIELDS_BY_CODE[code]?.find((path) => labels.has(path))
  if (!entry) return dotted(key)
  if (key.startsWith(`${entry}.`)) return dotted(key.slice(entry.length + 1))
  const [section] = entry.split('.')
  // The server quotes a name that cannot be printed, and hides one that looks like a token.
  if (key === entry || new RegExp(`^${section}\\.[<'"].*[>'"]$`).test(key)) return 'name'
  return key.includes('.') ? '' : key // a field of the request, such as `token`
}

const dotted = (key) => key.replace(/\[(\d+)\]/g, '.$1')
