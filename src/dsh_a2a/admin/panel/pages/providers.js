// Model providers, and the credentials that the config names. A credential can be set here, but never read.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change, read } from '../core/live.js'
import { t } from '../core/text.js'
import { BUILT_IN_PROVIDER } from '../forms/agent.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { secret, text } from '../forms/inputs.js'
import { newName } from '../forms/name.js'
import { refusal, required } from '../forms/problems.js'
import { advancedFields, blankEntry, commonControls } from '../forms/settings.js'
import { badge, facts, frame, muted, table } from '../ui/blocks.js'
import { button, select } from '../ui/buttons.js'
import { confirm, openDialog } from '../ui/dialogs.js'
import { toast, toastNotices } from '../ui/toasts.js'

const SERVICES = {
  OpenAI: ['openai', 'https://api.openai.com/v1'],
  Anthropic: ['anthropic', 'https://api.anthropic.com'],
  Gemini: ['gemini', 'https://generativelanguage.googleapis.com/v1beta/openai'],
  OpenRouter: ['openrouter', 'https://openrouter.ai/api/v1'],
  Qwen: ['qwen', 'https://dashscope.aliyuncs.com/compatible-mode/v1'],
  Ollama: ['ollama', 'http://127.0.0.1:11434/v1'],
}
const TONES = { ok: 'good', warn: 'warn', fail: 'bad', skip: 'plain' }

/** The name of the credential that holds a provider's key. */
export function keyNameOf(provider, providers) {
  return provider === BUILT_IN_PROVIDER ? 'DEEPSEEK_API_KEY' : providers[provider]?.tokenEnv
}

export function providersCard(providers, credentials) {
  const keyOf = (name) => keyNameOf(name, providers)
  const storedKeyOf = (name) => credentials[keyOf(name)] && keyOf(name)
  const actions = (name) =>
    h(
      'div.row',
      button(t('providers.test'), () => testDialog(name), { kind: 'quiet' }),
      keyOf(name) && button(t('providers.setKey'), () => credentialDialog(keyOf(name)), { kind: 'quiet' }),
      providers[name] && [
        button(t('common.edit'), () => providerDialog(providers, name), { kind: 'quiet' }),
        button(t('common.delete'), () => deleteDialog(name, storedKeyOf(name)), { kind: 'quiet danger' }),
      ],
    )
  return frame(
    t('providers.title'),
    table(
      [
        { label: t('provider.name'), kind: 'name', cell: (name) => h('b', name) },
        {
          label: t('providers.key'),
          cell: (name) => (keyOf(name) ? keyBadge(credentials[keyOf(name)]) : muted(t('common.none'))),
        },
        {
          label: t('provider.baseUrl'),
          kind: 'long',
          cell: (name) => (providers[name] ? h('code', providers[name].baseUrl) : muted(t('providers.builtIn'))),
        },
        { kind: 'actions', cell: actions },
      ],
      [BUILT_IN_PROVIDER, ...Object.keys(providers)],
      { key: String },
    ),
    button(t('providers.add'), () => providerDialog(providers), { symbol: 'plus' }),
  )
}

export const keyBadge = (isSet) =>
  badge(isSet ? 'good' : 'warn', t(isSet ? 'providers.keySet' : 'providers.keyMissing'))

export function credentialDialog(name) {
  const draft = new Draft({ value: '' })
  const submit = async () => {
    await change('PUT', path('credentials', name), draft.values)
    toast(t('common.saved'))
  }
  openDialog({
    title: t('providers.keyTitle', { name }),
    action: t('common.save'),
    body: () => fields(draft, 'credential', { value: secret({ wide: true }) }),
    draft,
    submit,
  })
}

/** Choosing a well-known service fills in the name and the URL. */
function serviceControl(draft) {
  const choose = (title) => {
    const [name = '', baseUrl = ''] = SERVICES[title] ?? []
    for (const [key, value] of Object.entries({ name, baseUrl })) {
      draft.typed.delete(key)
      draft.set(key, value)
    }
  }
  const titles = Object.keys(SERVICES)
  const chosen = titles.find((title) => SERVICES[title][1] === draft.get('baseUrl')) ?? ''
  const options = [...titles.map((title) => [title, title]), ['', t('form.other')]]
  return { draw: ({ props }) => select(options, chosen, choose, props) }
}

/** `added(name)` is told of a new provider. */
export function providerDialog(providers, existing, added) {
  const start = providers[existing] ?? { ...blankEntry('providers'), name: '' }
  const draft = new Draft({ ...start, key: '' }, 'providers', existing)
  const body = () => {
    const { baseUrl, ...rest } = commonControls('providers')
    const identity = { service: serviceControl(draft), name: { ...newName('provider'), wide: false } }
    const controls = { ...(!existing && identity), baseUrl, key: secret({ wide: true }), ...rest }
    return [fields(draft, 'provider', controls), advancedFields(draft, 'providers')]
  }
  const submit = async () => {
    const { name = existing, key, ...changed } = draft.patch()
    required(draft, 'name', 'baseUrl')
    if (!existing && Object.hasOwn(providers, name)) throw refusal({ name: t('form.taken') })
    const providerKeys = key ? { [name]: key } : {}
    const expected = { providers: { [name]: existing ? draft.expected(changed) : null } }
    const edit = { settings: { providers: { [name]: changed } }, expected, providerKeys }
    toastNotices(await change('PATCH', 'settings', edit))
    toast(t('common.saved'))
    added?.(name)
  }
  openDialog({
    title: existing ? t('common.editTitle', { name: existing }) : t('providers.add'),
    action: t('common.save'),
    body,
    submit,
    draft,
    latest: () => {
      const saved = read('settings').data?.settings.providers[existing]
      return existing && saved && { ...saved, key: '' }
    },
  })
}

export function testResults({ checks, models }) {
  const row = ({ check, result, detail }) => [
    t(`providers.check.${check}`),
    h('div.stack.tight', h('div', badge(TONES[result], t(`providers.result.${result}`))), detail),
  ]
  const listed = models.length > 0 && h('p.blurb', models.join(', '))
  return facts(...checks.map(row), [t('providers.models'), listed])
}

function testDialog(name) {
  const draft = new Draft({ model: '' })
  let tested
  const submit = async () => {
    tested = await change('POST', path('providers', name, 'test'), draft.values)
    return false
  }
  openDialog({
    title: t('providers.testTitle', { name }),
    action: t('providers.test'),
    dismiss: t('common.done'),
    body: () => [
      h('p', t('providers.testText')),
      fields(draft, 'providerTest', { model: text({ wide: true }) }),
      tested && testResults(tested),
    ],
    submit,
  })
}

function deleteDialog(name, key) {
  const users = read('agents').data.agents.filter(({ settings }) => settings.provider === name)
  const submit = async () => {
    await change('DELETE', path('providers', name))
    toast(t('common.deleted', { name }))
  }
  confirm({
    title: t('common.deleteTitle', { name }),
    text: users.length
      ? t('providers.deleteUsed', { agents: users.map((agent) => agent.name).join(', ') })
      : [t('providers.deleteUnused'), key && t('providers.deleteKey', { key })],
    action: t('common.delete'),
    submit,
  })
}
