// The frame of the panel: its sections, the page that the address names, and whatever floats above it.

import { call } from '../core/api.js'
import { h } from '../core/dom.js'
import { connection, read } from '../core/live.js'
import { LANGUAGES, THEMES, prefer, preferences } from '../core/preferences.js'
import { link, route } from '../core/router.js'
import { leaveAllTabs, token } from '../core/session.js'
import { t } from '../core/text.js'
import { description } from '../forms/settings.js'
import { notice } from '../ui/blocks.js'
import { button, segments } from '../ui/buttons.js'
import { dialogView } from '../ui/dialogs.js'
import { icon } from '../ui/icons.js'
import { loaded, missingPage } from '../ui/loading.js'
import { countOf } from '../ui/states.js'
import { toastsView } from '../ui/toasts.js'
import { agentPage } from './agent.js'
import { agentsPage } from './agents.js'
import { auditPage } from './audit.js'
import { contextsPage } from './contexts.js'
import { entriesPage } from './entries.js'
import { guidePage } from './guide.js'
import { overviewPage } from './overview.js'
import { peersPage } from './peers.js'
import { remotesPage } from './remotes.js'
import { settingsPage } from './settings.js'
import { contextPage, taskPage } from './task.js'
import { tasksPage } from './tasks.js'
import { usagePage } from './usage.js'

// A section has a list, and perhaps a page for one of its items. `group` starts a new part of the menu.
const SECTIONS = new Map(
  Object.entries({
    overview: { list: overviewPage },
    agents: { list: agentsPage, item: agentPage, group: 'connections', hasForms: true },
    peers: { list: peersPage, hasForms: true },
    remotes: { list: remotesPage, hasForms: true },
    repositories: { list: entriesPage, hasForms: true },
    services: { list: entriesPage, hasForms: true },
    mcpServers: { list: entriesPage, hasForms: true },
    tasks: { list: tasksPage, item: taskPage, group: 'activity' },
    contexts: { list: contextsPage, item: contextPage },
    usage: { list: usagePage },
    audit: { list: auditPage, group: 'server' },
    settings: { list: settingsPage, hasForms: true },
    guide: { list: guidePage, hasForms: true },
  }),
)

let menuOpen = false

export function closeMenu() {
  menuOpen = false
}

export function shellView() {
  const here = route()
  const page = SECTIONS.get(here.section)?.[here.names[0] ? 'item' : 'list'] ?? missingPage
  const described = description()
  const isReady = described.data || !SECTIONS.get(here.section)?.hasForms
  return h(
    'div.shell',
    h('button.button.skip', { onclick: () => document.querySelector('main').focus() }, t('nav.skip')),
    sidebar(here.section),
    h(
      'main',
      { tabindex: -1 },
      connection.lost && notice('bad', t('connection.lostTitle'), t('connection.lostText')),
      h('div.stack', { key: `${here.section}/${here.names[0]}` }, isReady ? page(here) : loaded([described])),
    ),
    dialogView(toastsView()) ?? toastsView(),
  )
}

export function brand(extra) {
  return h('div.brand', h('img', { src: 'logo.svg', alt: '', width: 28, height: 28 }), 'dsh-a2a', extra)
}

export function appearance() {
  return h(
    'div.row.spread',
    segments(t('nav.language'), Object.entries(LANGUAGES), preferences.language, (code) => prefer('language', code)),
    segments(
      t('nav.theme'),
      THEMES.map((name) => [name, t(`theme.${name}`), name]),
      preferences.theme,
      (name) => prefer('theme', name),
    ),
  )
}

// If the server cannot be told, the session still works, so the operator is not shown as signed out.
async function signOut() {
  const ended = token()
  await call('DELETE', 'session').catch((error) => {
    if (error.code !== 'unauthenticated') throw error
  })
  leaveAllTabs(ended)
}

function sidebar(current) {
  const status = read('status').data
  const waiting = status ? countOf(status.tasks, ['auth_required']) : 0
  const toggle = button(t('nav.menu'), () => (menuOpen = !menuOpen), {
    kind: 'quiet',
    symbol: menuOpen ? 'close' : 'menu',
    bare: true,
    'aria-expanded': menuOpen,
  })
  return h(
    'aside.side',
    h(
      'div.side-body',
      brand(toggle),
      h(
        'div.menu',
        { class: menuOpen && 'open' },
        h(
          'nav.sections',
          { 'aria-label': t('nav.menu'), onclick: closeMenu },
          [...SECTIONS].map(([name, { group }]) => [
            group && h('p', t(`nav.${group}`)),
            h(
              'a',
              { href: link([name]), 'aria-current': name === current ? 'page' : null },
              icon(name),
              t(`${name}.title`),
              name === 'tasks' && waiting > 0 && h('span.badge.warn', { title: t('approval.waiting') }, waiting),
            ),
          ]),
        ),
        h(
          'div.side-foot',
          h(
            'div.row.small.muted',
            h(
              'span.row',
              h('i.dot', { class: connection.lost ? 'bad' : 'good' }),
              t(connection.lost ? 'connection.lost' : 'connection.live'),
            ),
            status && `v${status.version}`,
          ),
          appearance(),
          button(t('signIn.out'), signOut, { kind: 'quiet', symbol: 'leave' }),
        ),
      ),
    ),
  )
}
