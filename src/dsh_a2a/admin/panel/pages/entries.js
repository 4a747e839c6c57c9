// Repositories, services and MCP servers. All three are named entries that agents are granted, so they share one page.

import { path } from '../core/api.js'
import { h } from '../core/dom.js'
import { change, read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { picks, secret, text } from '../forms/inputs.js'
import { required } from '../forms/problems.js'
import { advancedFields, blankEntry, commonControls, namesIn } from '../forms/settings.js'
import { badge, chip, chips, empty, facts, frame, heading, muted, notice, tile } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm, openDialog } from '../ui/dialogs.js'
import { loaded } from '../ui/loading.js'
import { toast, toastNotices } from '../ui/toasts.js'
import { findingsOn } from './findings.js'
import { credentialDialog, keyBadge } from './providers.js'

// By section of the config: its word in the API's routes, and the facts on an entry's card.
const KINDS = {
  repositories: {
    route: 'repository',
    facts: ({ settings: { ref, setup, publish } }) => [
      [t('repositories.ref'), ref ? h('code', ref) : muted(t('repositories.defaultBranch'))],
      [t('repositories.setup'), setup && h('code.prose', setup)],
      [t('entries.access'), t(publish ? 'repositories.pushes' : 'entries.readOnly')],
    ],
  },
  services: {
    route: 'service',
    facts: ({ name, settings }) => [
      [t('services.inJail'), h('code', `http://${name}.a2a/`)],
      [t('entries.access'), t(settings.write ? 'services.writes' : 'entries.readOnly')],
    ],
  },
  mcpServers: {
    route: 'mcp-server',
    facts: ({ settings: { tools } }) => [[t('remotes.tools'), tools ? listed(tools) : t('mcpServers.allTools')]],
  },
}

const routeOf = (section, ...rest) => path('entries', KINDS[section].route, ...rest)

function listed(names, href) {
  return names.length ? chips(names.map((name) => chip(name, href?.(name)))) : muted(t('common.none'))
}

export function entriesPage({ section }) {
  const add = button(t(`${section}.add`), () => entryDialog(section), { kind: 'primary', symbol: 'plus' })
  return [
    heading({ title: t(`${section}.title`), note: t(`${section}.note`) }, add),
    loaded([read(routeOf(section)), read('agents')], ({ entries }) =>
      entries.length
        ? h(
            'div.pair.top',
            { steady: true },
            entries.map((entry) => entryCard(section, entry)),
          )
        : frame(null, empty(section, t(`${section}.empty`), t(`${section}.emptyHint`))),
    ),
  ]
}

function entryCard(section, entry) {
  const { name, agents, credentials, settings } = entry
  const isDisabled = settings.enabled === false
  const credential = ([key, isSet]) => [
    t('entries.credential'),
    h(
      'div.row',
      h('code', key),
      keyBadge(isSet),
      button(t('providers.setKey'), () => credentialDialog(key), { kind: 'quiet' }),
    ),
  ]
  return h(
    'article.card.summary',
    { key: name, 'aria-label': name },
    h(
      'div.identity',
      tile(section, isDisabled ? 'plain' : 'teal'),
      h('div', h('h2', name), h('p.muted.mono', settings.url || settings.command?.join(' '))),
      isDisabled && badge('plain', t('common.disabled')),
    ),
    findingsOn(section, name),
    facts(
      ...KINDS[section].facts(entry),
      [t('remotes.usedBy'), listed(agents, (agent) => link(['agents', agent]))],
      ...Object.entries(credentials).map(credential),
    ),
    h(
      'footer.row.tight',
      button(t('providers.test'), () => testDialog(section, name), { kind: 'quiet', symbol: 'check' }),
      button(t('common.edit'), () => entryDialog(section, entry), { kind: 'quiet', symbol: 'edit' }),
      button(t('common.delete'), () => deleteDialog(section, entry), { kind: 'quiet danger last', symbol: 'trash' }),
    ),
  )
}

function entryDialog(section, existing) {
  const valuesOf = (entry) => entry && { ...entry.settings, token: '', agents: entry.agents }
  const start = existing ?? { settings: { ...blankEntry(section), name: '' }, agents: [] }
  const draft = new Draft(valuesOf(start), section, existing?.name)
  const submit = async () => {
    const granted = draft.original.agents
    const { name, token, agents = granted, ...settings } = draft.patch()
    if (existing) {
      const grant = agents.filter((agent) => !granted.includes(agent))
      const revoke = granted.filter((agent) => !agents.includes(agent))
      const edit = { settings, expected: draft.expected(settings), token, grant, revoke }
      toastNotices(await change('PATCH', routeOf(section, existing.name), edit))
      return toast(t('common.saved'))
    }
    required(draft, 'name')
    await change('POST', routeOf(section), { name, settings, token, agents })
    testDialog(section, name)
  }
  const body = () => [
    fields(draft, 'entry', {
      name: !existing && { ...text({ wide: true }), hint: t(`${section}.nameHint`) },
      ...commonControls(section),
      token: { ...secret({ wide: true }), hint: t(existing ? 'remote.newToken.hint' : 'remote.token.hint') },
      agents: picks(namesIn('agents'), { none: t('agents.empty') }),
    }),
    advancedFields(draft, section),
  ]
  openDialog({
    title: existing ? t('common.editTitle', { name: existing.name }) : t(`${section}.add`),
    wide: true,
    action: t(existing ? 'common.save' : 'entries.addAndTest'),
    body,
    submit,
    draft,
    latest: () => valuesOf(read(routeOf(section)).data?.entries.find(({ name }) => name === existing?.name)),
  })
}

async function testDialog(section, name) {
  let tested
  openDialog({
    title: t('providers.testTitle', { name }),
    body: () =>
      tested
        ? notice(tested.ok ? 'good' : 'bad', t(tested.ok ? 'entries.works' : 'entries.fails'), tested.detail)
        : h('div', badge('plain', t('entries.testing'), true)),
  })
  tested = await change('POST', routeOf(section, name, 'test')).catch((error) => ({ detail: error.message }))
}

function deleteDialog(section, { name, agents }) {
  const submit = async () => {
    toastNotices(await change('DELETE', routeOf(section, name)))
    toast(t('common.deleted', { name }))
  }
  confirm({
    title: t('common.deleteTitle', { name }),
    text: t(agents.length ? 'entries.deleteUsed' : 'entries.deleteUnused', { agents: agents.join(', ') }),
    action: t('common.delete'),
    submit,
  })
}
