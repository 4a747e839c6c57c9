// The list of remotes.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { cardSummary } from '../ui/agent-card.js'
import { ago, badge, chip, chips, empty, facts, frame, heading, muted, notice, peek, tile } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { toast } from '../ui/toasts.js'
import { credentialDialog, keyBadge } from './providers.js'
import { connectDialog, editDialog } from './remote-dialogs.js'

export function remotesPage() {
  const settings = read('settings')
  const add =
    settings.data &&
    button(t('remotes.add'), () => connectDialog(settings.data.defaults.remote), { kind: 'primary', symbol: 'plus' })
  return [
    heading({ title: t('remotes.title'), note: t('remotes.note') }, add),
    loaded([read('remotes'), read('agents'), settings], ({ remotes }) =>
      remotes.length
        ? h('div.pair.top', { steady: true }, remotes.map(remoteCard))
        : frame(null, empty('remotes', t('remotes.empty'), t('remotes.emptyHint'))),
    ),
  ]
}

function standing({ enabled, card, lastError }) {
  if (!enabled) return badge('plain', t('common.disabled'))
  if (lastError) return badge('bad', t('remotes.failing'))
  return card ? badge('good', t('remotes.connected')) : badge('plain', t('remotes.connecting'), true)
}

function remoteCard(remote) {
  const { name, url, enabled, card, tools, agents, lastError, warnings, lastRefresh } = remote
  const listed = (items) => (items.length ? chips(items) : muted(t('common.none')))
  return h(
    'article.card.summary',
    { key: name, 'aria-label': name },
    h(
      'div.identity',
      tile('remotes', enabled ? 'teal' : 'plain'),
      h('div', h('h2', name), h('p.muted.mono', url)),
      standing(remote),
    ),
    card && h('p.prose.blurb', h('b', card.name), card.description && muted(` · ${card.description}`)),
    enabled && lastError && notice('bad', t('remotes.lastError'), lastError),
    enabled && warnings.map((warning) => notice('warn', t('remotes.warning'), warning)),
    facts(
      [t('remotes.tools'), listed(tools.map((tool) => chip(tool.name)))],
      [t('remotes.usedBy'), listed(agents.map((agent) => chip(agent, link(['agents', agent]))))],
      remote.settings.oauth && [t('remotes.secret'), clientSecret(remote.settings.oauth.clientSecretEnv)],
      [t('remotes.refreshed'), lastRefresh ? ago(lastRefresh) : muted(t('common.never'))],
    ),
    card && peek(t('agents.card'), cardSummary(card)),
    h(
      'footer.row.tight',
      enabled && button(t('remotes.refresh'), () => refresh(name), { kind: 'quiet', symbol: 'refresh' }),
      button(t('common.edit'), () => editDialog(remote), { kind: 'quiet', symbol: 'edit' }),
      button(t(enabled ? 'common.disable' : 'common.enable'), () => setEnabled(name, !enabled), { kind: 'quiet' }),
      button(t('common.delete'), () => deleteDialog(remote), { kind: 'quiet danger last', symbol: 'trash' }),
    ),
  )
}

function clientSecret(name) {
  const isSet = read('settings').data?.credentials[name]
  return h(
    'div.row',
    keyBadge(isSet),
    button(t('providers.setKey'), () => credentialDialog(name), { kind: 'quiet' }),
  )
}

async function refresh(name) {
  const { lastError } = await change('POST', path('remotes', name, 'refresh'))
  if (!lastError) toast(t('remotes.refreshDone', { name })) // a failure is on the card, for as long as it lasts
}

async function setEnabled(name, enabled) {
  await change('PATCH', path('remotes', name), { settings: { enabled } })
  toast(t(enabled ? 'common.nowEnabled' : 'common.nowDisabled', { name }))
}

function deleteDialog({ name, url, agents }) {
  const submit = async () => {
    await change('DELETE', path('remotes', name))
    toast(t('common.deleted', { name }))
  }
  confirm({
    title: t('common.deleteTitle', { name }),
    about: [[t('health.address'), h('code', url)]],
    text: t(agents.length ? 'entries.deleteUsed' : 'entries.deleteUnused', { agents: agents.join(', ') }),
    action: t('common.delete'),
    submit,
  })
}
