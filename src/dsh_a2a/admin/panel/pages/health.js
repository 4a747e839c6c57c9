// The server's health: each thing that is wrong with its fix, and the standing facts.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, connection, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { ago, badge, card, facts, notice } from '../ui/blocks.js'
import { button, copyButton } from '../ui/buttons.js'
import { missingKeyNotices } from './agent-problems.js'
import { allFindings, countBadge, findings, isFailure } from './findings.js'

export function healthNotices(status, agents, { settings }) {
  return [
    missingKeyNotices(agents, settings.providers),
    allFindings(),
    status.demo && notice('accent', '', t('health.demo')),
  ]
}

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
    h(
      'div.row.tight',
      readiness(ready),
      button(t('health.check'), () => change('POST', 'doctor'), { kind: 'quiet', symbol: 'refresh', bare: true }),
    ),
  )
}

function readiness(ready) {
  if (connection.lost) return badge('plain', t('connection.lost'))
  if (!ready) return badge('bad', t('health.notReady'))
  const found = findings()
  if (found.some(isFailure)) return countBadge(found)
  const { data, error } = read('doctor')
  if (error) return h('span', { title: error.message }, badge('plain', t('health.unchecked')))
  if (!data?.complete) return badge('plain', t('health.checking'), true)
  return [badge('good', t('health.ready')), found.length > 0 && countBadge(found)]
}
