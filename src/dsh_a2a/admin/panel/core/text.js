// Every word that the panel itself says, in the operator's language.

import texts from '../texts/index.js'
import { preferences } from './preferences.js'

const catalog = (index) => Object.fromEntries(Object.entries(texts).map(([key, pair]) => [key, pair[index]]))

export const CATALOGS = { en: catalog(0), zh: catalog(1) }

export function has(key) {
  return Object.hasOwn(CATALOGS[preferences.language], key)
}

/** `t('peers.revokeTitle', {name})` fills in `{name}`. `{count|task|tasks}` is the word that suits the count. */
export function t(key, values = {}) {
  if (!has(key)) console.error(`No text for ${key}`)
  const fill = (_, name, one, many) => (one ? (String(values[name]) === '1' ? one : many) : values[name])
  return (CATALOGS[preferences.language][key] ?? key).replace(/\{(\w+)(?:\|(\w+)\|(\w+))?\}/g, fill)
}

/** The text for a word that the server chose, or the word itself if the panel has none. */
export function term(group, word) {
  return has(`${group}.${word}`) ? t(`${group}.${word}`) : word
}
