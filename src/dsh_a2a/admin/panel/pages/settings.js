// The server's own settings, and the processes that it runs.

import { call } from '../core/api.js'
import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { t, term } from '../core/text.js'
import { Editor } from '../forms/editor.js'
import { fields } from '../forms/fields.js'
import { advancedFields, commonControls } from '../forms/settings.js'
import { card, facts, frame, heading, table } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { OPEN_STATES, STATES, peerName } from '../ui/states.js'
import { toast } from '../ui/toasts.js'
import { findingsOn } from './findings.js'
import { pricesCard } from './prices.js'
import { providersCard } from './providers.js'
import { restartCard } from './restart.js'

const editor = new Editor('settings', beforeSaving)

export function settingsPage() {
  const sources = [read('settings'), read('status'), read('agents')]
  return [
    heading({ title: t('settings.title'), note: t('settings.note') }),
    loaded(sources, ({ settings: { providers, prices, ...settings }, credentials, ...rest }, status) => [
      findingsOn('settings'),
      restartCard({ settings, ...rest }),
      providersCard(providers, credentials),
      pricesCard(prices),
      editor.view(settings, serverForm),
      status.runtimes.length > 0 && frame(t('health.runtimes'), runtimeTable(status.runtimes)),
      card(
        t('settings.installation'),
        installation(status),
        settings.signCards && button(t('settings.rotate'), rotateDialog, { symbol: 'key' }),
      ),
    ]),
  ]
}

function serverForm(draft) {
  return [h('h2', t('nav.server')), fields(draft, '', commonControls('server')), advancedFields(draft, 'server')]
}

/** Shortening retention deletes what is older. 0 keeps everything. */
async function beforeSaving({ original, values }) {
  const shortened = (key) => (values[key] > 0 && values[key] < (original[key] || Infinity) ? values[key] : null)
  const [days, auditDays] = ['retentionDays', 'auditRetentionDays'].map(shortened)
  if (!days && !auditDays) return null
  const text = [
    days && t('retention.tasks', { days, count: format.number(await endedBefore(Date.now() - days * format.DAY)) }),
    auditDays && t('retention.audit', { days: auditDays }),
  ]
  return { title: t('retention.title'), text, action: t('retention.action') }
}

function endedBefore(time) {
  const state = STATES.filter((each) => !OPEN_STATES.includes(each)).join()
  return call('GET', 'tasks', { state, until: new Date(Math.max(0, time)).toJSON(), limit: 1 }).then(
    ({ total }) => total,
    () => null,
  )
}

function runtimeTable(runtimes) {
  return table(
    [
      { label: t('common.agent'), cell: ({ agent }) => agent },
      { label: t('common.peer'), cell: ({ peer }) => peerName(peer) },
      { label: t('health.sandbox'), cell: ({ mode }) => term('sandbox', mode) },
      { label: t('agent.model'), cell: ({ model }) => model },
      { label: t('settings.sessions'), kind: 'figure', cell: ({ sessions }) => sessions.length },
      { label: 'PID', kind: 'figure', cell: ({ pid }) => pid },
    ],
    runtimes,
    { key: ({ pid }) => pid },
  )
}

function installation({ version, home, configFile, replicas }) {
  return facts(
    [t('agent.card.version'), version],
    [t('settings.home'), h('code', home)],
    [t('settings.configFile'), h('code', configFile)],
    [t('settings.replicas'), replicas.map(({ name }) => name).join(', ')],
  )
}

function rotateDialog() {
  const submit = async () => toast(t('settings.rotated', await change('POST', 'keys/rotate')))
  confirm({ title: t('settings.rotateTitle'), text: t('settings.rotateText'), action: t('settings.rotate'), submit })
}
