// Settings while they are being edited. Only what the operator changed is sent, so that an edit made elsewhere in the
// meantime survives, and defaults stay out of the config file.

import { t } from '../core/text.js'

const isMap = (value) => value?.constructor === Object
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b)

let count = 0

export class Draft {
  id = `form${++count}`
  typed = new Map() // path -> what a control holds beside its value, such as text that does not parse yet
  unreadable = new Map() // path -> why the typed text is no value
  problems = new Map() // path -> what was refused at the last save
  paths = new Set() // those that have a control

  constructor(values) {
    this.reset(values)
  }

  reset(values) {
    this.original = values
    this.values = structuredClone(values)
    for (const map of [this.typed, this.unreadable, this.problems]) map.clear()
  }

  /** Takes up the server's newer values, unless the operator is in the middle of something. */
  follow(values) {
    if (!this.dirty && !same(values, this.original)) this.reset(values)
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
  }

  /** Drops what was typed below `path`, once those controls no longer stand for the same values. */
  forget(path) {
    for (const map of [this.typed, this.unreadable, this.problems]) {
      for (const key of map.keys()) if (key.startsWith(`${path}.`)) map.delete(key)
    }
  }

  /** The changes as a JSON merge patch. Throws if some text is not a value. */
  patch() {
    if (this.unreadable.size) throw new Error([...this.unreadable].map(([path, why]) => `${path}: ${why}`).join('\n'))
    return difference(this.original, this.values)
  }

  /** Puts each `[file:] key: problem` line of an error beside its field, and returns what is left to say. */
  explain(error) {
    this.problems.clear()
    const rest = error.message.split('\n').filter((line) => !this.#place(line))
    if (!this.problems.size) return error.message
    setTimeout(() => this.#reveal())
    return rest.filter((line) => !line.endsWith(':')).join('\n') || t('form.fixFields')
  }

  #place(line) {
    const pieces = line.trim().split(': ')
    const paths = pieces
      .slice(0, -1)
      .slice(0, 2)
      .map((key) => this.#nearest(pathOf(key)))
    const at = paths.findIndex(Boolean)
    if (at >= 0)
      this.problems.set(
        paths[at],
        [this.problems.get(paths[at]), pieces.slice(at + 1).join(': ')].filter(Boolean).join('\n'),
      )
    return at >= 0
  }

  #nearest(path) {
    return !path || this.paths.has(path) ? path : this.#nearest(path.split('.').slice(0, -1).join('.'))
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

/** `agents.reviewer.card.skills[0].id` is `card.skills.0.id`, and `agents.reviewer` itself is `name`. */
function pathOf(key) {
  const entry = /^((agents|peers|remotes|providers)\.[^.]+\.?|prices\..+\.)/ // a model's name may hold dots
  return key.replace(entry, '').replace(/\[(\d+)\]/g, '.$1') || 'name'
}

function difference(before, after) {
  const changed = Object.keys({ ...before, ...after }).filter((key) => !same(before[key], after[key]))
  const change = (key) =>
    isMap(before[key]) && isMap(after[key]) ? difference(before[key], after[key]) : (after[key] ?? null)
  return Object.fromEntries(changed.map((key) => [key, change(key)]))
}
