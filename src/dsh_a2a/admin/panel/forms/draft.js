// Settings while they are being edited. Only what the operator changed is sent, so that an edit made elsewhere in the
// meantime survives, and defaults stay out of the config file.

import { t } from '../core/text.js'
import { pathOf, refusal } from './problems.js'

const isMap = (value) => value?.constructor === Object
const isNames = (value) => Array.isArray(value) && value.every((item) => typeof item === 'string')
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b)

let count = 0

export class Draft {
  id = `form${++count}`
  typed = new Map() // path -> what a control holds beside its value, such as text that does not parse yet
  unreadable = new Map() // path -> why the typed text is no value
  problems = new Map() // path -> what was refused at the last save
  conflicts = new Map() // path -> the value that was saved elsewhere, while the operator was changing it too
  labels = new Map() // path -> its label, for those that have a control
  alsoSent = new Set() // keys that are saved even if they look unchanged

  /** A form for an entry of the config names its `section`, and its `name` unless that is one of the values. */
  constructor(values, section, name) {
    Object.assign(this, { section, name })
    this.reset(values)
  }

  reset(values) {
    this.original = values
    this.values = structuredClone(values)
    for (const map of [this.typed, this.unreadable, this.problems, this.conflicts, this.alsoSent]) map.clear()
  }

  /** Takes up the server's newer values, and keeps the operator's changes on top of them. */
  follow(values) {
    if (same(values, this.original)) return
    this.values = this.#merge('', this.original, this.values, values)
    this.original = values
  }

  #merge(path, base, mine, theirs) {
    if (same(base, theirs)) return mine
    if ([base, mine, theirs].every(isMap) && !this.typed.has(path)) {
      const merge = (key) => [key, this.#merge(path ? `${path}.${key}` : key, base[key], mine[key], theirs[key])]
      const entries = Object.keys({ ...theirs, ...mine }).map(merge)
      return Object.fromEntries(entries.filter(([, value]) => value !== undefined))
    }
    this.conflicts.delete(path)
    if (same(mine, theirs)) return mine
    if (same(mine, base) && !this.unreadable.has(path)) return this.#take(path, theirs)
    if ([base, mine, theirs].every(isNames) && !this.typed.has(path)) return mergeNames(base, mine, theirs)
    this.conflicts.set(path, theirs)
    return mine
  }

  #take(path, theirs) {
    this.forget(path)
    for (const map of [this.typed, this.unreadable, this.problems]) map.delete(path)
    return structuredClone(theirs)
  }

  resolve(path, keepsMine) {
    if (!keepsMine) this.set(path, this.#take(path, this.conflicts.get(path)))
    this.conflicts.delete(path)
  }

  labelOf(path) {
    return this.labels.get(this.#nearest(path)) ?? path
  }

  /** What the operator saw in place of each of `changes`. The server refuses an edit if that is no longer so. */
  expected(changes, seen = this.original) {
    const before = ([key, change]) => [
      key,
      isMap(change) && isMap(seen[key]) ? this.expected(change, seen[key]) : (seen[key] ?? null),
    ]
    return Object.fromEntries(Object.entries(changes).map(before))
  }

  /** The server has taken `changes`. Whatever was typed in the meantime is still to be saved. */
  saved(changes) {
    this.original = patched(this.original, changes, this.values)
    this.alsoSent.clear()
  }

  get dirty() {
    return this.unreadable.size > 0 || !same(this.values, this.original)
  }

  get(path) {
    return path.split('.').reduce((value, key) => value?.[key], this.values)
  }

  set(path, value) {
    const keys = path.split('.')
    const last = keys.pop()
    keys.reduce((parent, key) => parent[key], this.values)[last] = value
    this.unreadable.delete(path)
    this.problems.delete(path)
    this.conflicts.delete(path)
  }

  /** Drops what was typed below `path`, once those controls no longer stand for the same values. */
  forget(path) {
    for (const map of [this.typed, this.unreadable, this.problems]) {
      for (const key of map.keys()) if (key.startsWith(`${path}.`)) map.delete(key)
    }
  }

  /** The changes as a JSON merge patch. Throws if some text is not a value, or a conflict is open. */
  patch() {
    if (this.conflicts.size) throw new Error(t('conflict.unresolved'))
    if (this.unreadable.size) throw refusal(Object.fromEntries(this.unreadable))
    const unchanged = [...this.alsoSent].map((key) => [key, this.values[key]])
    return { ...Object.fromEntries(unchanged), ...difference(this.original, this.values) }
  }

  /** Puts each problem of an error beside its field, and returns what is left to say. */
  explain({ message, problems = [{ text: message }] }) {
    this.problems.clear()
    const entry = this.section && `${this.section}.${this.name ?? this.get('name')}`
    const rest = problems.flatMap((problem) => {
      const { key, text, path = pathOf(problem, entry, this.labels) } = problem
      const field = this.#nearest(path)
      if (!field) return key ? [!path && t('form.elsewhere'), `${key}: ${text}`] : text
      this.problems.set(field, [this.problems.get(field), text].filter(Boolean).join('\n'))
      return []
    })
    setTimeout(() => this.#reveal())
    return [...new Set(rest.filter(Boolean))].join('\n') || t('form.fixFields')
  }

  #nearest(path) {
    return !path || this.labels.has(path) ? path : this.#nearest(path.split('.').slice(0, -1).join('.'))
  }

  #reveal() {
    const controls = [...this.problems.keys()]
      .map((path) => document.getElementById(`${this.id}-${path}`))
      .filter(Boolean)
    for (const control of controls) {
      for (let fold = control.closest('details'); fold; fold = fold.parentElement.closest('details')) fold.open = true
    }
    controls[0]?.focus()
  }
}

/** Their list, with the boxes that the operator ticked or cleared. */
function mergeNames(base, mine, theirs) {
  const kept = theirs.filter((name) => mine.includes(name) || !base.includes(name))
  return [...kept, ...mine.filter((name) => !base.includes(name) && !theirs.includes(name))]
}

/** In a merge patch null both clears a value and removes a key, and `now` shows which was meant. */
function patched(before, changes, now) {
  if (!isMap(before) || !isMap(changes)) return changes
  const entries = Object.keys({ ...before, ...changes })
    .filter((key) => changes[key] !== null || now?.[key] !== undefined)
    .map((key) => [key, Object.hasOwn(changes, key) ? patched(before[key], changes[key], now?.[key]) : before[key]])
  return Object.fromEntries(entries)
}

function difference(before, after) {
  const changed = Object.keys({ ...before, ...after }).filter((key) => !same(before[key], after[key]))
  const change = (key) =>
    isMap(before[key]) && isMap(after[key]) ? difference(before[key], after[key]) : (after[key] ?? null)
  return Object.fromEntries(changed.map((key) => [key, change(key)]))
}
