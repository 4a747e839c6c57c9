// The server's messages, in the operator's language. A reply lists them under `phrases`, each as {text, code, values}.

import chinese from '../texts/phrases/index.js'
import { preferences } from './preferences.js'

/** The reply, with each of its messages translated where it stands. */
export function translated({ phrases, ...reply }) {
  if (!phrases || preferences.language === 'en') return reply
  const texts = new Map(phrases.map((phrase) => [phrase.text, say(phrase)]))
  const within = (value) => {
    if (Array.isArray(value)) return value.map(within)
    if (value?.constructor !== Object) return texts.get(value) ?? value
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, within(item)]))
  }
  return within(reply)
}

/** The lines of a refusal, each {code, text} or {key, text}. The path of the config file is left out. */
export function problemsOf(phrase) {
  const { code, values } = phrase
  if (code === 'at') return [{ key: values.key, text: say(values.problem) }]
  const isList = code === 'joined' && (values.separator.includes('\n') || values.parts[0]?.code === 'inFile')
  if (!isList) return [{ code, text: say(phrase) }]
  const problems = values.parts.filter((part) => part.code !== 'inFile').flatMap(problemsOf)
  // Without a key, as for bad YAML, only the path says where to look.
  const needsPath = values.parts[0].code === 'inFile' && !problems.some(({ key }) => key)
  return needsPath ? [{ text: say(phrase) }] : problems
}

/** A phrase, or one of its values. One that another release stored may have a code that this one lacks. */
export function say(phrase) {
  if (Array.isArray(phrase)) return phrase.map(say).join(preferences.language === 'en' ? ', ' : '、')
  if (!phrase.code) return String(phrase)
  const { text, code, values } = phrase
  if (preferences.language === 'en') return text
  if (code === 'joined') return values.parts.map(say).reduce(joiner(values.separator), '')
  const fill = (_, name, group) => (group && chinese[`${group}.${values[name]}`]) || say(values[name] ?? '')
  return chinese[code]?.replace(/\{(\w+)(?::(\w+))?\}/g, fill) ?? text
}

// Chinese puts no space between sentences.
function joiner(separator) {
  const usual = separator.replace(', and ', '，并且')
  const between = (before) => (separator === ' ' && /[。？]$/.test(before) ? '' : usual)
  return (before, part) => (before ? before + between(before) + part : part)
}
