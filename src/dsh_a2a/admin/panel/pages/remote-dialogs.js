// Connecting a remote, after a look at its card, and editing one.

import { call, path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change, read } from '../core/live.js'
import { t } from '../core/text.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { omissions, picks, secret, text } from '../forms/inputs.js'
import { required } from '../forms/problems.js'
import { advancedFields, commonControls } from '../forms/settings.js'
import { cardSummary } from '../ui/agent-card.js'
import { notice, tile } from '../ui/blocks.js'
import { openDialog } from '../ui/dialogs.js'
import { toast, toastNotices } from '../ui/toasts.js'
import { regrant } from './grants.js'

const PREVIEW_NAME = 'preview' // a refusal names the keys under it
const PREVIEWED_KEYS = ['url', 'token', 'apiKeyHeader', 'oauth.tokenUrl', 'oauth.clientId']

const allAgents = () => read('agents').data?.agents ?? []
const agentPicks = () =>
  picks(
    allAgents().map(({ name }) => name),
    { none: t('agents.empty') },
  )

// A remote is enabled and disabled by a button on its card.
const commonFields = (draft) => fields(draft, '', commonControls('remotes', { enabled: false, disabledSkills: false }))

// Until there is a card to list them, skills can only be named. A card with none has the one that the server assumes.
function skillFields(draft, card) {
  if (!card) return fields(draft, '', { disabledSkills: commonControls('remotes').disabledSkills })
  const skills = new Map((card.skills?.length ? card.skills : [{}]).map(({ id, name }) => [id || name || 'chat', name]))
  const control = omissions([...skills].map(([id, name]) => [id, name && name !== id ? `${name} · ${id}` : id]))
  return fields(draft, '', { disabledSkills: { ...control, label: t('remote.skills'), hint: t('remote.skills.hint') } })
}

// With OAuth, the server keeps what is typed here as the client secret.
const secretFields = (draft, key) =>
  fields(draft, draft.get('oauth') ? 'oauth' : 'remote', { [key]: secret({ wide: true }) })

const nameFor = ({ name = '' }) =>
  name
    .toLowerCase()
    .normalize()
    .match(/[\p{L}\p{N}][\p{L}\p{M}\p{N}]*/gu)
    ?.join('-')
    .match(/^.{1,32}/u)[0] ?? ''

export function connectDialog(defaults) {
  const draft = new Draft({ ...defaults, url: '', token: '', name: '', agents: [] }, 'remotes')
  let preview = null
  // A preview speaks only for the address and the credential that it was made with.
  const subject = () => JSON.stringify(PREVIEWED_KEYS.map((key) => draft.get(key)))
  const previewed = () => preview?.subject === subject() && preview.remote
  const connect = () => t(previewed().lastError ? 'remotes.connectAnyway' : 'remotes.connect')
  const submit = async () => {
    const { name, token, agents, ...settings } = draft.patch()
    required(draft, 'url')
    if (previewed()) {
      required(draft, 'name')
      draft.name = name
      await change('POST', 'remotes', { name, settings, token, agents })
      return toast(t('remotes.added', { name }))
    }
    draft.name = PREVIEW_NAME
    preview = { subject: subject(), remote: await call('POST', 'remote-preview', { settings, token, name: draft.name }) }
    if (!name) draft.set('name', nameFor(preview.remote.card))
    return false
  }
  openDialog({
    title: t('remotes.add'),
    wide: true,
    action: () => (previewed() ? connect() : t('remotes.preview')),
    body: () => [
      commonFields(draft),
      secretFields(draft, 'token'),
      previewed() && [
        previewed().lastError && notice('bad', '', previewed().lastError),
        previewed().warnings.map((warning) => notice('warn', '', warning)),
        previewView(previewed()),
        skillFields(draft, previewed().card),
        fields(draft, 'remote', { name: text({ wide: true }), agents: agentPicks() }),
      ],
      advancedFields(draft, 'remotes'),
    ],
    submit,
    draft,
  })
}

function previewView({ card, endpoint }) {
  return h(
    'section.derived',
    { 'aria-label': t('agents.card') },
    h('div.identity', tile('remotes', 'teal'), h('div', h('h3.prose', card.name), h('p.muted.mono', endpoint))),
    card.description && h('p.prose', card.description),
    cardSummary(card),
  )
}

export function editDialog({ name }) {
  const saved = () => read('remotes').data?.remotes.find((other) => other.name === name)
  const latest = () => {
    const remote = saved()
    return remote && { ...remote.settings, newToken: '', agents: remote.agents }
  }
  const draft = new Draft(latest(), 'remotes', name)
  const submit = async () => {
    const { newToken, agents, ...changed } = draft.patch()
    const edit = { settings: changed, expected: draft.expected(changed), token: newToken }
    if (newToken || Object.keys(changed).length) toastNotices(await change('PATCH', path('remotes', name), edit))
    if (agents) await regrant('remotes', name, draft.original.agents, agents)
    toast(t('common.saved'))
  }
  openDialog({
    title: t('common.editTitle', { name }),
    wide: true,
    action: t('common.save'),
    body: () => [
      commonFields(draft),
      secretFields(draft, 'newToken'),
      skillFields(draft, saved()?.card),
      fields(draft, 'remote', { agents: agentPicks() }),
      advancedFields(draft, 'remotes'),
    ],
    submit,
    draft,
    latest,
  })
}
