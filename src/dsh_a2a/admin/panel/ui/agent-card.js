// What an agent card says, for ours and for a remote's.

import { h } from '../core/dom.js'
import { t } from '../core/text.js'
import { chip, chips, external, facts } from './blocks.js'

export function cardSummary({
  version,
  provider,
  documentationUrl,
  supportedInterfaces = [],
  capabilities = {},
  signatures = [],
  skills = [],
}) {
  const abilities = Object.entries({
    streaming: capabilities.streaming,
    push: capabilities.pushNotifications,
    signed: signatures.length,
  }).filter(([, has]) => has)
  return facts(
    [t('agent.card.version'), version],
    [t('organization.organization'), provider && [provider.organization, ' ', provider.url && external(provider.url)]],
    [t('card.documentation'), documentationUrl && external(documentationUrl)],
    [
      t('card.bindings'),
      chips(
        supportedInterfaces.map(({ protocolBinding = '', protocolVersion = '' }) =>
          chip(`${protocolBinding} ${protocolVersion}`),
        ),
      ),
    ],
    [t('card.abilities'), abilities.length > 0 && chips(abilities.map(([name]) => chip(t(`card.${name}`))))],
    [t('card.skills'), skills.length > 0 && skillList(skills)],
  )
}

export function skillList(skills) {
  return h(
    'ul.skills',
    skills.map(({ id, name, description }) =>
      h(
        'li',
        h('b', name || id),
        name && name !== id && [' ', h('code.muted', id)],
        description && h('p.muted.prose.small', description),
      ),
    ),
  )
}
