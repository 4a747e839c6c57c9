// Every setting of an agent: the common ones first, and the rest by topic under "Advanced".

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { t } from '../core/text.js'
import { skillList } from '../ui/agent-card.js'
import { fields, fold, optional, records } from './fields.js'
import {
  choice,
  duration,
  json,
  lines,
  number,
  pairs,
  paragraph,
  picks,
  size,
  suggest,
  text,
  toggle,
} from './inputs.js'

export const BUILT_IN_PROVIDER = 'deepseek-official'
const DSH_EXECUTORS = ['session', 'subagent']

const options = (group, values) => values.map((value) => [value, t(`${group}.${value}`)])

/** `agent` is the name of the agent, once it has one. */
export function agentForm(draft, agent) {
  const names = (section) => read(section).data?.[section].map(({ name }) => name) ?? []
  const providers = [BUILT_IN_PROVIDER, ...Object.keys(read('settings').data?.settings.providers ?? {})]
  const section = (controls) => fields(draft, 'agent', controls)
  const executors = [draft.get('executor'), ...Object.values(draft.get('skillExecutors'))]
  const onDsh = executors.some((executor) => DSH_EXECUTORS.includes(executor))
  const presets = (onDsh && read('presets', { agent }, { costly: true }).data?.presets) || []
  return [
    section({
      'card.name': text(),
      executor: suggest([...DSH_EXECUTORS, 'echo'], 'package.module:function'),
      'card.description': paragraph(),
      preset:
        onDsh &&
        choice(presets.map(({ id, name }) => [id, name && name.toLowerCase() !== id ? `${id} · ${name}` : id])),
      model: onDsh && suggest(['deepseek-flash', 'deepseek-v4-pro']),
    }),
    onDsh && !draft.get('card.skills').length && derivedSkills(draft, agent),
    section({
      trustedPeers: picks(names('peers'), { every: t('agents.everyPeer'), none: t('agents.noPeersYet') }),
      remotes: picks(names('remotes'), { none: t('agents.noRemotesYet') }),
    }),
    fold(
      t('form.advanced'),
      Object.entries(advanced(providers)).map(([topic, controls]) => fold(t(`topic.${topic}`), section(controls))),
    ),
  ]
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

function advanced(providers) {
  return {
    safety: {
      approvals: lines('bash'),
      'isolation.allowHosts': lines('github.com\n*.example.com'),
      'isolation.sandbox': choice(options('sandboxSetting', ['auto', 'bubblewrap', 'none'])),
      'isolation.workspaceMode': choice(options('workspaceMode', ['per-peer', 'shared'])),
      'isolation.maxProcesses': number(),
      'isolation.maxTmpBytes': size(),
      'isolation.workspaceRoot': text({ wide: true }),
      'isolation.peerWorkspaces': pairs(t('common.peer'), t('form.folder')),
      anonymous: toggle(),
      redactKeyShapes: toggle(),
    },
    limits: {
      'budget.tokensPerPeerPerDay': number(),
      rateLimitPerMinute: number(),
      maxConcurrentTasks: number(),
      maxOpenRequests: number(),
      maxContextTurns: number(),
      maxResidentContexts: number(),
      maxHops: number(),
      maxOutputBytes: size(),
    },
    timeouts: {
      taskTimeoutMs: duration(),
      inputTimeoutMs: duration(),
      approvalTimeoutMs: duration(),
      contextIdleTtlMs: duration(),
      blockTimeoutMs: duration(),
      sendMode: choice(options('sendMode', ['block', 'immediate'])),
    },
    execution: {
      provider: choice(providers.map((name) => [name, name])),
      subagentProvider: suggest(['spawn', 'fork']),
      skillDirs: lines(),
      patches: lines(),
      skillExecutors: pairs(t('skill.id'), t('agent.executor')),
      enabled: toggle(),
      deduplicate: toggle(),
    },
    card: cardControls(),
    push: {
      'push.enabled': { ...toggle(), wide: true },
      'push.allowHosts': lines('hooks.internal:8443'),
      'push.maxAttempts': number(),
      'push.timeoutMs': duration(),
      'push.retryDelayMs': duration(),
    },
  }
}

function cardControls() {
  const modes = { inputModes: lines('text/plain'), outputModes: lines('text/plain') }
  const skills = records(
    'skill',
    { id: '', name: '', description: '', tags: [], examples: [], inputModes: [], outputModes: [] },
    { id: text(), name: text(), description: paragraph(), tags: lines(), examples: lines(), ...modes },
  )
  return {
    'card.version': text(),
    'card.public': toggle(),
    'card.documentationUrl': text(),
    'card.iconUrl': text(),
    'card.inputModes': modes.inputModes,
    'card.outputModes': modes.outputModes,
    'card.provider': optional('organization', { organization: '', url: '' }, { organization: text(), url: text() }),
    'card.skills': skills,
    'card.extendedSkills': skills,
    'card.extensions': records(
      'extension',
      { uri: '', description: '', required: false, params: {} },
      { uri: text(), required: toggle(), description: paragraph(), params: json() },
    ),
  }
}
