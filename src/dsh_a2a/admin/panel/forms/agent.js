// Every setting of an agent: the common ones first, and the rest by topic under "Advanced".

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { t } from '../core/text.js'
import { skillList } from '../ui/agent-card.js'
import { fields } from './fields.js'
import { choice, completed, picks } from './inputs.js'
import { advancedFields, blankEntry, commonControls, namesIn } from './settings.js'

export const BUILT_IN_PROVIDER = 'deepseek-official'
const DSH_EXECUTORS = ['session', 'subagent']

/** `agent` is the name of the agent, once it has one. */
export function agentForm(draft, agent) {
  const executors = [draft.get('executor'), ...Object.values(draft.get('skillExecutors'))]
  const onDsh = executors.some((executor) => DSH_EXECUTORS.includes(executor))
  const presets = (onDsh && read('presets', { agent }, { costly: true }).data?.presets) || []
  const { executor, instructions, preset, skillDirs, ...common } = commonControls('agents', {
    preset: choice(presets.map(({ id, name }) => [id, name && name.toLowerCase() !== id ? `${id} · ${name}` : id])),
    provider: false,
    model: false,
    trustedPeers: picks(namesIn('peers'), { every: t('agents.everyPeer'), none: t('agents.noPeersYet') }),
    remotes: picks(namesIn('remotes'), { none: t('agents.noRemotesYet') }),
  })
  const { 'card.name': name, 'card.description': description, 'card.skills': skills, ...rest } = common
  return [
    fields(draft, '', {
      'card.name': name,
      executor,
      'card.description': description,
      instructions,
      ...(onDsh && { ...modelControls(draft), preset, skillDirs }),
    }),
    onDsh && !draft.get('card.skills').length && derivedSkills(draft, agent),
    fields(draft, '', { 'card.skills': skills, ...rest }),
    advancedFields(draft, 'agents'),
  ]
}

/** The provider and its model. `listed` holds the models that the provider is known to have. */
export function modelControls(draft, listed = []) {
  const { provider, model } = commonControls('agents')
  const draw = (slot) => provider.draw({ ...slot, set: (name) => chooseProvider(draft, name) })
  const isBuiltIn = draft.get('provider') === BUILT_IN_PROVIDER
  return { provider: { ...provider, draw }, model: isBuiltIn ? model : { ...model, ...completed(listed) } }
}

/** One provider's model is seldom another's, and only the built-in one has a default. */
export function chooseProvider(draft, name) {
  const usual = name === BUILT_IN_PROVIDER ? blankEntry('agents').model : ''
  draft.set('provider', name)
  draft.set('model', name === draft.original.provider ? draft.original.model : usual)
  draft.typed.delete('model')
  draft.alsoSent.add('model')
}

function derivedSkills(draft, agent) {
  const { data, error } = read(path('presets', draft.get('preset'), 'skills'), { agent }, { costly: true })
  const unsaved = ['skillDirs', 'patches'].some((key) => String(draft.get(key)) !== String(draft.original[key]))
  const content = () => {
    if (unsaved) return h('p.muted.small', t('agents.skillsAfterSave'))
    if (error) return h('p.problem.small', error.message)
    if (!data) return h('p.muted.small', t('common.loading'))
    return data.skills.length ? skillList(data.skills) : h('p.muted.small', t('agents.noSkills'))
  }
  return h('section.derived', { 'aria-label': t('agents.derived') }, h('h3', t('agents.derived')), content())
}
