// From an empty install to a first call: a model, an agent, a peer, and a snippet for its team. What has been chosen so
// far is in the address, so a reload loses nothing.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change, read } from '../core/live.js'
import { link, refine } from '../core/router.js'
import { t } from '../core/text.js'
import { BUILT_IN_PROVIDER, chooseProvider, modelControls } from '../forms/agent.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { secret } from '../forms/inputs.js'
import { ago, heading, notice } from '../ui/blocks.js'
import { button, submitButton } from '../ui/buttons.js'
import { icon } from '../ui/icons.js'
import { loaded } from '../ui/loading.js'
import { countOf } from '../ui/states.js'
import { createDialog } from './agents.js'
import { addDialog } from './peers.js'
import { keyNameOf, providerDialog, testResults } from './providers.js'
import { snippetView } from './snippet.js'

const modelForm = { draft: null, keyFor: '', tested: null, busy: false, problem: '' }

/** For the overview, until the server has had a task. */
export function invitation(status) {
  const start = h('a.button.primary', { href: link(['guide']) }, t('guide.title'))
  const isUnused = !status.store.failure && !countOf(status.tasks)
  return isUnused && notice('accent', t('guide.inviteTitle'), t('guide.note'), start)
}

export function guidePage({ query }) {
  return [
    heading({ title: t('guide.title'), note: t('guide.note') }),
    loaded([read('settings'), read('agents'), read('peers')], (server, { agents }, { peers }) => {
      const model = query.provider && query.model && { provider: query.provider, model: query.model }
      const agent = model && agents.find(({ name }) => name === query.agent)
      const peer = agent && peers.find(({ name }) => name === query.peer && agent.peers.includes(name))
      const steps = [
        ['model', model && `${model.provider} · ${model.model}`, () => modelStep(server)],
        ['agent', agent?.name, () => agentStep(model, agents, server.defaults.agent)],
        ['peer', peer?.name, () => peerStep(agent)],
        ['snippet', '', () => snippetStep(agent, peer)],
      ]
      const current = steps.findIndex(([, chosen]) => !chosen)
      return h(
        'ol.stack.guide',
        steps.map(([key, chosen, view], at) =>
          h(
            'li.card',
            { 'aria-label': t(`guide.${key}`), 'aria-current': at === current ? 'step' : null },
            h(
              'header',
              h('span.number', { class: chosen && 'done' }, chosen ? icon('check') : at + 1),
              h('div', h('h2', t(`guide.${key}`)), chosen && h('p.muted.mono', chosen)),
              chosen && button(t('guide.change'), () => refine({ [key]: '' }), { kind: 'quiet' }),
            ),
            at === current && h('div.body.stack', h('p.muted', t(`guide.${key}.note`)), view()),
          ),
        ),
      )
    }),
  ]
}

function modelStep({ settings: { providers }, credentials, defaults }) {
  const draft = (modelForm.draft ??= new Draft({ provider: BUILT_IN_PROVIDER, model: defaults.agent.model, key: '' }))
  // A key that was typed for one provider is never sent to another.
  if (modelForm.keyFor !== draft.get('provider')) forgetKey(draft)
  const { provider, model, key } = draft.values
  const keyName = keyNameOf(provider, providers)
  const tested = modelForm.tested?.provider === provider && modelForm.tested
  const isTried = tested && tested.model === model && !key
  const keyHint = t(credentials[keyName] ? 'guide.keyKept' : 'credential.value.hint')
  const added = (name) => chooseProvider(draft, name)
  const accept = () => refine({ provider, model, agent: '' })
  const next = (works) => button(t(works ? 'guide.next' : 'guide.nextAnyway'), accept, { kind: works && 'primary' })
  return h(
    'form.stack',
    { novalidate: true, onsubmit: (event) => test(event, draft) },
    fields(draft, 'provider', {
      ...modelControls(draft, tested ? tested.models : []),
      key: keyName && { ...secret({ wide: true }), hint: keyHint },
    }),
    tested && testResults(tested),
    modelForm.problem && notice('bad', '', modelForm.problem),
    h(
      'div.row.spread',
      button(t('providers.add'), () => providerDialog(providers, undefined, added), { symbol: 'plus' }),
      h(
        'div.row',
        submitButton(t(key ? 'guide.saveAndTest' : 'providers.test'), {
          busy: modelForm.busy,
          kind: isTried && tested.ok ? '' : 'primary',
        }),
        isTried && model && next(tested.ok),
      ),
    ),
  )
}

function forgetKey(draft) {
  modelForm.keyFor = draft.get('provider')
  draft.set('key', '')
  draft.typed.delete('key')
}

async function test(event, draft) {
  event.preventDefault()
  if (modelForm.busy) return
  const { provider, model, key } = draft.values
  Object.assign(modelForm, { busy: true, tested: null, problem: '' })
  try {
    if (key) await change('PATCH', path('providers', provider), { key })
    forgetKey(draft)
    modelForm.tested = { provider, model, ...(await change('POST', path('providers', provider, 'test'), { model })) }
  } catch (error) {
    modelForm.problem = draft.explain(error)
  } finally {
    modelForm.busy = false
  }
}

// An agent that has had tasks is offered only if nothing about it would change.
function agentStep(model, agents, defaults) {
  const hasModel = ({ settings }) => settings.provider === model.provider && settings.model === model.model
  const offered = agents.filter((agent) => agent.enabled && agent.sandbox && (hasModel(agent) || !countOf(agent.tasks)))
  const chosen = (name) => refine({ agent: name, peer: '' })
  const use = async (agent) => {
    if (!hasModel(agent)) await change('PATCH', path('agents', agent.name), { settings: model })
    chosen(agent.name)
  }
  return h(
    'div.row',
    offered.map((agent) => button(t(hasModel(agent) ? 'guide.use' : 'guide.giveModel', agent), () => use(agent))),
    button(t('agents.new'), () => createDialog(defaults, model, chosen), { kind: 'primary', symbol: 'plus' }),
  )
}

function peerStep(agent) {
  const chosen = (name) => refine({ peer: name })
  return h(
    'div.row',
    agent.peers.slice(0, 5).map((name) => button(t('guide.use', { name }), () => chosen(name))),
    button(t('peers.add'), () => addDialog([agent.name], chosen), { kind: 'primary', symbol: 'plus' }),
  )
}

function snippetStep(agent, { name, lastSeen }) {
  const tasks = h('a', { href: link(['tasks'], { peer: name }) }, t('tasks.title'))
  const called = lastSeen && [t('guide.called', { name }), ago(lastSeen), ' · ', tasks]
  return [
    snippetView([agent]),
    h(
      'div.row.spread',
      h('p', { role: 'status' }, called || t('guide.waiting', { name })),
      h('a.button', { href: link(['agents', agent.name, 'console']) }, icon('terminal'), t('guide.console')),
    ),
  ]
}
