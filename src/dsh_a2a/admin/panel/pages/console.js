// The console: a conversation of the operator's own, with a box to write in.

import { events, path } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, isOver, read } from '../core/live.js'
import { go } from '../core/router.js'
import { t } from '../core/text.js'
import { empty, notice, skeleton } from '../ui/blocks.js'
import { button, select } from '../ui/buttons.js'
import { isOpen, shortState } from '../ui/states.js'
import { followed } from './conversation-feed.js'
import { conversationView, showEnd } from './conversation.js'

export const OPERATOR = '-operator-'

const MAX_FILE_BYTES = 10 << 20 // together. In base64 they leave the text room within the server's limit.

const drafts = new Map() // by agent

/** The next message to one agent. All but its files outlasts a reload. */
class Draft {
  kept = { contextId: '', text: '', skill: '' }
  files = []
  isSending = false
  problem = null // an error

  constructor(agent) {
    this.agent = agent
    Object.assign(this.kept, JSON.parse(sessionStorage.getItem(`console ${agent}`)))
  }

  get isReady() {
    return !this.isSending && Boolean(this.kept.text.trim() || this.files.length)
  }

  keep(changes) {
    sessionStorage.setItem(`console ${this.agent}`, JSON.stringify(Object.assign(this.kept, changes)))
  }

  attach(files) {
    const all = [...this.files, ...files]
    const fits = all.reduce((bytes, { size }) => bytes + size, 0) <= MAX_FILE_BYTES
    this.problem = fits ? null : new Error(t('console.tooLarge', { size: format.size(MAX_FILE_BYTES) }))
    if (fits) this.files = all
  }

  /** `to` has the `taskId` whose question it answers, or the `skill` that it asks for. */
  async send(to) {
    if (!this.isReady) return
    const { text, contextId } = this.kept
    const { files } = this
    Object.assign(this, { isSending: true, problem: null })
    try {
      const request = { text, contextId, files: await Promise.all(files.map(encoded)), ...to }
      // The first frame says that the message is stored. The conversation's own stream shows the rest.
      for await (const { task } of events('POST', path('agents', this.agent, 'console'), request)) {
        const typed = this.kept.text
        this.keep({ contextId: task.contextId, text: typed.startsWith(text) ? typed.slice(text.length) : typed })
        this.files = this.files.filter((file) => !files.includes(file))
        break
      }
      showEnd()
    } catch (error) {
      this.problem = error
    } finally {
      this.isSending = false
    }
  }
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader()
    reader.onload = () => resolve({ filename: file.name, mediaType: file.type, raw: reader.result.split(',')[1] ?? '' })
    reader.onerror = () => reject(new Error(t('console.unreadable', file)))
    reader.readAsDataURL(file)
  })
}

function draftFor(agent) {
  if (!drafts.has(agent)) drafts.set(agent, new Draft(agent))
  return drafts.get(agent)
}

export function forgetConversation(agent) {
  draftFor(agent).keep({ contextId: '' })
}

export function continueInConsole({ id, agent }) {
  draftFor(agent).keep({ contextId: id })
  go(['agents', agent, 'console'])
}

export function consoleView({ name, enabled }) {
  const draft = draftFor(name)
  const { contextId } = draft.kept
  const feed = contextId ? followed({ id: contextId, agent: name, peer: OPERATOR }) : null
  if (feed?.isGone) forgetConversation(name)
  const foot = enabled
    ? composer(draft, feed?.data?.tasks ?? [])
    : h('div.composer', notice('warn', t('console.disabled'), t('console.disabledHint')))
  const blank = draft.kept.contextId ? skeleton() : empty('terminal', t('console.empty'), t('console.emptyHint'))
  return conversationView(feed, { foot, blank })
}

function composer(draft, tasks) {
  const { agent, kept, files, problem } = draft
  const skills = read(path('agents', agent, 'card')).data?.skills ?? []
  const skill = skills.some(({ id }) => id === kept.skill) ? kept.skill : ''
  const asking = tasks.findLast(({ state }) => shortState(state) === 'input_required')
  const running = tasks.find(({ state }) => isOpen(state) && shortState(state) !== 'input_required')
  const send = () => draft.send(asking ? { taskId: asking.id } : { skill })
  const onkeydown = (event) => {
    // While Chinese is being composed, Enter picks the word.
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return null
    event.preventDefault()
    return send()
  }
  const skillOptions = [['', t('console.anySkill')], ...skills.map(({ id, name }) => [id, name || id])]
  return h(
    'div.composer',
    problem && !isOver(problem) && notice('bad', '', problem.message),
    h('textarea', {
      rows: 2,
      value: kept.text,
      'aria-label': t('console.message'),
      placeholder: t(asking ? 'console.answer' : 'console.placeholder'),
      onkeydown,
      oninput: ({ target }) => draft.keep({ text: target.value }),
    }),
    files.length > 0 &&
      h(
        'div.row.tight',
        files.map((file) =>
          button(file.name, () => (draft.files = draft.files.filter((other) => other !== file)), {
            symbol: 'close',
            'aria-label': t('console.detach', file),
          }),
        ),
      ),
    h(
      'div.row.spread',
      h(
        'div.row',
        attachButton(draft),
        (skills.length > 1 || skill) &&
          h(
            'div',
            select(skillOptions, skill, (id) => draft.keep({ skill: id }), { 'aria-label': t('task.skill') }),
          ),
        button(t('console.reset'), () => forgetConversation(agent), {
          kind: 'quiet',
          symbol: 'plus',
          'aria-disabled': draft.isSending || !kept.contextId,
        }),
      ),
      h(
        'div.row',
        running &&
          button(t('console.stop'), () => change('POST', path('tasks', running.id, 'cancel')), { symbol: 'stop' }),
        button(t('console.send'), send, { kind: 'primary', symbol: 'send', 'aria-disabled': !draft.isReady }),
      ),
    ),
  )
}

function attachButton(draft) {
  const onchange = ({ target }) => {
    draft.attach([...target.files])
    target.value = ''
  }
  return [
    button(t('console.attach'), ({ currentTarget }) => currentTarget.nextSibling.click(), {
      kind: 'quiet',
      symbol: 'file',
    }),
    h('input', { type: 'file', multiple: true, hidden: true, 'aria-label': t('console.attach'), onchange }),
  ]
}
