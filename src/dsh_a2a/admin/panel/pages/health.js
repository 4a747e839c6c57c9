// The server's health: each thing that is wrong with its fix, and the standing facts.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { connection } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { ago, badge, card, facts, notice } from '../ui/blocks.js'
import { copyButton } from '../ui/buttons.js'
import { problemNotices } from './agent-problems.js'

export function healthNotices(status, agents, { settings }) {
  const { config, store, sandbox, push } = status
  const onDsh = agents.filter((agent) => agent.enabled && agent.sandbox)
  const undelivered = push.failing + push.abandoned
  return [
    store.failure && notice('bad', t('health.storeFailed'), `${store.failure}\n${t('health.storeFailedText')}`),
    config.error && notice('bad', t('health.configError'), config.error),
    problemNotices(agents, settings.providers),
    status.mcpServers.map(({ name, error, warnings }) =>
      error
        ? notice('bad', t('health.mcpDown', { name }), error)
        : warnings.length > 0 && notice('warn', t('health.mcpToolsMissing', { name }), warnings.join('\n')),
    ),
    !sandbox.works && onDsh.length > 0 && notice('warn', t('health.noSandbox'), sandbox.reason),
    config.needsRestart.length > 0 && restartNotice(config),
    config.warnings.map((warning) => notice('warn', '', warning)),
    push.failing > 0 &&
      notice(
        'warn',
        '',
        t('health.pushFailing', { count: undelivered }),
        h('a.button', { href: link(['tasks'], { push: 'failing' }) }, t('common.show')),
      ),
    status.demo && notice('accent', '', t('health.demo')),
  ]
}

export const restartNotice = ({ needsRestart }) => notice('accent', t('health.restart'), needsRestart.join(', '))

export function healthCard({ ready, url, started, sandbox, store, replicas, runtimes, waiting, capacity, push }) {
  const undelivered = push.failing + push.abandoned
  return card(
    t('health.title'),
    facts(
      [t('health.address'), h('span.inline-copy', h('code', url), copyButton(url, t('health.address')))],
      [
        t('health.sandbox'),
        sandbox.works
          ? badge('good', 'bubblewrap')
          : h('span', { title: sandbox.reason }, badge('warn', t('health.unavailable'))),
      ],
      [
        t('health.store'),
        [
          { sqlite: 'SQLite', postgresql: 'PostgreSQL' }[store.kind],
          replicas.length > 1 && ` · ${t('health.replicas', { count: replicas.length })}`,
        ],
      ],
      [t('health.runtimes'), t('health.runtimeCount', { count: runtimes.length, waiting })],
      capacity.maxMemoryBytes > 0 && [
        t('health.runtimeMemory'),
        `${format.size(capacity.memoryBytes)} / ${format.size(capacity.maxMemoryBytes)}`,
      ],
      !store.failure && [
        t('health.push'),
        undelivered
          ? h('a.problem', { href: link(['tasks'], { push: 'failing' }) }, t('health.pushTrouble', push))
          : t('health.pushPending', { count: format.number(push.pending) }),
      ],
      [t('health.started'), ago(started)],
    ),
    readiness(ready),
  )
}

function readiness(ready) {
  if (connection.lost) return badge('plain', t('connection.lost'))
  return ready ? badge('good', t('health.ready')) : badge('bad', t('health.notReady'))
}
